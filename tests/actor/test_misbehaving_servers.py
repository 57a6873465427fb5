"""Whatever a server does, a turn ends in a typed error or a normal result."""

import shlex

import psutil
import pytest
import trio

from tests.support import PROFILE, PlainCodec, eventually, open_fake
from tests.survival import committed, lookup, on
from trio_codex import (
    CapacityError,
    LimitExceededError,
    Limits,
    ProtocolError,
    Shim,
    Snapshot,
    Subprocess,
    Text,
    UnavailableError,
    open_adapter,
)
from trio_codex.testing import CloseStdin, Exit, Freeze, Pause, Say, ScriptedServer, Send, Stderr

SMALL_FRAMES = Limits(max_frame_bytes=10_000)
QUICK_SHUTDOWN = Limits(shutdown_timeout=0.1)


def frame(method, thread="$THREAD", turn="$TURN", id=None, **params):
    head = {"method": method} if id is None else {"method": method, "id": id}
    return Send({**head, "params": {"threadId": thread, "turnId": turn, **params}})


async def ask(adapter, prompt):
    return (await Shim(adapter, "chat", PlainCodec()).infer(prompt)).text


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("steps", "symptom"),
    [
        (["partial", Exit(3)], "exited with 3|closed its"),
        (["partial", Exit(0)], "exited with 0|closed its"),
        (
            [Send('{"method":"turn/completed","params":{"thr', newline=False), Exit()],
            "Codex server",
        ),
        ([CloseStdin(), lookup(1)], "closed its input"),
    ],
    ids=["crash", "clean exit", "frame cut by EOF", "stdin closed"],
)
async def test_a_broken_connection_fails_the_turn_and_the_next_one_is_served(steps, symptom):
    async with open_fake({"break": [steps]}) as (adapter, _):
        with pytest.raises(UnavailableError, match=symptom):
            await ask(adapter, "break")
        assert await ask(adapter, "hello") == "hello"


async def test_a_flood_of_stderr_holds_nothing_up_and_only_its_tail_is_kept():
    script = {"flood": [[Stderr(10_000_000), "done"]], "die": [[Stderr(1_000_000), Exit()]]}
    async with open_fake(script) as (adapter, _):
        assert await ask(adapter, "flood") == "done"
        with pytest.raises(UnavailableError) as failure:
            await ask(adapter, "die")
    assert "scripted noise" in failure.value.diagnostics
    assert "scripted noise" not in str(failure.value)
    assert len(failure.value.diagnostics) < 100_000


@pytest.mark.parametrize(
    "step",
    [Say("x" * 200_000), Say(text="x" * 200_000), frame("item/tool/call", id=7, pad="x" * 200_000)],
    ids=["delta", "message", "request"],
)
async def test_a_frame_over_the_limit_fails_only_its_turn(step):
    async with open_fake({"big": [step]}, limits=SMALL_FRAMES) as (adapter, _):
        with pytest.raises(LimitExceededError, match="max_frame_bytes"):
            await ask(adapter, "big")
        assert await ask(adapter, "hello") == "hello"
        assert adapter.statistics().restarts == 0


async def test_an_endless_line_that_is_nobodys_ends_the_server():
    script = {"big": [Send("x" * 1000, newline=False, times=None)]}
    async with open_fake(script, limits=SMALL_FRAMES) as (adapter, _):
        with pytest.raises(LimitExceededError, match="max_frame_bytes"):
            await ask(adapter, "big")
        assert await ask(adapter, "hello") == "hello"


async def test_a_malformed_frame_fails_only_its_turn():
    async with open_fake({"bad": [frame("item/agentMessage/delta", delta=5)]}) as (adapter, _):
        with pytest.raises(ProtocolError, match="malformed"):
            await ask(adapter, "bad")
        assert await ask(adapter, "hello") == "hello"
        assert adapter.statistics().restarts == 0


async def test_lines_that_are_no_frames_are_skipped():
    lines = ["", "a banner", "[1]", "null", "{}", b"\xff\xfe", '{"id":999999,"result":{}}']
    async with open_fake([[*map(Send, lines), "done"]]) as (adapter, _):
        assert await ask(adapter, "go") == "done"


@pytest.mark.parametrize(
    "quirk",
    [{"duplicate_replies": True}, {"late_turn_reply": True}, {"raw_events": False}],
    ids=str,
)
async def test_a_quirk_changes_neither_the_output_nor_the_history(quirk):
    calls = [f"call-{n}" for n in range(150)]
    async with open_fake([["a", *map(lookup, range(150))], "b"], **quirk) as (adapter, _):
        shim = Shim(adapter, "chat", PlainCodec())
        for _ in range(2):
            output = await shim.infer("go")
            assert (output.text, output.boxes) == ("a\n\nb", list(range(150)))
    turn = ["user: go", "assistant: a", *calls, *(f"output of {c}" for c in calls), "assistant: b"]
    assert sorted(committed(shim.snapshot())) == sorted(turn * 2)


