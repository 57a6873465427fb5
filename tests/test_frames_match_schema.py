"""Every frame that we send is valid against the schema that the installed binary generates.

Codex ignores a field that it does not know, so a misspelt one counts as invalid here.
"""

import functools
import json
import shlex
import subprocess

import jsonschema
import pytest

from tests.support import LOOKUP, PROFILE, picture
from tests.workspace.harness import (
    ASK,
    ASK_FOR_NETWORK,
    ELICIT,
    WITH_MCP_SERVER,
    add_file,
    configure,
    escalated,
    rest,
    until,
)
from trio_codex import AuthenticationError, Profile, ToolCall, ToolResult, open_adapter
from trio_codex._servers.binary import find_executable
from trio_codex.testing import Call, Pause
from trio_codex.workspace import Approval, Elicitation, Request, WorkspaceProfile, open_workspace

RESPONSES = {
    "item/tool/call": "DynamicToolCallResponse",
    "item/commandExecution/requestApproval": "CommandExecutionRequestApprovalResponse",
    "item/fileChange/requestApproval": "FileChangeRequestApprovalResponse",
    "item/permissions/requestApproval": "PermissionsRequestApprovalResponse",
    "item/tool/requestUserInput": "ToolRequestUserInputResponse",
    "mcpServer/elicitation/request": "McpServerElicitationRequestResponse",
}
IN_BOTH_MODES = {
    "initialize", "initialized", "account/login/start", "thread/start", "thread/inject_items",
    "thread/unsubscribe", "turn/start", "turn/steer", "turn/interrupt", "item/tool/call", "error",
}  # fmt: skip


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    """Gives the schema of that name."""
    out = tmp_path_factory.mktemp("schema")
    argv = [find_executable(None), "app-server", "generate-json-schema", "--experimental"]
    subprocess.run([*argv, "--out", out], env={"HOME": str(out)}, check=True, capture_output=True)
    return functools.cache(lambda name: json.loads((out / f"{name}.json").read_text()))


class Tap:
    """The real binary, behind a script that copies both directions of its traffic to files."""

    def __init__(self, folder):
        self.executable, self._sent, self._received = (folder / n for n in ("codex", "in", "out"))
        codex, sent, received = (
            shlex.quote(str(path)) for path in (find_executable(None), self._sent, self._received)
        )
        self.executable.write_text(
            f'#!/bin/sh\n[ "$1" = app-server ] || exec {codex} "$@"\n'
            f'tee {sent} | {codex} "$@" | tee {received}\n'
        )
        self.executable.chmod(0o755)

    def check(self, schema):
        """Check each frame that was sent, and return the methods of all."""
        # The server's last line can be cut short by its end.
        received = map(json.loads, self._received.read_bytes().split(b"\n")[:-1])
        asked = {f["id"]: f["method"] for f in received if "id" in f and "method" in f}
        methods = set()
        for frame in map(json.loads, self._sent.read_bytes().splitlines()):
            if "method" in frame:
                methods.add(frame["method"])
                check_call(
                    frame, schema("ClientRequest" if "id" in frame else "ClientNotification")
                )
            elif "error" in frame:
                methods.add("error")
                check(frame, schema("JSONRPCError"))
                del asked[frame["id"]]
            else:
                methods.add(method := asked.pop(frame["id"]))
                check(frame, schema("JSONRPCResponse"))
                check(frame["result"], schema(RESPONSES[method]))
        assert not asked, "these requests got no answer"
        return methods


def _known_properties(validator, properties, instance, schema):
    yield from jsonschema.Draft7Validator.VALIDATORS["properties"](
        validator, properties, instance, schema
    )
    is_whole = not schema.keys() & {"oneOf", "anyOf", "allOf", "additionalProperties"}
    if schema.get("title", "").endswith(("Params", "Response")) and is_whole and instance:
        for name in instance.keys() - properties.keys():
            yield jsonschema.ValidationError(f"{schema['title']} has no field {name!r}")


Strict = jsonschema.validators.extend(jsonschema.Draft7Validator, {"properties": _known_properties})


def check(value, schema):
    Strict(schema).validate(value)


def check_call(frame, schema):
    [variant] = (
        v for v in schema["oneOf"] if v["properties"]["method"]["enum"] == [frame["method"]]
    )
    # Only the definitions' keys name them, and `Strict` goes by titles.
    named = {name: {**part, "title": name} for name, part in schema.get("definitions", {}).items()}
    check(frame, {**variant, "definitions": named})


