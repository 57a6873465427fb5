"""Whatever befalls its thread, the model is sent what an undisturbed conversation would send."""

import json
import sys

import attrs
import pytest
import trio

from tests.support import PROFILE, PlainCodec, open_fake, picture
from tests.survival import infer_until, kill_server, lookup, on, outline
from trio_codex import Limits, Shim, Snapshot, Text, open_adapter
from trio_codex.testing import Call, Pause, Say, Think

LONG_HISTORY = [(role, f"{n} " * 500) for n in range(500) for role in ("user", "assistant")]
RESTORE = """
import sys, trio
from trio_codex import *

async def main(base_url, model):
    async with open_adapter(Profile(model), Codex(Provider(base_url))) as adapter:
        snapshot = Snapshot.from_json(sys.stdin.buffer.read())
        await Shim(adapter, "restored", JsonCodec(), snapshot=snapshot).infer("next")

trio.run(main, *sys.argv[1:])
"""


@pytest.fixture
async def adapter(model):
    """It has room for one thread, so any other conversation evicts."""
    async with open_adapter(
        PROFILE, model.server(), limits=Limits(max_loaded_threads=1)
    ) as adapter:
        yield adapter


async def eventful_shim(adapter, model):
    """A shim with every kind of item in its history, and a box in its queue."""
    shim = Shim(adapter, "chat", PlainCodec())
    steered = trio.Event()

    async def steer_once():
        if not steered.is_set():
            await shim.steer("in Norwegian: blåbær \u2028 🫐")
            steered.set()

    model.enqueue(
        [Think("a picture"), Say("Looking.", phase="commentary"), Pause(steered), lookup(1)],
        [lookup(-1), Call("unknown", call_id="unknown"), Call("lookup", "{", "malformed")],
        [Think("found"), Say("Fun", "net.", phase="final_answer")],
        "You are welcome.",
    )
    await shim.infer("What is this?", images=[picture()], on_event=on(Text, steer_once))
    await shim.infer(images=[picture("JPEG", (3000, 20))])
    shim.record_box("pending")
    return shim


async def undisturbed_request(adapter, model):
    await (await eventful_shim(adapter, model)).infer("next")
    assert adapter.statistics().reinjections == 0
    return model.requests[-1]


async def evict(adapter, model, shim):
    await Shim(adapter, "other", PlainCodec()).infer("make room")


async def crash(adapter, model, shim):
    await kill_server(adapter)


async def cancel_and_recover(adapter, model, shim):
    model.enqueue([Think("void"), lookup(2)], ["void", Pause()])
    await infer_until(Text, shim, "void")
    shim.recover()


@pytest.mark.parametrize("disturb", [evict, crash, cancel_and_recover])
async def test_a_disturbance_leaves_no_trace_in_the_next_request(adapter, model, disturb):
    expected = await undisturbed_request(adapter, model)
    shim = await eventful_shim(adapter, model)
    await disturb(adapter, model, shim)
    await shim.infer("next")
    request = model.requests[-1]
    assert adapter.statistics().reinjections == 1
    assert request.items == expected.items
    assert (request.instructions, request.tools) == (expected.instructions, expected.tools)


async def test_another_process_goes_on_from_a_snapshot_under_its_own_profile(adapter, model):
    shim = await eventful_shim(adapter, model)
    saved = shim.snapshot().to_json().encode()
    await shim.infer("next")
    await trio.run_process(
        [sys.executable, "-c", RESTORE, model.base_url, PROFILE.model], stdin=saved
    )
    expected, request = model.requests[-2:]
    assert (request.instructions, request.tools) == ("", [])
    assert request.items == expected.items
    assert outline(request.items) == [
        "user: What is this?<image>",
        "reasoning: a picture",
        "assistant: Looking.",
        "call-1",
        "output of call-1",
        "user: in Norwegian: blåbær \u2028 🫐",
        "call--1",
        "unknown",
        "malformed",
        "output of call--1",
        "output of unknown",
        "output of malformed",
        "reasoning: found",
        "assistant: Funnet.",
        "user: <image>",
        "assistant: You are welcome.",
        "user: pending\nnext",
    ]


async def test_forks_and_slices_of_a_snapshot_share_nothing(adapter, model):
    shim = Shim(adapter, "chat", PlainCodec())
    await shim.infer("one")
    await shim.infer("two")
    snapshot = shim.snapshot()
    await shim.infer("only in the original")
    recent = attrs.evolve(snapshot, turns=snapshot.turns[1:])
    await Shim(adapter, "fork", PlainCodec(), snapshot=recent).infer("three")
    assert outline(model.requests[-1].items) == ["user: two", "assistant: two", "user: three"]
    assert (len(snapshot.turns), len(shim.snapshot().turns)) == (2, 3)


async def test_an_imported_system_message_reaches_the_model(adapter, model):
    snapshot = Snapshot.from_messages([("system", "Be kind.")])
    await Shim(adapter, "chat", PlainCodec(), snapshot=snapshot).infer("next")
    assert model.requests[-1].messages == [("developer", "Be kind."), ("user", "next")]


async def test_a_long_history_arrives_whole(adapter, model):
    snapshot = Snapshot.from_messages(LONG_HISTORY)
    await Shim(adapter, "chat", PlainCodec(), snapshot=snapshot).infer("next")
    assert model.requests[-1].messages == [*LONG_HISTORY, ("user", "next")]


async def test_a_long_history_is_injected_in_bounded_pieces():
    snapshot = Snapshot.from_messages(LONG_HISTORY)
    async with open_fake() as (adapter, server):
        await Shim(adapter, "chat", PlainCodec(), snapshot=snapshot).infer("next")
        pieces = [f["params"] for f in server.received() if f["method"] == "thread/inject_items"]
    assert sum(len(piece["items"]) for piece in pieces) == len(LONG_HISTORY)
    assert max(len(json.dumps(piece)) for piece in pieces) < 300_000
