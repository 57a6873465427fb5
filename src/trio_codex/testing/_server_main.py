"""The scripted server's program: one loop that reads requests, plays turns and writes frames."""

import heapq
import math
import os
import pickle
import select
import signal
import sys
import time
import types
from collections import deque
from itertools import count
from pathlib import Path

import msgspec

if __name__ == "__main__":
    # Empty stand-ins for the two packages let this program import its siblings without paying
    # for the packages' own imports, trio among them.
    for _depth, _name in enumerate(["trio_codex.testing", "trio_codex"]):
        sys.modules[_name] = types.ModuleType(_name)
        sys.modules[_name].__path__ = [str(Path(__file__).parents[_depth])]

from trio_codex.testing import _server_frames as frames
from trio_codex.testing._faults import CloseStdin, Exit, Freeze, Stderr
from trio_codex.testing._server_frames import Json
from trio_codex.testing._server_turn import SLICE, Audience, Effect, Thread, Turn

_STDIN, _STDOUT = 0, 1
_RAW_EVENTS = ["rawResponseItem/completed", "rawResponse/completed"]
_ORPHAN_CHECK_SECONDS = 0.5


class _Refusal(Exception):
    """A request is invalid, for the reason given."""


class _Server:
    """Never blocks on a pipe unless a fault says so: it reads on while its output waits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._plan: frames.Plan = pickle.loads((folder / frames.PLAN_FILE).read_bytes())
        self._record = os.open(folder / frames.RECORD_FILE, os.O_WRONLY | os.O_APPEND)
        self._readable = [_STDIN]
        self._input = bytearray()
        self._output = bytearray()
        self._audiences: dict[bool, Audience] = {}
        self._threads: dict[str, Thread] = {}
        self._callers: dict[int, Turn] = {}
        self._ready: deque[Turn] = deque()
        self._timers: list[tuple[float, bytes, Turn]] = []
        self._serials = count(1)

    def run(self) -> None:
        if self._plan.stubborn:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.set_blocking(_STDOUT, False)
        while True:
            while self._timers and self._timers[0][0] <= time.monotonic():
                self._ready.append(heapq.heappop(self._timers)[2])
            while self._ready and len(self._output) < SLICE:
                self._advance(self._ready.popleft())
            self._write()
            self._wait()

    def _wait(self) -> None:
        timeout = _ORPHAN_CHECK_SECONDS
        if self._timers:
            timeout = min(timeout, max(0, self._timers[0][0] - time.monotonic()))
        wanted = [_STDOUT] if self._output or self._ready else []
        readable, writable, _ = select.select(self._readable, wanted, [], timeout)
        if readable:
            self._read()
        elif not writable and not self._folder.exists():
            sys.exit()

    def _write(self) -> None:
        try:
            if self._output:
                del self._output[: os.write(_STDOUT, self._output)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            if not self._plan.stubborn:
                sys.exit()
            self._hang()

    def _drain(self) -> None:
        while self._output and self._folder.exists():
            select.select([], [_STDOUT], [], _ORPHAN_CHECK_SECONDS)
            self._write()

    def _hang(self) -> None:
        while self._folder.exists():
            time.sleep(_ORPHAN_CHECK_SECONDS)
        sys.exit()

    def _read(self) -> None:
        data = os.read(_STDIN, SLICE)
        if not data:
            self._readable = []
            if not self._plan.stubborn:
                self._drain()
                sys.exit()
        end = data.rfind(b"\n") + 1
        if not end:
            self._input += data
            return
        lines, self._input = self._input + data[:end], bytearray(data[end:])
        if self._plan.record:
            os.write(self._record, lines)
        for line in lines.splitlines():
            try:
                frame = msgspec.json.decode(line)
            except msgspec.DecodeError:
                continue
            if not isinstance(frame, dict) or "id" not in frame:
                continue
            if "method" in frame:
                self._serve(frame["id"], frame["method"], frame.get("params") or {})
            elif turn := self._callers.pop(frame["id"], None):
                if turn.answer(frame["id"], frame.get("result")):
                    self._ready.append(turn)
                else:
                    self._output += turn.take()

    def _advance(self, turn: Turn) -> None:
        effect: Effect = next(turn.effects, math.inf)
        self._output += turn.take()
        match effect:
            case math.inf:
                return
            case float() if effect > 0:
                heapq.heappush(self._timers, (time.monotonic() + effect, turn.id, turn))
                return
            case bytes():
                self._output += effect
            case CloseStdin():
                os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
                self._readable = []
            case Stderr(size):
                self._drain()
                line = b"scripted noise".ljust(79, b".") + b"\n"
                sys.stderr.buffer.write((line * (size // len(line) + 1))[:size])
                sys.stderr.buffer.flush()
            case Exit(code):
                self._drain()
                sys.exit(code)
            case Freeze():
                self._drain()
                self._hang()
        self._ready.append(turn)

    def _serve(self, id_: object, method: str, params: Json) -> None:
        if method in self._plan.ignore:
            return
        if method in self._plan.reject:
            code, message = self._plan.reject[method]
        else:
            try:
                self._dispatch(id_, method, params)
                return
            except _Refusal as refusal:
                code, message = -32600, str(refusal)
            except KeyError as field:
                code, message = -32600, f"Invalid request: missing field {field}"
        self._output += self._reply(id_, error={"code": code, "message": message})

    def _reply(self, id_: object, **body: Json) -> bytes:
        line = msgspec.json.encode({"id": id_, **body}) + b"\n"
        return line * 2 if self._plan.duplicate_replies else line

    def _dispatch(self, id_: object, method: str, params: Json) -> None:
        if method != "initialize" and not self._audiences:
            raise _Refusal("Not initialized")
        sequel = b""
        match method:
            case "initialize":
                result = self._initialize(params)
            case "thread/start":
                result, sequel = self._start_thread(params)
            case "thread/inject_items":
                result, sequel = {}, self._inject(params)
            case "thread/unsubscribe":
                result, sequel = self._unsubscribe(params)
            case "thread/loaded/list":
                result = {"data": list(self._threads), "nextCursor": None}
            case "turn/start":
                self._start_turn(id_, params)
                return
            case "turn/steer":
                turn = self._active_turn(params, params["expectedTurnId"], "steer")
                turn.steers.append(params["input"])
                result = {"turnId": turn.id.decode()}
            case "turn/interrupt":
                result, sequel = {}, self._interrupt(params)
            case _:
                raise _Refusal(f"Invalid request: unknown variant `{method}`")
        self._output += self._reply(id_, result=result) + sequel

    def _initialize(self, params: Json) -> Json:
        muted = (params.get("capabilities") or {}).get("optOutNotificationMethods") or []
        # Editing the plays now keeps that cost out of the turns that a benchmark times.
        self._audiences = {
            True: Audience(self._plan.plays, muted),
            False: Audience(self._plan.plays, muted + _RAW_EVENTS),
        }
        return frames.INITIALIZED

    def _start_thread(self, params: Json) -> tuple[Json, bytes]:
        id_ = self._new_id()
        tools = frozenset(tool["name"] for tool in params.get("dynamicTools") or ())
        raw_events = self._plan.raw_events and bool(params.get("experimentalRawEvents"))
        thread = self._threads[id_] = Thread(id_.encode(), tools, self._audiences[raw_events])
        result = frames.thread_started(id_, params)
        started = frames.notification("thread/started", thread=result["thread"])
        return result, thread.audience.sees(started)

    def _inject(self, params: Json) -> bytes:
        thread = self._thread(params)
        echoes = thread.audience.sees(*map(frames.raw_item, params["items"]))
        return echoes.replace(frames.THREAD, thread.id).replace(frames.TURN, b"auto-compact-0")

    def _unsubscribe(self, params: Json) -> tuple[Json, bytes]:
        thread = self._threads.get(params["threadId"])
        if thread is None:
            return {"status": "notLoaded"}, b""
        # The real server, too, keeps a thread loaded unless its turn was interrupted first.
        if thread.turn:
            return {"status": "unsubscribed"}, b""
        del self._threads[params["threadId"]]
        closed = frames.notification("thread/closed", threadId=params["threadId"])
        sequel = thread.audience.sees(frames.status_changed("notLoaded"), closed)
        return {"status": "unsubscribed"}, sequel.replace(frames.THREAD, thread.id)

    def _start_turn(self, id_: object, params: Json) -> None:
        thread = self._thread(params)
        reply = self._reply(id_, result={"turn": frames.turn("inProgress")})
        if thread.turn:
            thread.turn.steers.append(params["input"])
        else:
            thread.turn = Turn(self._new_id().encode(), thread, params["input"], self._callers)
            self._ready.append(thread.turn)
            if self._plan.late_turn_reply:
                thread.turn.held_reply = reply
                return
        self._output += reply.replace(frames.TURN, thread.turn.id)

    def _interrupt(self, params: Json) -> bytes:
        if not params["turnId"] and not self._thread(params).turn:
            return b""
        turn = self._active_turn(params, params["turnId"], "interrupt")
        turn.interrupt()
        return turn.take()

    def _thread(self, params: Json) -> Thread:
        if thread := self._threads.get(params["threadId"]):
            return thread
        raise _Refusal(f"thread not found: {params['threadId']}")

    def _active_turn(self, params: Json, expected: str, verb: str) -> Turn:
        turn = self._thread(params).turn
        if turn is None:
            raise _Refusal(f"no active turn to {verb}")
        if expected not in ("", turn.id.decode()):
            raise _Refusal(f"expected active turn id {expected} but found {turn.id.decode()}")
        return turn

    def _new_id(self) -> str:
        """A UUID in form, and different from those of the server before a restart."""
        return f"{os.getpid():08x}-0000-7000-8000-{next(self._serials):012x}"


if __name__ == "__main__":
    _Server(Path(sys.argv[1])).run()
