"""A run's usage reaches the caller however the run ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from typing import TypeAlias

from .._conversation.conversation import ConversationTurn
from .._values.errors import InvalidInputError, InvalidOutputError
from .._values.usage import Usage

OnUsage: TypeAlias = Callable[[Usage], object]


@contextmanager
def accounted(turn: ConversationTurn, on_usage: OnUsage | None) -> Iterator[None]:
    """`on_usage` is synchronous, since a cancelled run can neither await nor return anything."""
    if on_usage is not None and (not callable(on_usage) or iscoroutinefunction(on_usage)):
        raise InvalidInputError("on_usage must be a plain function, not an async one")
    try:
        yield
    except InvalidOutputError as error:
        error.usage = turn.usage
        raise
    finally:
        if on_usage is not None:
            on_usage(turn.usage)
