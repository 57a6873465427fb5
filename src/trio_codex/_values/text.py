"""Checks on text from the caller, which the server would refuse late or not at all."""

from collections.abc import Iterable

from .errors import InputTooLargeError, InvalidInputError

MAX_PROMPT_CHARACTERS = 1_048_576


def check_text(text: object, what: str) -> str:
    """Return `text` if it can go on the wire. `what` names it in the error."""
    if not isinstance(text, str):
        raise InvalidInputError(f"{what} must be a str, not {type(text).__name__}")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            # The server never replies to a frame that holds one.
            raise InvalidInputError(
                f"{what} has a lone surrogate (U+{ord(text[error.start]):04X}) at character "
                f"{error.start}; remove or replace it"
            ) from None
    return text


def check_prompt(text: object, what: str, *, may_be_empty: bool = False) -> str:
    """Return `text` if the server accepts it as one input."""
    if isinstance(text, str) and len(text) > MAX_PROMPT_CHARACTERS:
        raise InputTooLargeError(
            f"{what} has {len(text):,} characters and Codex accepts {MAX_PROMPT_CHARACTERS:,}; "
            "shorten it or spread it over several turns"
        )
    if text == "" and not may_be_empty:
        raise InvalidInputError(f"{what} is empty; give the model some text")
    return check_text(text, what)


def join_sections(boxes: Iterable[str], input: str) -> str:
    """Skip the empty sections, and put a newline between two unless the first ends with one."""
    parts: list[str] = []
    for section in filter(None, [*boxes, check_text(input, "the input")]):
        if parts and not parts[-1].endswith("\n"):
            parts.append("\n")
        parts.append(section)
    return "".join(parts)
