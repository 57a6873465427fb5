import socket

import pytest

from tests.support import PROFILE, open_fake
from trio_codex import (
    AuthenticationError,
    CapacityError,
    Codex,
    CodexError,
    ContextWindowError,
    ProtocolError,
    Provider,
    RateLimitedError,
    ToolResult,
    TurnFailedError,
    UnavailableError,
    open_adapter,
)
from trio_codex.testing import Call, Cut, HttpError, Item, Send, StreamError, Tokens


async def failure_of(adapter):
    with pytest.raises(CodexError) as caught:
        async with adapter.conversation("c").turn("go") as turn:
            await turn.drain(ToolResult(True, "ok"))
    return caught.value


@pytest.mark.parametrize(
    ("step", "kind", "retryable"),
    [
        (HttpError(401), AuthenticationError, False),
        (HttpError(429, "usage_limit_reached"), RateLimitedError, False),
        (HttpError(429), RateLimitedError, True),
        (HttpError(500), TurnFailedError, True),
        (HttpError(502), TurnFailedError, True),
        (HttpError(503, "server_is_overloaded"), CapacityError, True),
        (HttpError(400), TurnFailedError, False),
        (HttpError(404), TurnFailedError, False),
        (HttpError(400, "context_length_exceeded"), ContextWindowError, False),
        (StreamError("context_length_exceeded"), ContextWindowError, False),
        (StreamError("insufficient_quota"), RateLimitedError, False),
        (Cut(), UnavailableError, True),
    ],
    ids=repr,
)
async def test_each_failure_has_its_type_and_the_usage_so_far(
    model, adapter, step, kind, retryable
):
    model.enqueue([Call("lookup"), Tokens(7, 3)])
    model.script = lambda _: step
    error = await failure_of(adapter)
    assert (type(error), error.retryable) == (kind, retryable), error
    assert (error.usage.input_tokens, error.usage.output_tokens) == (7, 3)


async def test_a_refused_connection_fails_instead_of_retrying_for_ever():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        provider = Provider(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", retries=0)
        async with open_adapter(PROFILE, Codex(provider)) as adapter:
            error = await failure_of(adapter)
    assert type(error) is UnavailableError
    assert "check its URL" in str(error)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "web_search_call", "status": "completed"},
        {"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": ""},
    ],
    ids=lambda item: item["type"],
)
async def test_a_built_in_tool_item_fails_the_turn(model, adapter, item):
    model.enqueue(Item(item))
    error = await failure_of(adapter)
    assert type(error) is ProtocolError
    assert item["type"] in str(error)


async def test_a_reroute_fails_the_turn():
    params = {"threadId": "$THREAD", "turnId": "$TURN", "fromModel": "big", "toModel": "small"}
    async with open_fake([[Send({"method": "model/rerouted", "params": params}), "hi"]]) as fake:
        assert "rerouted from big to small" in str(await failure_of(fake[0]))
