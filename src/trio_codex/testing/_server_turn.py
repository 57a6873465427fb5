"""The scripted server's threads and turns: plays go in, frames come out. No I/O."""

import math
from collections.abc import Iterable, Iterator
from itertools import count, repeat
from operator import add
from typing import TypeAlias, cast

import attrs
from msgspec.json import encode

from . import _server_frames as frames
from ._faults import CloseStdin, Exit, Freeze, Send, Stderr
from ._server_frames import VALUE, EndRound, Invoke, Json, Op, Play

# Why a turn hands control back: to rest for some seconds, to have bytes written as they are, or
# to have the process misbehave.
Effect: TypeAlias = float | bytes | Exit | CloseStdin | Stderr | Freeze

# A turn makes way for the others after about this many bytes.
SLICE = 1 << 16

_request_ids = count()


class Audience:
    """What a thread's client gets to see: the plays and stock frames, less the muted methods."""

    def __init__(self, plays: dict[str | None, Play], muted: Iterable[str]) -> None:
        self._muted = tuple(b'{"method":%b,' % encode(method) for method in muted)
        self.plays = {prompt: self.edit(play) for prompt, play in plays.items()}
        self.token_usage = self.sees(frames.TOKEN_USAGE)
        self.rate_limits = self.sees(frames.RATE_LIMITS)

    def sees(self, *notifications: bytes) -> bytes:
        """Those of the notifications that are not muted."""
        return b"".join([line for line in notifications if not line.startswith(self._muted)])

    def edit(self, play: Play) -> Play:
        """The play without muted frames, and with runs of the others joined into slices."""
        ops: list[Op] = []
        run = bytearray()
        for op in play.ops:
            if isinstance(op, bytes):
                run += self.sees(op)
                if len(run) < SLICE:
                    continue
            if run:
                ops.append(bytes(run))
                run.clear()
            if isinstance(op, Invoke):
                ops.append(Invoke(op.tool, *map(self.sees, op[1:])))
            elif not isinstance(op, bytes):
                ops.append(op)
        return Play(ops, play.last_message)


@attrs.define
class Thread:
    """A loaded thread."""

    id: bytes
    tools: frozenset[str]
    audience: Audience
    total_usage: tuple[int, ...] = (0,) * 6
    turn: "Turn | None" = None


