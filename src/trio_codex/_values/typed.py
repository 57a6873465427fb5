"""attrs classes as schemas, and JSON values as instances of them."""

import functools
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import msgspec

from .errors import InvalidInputError, InvalidOutputError

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")


def schema_of(cls: type, *, require_all: bool = False) -> dict[str, Any]:
    """The schema of an attrs class. Raises `InvalidInputError` if it has none.

    `require_all` makes fields with defaults required, as providers demand of an output schema.
    """
    if not (isinstance(cls, type) and attrs.has(cls)):
        raise InvalidInputError(f"{cls!r} is not an attrs class; decorate it with attrs.define")
    try:
        (root,), definitions = msgspec.json.schema_components([cls])
    except (TypeError, NameError) as error:
        raise InvalidInputError(f"{cls.__name__} has no JSON schema: {error}") from None
    for definition in definitions.values():
        if "properties" in definition:
            definition["additionalProperties"] = False
            if require_all:
                definition["required"] = list(definition["properties"])
                for field in definition["properties"].values():
                    field.pop("default", None)
    # Providers want an object at the top, not a reference to one.
    name = root["$ref"].rpartition("/")[2]
    schema = dict(definitions[name])
    if msgspec.json.encode(root["$ref"]) not in msgspec.json.encode(definitions):
        del definitions[name]
    return {**schema, "$defs": definitions} if definitions else schema


def structure(value: object, cls: type[T]) -> T:
    """Build `cls` from a JSON value. Raises `InvalidOutputError` if its validators object."""
    import cattrs

    try:
        return _converter().structure(value, cls)
    except cattrs.BaseValidationError as error:
        reasons = cattrs.transform_error(error, format_exception=lambda cause, _: str(cause))
        raise InvalidOutputError(f"not a valid {cls.__name__}: {'; '.join(reasons)}") from error


@functools.cache
def _converter() -> "cattrs.Converter":
    from cattrs.preconf.msgspec import make_converter

    # msgspec wrote the schema, so it reads whatever cattrs has no hook for.
    return make_converter(structure_fallback_factory=lambda _: msgspec.convert)
