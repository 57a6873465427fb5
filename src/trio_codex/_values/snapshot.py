"""A conversation at rest, and its file format."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import attrs
import msgspec

from .errors import InvalidInputError
from .items import ASIDE_KINDS, Item, decode_item, message_item
from .text import check_text
from .usage import Usage

_FORMAT = "trio-codex-snapshot"
_VERSION = 1

# Codex drops an item whose role is "system" without a word.
_ROLES = {"user": "user", "assistant": "assistant", "developer": "developer", "system": "developer"}


def _canonical(items: tuple[bytes, ...]) -> tuple[bytes, ...]:
    return tuple(msgspec.json.encode(msgspec.json.decode(item), order="sorted") for item in items)


@attrs.frozen(repr=False)
class CommittedTurn:
    """One turn of a transcript: the raw model items, each as JSON, from the prompt on."""

    items: tuple[bytes, ...] = attrs.field(eq=_canonical)

    @property
    def messages(self) -> list[tuple[str, str]]:
        """The role and the text of each message in the turn."""
        return [(item.role, item.text) for item in map(decode_item, self.items) if item.role]

    def __repr__(self) -> str:
        return f"<CommittedTurn of {len(self.items)} items>"


def _turns(turns: Iterable[CommittedTurn]) -> tuple[CommittedTurn, ...]:
    result = tuple(turns)
    if not all(isinstance(turn, CommittedTurn) for turn in result):
        raise InvalidInputError("a snapshot's turns must come from another snapshot's turns")
    return result


def _pending(texts: Iterable[str]) -> tuple[str, ...]:
    if isinstance(texts, str):
        raise InvalidInputError("a snapshot's pending boxes must be a list of texts, not one str")
    return tuple(check_text(text, "a pending box") for text in texts)


@attrs.frozen
class Snapshot:
    """The committed `turns`, the `usage` so far and the texts of the boxes still `pending`.

    It holds no credentials and no profile. Any slice of `turns` is a valid history:
    `attrs.evolve(snapshot, turns=snapshot.turns[-20:])`.
    """

    turns: tuple[CommittedTurn, ...] = attrs.field(default=(), converter=_turns)
    usage: Usage = attrs.Factory(Usage)
    pending: tuple[str, ...] = attrs.field(default=(), converter=_pending)

    def to_json(self) -> str:
        """The snapshot as one line of JSON, in the current format version."""
        document = {
            "format": _FORMAT,
            "version": _VERSION,
            "turns": [{"items": list(map(msgspec.Raw, turn.items))} for turn in self.turns],
            "usage": self.usage,
            "pending": self.pending,
        }
        return msgspec.json.encode(document).decode()

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read what `to_json` wrote, in this release or an earlier one.

        Raises `InvalidInputError`, saying whether the data is truncated, damaged or newer.
        """
        if not isinstance(data, str | bytes):
            raise InvalidInputError(f"a snapshot is str or bytes, not {type(data).__name__}")
        try:
            data = (data.encode() if isinstance(data, str) else data).removeprefix(b"\xef\xbb\xbf")
            _check_header(msgspec.json.decode(data, type=_Header))
            saved = msgspec.json.decode(data, type=_Saved)
            turns = [_restore(turn, number) for number, turn in enumerate(saved.turns, 1)]
            return cls(turns, _restore_usage(saved.usage), saved.pending)
        except (ValueError, RecursionError) as error:
            fault = "truncated" if isinstance(data, bytes) and _is_cut(data, error) else "damaged"
            raise InvalidInputError(
                f"the snapshot is {fault} ({error}); restore a whole copy, in UTF-8"
            ) from None

    @classmethod
    def from_messages(cls, messages: Iterable[tuple[str, str]]) -> Self:
        """Start from an existing history of `(role, text)`. Each user message begins a turn.

        Roles are "user", "assistant" and "developer" (or "system"). Raises `InvalidInputError`
        for another role or invalid text.
        """
        turns: list[list[bytes]] = []
        for number, message in enumerate(messages, 1):
            match message:
                case (str(role), text) if role in _ROLES:
                    if role == "user" or not turns:
                        turns.append([])
                    text = check_text(text, f"message {number}")
                    turns[-1].append(message_item(_ROLES[role], text))
                case _:
                    raise InvalidInputError(
                        f"message {number} must be a (role, text) pair whose role is one of "
                        f"{', '.join(_ROLES)}"
                    )
        return cls(CommittedTurn(tuple(items)) for items in turns)


class _Header(msgspec.Struct):
    format: str
    version: int


class _SavedTurn(msgspec.Struct, forbid_unknown_fields=True):
    items: list[msgspec.Raw]


class _Saved(_Header, forbid_unknown_fields=True):
    turns: list[_SavedTurn]
    usage: dict[str, Any]
    pending: list[str]


def _check_header(header: _Header) -> None:
    if header.format != _FORMAT or header.version < 1:
        raise ValueError(f"its format is {header.format!r}, version {header.version}")
    if header.version > _VERSION:
        raise InvalidInputError(
            f"the snapshot is newer (version {header.version}) than this release reads "
            f"(version {_VERSION}); upgrade trio-codex"
        )


def _restore_usage(saved: dict[str, Any]) -> Usage:
    if odd := saved.keys() ^ attrs.fields_dict(Usage).keys():
        raise ValueError(f"its usage lacks or adds {', '.join(sorted(odd))}")
    return msgspec.convert(saved, Usage)


def _restore(turn: _SavedTurn, number: int) -> CommittedTurn:
    """Codex would drop a broken item or invent a missing output, which is a partial history."""
    # A pretty-printed item would break the one-line frame that carries it.
    items = tuple(msgspec.json.format(item, indent=-1) for item in turn.items)
    for raw in items:
        # Only a full decode finds invalid UTF-8, which would end the server for everyone.
        msgspec.json.decode(raw)
    decoded = list(map(decode_item, items))
    for item in decoded:
        if not _is_whole(item):
            raise ValueError(f"turn {number} has a broken {item.type!r} item")
    calls, outputs = (
        Counter(item.call_id for item in decoded if item.type == kind)
        for kind in ("function_call", "function_call_output")
    )
    if calls != outputs:
        raise ValueError(f"the calls and outputs of turn {number} do not pair up")
    return CommittedTurn(items)


def _is_whole(item: Item) -> bool:
    match item:
        case Item(type="function_call"):
            return item.name is not None and isinstance(item.arguments, str)
        case Item(type="function_call_output"):
            return bool(item.output)
        case Item(type="message", content=list(parts)) if item.role in _ROLES.values():
            return all(part.text is not None for part in parts if part.type.endswith("_text"))
    return item.type in ASIDE_KINDS


def _is_cut(data: bytes, error: Exception) -> bool:
    """msgspec calls a number or a literal that is cut short "malformed"."""
    at_end = f"(byte {len(data)})" in str(error) and not data.endswith(b"}")
    return at_end or "data was truncated" in str(error)
