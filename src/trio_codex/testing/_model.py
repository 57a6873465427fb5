"""A scripted model on loopback, to put behind the real binary."""

import itertools
import math
import resource
import ssl
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import attrs
import msgspec
import trio

from .._nursery import open_hidden_nursery
from .._servers.binary import descriptors_wanted
from .._servers.codex import Codex
from .._servers.endpoint import Exchange, open_endpoint, server_sent_event
from .._servers.model_request import ModelRequest
from .._servers.provider import Provider
from ._steps import (
    Call,
    Cut,
    HttpError,
    Item,
    Pause,
    Round,
    Say,
    Step,
    StreamError,
    Think,
    Tokens,
    steps_of,
)

_EVENTS_PER_WRITE = 256


@attrs.frozen(slots=False)
class ScriptedRequest(ModelRequest):
    """A `ModelRequest` to the scripted model.

    Attributes:
        round: how many requests the same turn made before this one.
        abandoned: set when Codex hangs up before the response has ended.
    """

    round: int
    abandoned: trio.Event = attrs.field(factory=trio.Event, repr=False, eq=False)


Script: TypeAlias = Callable[[ScriptedRequest], Round]


def _echo(request: ScriptedRequest) -> Round:
    return request.prompt


class ScriptedModel:
    """Plays the queued rounds, one per request, and then its script. See `open_scripted_model`.

    Attributes:
        base_url: for a `Provider`.
        requests: what the model saw, in the order of arrival.
        script: gives the round for a request when none is queued.
    """

    def __init__(self, script: Script, record: bool) -> None:
        self.base_url = ""
        self.requests: list[ScriptedRequest] = []
        self.script = script
        self._record = record
        self._queue: deque[Round] = deque()
        self._rounds: Counter[str] = Counter()
        self._ids = itertools.count(1)
        self._arrival = trio.Event()

    def server(self, *, retries: int | None = 0, **options: Any) -> Codex:
        """The real binary with this model as its provider. `options` go to `Codex`."""
        return Codex(Provider(self.base_url, retries), **options)

    def enqueue(self, *rounds: Round) -> None:
        """Queue a round for each of the next requests."""
        self._queue += rounds

    async def wait_for_request(self, index: int) -> ScriptedRequest:
        """`requests[index]`, once it has come. Cancellation loses nothing.

        Raises `RuntimeError` if the model does not record.
        """
        if not self._record:
            raise RuntimeError("this model keeps no requests; open it with record=True")
        await trio.lowlevel.checkpoint()
        while len(self.requests) <= index:
            await self._arrival.wait()
        return self.requests[index]

    async def _handle(self, posted: ModelRequest, exchange: Exchange) -> None:
        request = ScriptedRequest(posted.headers, posted.data, self._rounds[posted.turn_id])
        self._rounds[posted.turn_id] += 1
        if self._record:
            self.requests.append(request)
            self._arrival.set()
            self._arrival = trio.Event()
        steps = steps_of(self._queue.popleft() if self._queue else self.script(request))
        try:
            await self._play(steps, exchange)
        except trio.BrokenResourceError:
            request.abandoned.set()
            raise

    async def _play(self, steps: Iterable[Step], exchange: Exchange) -> None:
        response = {"id": f"resp_{next(self._ids)}"}
        tokens = Tokens()
        sent = 0

        async def send(kind: str, **fields: object) -> None:
            nonlocal sent
            if not sent:
                exchange.begin()
                exchange.write(
                    server_sent_event({"type": "response.created", "response": response})
                )
            exchange.write(server_sent_event({"type": f"response.{kind}", **fields}))
            sent += 1
            if sent % _EVENTS_PER_WRITE == 0:
                await exchange.flush()

        for step in steps:
            match step:
                case Tokens():
                    tokens = step
                case Pause():
                    await _pause(step, exchange)
                case Cut():
                    return
                case HttpError(status, code, message):
                    exchange.begin(status, "application/json")
                    error = {"type": code, "code": code, "message": message}
                    exchange.write(msgspec.json.encode({"error": error}))
                    return
                case StreamError(code, message):
                    error = {"code": code, "message": message}
                    await send("failed", response={**response, "error": error})
                    return
                case _:
                    for kind, fields in _output_events(step, next(self._ids)):
                        await send(kind, **fields)
        await send("completed", response={**response, "usage": tokens.as_provider_usage()})


def _output_events(step: Say | Call | Think | Item, number: int) -> Iterator[tuple[str, Any]]:
    item: dict[str, Any]
    match step:
        case Say():
            item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
            item |= {"phase": step.phase} if step.phase else {}
            yield "output_item.added", {"item": item}
            for delta in step.deltas:
                yield "output_text.delta", {"delta": delta}
            if not step.finish:
                return
            item |= {"content": [{"type": "output_text", "text": step.text}]}
        case Think(summary):
            item = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
            yield "output_item.added", {"item": item}
            yield "reasoning_summary_text.delta", {"delta": summary, "summary_index": 0}
            item |= {
                "summary": [{"type": "summary_text", "text": summary}],
                "encrypted_content": f"sealed:{summary}",
            }
        case Call(name, arguments, call_id):
            if not isinstance(arguments, str):
                arguments = msgspec.json.encode(arguments).decode()
            call_id = f"call_{number}" if call_id is None else call_id
            item = {
                "type": "function_call",
                "call_id": call_id,
                "name": name,
                "arguments": arguments,
            }
        case Item(value):
            item = dict(value)
        case _:
            raise TypeError(f"a scripted model cannot play {step!r}")
    yield "output_item.done", {"item": item}


async def _pause(step: Pause, exchange: Exchange) -> None:
    """Raises `trio.BrokenResourceError` if Codex hangs up first."""
    await exchange.flush()

    async def resume() -> None:
        if isinstance(step.until, trio.Event):
            await step.until.wait()
        else:
            await trio.sleep(math.inf if step.until is None else step.until)
        pause.cancel()

    with trio.CancelScope() as pause:
        async with open_hidden_nursery() as nursery:
            nursery.start_soon(resume)
            await exchange.wait_for_hangup()
            raise trio.BrokenResourceError


@asynccontextmanager
async def open_scripted_model(
    script: Script = _echo, *, record: bool = True, tls: ssl.SSLContext | None = None
) -> AsyncIterator[ScriptedModel]:
    """Serve a scripted model on loopback until the block is left, by cancellation too.

    By default it echoes the prompt. `record=False` keeps no requests, for long runs, and `tls`
    serves https. It raises this process's soft limit on descriptors, since each turn holds one.
    An exception from `script` cancels the block and comes out of it, in a group.
    """
    if wanted := descriptors_wanted():
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    model = ScriptedModel(script, record)
    async with open_endpoint(tls) as endpoint, endpoint.serve(model._handle):
        model.base_url = endpoint.base_url
        yield model