@pytest.fixture
def tap(tmp_path_factory):
    return Tap(tmp_path_factory.mktemp("tap"))


async def exercise_turns(conversation, model):
    """An answer, a refusal of bad arguments, a steer, an interrupt and a call left open."""
    model.enqueue([Call("lookup", {"n": -1}), Call("lookup", {"n": 1})])
    async with conversation.turn("go", images=[picture()]) as turn:
        await turn.respond(await until(turn, ToolCall), ToolResult(True, "found"))
        await rest(turn)
    model.enqueue([Call("lookup", {"n": 1}), Pause()])
    async with conversation.turn("go") as turn:
        await until(turn, ToolCall)
        await turn.steer("and more")
        turn.interrupt()
        await rest(turn)
    async with conversation.turn("go on") as turn:
        await rest(turn)


def test_the_check_refuses_a_wrong_or_misspelt_field(schema):
    for params in {"sandbox": "readOnly"}, {"sandboxMode": "read-only"}:
        with pytest.raises(jsonschema.ValidationError):
            frame = {"id": 1, "method": "thread/start", "params": params}
            check_call(frame, schema("ClientRequest"))


async def test_locked_down_frames_are_valid(tap, model, schema):
    server = model.server(executable=tap.executable, api_key="sk-test")
    async with open_adapter(PROFILE, server) as adapter:
        await exercise_turns(adapter.conversation("tools"), model)
        profile = Profile("gpt-5.5", effort="high", service_tier="priority", web_search="low")
        conversation = adapter.conversation("options", profile=profile)
        async with conversation.turn("{}", output_schema={"type": "object"}) as turn:
            await rest(turn)
    assert tap.check(schema) >= IN_BOTH_MODES


async def settle(turn, request, verb):
    if verb != "grant":
        await getattr(turn, verb)(request)
    elif isinstance(request, Approval):
        await turn.approve(request, for_session=True)
    else:
        values = {"age": 42} if isinstance(request, Elicitation) else {"colour": ["red"]}
        await turn.answer(request, values)


async def test_answers_to_the_users_requests_are_valid(tap, model, schema, home, tmp_path):
    configure(home)
    server = model.server(executable=tap.executable)
    async with open_workspace(tmp_path, server, **WITH_MCP_SERVER) as workspace:
        conversation = await workspace.start()
        for call in escalated("true"), add_file("made"), ASK_FOR_NETWORK, ASK, ELICIT:
            model.script = lambda request, call=call: "done" if request.round else call
            for verb in "decline", "dismiss", "grant":
                async with conversation.turn("go") as turn:
                    await settle(turn, await until(turn, Request), verb)
                    await rest(turn)
    assert tap.check(schema) >= RESPONSES.keys() - {"item/tool/call"}


async def test_workspace_frames_are_valid(tap, model, schema, home, tmp_path):
    configure(home)
    server = model.server(executable=tap.executable, api_key="sk-test")
    profile = WorkspaceProfile("gpt-5.5", "Hum.", [LOOKUP], effort="low", service_tier="priority")
    async with open_workspace(tmp_path, server, profile=profile) as workspace:
        conversation = await workspace.start()
        await exercise_turns(conversation, model)
        await conversation.compact()
        await conversation.terminals()
        await conversation.stop_terminal("1")
        fork = await workspace.fork(conversation.thread_id)
        await workspace.resume(fork.thread_id, WorkspaceProfile(instructions="Be kind."))
        await workspace.set_title(fork.thread_id, "A fork")
        await workspace.items(fork.thread_id, newest_first=True)
        await workspace.archive(fork.thread_id)
        for query in workspace.threads, workspace.models, workspace.skills, workspace.account:
            await query()
        with pytest.raises(AuthenticationError):
            await workspace.rate_limits()
    assert tap.check(schema) == IN_BOTH_MODES | {
        "thread/resume", "thread/fork", "thread/read", "thread/list", "thread/items/list",
        "thread/name/set", "thread/archive", "thread/compact/start", "config/read",
        "thread/backgroundTerminals/list", "thread/backgroundTerminals/terminate",
        "model/list", "skills/list", "account/read", "account/rateLimits/read",
    }  # fmt: skip
