"""The things that a thread is made of, in a running turn and in storage."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from .._values.events import Text

Json: TypeAlias = Mapping[str, Any]

#: What reading JSON of an unexpected shape raises.
MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError)


@attrs.frozen
class UserMessage:
    """A prompt or a steer, as it is stored. `images` are data URLs or paths."""

    id: str
    text: str
    images: tuple[str, ...] = ()


@attrs.frozen
class Command:
    """A shell command. `status` is "inProgress", "completed", "failed" or "declined"."""

    id: str
    command: str
    cwd: str
    status: str
    output: str = ""
    exit_code: int | None = None


@attrs.frozen
class FileEdit:
    """One file of a change. `kind` is "add", "delete" or "update", which may also move it."""

    path: str
    kind: str
    diff: str
    moved_to: str | None = None


@attrs.frozen
class FileChange:
    """A patch. `status` is "inProgress", "completed", "failed" or "declined"."""

    id: str
    edits: tuple[FileEdit, ...]
    status: str


@attrs.frozen
class Plan:
    """A plan that the model proposes, in Markdown."""

    id: str
    text: str


@attrs.frozen
class Reasoning:
    """The model's reasoning, or its summary where there is one."""

    id: str
    text: str


@attrs.frozen
class WebSearch:
    """A search, or the visit of a page at `url`."""

    id: str
    query: str
    url: str | None = None


@attrs.frozen
class Compaction:
    """Codex replaces the history that the model sees with a summary."""

    id: str


@attrs.frozen
class RawItem:
    """An item of any other `kind`, as Codex sent it."""

    id: str
    kind: str
    data: Json


Item: TypeAlias = (
    UserMessage | Text | Command | FileChange | Plan | Reasoning | WebSearch | Compaction | RawItem
)


def read_item(data: Json) -> Item:
    """An item whose kind or shape is not known here comes through raw."""
    id, kind = data.get("id", ""), data.get("type", "")
    try:
        return _read_known(id, kind, data) or RawItem(id, kind, data)
    except MISSHAPEN:
        return RawItem(id, kind, data)


def _read_known(id: str, kind: str, data: Json) -> Item | None:
    match kind:
        case "userMessage":
            parts = data["content"]
            text = "\n".join(part["text"] for part in parts if part["type"] == "text")
            images = (part for part in parts if part["type"] in ("image", "localImage"))
            return UserMessage(id, text, tuple(i.get("url") or i["path"] for i in images))
        case "agentMessage":
            return Text(data["text"], data.get("phase"), id)
        case "commandExecution":
            output, exit_code = data.get("aggregatedOutput") or "", data.get("exitCode")
            return Command(id, data["command"], data["cwd"], data["status"], output, exit_code)
        case "fileChange":
            return FileChange(id, tuple(map(_read_edit, data["changes"])), data["status"])
        case "plan":
            return Plan(id, data["text"])
        case "reasoning":
            return Reasoning(id, "\n\n".join(data.get("summary") or data.get("content") or ()))
        case "webSearch":
            return WebSearch(id, data["query"], (data.get("action") or {}).get("url"))
        case "contextCompaction":
            return Compaction(id)
    return None


def _read_edit(data: Json) -> FileEdit:
    kind = data["kind"]
    return FileEdit(data["path"], kind["type"], data["diff"], kind.get("move_path"))
