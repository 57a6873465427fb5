"""What Codex asks of the user, and the forms that the answers take.

Requests compare by identity: the same command may be asked about twice.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from .._values.errors import InvalidInputError
from .._values.schemas import compile_schema
from .._values.text import check_text
from .asking import check_json
from .items import FileEdit, Json


@attrs.frozen(eq=False)
class CommandApproval:
    """May this command run? Approved, it can run outside the sandbox.

    `details` is the whole request, with any host or extra permissions that it is about.
    """

    item_id: str
    command: str
    cwd: str
    reason: str
    details: Json = attrs.field(repr=False)


@attrs.frozen(eq=False)
class FileChangeApproval:
    """May these files be changed? `grant_root` is a folder that it asks to keep writing in."""

    item_id: str
    edits: tuple[FileEdit, ...]
    reason: str
    grant_root: str | None = None


@attrs.frozen(eq=False)
class PermissionApproval:
    """May the sandbox be widened by `permissions`, which has "fileSystem" and "network"?"""

    item_id: str
    permissions: Json
    reason: str


@attrs.frozen
class Question:
    """One question. `options` maps each suggested answer to its description."""

    id: str
    text: str
    options: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    header: str = ""
    secret: bool = False


Answers: TypeAlias = Mapping[str, str | Sequence[str]]


@attrs.frozen(eq=False)
class Questions:
    """The model asks the user. Unless it is `blocking`, the turn goes on without the answers."""

    item_id: str
    questions: tuple[Question, ...]
    blocking: bool

    def as_text(self, answers: Answers) -> str:
        """`answers`, by question id, as a message. Raises `InvalidInputError` for a bad one."""
        texts = {question.id: question.text for question in self.questions}
        chosen = _check_answers(self, answers)
        return "\n\n".join(f"> {texts[id]}\n{', '.join(chosen[id])}" for id in chosen)


@attrs.frozen(eq=False)
class Elicitation:
    """An MCP server asks the user to fill in a form of this `schema`, or to visit `url`."""

    server: str
    message: str
    schema: Json | None
    url: str | None
    details: Json = attrs.field(repr=False)


Approval: TypeAlias = CommandApproval | FileChangeApproval | PermissionApproval
Request: TypeAlias = Approval | Questions | Elicitation


def read_request(method: str, params: Json, edits: Mapping[str, tuple[FileEdit, ...]]) -> Request:
    """One of `REQUEST_METHODS`. Only its item says what a change is: `edits` has that, by id."""
    item_id, reason = params.get("itemId", ""), params.get("reason") or ""
    match method:
        case "item/commandExecution/requestApproval":
            command, cwd = params.get("command") or "", params.get("cwd") or ""
            return CommandApproval(item_id, command, cwd, reason, params)
        case "item/fileChange/requestApproval":
            return FileChangeApproval(item_id, edits[item_id], reason, params.get("grantRoot"))
        case "item/permissions/requestApproval":
            return PermissionApproval(item_id, params["permissions"], reason)
        case "item/tool/requestUserInput":
            # Codex waits for the answer even when it sends `isBlocking: false`.
            return Questions(item_id, tuple(map(_read_question, params["questions"])), True)
    message = params.get("message") or params["description"]
    schema, url = params.get("requestedSchema"), params.get("url")
    return Elicitation(params["serverName"], message, schema, url, params)


REQUEST_METHODS = (
    "item/commandExecution/requestApproval",
    "item/fileChange/requestApproval",
    "item/permissions/requestApproval",
    "item/tool/requestUserInput",
    "mcpServer/elicitation/request",
)


def _read_question(data: Json) -> Question:
    options = {option["label"]: option["description"] for option in data.get("options") or ()}
    secret = bool(data.get("isSecret"))
    return Question(data["id"], data["question"], options, data["header"], secret)


def questions_in(message: Json) -> Questions | None:
    """Questions that do not block are no request on the wire: they ride on a message."""
    questions = tuple(
        Question(str(number), data["title"], dict.fromkeys(data.get("options") or (), ""))
        for number, data in enumerate(message.get("questions") or (), 1)
    )
    return Questions(message["id"], questions, blocking=False) if questions else None


def approval(request: Approval, for_session: bool) -> Json:
    match request:
        case CommandApproval() | FileChangeApproval():
            return {"decision": "acceptForSession" if for_session else "accept"}
        case PermissionApproval():
            scope = "session" if for_session else "turn"
            return {"permissions": request.permissions, "scope": scope}
    raise InvalidInputError(f"{type(request).__name__} is not an approval; answer or decline it")


def answer(request: Questions | Elicitation, values: Mapping[str, Any]) -> Json:
    match request:
        case Questions():
            chosen = _check_answers(request, values)
            return {"answers": {id: {"answers": texts} for id, texts in chosen.items()}}
        case Elicitation():
            content = check_json(values, "the answer")
            _check_form(request, content)
            return {"action": "accept", "content": content}
    raise InvalidInputError(f"{type(request).__name__} takes no answer; approve or decline it")


def refusal(request: Request, *, dismissed: bool = False) -> Json:
    word = "cancel" if dismissed else "decline"
    match request:
        case CommandApproval() | FileChangeApproval():
            return {"decision": word}
        case PermissionApproval():
            return {"permissions": {}}
        case Questions():
            return {"answers": {}}
        case Elicitation():
            return {"action": word}
    raise InvalidInputError(f"{type(request).__name__} is not a request to the user")


def _check_answers(request: Questions, answers: Answers) -> dict[str, list[str]]:
    ids = [question.id for question in request.questions]
    if not (isinstance(answers, Mapping) and answers and all(id in ids for id in answers)):
        raise InvalidInputError(f"the answers must be a dict whose keys are among the ids {ids}")
    chosen = {}
    for id, given in answers.items():
        texts = given if isinstance(given, list | tuple) else [given]
        chosen[id] = [check_text(text, f"the answer to {id!r}") for text in texts]
    return chosen


def _check_form(request: Elicitation, values: Mapping[str, Any]) -> None:
    # The forms of other modes are not described by JSON Schema.
    if request.schema is None or request.details.get("mode") != "form":
        return
    if objection := compile_schema(request.schema, "the form's schema").objection(values):
        raise InvalidInputError(f"the answer does not fit the form: {objection}")
