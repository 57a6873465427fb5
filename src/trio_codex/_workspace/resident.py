"""A stored thread for as long as it is in the server's memory."""

import enum
from collections.abc import Callable

import trio

from .._actor.connection import Connection
from .._actor.threads import Thread
from .._protocol.frames import Frame, decode_thread_item
from .._protocol.turn import Phase
from .._values.errors import CodexError, UnavailableError
from .items import Json
from .machine import WorkspaceMachine
from .meter import Meter
from .profile import WorkspaceProfile

_ENDS = ("thread/closed", "thread/archived", "thread/deleted")


class Stay(enum.Enum):
    LOADING = enum.auto()
    LOADED = enum.auto()
    ENDED = enum.auto()


class Resident:
    """The thread's route, which outlasts its turns.

    Totals of usage and the thread's end come between turns, a command can outlive its turn, and a
    turn that its caller has left goes on until the server has stopped it.
    """

    def __init__(
        self,
        connection: Connection,
        thread_id: str,
        profile: WorkspaceProfile,
        meter: Meter,
        on_stray: Callable[[Frame, bytes], None],
        on_end: Callable[["Resident"], None],
    ) -> None:
        self.connection = connection
        self.thread = Thread(thread_id)
        self.profile = profile
        self.stay = Stay.LOADING
        self._meter = meter
        self._on_stray = on_stray
        self._on_end = on_end
        self._machine: WorkspaceMachine | None = None
        self._idle = trio.Event()
        self._seconds_stopping = 0.0
        self._unreported_commands: list[bytes] = []
        connection.router.attach(thread_id, self)

    def run(self, machine: WorkspaceMachine, method: str, params: Json) -> None:
        router = self.connection.router
        machine.start(router, self.thread.id, method, dict(params))
        router.attach(self.thread.id, self)
        self._machine, self._seconds_stopping = machine, 0.0
        lines, self._unreported_commands = self._unreported_commands, []
        router.route(lines)

    def when_idle(self, then: Callable[[], None]) -> None:
        """The caller has left the turn, if there is one. Call `then` once the server has too."""

        def check() -> None:
            if machine := self._running():
                machine.wake = check
            elif not idle.is_set():
                idle.set()
                then()

        idle = self._idle = trio.Event()
        check()

    async def wait_until_idle(self) -> None:
        """On a busy thread, `turn/start` would steer the old turn rather than start one."""
        if self._running():
            await self._idle.wait()

    def end(self, error: Exception | None = None) -> None:
        if self.stay is Stay.ENDED:
            return
        self.stay = Stay.ENDED
        self.connection.router.detach(self.thread.id, self)
        if machine := self._running():
            machine.disconnect(error or UnavailableError("Codex unloaded the thread; try again"))
        self._on_end(self)

    def handle(self, frame: Frame, line: bytes) -> None:
        machine = self._running()
        if frame.method == "thread/tokenUsage/updated":
            if machine and machine.turn_id == frame.params.turn_id:
                machine.count_usage(self._meter, line)
            else:
                self._meter.read(line, model_spoke=False)
        elif frame.method in _ENDS:
            # While it loads, this is the end of the thread's previous stay.
            if self.stay is Stay.LOADED:
                self.end()
        elif _reports_on_a_command(frame):
            if machine and machine.outcome is None:
                machine.hear_of_command(frame, line)
            elif frame.method == "item/completed":
                self._unreported_commands.append(line)
        elif machine:
            machine.handle(frame, line)
        elif frame.id is not None:
            self.connection.router.refuse(frame.id, "no turn is running")
        else:
            self._on_stray(frame, line)

    def lose(self, frame: Frame, error: CodexError) -> None:
        if machine := self._running():
            machine.lose(frame, error)

    def tick(self, seconds: float) -> None:
        if machine := self._running():
            machine.tick(seconds)
            if machine.outcome is not None:
                self._seconds_stopping += seconds
                if self._seconds_stopping > self.connection.router.limits.request_timeout:
                    self.end()

    def disconnect(self, error: Exception) -> None:
        self.end(error)

    def _running(self) -> WorkspaceMachine | None:
        if self._machine and self._machine.phase is Phase.OVER:
            self._machine = None
        return self._machine


def _reports_on_a_command(frame: Frame) -> bool:
    if frame.method == "item/completed":
        return decode_thread_item(frame.params.item).type == "commandExecution"
    return frame.method == "item/commandExecution/outputDelta"
