"""What a workspace's turn tells its caller, besides the events of any turn."""

from typing import TypeAlias

import attrs

from .._values.events import Event
from .items import MISSHAPEN, Item, Json
from .requests import Request


@attrs.frozen
class Started:
    """Work on an item has begun. When it ends, the finished item is an event of its own.

    A command can outlive its turn. It is then an event of the turn in which it ends, or the next.
    """

    item: Item


@attrs.frozen
class CommandOutput:
    """A preview: a piece of a command's output. Only the finished `Command` has all of it."""

    item_id: str
    text: str


@attrs.frozen
class PlanStep:
    """One step. `status` is "pending", "inProgress" or "completed"."""

    text: str
    status: str


@attrs.frozen
class PlanUpdate:
    """The model's checklist, which replaces the last one."""

    steps: tuple[PlanStep, ...]
    explanation: str = ""


@attrs.frozen
class ServerWarning:
    """Something that the user should know, and that stops nothing."""

    message: str


@attrs.frozen
class Withdrawn:
    """A request no longer takes an answer, and nothing was granted."""

    request: Request


@attrs.frozen
class RawEvent:
    """Any other notification about the thread, as Codex sent it."""

    method: str
    params: Json


WorkspaceEvent: TypeAlias = (
    Event
    | Started
    | Item
    | CommandOutput
    | PlanUpdate
    | ServerWarning
    | Request
    | Withdrawn
    | RawEvent
)


def read_notification(method: str, params: Json) -> WorkspaceEvent:
    """A notification whose method or shape is not known here comes through raw."""
    try:
        return _read_known(method, params) or RawEvent(method, params)
    except MISSHAPEN:
        return RawEvent(method, params)


def _read_known(method: str, params: Json) -> WorkspaceEvent | None:
    match method:
        case "item/commandExecution/outputDelta":
            return CommandOutput(params["itemId"], params["delta"])
        case "turn/plan/updated":
            steps = tuple(PlanStep(step["step"], step["status"]) for step in params["plan"])
            return PlanUpdate(steps, params.get("explanation") or "")
        case "warning" | "guardianWarning":
            return ServerWarning(str(params["message"]))
        case "configWarning" | "deprecationNotice":
            return ServerWarning(" ".join(filter(None, (params["summary"], params.get("details")))))
        case "model/rerouted":
            models = f"from {params['fromModel']} to {params['toModel']}"
            return ServerWarning(f"the turn was rerouted {models} ({params['reason']})")
    return None
