"""What a workspace does with the user's files, configuration and credentials."""

import json
from types import MappingProxyType

import pytest
import trio

from tests.support import PROFILE
from tests.workspace.harness import WITH_MCP_SERVER, configure, times_told
from trio_codex import AuthenticationError, Codex, DynamicTool, InvalidInputError, Subprocess
from trio_codex.testing import Call, open_scripted_model
from trio_codex.workspace import Account, WorkspaceProfile, open_workspace

WRITE = Call("exec_command", {"cmd": "touch made", "login": False})


def own_provider(model):
    """A provider in the user's configuration that takes the user's login."""
    table = f'{{name="own", base_url="{model.base_url}", requires_openai_auth=true}}'
    return f'model_provider = "own"\nmodel_providers.own = {table}\n'


def log_in(home):
    path = home / ".codex" / "auth.json"
    path.write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "sk-login"}))
    return path


async def authorization(folder, server, model):
    async with open_workspace(folder, server) as workspace:
        await (await workspace.start()).run("hi")
    return model.requests[-1].headers.get("authorization")


async def test_only_the_profile_widens_the_sandbox(open_here, home, folder, model):
    configure(home, 'sandbox_mode = "danger-full-access"\napproval_policy = "never"\n')
    async with open_here() as workspace:
        model.enqueue(WRITE)
        await (await workspace.start()).run("go")
        assert not (folder / "made").exists()

        model.enqueue(WRITE)
        wide = await workspace.start(WorkspaceProfile(sandbox="danger-full-access"))
        await wide.run("go")
        (folder / "made").unlink()

        model.enqueue(WRITE)
        await (await workspace.resume(wide.thread_id)).run("go")
        assert not (folder / "made").exists()


@pytest.mark.parametrize("sandbox", ["read-only", "workspace-write"])
async def test_a_project_is_never_trusted_on_the_users_behalf(
    open_here, home, folder, model, sandbox
):
    config = configure(home)
    before = config.read_text()
    (folder / "AGENTS.md").write_text("Mind the gap.")
    (folder / ".codex").mkdir()
    server = f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{folder}/started"]\n'
    (folder / ".codex" / "config.toml").write_text(server)
    async with open_here(profile=WorkspaceProfile(sandbox=sandbox)) as workspace:
        async with await workspace.start() as conversation:
            await conversation.run("one")
        assert times_told(model, "Mind the gap.") == 1
        assert times_told(model, f"<cwd>{folder}</cwd>") == 1
        for revive in workspace.resume, workspace.fork:
            await (await revive(conversation.thread_id)).run("two")
    assert config.read_text() == before
    assert not (folder / "started").exists()


async def test_a_key_in_the_environment_never_stands_in_for_the_login(
    folder, home, model, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-ambient")
    monkeypatch.setenv("CODEX_API_KEY", "sk-ambient")
    configure(home, own_provider(model))
    with pytest.raises(AuthenticationError):
        await authorization(folder, Codex(), model)
    log_in(home)
    assert await authorization(folder, Codex(), model) == "Bearer sk-login"


async def test_a_provider_never_gets_the_login_and_a_key_never_lands_on_disk(folder, home, model):
    login = log_in(home)
    before = login.read_text()
    assert await authorization(folder, model.server(), model) is None
    async with open_workspace(folder, model.server(api_key="sk-given")) as workspace:
        await (await workspace.start()).run("hi")
        assert await workspace.account() == Account("apiKey")
    assert model.requests[-1].headers["authorization"] == "Bearer sk-given"
    assert login.read_text() == before
    assert not [p for p in home.rglob("*") if p.is_file() and b"sk-given" in p.read_bytes()]


async def test_a_stored_thread_never_takes_the_key_to_its_old_provider(folder, home, model):
    log_in(home)
    async with open_scripted_model() as old:
        configure(home, own_provider(old))
        async with open_workspace(folder) as workspace:
            conversation = await workspace.start()
            await conversation.run("one")
        async with open_workspace(folder, model.server(api_key="sk-given")) as workspace:
            [thread] = (await workspace.threads()).entries
            with pytest.raises(InvalidInputError, match=r"provider 'own'.*fork it"):
                await workspace.resume(thread.id, fresh_if_gone=True)
            async with await workspace.fork(thread.id) as fork:
                await fork.run("two")
            await (await workspace.resume(fork.thread_id)).run("three")
    assert (len(old.requests), len(model.requests)) == (1, 2)


async def test_a_closed_workspace_says_so(open_here):
    async with open_here() as workspace:
        conversation = await workspace.start()
    for call in workspace.start, workspace.models, conversation.compact, conversation.terminals:
        with pytest.raises(trio.ClosedResourceError):
            await call()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"path": "no-such-folder"}, "not a folder"),
        ({"server": Subprocess(["codex"])}, "must be a Codex"),
        ({"profile": PROFILE}, "takes a WorkspaceProfile"),
        ({"config": {"model": None}}, "config must map"),
        ({"config": {"model": float("nan")}}, "config must map"),
        ({"config": ["model"]}, "must be a dict"),
        ({"config": {"model=x": "y"}}, "name of a setting"),
        ({"config": {"mo\0del": "y"}}, "name of a setting"),
        ({"limits": None}, "must be a Limits"),
    ],
)
async def test_bad_arguments_are_named(folder, model, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        async with open_workspace(**{"path": folder, "server": model.server(), **options}):
            pass


@pytest.mark.parametrize("field", ["model", "effort", "service_tier", "sandbox", "approvals"])
def test_a_bad_profile_names_its_field(field):
    with pytest.raises(InvalidInputError, match=field):
        WorkspaceProfile(**{field: ""})


async def test_a_table_in_the_config_overrides_only_the_defaults_that_it_names(open_here):
    tables = {"features": MappingProxyType({"goals": True}), "agents": {"max_depth": 2}}
    async with open_here(config=tables) as workspace:
        config = (await workspace.request("config/read", MappingProxyType({})))["config"]
    assert config["features"]["goals"] is True
    assert config["features"]["unbounded_connection_retries"] is False
    assert (config["agents"]["max_depth"], config["agents"]["enabled"]) == (2, False)


async def test_a_tool_that_one_of_codexs_would_hide_is_refused(open_here, model):
    async with open_here(**WITH_MCP_SERVER) as workspace:
        for name in "gpt-5.5", "gpt-5.6-terra", "gpt-6-astra":
            await (await workspace.start(WorkspaceProfile(name))).run("hi")
    names = set()
    for request in model.requests:
        for holder in request.body, *request.body["input"]:
            for tool in holder.get("tools") or ():
                tools = tool["tools"] if tool.get("name") == "functions" else [tool]
                names |= {t["name"] for t in tools if t["type"] in ("function", "custom")}
    assert {"apply_patch", "exec"} <= names
    for name in names:
        with pytest.raises(InvalidInputError, match="rename"):
            WorkspaceProfile(tools=[DynamicTool(name, "Mine", {"type": "object"})])
