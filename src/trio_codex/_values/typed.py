"""attrs classes as schemas, and JSON values as instances of them."""

import functools
import re
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

import attrs
import msgspec

from .errors import InvalidInputError, InvalidOutputError

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")

_NO_JSON_FORM = "x-no-json-form"


def schema_of(cls: type, *, require_all: bool = False) -> dict[str, Any]:
    """The schema of an attrs class. Raises `InvalidInputError` if it has none.

    `require_all` makes fields with defaults required, as providers demand of an output schema.
    """
    from cattrs import StructureHandlerNotFoundError

    if not (isinstance(cls, type) and attrs.has(cls)):
        raise InvalidInputError(f"{cls!r} is not an attrs class; decorate it with attrs.define")
    try:
        classes = _attrs_classes(cls, [])
        references, definitions = msgspec.json.schema_components(classes, schema_hook=_mark)
        # Found now, a class that cannot be built costs no tokens.
        _converter().get_structure_hook(cls)
    except (TypeError, NameError, NotImplementedError, StructureHandlerNotFoundError) as error:
        raise InvalidInputError(f"{cls.__name__} has no JSON schema: {error}") from None
    names = [reference["$ref"].rpartition("/")[2] for reference in references]
    for name, part in zip(names, classes, strict=True):
        _drop_computed_fields(definitions[name], part)
    if found := re.search(f'"{_NO_JSON_FORM}":"(.*?)"', msgspec.json.encode(definitions).decode()):
        raise InvalidInputError(
            f"{cls.__name__} has no JSON schema: {found[1]} has no JSON form; give that field "
            "another type"
        )
    for definition in definitions.values():
        if "properties" in definition:
            _close(definition, require_all)
    # Providers want an object at the top, not a reference to one.
    schema = dict(definitions[names[0]])
    if msgspec.json.encode(references[0]["$ref"]) not in msgspec.json.encode(definitions):
        del definitions[names[0]]
    return {**schema, "$defs": definitions} if definitions else schema


def structure(value: object, cls: type[T]) -> T:
    """Build `cls` from a JSON value. Raises `InvalidOutputError` if its validators object."""
    import cattrs

    try:
        return _converter().structure(value, cls)
    except cattrs.BaseValidationError as error:
        reasons = cattrs.transform_error(error, format_exception=_reason)
        raise InvalidOutputError(f"not a valid {cls.__name__}: {'; '.join(reasons)}") from error


def _attrs_classes(annotation: Any, found: list[Any]) -> list[Any]:
    """Add the attrs classes that `annotation` leads to, itself first."""
    parts = list(get_args(annotation))
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and attrs.has(cls) and annotation not in found:
        found.append(annotation)
        # cattrs does not look for a name in quotes inside an annotation, as in list["Node"].
        parts += [field.type for field in attrs.fields(attrs.resolve_types(cls)) if field.init]
    for part in parts:
        _attrs_classes(part, found)
    return found


def _mark(annotation: type) -> dict[str, Any]:
    """Only a type that is still there once the computed fields are dropped is a fault."""
    return {_NO_JSON_FORM: getattr(annotation, "__name__", "a type")}


def _drop_computed_fields(definition: dict[str, Any], cls: type) -> None:
    computed = {field.name for field in attrs.fields(get_origin(cls) or cls) if not field.init}
    definition["required"] = [name for name in definition["required"] if name not in computed]
    for name in computed:
        del definition["properties"][name]


def _close(definition: dict[str, Any], require_all: bool) -> None:
    definition["additionalProperties"] = False
    if require_all:
        definition["required"] = list(definition["properties"])
        for field in definition["properties"].values():
            field.pop("default", None)


def _reason(cause: BaseException, _: type | None) -> str:
    # Some validators of attrs pass their whole state along with the message.
    return str(cause.args[0]) if cause.args else type(cause).__name__


@functools.cache
def _converter() -> "cattrs.Converter":
    from cattrs.preconf.msgspec import make_converter

    # msgspec wrote the schema, so it reads whatever cattrs has no hook for.
    converter = make_converter(structure_fallback_factory=lambda _: msgspec.convert)
    # The hook of cattrs skips the characters that are not base64.
    converter.register_structure_hook(bytes, msgspec.convert)
    return converter