@pytest.mark.parametrize("late_turn_reply", [False, True])
async def test_events_of_other_threads_and_turns_are_dropped_and_their_calls_refused(
    late_turn_reply,
):
    strays = []
    for name, owner in {"thread": {"thread": "other"}, "turn": {"turn": "other"}}.items():
        strays += [
            frame("item/agentMessage/delta", **owner, itemId="m", delta="stray"),
            frame("item/tool/call", **owner, id=name, callId="c", tool="lookup", arguments={}),
            frame("error", **owner, error={"message": "stray"}, willRetry=True),
        ]
    ending = {"threadId": "$THREAD", "turn": {"id": "other", "status": "failed"}}
    strays.append(Send({"method": "turn/completed", "params": ending}))
    script = [[*strays, lookup(1)], "done"]
    async with open_fake(script, late_turn_reply=late_turn_reply) as (adapter, server):
        output = await Shim(adapter, "chat", PlainCodec()).infer("go")
        assert (output.text, output.boxes) == ("done", [1])
        assert [f["id"] for f in server.received() if "error" in f] == ["thread", "turn"]


async def test_events_of_a_finished_turn_are_dropped_and_its_calls_refused():
    ending = {"threadId": "$THREAD", "turn": {"id": "$TURN", "status": "completed"}}
    script = [["done", Send({"method": "turn/completed", "params": ending}), "late", lookup(1)]]
    async with open_fake(script) as (adapter, server):
        shim = Shim(adapter, "chat", PlainCodec())
        output = await shim.infer("go")
        await eventually(lambda: any("error" in frame for frame in server.received()))
    assert (output.text, output.boxes) == ("done", [])
    assert committed(shim.snapshot()) == ["user: go", "assistant: done"]


@pytest.mark.parametrize("method", ["thread/start", "thread/inject_items", "turn/start"])
async def test_a_refusal_at_any_step_leaves_the_shim_ready_and_no_thread_pinned(method):
    snapshot = Snapshot(Snapshot.from_messages([("user", "hi")]).turns, pending=["box"])
    async with open_fake(reject={method: (-32001, "overloaded")}) as (adapter, _):
        shim = Shim(adapter, "chat", PlainCodec(), snapshot=snapshot)
        with pytest.raises(CapacityError):
            await shim.infer("go")
        assert (shim.poisoned, shim.snapshot()) == (False, snapshot)
        assert adapter.statistics().loaded_threads == 0


async def test_stop_needs_no_help_from_a_server_that_ignores_it():
    babble = Send(frame("item/agentMessage/delta", itemId="m", delta="x").frame, times=None)
    script = {"go": [["seen", babble]]}
    async with open_fake(script, ignore=["turn/interrupt"]) as (adapter, _):
        shim = Shim(adapter, "chat", PlainCodec())
        assert (await shim.infer("go", on_event=on(Text, shim.interrupt))).text == "seen"
        assert (await shim.infer("hello")).text == "hello"


@pytest.mark.parametrize("wrapped", [False, True], ids=["direct", "behind a wrapper"])
@pytest.mark.parametrize("step", [Pause(), Freeze()], ids=["awake", "frozen"])
async def test_a_server_that_ignores_interrupts_and_term_is_killed(tmp_path, step, wrapped):
    with ScriptedServer([["seen", step]], ignore=["turn/interrupt"], stubborn=True) as server:
        wrapper = tmp_path / "wrapper.sh"
        wrapper.write_text(f"{shlex.join(server.argv)}\nexit\n")
        argv = ["sh", wrapper] if wrapped else server.argv
        async with open_adapter(PROFILE, Subprocess(argv), limits=QUICK_SHUTDOWN) as adapter:
            leader = psutil.Process(adapter.pid)
            group = [leader, *leader.children()]
            with trio.CancelScope() as scope:
                await Shim(adapter, "chat", PlainCodec()).infer(
                    "go", on_event=on(Text, scope.cancel)
                )
        assert len(group) == 1 + wrapped
        await eventually(lambda: not any(map(is_running, group)))


async def test_a_server_whose_wrapper_dies_is_ended_and_replaced(tmp_path):
    with ScriptedServer({"go": [["seen", Pause()]]}, stubborn=True) as server:
        wrapper = tmp_path / "wrapper.sh"
        wrapper.write_text(f"{shlex.join(server.argv)}\nexit\n")
        async with open_adapter(
            PROFILE, Subprocess(["sh", wrapper]), limits=QUICK_SHUTDOWN
        ) as adapter:
            leader = psutil.Process(adapter.pid)
            (orphan,) = leader.children()
            with pytest.raises(UnavailableError):
                await Shim(adapter, "chat", PlainCodec()).infer(
                    "go", on_event=on(Text, leader.kill)
                )
            await eventually(lambda: not is_running(orphan))
            assert await ask(adapter, "hello") == "hello"