class Turn:
    """A turn in progress. Iterating over `effects` plays it, and `take` collects its frames."""

    def __init__(
        self, id_: bytes, thread: Thread, inputs: list[Json], callers: "dict[int, Turn]"
    ) -> None:
        self.id = id_
        self.thread = thread
        self.steers: list[list[Json]] = []
        self.held_reply = b""
        self.effects = self._run(inputs)
        self._callers = callers
        self._frames: list[bytes] = []
        self._numbers = count()
        self._unanswered: dict[int, tuple[Invoke, int]] = {}
        self._outputs: list[bytes] = []
        self._blocked = False

    def take(self) -> bytes:
        """The frames made since the last time, with their ids filled in."""
        data = b"".join(self._frames)
        self._frames.clear()
        return data.replace(frames.THREAD, self.thread.id).replace(frames.TURN, self.id)

    def answer(self, request_id: int, result: Json | None) -> bool:
        """Takes a call's answer, and says whether the turn was waiting for only that."""
        call, position = self._unanswered.pop(request_id)
        result = result or _failure("dynamic tool request failed")
        content = result.get("contentItems", ())
        if call.completed:
            outcome = frames.OUTCOMES[bool(result.get("success"))]
            completed = call.completed.replace(frames.OUTCOME, outcome)
            self._frames.append(completed.replace(VALUE, encode(content)))
        if call.output:
            text = "\n".join([part.get("text", "") for part in content])
            self._outputs[position] = call.output.replace(VALUE, encode(text))
        return self._blocked and not self._unanswered

    def interrupt(self) -> None:
        """Ends the turn where it stands."""
        self.effects = iter(())
        cancelled = _failure("dynamic tool call was cancelled before receiving a response")
        for request_id in list(self._unanswered):
            del self._callers[request_id]
            self.answer(request_id, cancelled)
        self._frames += self._outputs
        self._finish(frames.turn("interrupted"))

    def _run(self, inputs: list[Json]) -> Iterator[Effect]:
        started = frames.turn_changed("turn/started", frames.turn("inProgress"))
        self._notify(frames.status_changed("active"), started)
        prompt = self._hear(inputs)
        plays = self.thread.audience.plays
        play = plays.get(prompt) or plays.get(None) or self._parrot(prompt)
        yield from self._play(play)
        while self.steers:
            play = self._parrot(self._hear_steers())
            yield from self._play(play)
        self._finish(frames.turn("completed", play.last_message))

    def _play(self, play: Play) -> Iterator[Effect]:
        for op in play.ops:
            if isinstance(op, bytes):
                self._frames.append(op)
                if len(op) >= SLICE:
                    yield 0.0
            elif isinstance(op, Invoke):
                self._invoke(op)
            elif isinstance(op, EndRound):
                self._release_reply()
                if self._unanswered:
                    self._blocked = True
                    yield math.inf
                    self._blocked = False
                self._end_round(op.usage)
                if self.steers and op is not play.ops[-1]:
                    self._hear_steers()
            elif isinstance(op, Send):
                yield from self._send(op)
            else:
                yield op

    def _invoke(self, call: Invoke) -> None:
        if call.tool not in self.thread.tools:
            refusal = f"unsupported call: {call.tool}"
        elif not call.request:
            refusal = "failed to parse function arguments"
        else:
            request_id = next(_request_ids)
            self._callers[request_id] = self
            self._unanswered[request_id] = call, len(self._outputs)
            self._outputs.append(b"")
            self._frames += call.started, call.request.replace(VALUE, b"%d" % request_id)
            return
        self._outputs.append(call.output.replace(VALUE, encode(refusal)))

    def _end_round(self, usage: tuple[int, ...] | None) -> None:
        thread = self.thread
        self._frames += self._outputs
        self._outputs.clear()
        if usage and thread.audience.token_usage:
            thread.total_usage = tuple(map(add, thread.total_usage, usage))
            self._frames.append(thread.audience.token_usage % (thread.total_usage + usage))
        self._frames.append(thread.audience.rate_limits)

    def _send(self, send: Send) -> Iterator[bytes]:
        data = cast(bytes, send.frame)
        data = data.replace(b"$THREAD", self.thread.id).replace(b"$TURN", self.id)
        per_slice = SLICE // (len(data) + 1) + 1
        if send.times is None:
            yield from repeat(data * per_slice)
        else:
            for sent in range(0, send.times, per_slice):
                yield data * min(per_slice, send.times - sent)

    def _hear(self, inputs: list[Json]) -> str:
        """Echoes the input as a user message, and returns its text."""
        self._notify(*frames.user_message(next(self._numbers), inputs))
        return "\n".join(part["text"] for part in inputs if "text" in part)

    def _hear_steers(self) -> str:
        steers, self.steers = self.steers, []
        return "\n".join(map(self._hear, steers))

    def _parrot(self, text: str) -> Play:
        number = next(self._numbers)
        id_ = frames.unique_id("echo", number)
        ops: list[Op] = [*frames.agent_message(id_, [text], text)]
        usage = frames.DEFAULT_USAGE
        ops += frames.response_completed(number, usage, None), EndRound(usage)
        return self.thread.audience.edit(Play(ops, encode(frames.agent_item(id_, text, None))))

    def _finish(self, turn: Json) -> None:
        self._release_reply()
        self._notify(frames.status_changed("idle"), frames.turn_changed("turn/completed", turn))
        self.thread.turn = None

    def _release_reply(self) -> None:
        if self.held_reply:
            self._frames.append(self.held_reply)
            self.held_reply = b""

    def _notify(self, *notifications: bytes) -> None:
        self._frames.append(self.thread.audience.sees(*notifications))


def _failure(text: str) -> Json:
    return {"success": False, "contentItems": [{"type": "inputText", "text": text}]}
