"""Requests of ours whose params and results are plain JSON."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from .._protocol.frames import read_result
from .._servers.launch import Link
from .._values.errors import CodexError, InvalidInputError, ProtocolError
from .errors import thread_error
from .items import MISSHAPEN, Json


async def ask(link: Link, method: str, params: Json | None) -> Json:
    return read_result(await link.request(method, params), dict[str, Any])


async def ask_about(link: Link, method: str, thread_id: str, **params: object) -> Json:
    """Raises `ThreadGoneError` or `ThreadHeldError` if that is why Codex refuses."""
    with concerning(thread_id):
        return await ask(link, method, {"threadId": thread_id, **params})


async def read_thread(link: Link, thread_id: str) -> Json:
    """What Codex knows of a thread, which is not loaded for that."""
    reply = await ask_about(link, "thread/read", thread_id)
    with reading("thread/read"):
        return dict(reply["thread"])


@contextmanager
def concerning(thread_id: str) -> Iterator[None]:
    try:
        yield
    except CodexError as refusal:
        if error := thread_error(thread_id, refusal):
            raise error from refusal
        raise


@contextmanager
def reading(method: str) -> Iterator[None]:
    try:
        yield
    except MISSHAPEN as error:
        raise ProtocolError(
            f"Codex sent a malformed reply to {method} ({error!r}); use a supported version"
        ) from None


def check_thread_id(thread_id: str) -> str:
    """The id as Codex spells it."""
    try:
        return str(uuid.UUID(thread_id))
    except MISSHAPEN:
        raise InvalidInputError(
            f"{thread_id!r} is not a thread id; pass a conversation's thread_id"
        ) from None


def check_json(value: object, what: str) -> dict[str, Any]:
    """A plain copy of a mapping that can go on the wire. `what` names it in the error."""
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"{what} must be a dict, not {type(value).__name__}")
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_as_dict), type=dict)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InvalidInputError(f"{what} cannot be sent as JSON: {error}") from None


def _as_dict(value: object) -> Json:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)
