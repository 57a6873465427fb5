"""Checks on the caller's arguments, so that a mistake fails where it is made."""

from collections.abc import Awaitable, Mapping
from inspect import isawaitable
from typing import TypeVar

from .errors import InvalidInputError

T = TypeVar("T")


def check_type(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise InvalidInputError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def check_env(env: object) -> None:
    if not (
        isinstance(env, Mapping)
        and all(isinstance(text, str) and "\0" not in text for text in (*env, *env.values()))
        and all(name and "=" not in name for name in env)
    ):
        raise InvalidInputError('env must map names to text, as in {"PORT": "8000"}')


def awaitable(result: Awaitable[T], callback: str) -> Awaitable[T]:
    """What a callback returned."""
    if not isawaitable(result):
        raise InvalidInputError(f"{callback} must be an async function")
    return result
