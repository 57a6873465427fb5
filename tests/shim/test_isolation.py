"""A conversation that misbehaves fails or stalls alone, and in bounded memory."""

import itertools
import tracemalloc

import pytest
import trio

from tests.support import PROFILE, PlainCodec, eventually, open_fake
from tests.survival import Launcher, crash_the_engine, lookup, on
from trio_codex import LimitExceededError, Limits, Shim, Text, TextDelta, open_adapter
from trio_codex.testing import Say, Send

LIMITS = Limits(max_calls_per_turn=20, max_turn_bytes=200_000)


def script(request):
    match request.prompt:
        case "talk for ever":
            return itertools.repeat(Say("and on " * 100))
        case "call for ever":
            return lookup(request.round)
    return [request.prompt, lookup(1)] if request.round == 0 else "done"


@pytest.fixture
async def adapter(model):
    model.script = script
    async with open_adapter(PROFILE, model.server(), limits=LIMITS) as adapter:
        yield adapter


async def others_finish(adapter):
    async def chat(key):
        output = await Shim(adapter, key, PlainCodec()).infer(key)
        assert (output.text, output.boxes) == (f"{key}\n\ndone", [1])

    async with trio.open_nursery() as nursery:
        for n in range(5):
            nursery.start_soon(chat, f"other-{n}")
    assert adapter.statistics().restarts == 0


async def test_callbacks_that_hang_stall_only_their_own_conversations(adapter):
    listening = trio.Event()

    async def hang():
        listening.set()
        await trio.sleep_forever()

    async def listen():
        await Shim(adapter, "listener", PlainCodec()).infer("go", on_event=on(Text, hang))

    launcher = Launcher(trio.sleep_forever)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        nursery.start_soon(Shim(adapter, "launcher", PlainCodec(), launch=launcher).infer, "go")
        await listening.wait()
        await launcher.launched.wait()
        await others_finish(adapter)
        assert adapter.statistics().active_turns == 2
        nursery.cancel_scope.cancel()


async def test_callbacks_that_raise_poison_only_their_own_shims(adapter):
    listener = Shim(adapter, "listener", PlainCodec())
    launcher = Shim(adapter, "launcher", PlainCodec(), launch=Launcher(crash_the_engine))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(others_finish, adapter)
        with pytest.raises(LookupError):
            await listener.infer("go", on_event=on(Text, crash_the_engine))
        with pytest.raises(LookupError):
            await launcher.infer("go")
    assert listener.poisoned and launcher.poisoned


@pytest.mark.parametrize(
    ("prompt", "limit"),
    [("talk for ever", "max_turn_bytes"), ("call for ever", "max_calls_per_turn")],
)
async def test_a_model_that_never_stops_fails_alone(adapter, prompt, limit):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(others_finish, adapter)
        with pytest.raises(LimitExceededError, match=limit):
            await Shim(adapter, "endless", PlainCodec()).infer(prompt)
    await others_finish(adapter)


async def test_an_endless_model_is_stopped_even_while_its_listener_hangs(adapter, model):
    async def hang_until_the_model_is_cut_off():
        await model.requests[0].abandoned.wait()

    with pytest.raises(LimitExceededError):
        await Shim(adapter, "endless", PlainCodec()).infer(
            "talk for ever", on_event=on(TextDelta, hang_until_the_model_is_cut_off)
        )


async def test_a_flood_that_nobody_reads_takes_bounded_memory():
    """The server sends a hundred times the limit, and will not be stopped."""
    params = {"threadId": "$THREAD", "turnId": "$TURN", "itemId": "m", "delta": "x" * 10_000}
    flood = Send({"method": "item/agentMessage/delta", "params": params}, times=2000)
    # The client refuses this request once it has read all that came before.
    last = Send({"id": "last", "method": "unknown"})

    async def hang_until_the_flood_is_over():
        await eventually(lambda: any(frame.get("id") == "last" for frame in server.received()))

    fake = open_fake([["first", flood, last]], limits=LIMITS, ignore=["turn/interrupt"])
    async with fake as (adapter, server):
        tracemalloc.start()
        try:
            with pytest.raises(LimitExceededError):
                shim = Shim(adapter, "flooded", PlainCodec())
                await shim.infer("go", on_event=on(Text, hang_until_the_flood_is_over))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 10 * LIMITS.max_turn_bytes
