"""`launch` gets calls mid-turn, and the model remembers exactly those that it got."""

import pytest
import trio

from tests.support import PROFILE, PlainCodec, eventually, open_fake, values
from tests.survival import (
    Launcher,
    committed,
    crash_the_engine,
    kill_server,
    lookup,
    on,
    outline,
    remembered,
)
from trio_codex import (
    ASYNC_TOOL_ACKNOWLEDGEMENT,
    Shim,
    ToolCall,
    ToolCallRejected,
    UnavailableError,
    open_adapter,
)
from trio_codex.testing import Call, Cut, Pause, Say, Think


@pytest.fixture
def launcher():
    return Launcher()


@pytest.fixture
def shim(adapter, launcher):
    return Shim(adapter, "chat", PlainCodec(), launch=launcher)


def answers(server):
    return [frame for frame in server.received() if "method" not in frame]


async def test_a_wave_is_launched_while_the_model_still_speaks(model, shim, launcher):
    model.enqueue(["a", lookup(1), Pause(launcher.launched), "b"], ["c", lookup(2)], "d")
    output = await shim.infer("go")
    assert [value for wave in launcher.waves for value in wave] == ["a", 1, "b", "c", 2]
    assert launcher.waves[0] == ["a", 1]
    assert values(output.items) == ["a", 1, "b", "c", 2, "d"]


async def test_a_burst_is_launched_once_and_boxed_once(adapter, model, launcher):
    codec = PlainCodec()
    model.enqueue([lookup(n) for n in range(300)], "done")
    output = await Shim(adapter, "chat", codec, launch=launcher).infer("go")
    assert all(wave == sorted(wave) for wave in launcher.waves)
    assert sorted(n for wave in launcher.waves for n in wave) == output.boxes == list(range(300))
    assert len(codec.calls) == 300


async def test_calls_that_are_ready_together_make_one_wave(launcher):
    async with open_fake([["a", lookup(1), "b", lookup(2)], "c"]) as (adapter, _):
        await Shim(adapter, "chat", PlainCodec(), launch=launcher).infer("go")
    assert launcher.waves == [["a", 1, "b", 2]]


async def test_a_wave_is_committed_before_launch_and_acknowledged_after_it():
    async def look_around():
        # The server has read all that was written before this other turn.
        await Shim(adapter, "other", PlainCodec()).infer("hello")
        assert committed(shim.snapshot()) == ["user: go", "call-1", "output of call-1"]
        assert answers(server) == []

    async with open_fake({"go": [lookup(1), "done"]}) as (adapter, server):
        shim = Shim(adapter, "chat", PlainCodec(), launch=Launcher(look_around))
        await shim.infer("go")
        assert [answer["result"]["success"] for answer in answers(server)] == [True]


async def test_no_call_is_acknowledged_when_launch_raises():
    async with open_fake([[lookup(1), lookup(2)], "done"]) as (adapter, server):
        shim = Shim(adapter, "chat", PlainCodec(), launch=Launcher(crash_the_engine))
        with pytest.raises(LookupError):
            await shim.infer("go")
        await eventually(lambda: len(answers(server)) == 2)
        assert all("error" in answer for answer in answers(server))


@pytest.mark.parametrize("fault", ["launch raises", "cancelled", "stream cut", "server killed"])
async def test_a_launched_call_is_remembered_whatever_fails(adapter, model, shim, launcher, fault):
    cut, scope = trio.Event(), trio.CancelScope()

    async def fail():
        match fault:
            case "launch raises":
                await crash_the_engine()
            case "cancelled":
                scope.cancel()
            case "stream cut":
                cut.set()
            case "server killed":
                await kill_server(adapter)

    launcher.then = fail
    model.enqueue([Think("hm"), "paying", lookup(1), Pause(cut), "unsent", Cut()])
    shim.record_box("box")
    try:
        with scope:
            await shim.infer("go")
    except (LookupError, UnavailableError):
        pass
    assert shim.poisoned
    assert shim.recover() is True
    assert shim.pending_box_count == 0
    assert await remembered(shim, model) == [
        "user: box\ngo",
        "reasoning: hm",
        "assistant: paying",
        "call-1",
        "output of call-1",
    ]
    assert model.requests[-1].items[-2]["output"] == ASYNC_TOOL_ACKNOWLEDGEMENT


async def test_a_call_that_was_never_launched_is_forgotten(model, shim, launcher):
    async def fail_after_the_first_wave():
        if launcher.waves:
            await crash_the_engine()

    model.enqueue(lookup(1), [Think("hm"), "again", lookup(2)])
    with pytest.raises(LookupError):
        await shim.infer("go", on_event=on(ToolCall, fail_after_the_first_wave))
    assert launcher.waves == [[1]]
    assert shim.recover() is True
    assert await remembered(shim, model) == ["user: go", "call-1", "output of call-1"]


@pytest.mark.parametrize("ending", ["shim closed", "server killed"])
async def test_no_wave_is_launched_for_a_turn_that_is_known_to_have_failed(launcher, ending):
    async def end():
        if ending == "shim closed":
            await shim.aclose()
        else:
            await kill_server(adapter)
            await Shim(adapter, "other", PlainCodec()).infer("served by the next server")

    async with open_fake({"go": [lookup(1)]}) as (adapter, _):
        shim = Shim(adapter, "chat", PlainCodec(), launch=launcher)
        with pytest.raises((trio.ClosedResourceError, UnavailableError)):
            await shim.infer("go", on_event=on(ToolCall, end))
    assert (launcher.waves, shim.snapshot().turns) == ([], ())


async def test_a_wave_that_the_codec_cannot_box_is_not_committed(adapter, model, launcher):
    class BrokenCodec(PlainCodec):
        def tool_call_box(self, call):
            raise LookupError

    shim = Shim(adapter, "chat", BrokenCodec(), launch=launcher)
    model.enqueue(lookup(1))
    with pytest.raises(LookupError):
        await shim.infer("go")
    assert (launcher.waves, shim.recover(), shim.snapshot().turns) == ([], False, ())


async def test_invalid_and_unknown_calls_are_in_no_wave(model, shim, launcher):
    rejected = trio.Event()
    model.enqueue([lookup(-1), Call("unknown"), lookup(1)], "done")
    await shim.infer("go", on_event=on(ToolCallRejected, rejected.set))
    assert rejected.is_set()
    assert launcher.waves == [[1]]


async def test_a_launched_call_survives_the_servers_own_retry(model, launcher):
    model.enqueue([lookup(1), Pause(launcher.launched), Say("cu", finish=False), Cut()], "done")
    async with open_adapter(PROFILE, model.server(retries=1)) as adapter:
        shim = Shim(adapter, "chat", PlainCodec(), launch=launcher)
        assert values((await shim.infer("go")).items) == [1, "done"]
    retried = ["user: go", "call-1", "output of call-1"]
    assert outline(model.requests[1].items) == retried
    assert committed(shim.snapshot()) == [*retried, "assistant: done"]
