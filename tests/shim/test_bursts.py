from collections import Counter

import pytest
import trio

from tests.support import PROFILE, PlainCodec
from trio_codex import Shim, open_adapter
from trio_codex.testing import Call, Say, open_scripted_model

CALLS = [Call("lookup", {"n": n}) for n in range(1000)]


@pytest.mark.parametrize("rounds", [CALLS, [CALLS]], ids=["sequential", "in one response"])
async def test_a_thousand_calls_give_a_thousand_boxes_in_order(rounds):
    codec = PlainCodec()
    async with (
        open_scripted_model(record=False) as model,
        open_adapter(PROFILE, model.server()) as adapter,
    ):
        model.enqueue(*rounds, "done")
        output = await Shim(adapter, "burst", codec).infer("go")
    assert output.boxes == list(range(1000))
    assert len(codec.calls) == 1000
    assert output.usage.rounds == len(rounds) + 1


async def test_a_thousand_conversations_at_once_with_five_bursts_lose_and_mix_nothing():
    started, outputs = Counter(), {}
    bursts = {f"chat-{n}" for n in range(0, 1000, 200)}

    def script(request):
        if request.round == 0:
            started[request.prompt] += 1
            if request.prompt in bursts:
                return CALLS
        return Say("to ", request.prompt)

    async def chat(key):
        outputs[key] = await Shim(adapter, key, PlainCodec()).infer(key)

    keys = [f"chat-{n}" for n in range(1000)]
    async with (
        open_scripted_model(script, record=False) as model,
        open_adapter(PROFILE, model.server()) as adapter,
        trio.open_nursery() as nursery,
    ):
        for key in keys:
            nursery.start_soon(chat, key)
    assert started == Counter(keys)
    for key in keys:
        assert outputs[key].text == f"to {key}"
        assert outputs[key].boxes == (list(range(1000)) if key in bursts else [])
