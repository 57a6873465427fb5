"""Structured extraction: the model calls one tool, once."""

from contextlib import closing
from typing import Any

import attrs

from .._conversation.adapter import Adapter
from .._conversation.conversation import ConversationTurn
from .._values.errors import InvalidInputError, InvalidOutputError
from .._values.events import OnEvent, ToolCall, ToolCallRejected, ToolResult
from .._values.profile import Profile
from .._values.text import join_sections
from .._values.tools import DynamicTool
from .._values.typed import structure
from .._values.usage import Usage

_INSTRUCTIONS = (
    "Answer by calling the tool `{name}` exactly once. Write no prose. If the call is refused, "
    "correct its arguments and call it again. Once a call is accepted, end your turn."
)
_ACCEPTED = ToolResult(True, "Accepted. End your turn now, with no further call.")


@attrs.frozen
class ToolRun:
    """The one valid call. `value` is its typed form if the tool came from `from_type`."""

    arguments: dict[str, Any]
    value: Any
    usage: Usage
    thread_id: str
    turn_id: str


async def run_tool(
    adapter: Adapter,
    prompt: str,
    tool: DynamicTool,
    *,
    max_attempts: int = 3,
    profile: Profile | None = None,
    on_event: OnEvent | None = None,
) -> ToolRun:
    """Have the model call `tool` exactly once, with arguments that pass its whole schema.

    A bad call is answered with the reason, and the model may make `max_attempts` calls in all.
    Cancellation interrupts the turn; the thread is freed in any case. Raises `InvalidOutputError`
    if there is no valid call or a second one, `InvalidInputError` for bad input, and another
    `CodexError` if the turn fails.
    """
    if max_attempts < 1:
        raise InvalidInputError(f"max_attempts must be 1 or more, not {max_attempts!r}")
    profile = attrs.evolve(profile or adapter.profile, tools=[tool])
    instructions = join_sections([profile.instructions], _INSTRUCTIONS.format(name=tool.name))
    profile = attrs.evolve(profile, instructions=instructions)
    with closing(adapter.conversation(tool.name, profile=profile)) as conversation:
        async with conversation.turn(prompt) as turn:
            arguments, value = await _one_call(turn, tool, max_attempts, on_event)
    return ToolRun(arguments, value, turn.usage, turn.thread_id, turn.turn_id)


async def _one_call(
    turn: ConversationTurn, tool: DynamicTool, max_attempts: int, on_event: OnEvent | None
) -> tuple[dict[str, Any], Any]:
    def failure(what: str) -> InvalidOutputError:
        error = InvalidOutputError(f"the model {what}; try again or clarify the prompt")
        error.usage = turn.usage
        return error

    accepted: tuple[dict[str, Any], Any] | None = None
    reasons: list[str] = []
    rounds = 0
    async for event in turn:
        if on_event is not None:
            await on_event(event)
        match event:
            case ToolCallRejected():
                reasons.append(event.reason)
            case ToolCall():
                try:
                    cls = tool.arguments_type
                    value = None if cls is None else structure(event.arguments, cls)
                except InvalidOutputError as error:
                    reasons.append(str(error))
                    turn.respond_nowait([event], ToolResult(False, str(error)))
                else:
                    if accepted is not None:
                        raise failure(f"called {tool.name!r} a second time")
                    accepted = event.arguments, value
                    turn.respond_nowait([event], _ACCEPTED)
            case Usage():
                rounds += 1
        # Codex itself answers a call that is malformed or names another tool, so we see only
        # that the rounds go on. One more than the attempts ends the turn.
        if rounds > max_attempts + 1 or (accepted is None and len(reasons) >= max_attempts):
            break
    else:
        if accepted is not None:
            return accepted
    last = f" (the last was refused: {reasons[-1]})" if reasons else ""
    raise failure(
        "did not end its turn" if accepted else f"made no valid call of {tool.name!r}{last}"
    )
