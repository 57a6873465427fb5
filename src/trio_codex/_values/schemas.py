"""JSON schemas: checked and compiled once, and never fetched.

jsonschema and referencing are imported on first use, which saves a chat without tools a third of
its start-up.
"""

import functools
import itertools
import json
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs
import msgspec

from .errors import InvalidInputError
from .shapes import shape_of

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MAX_ERRORS = 20
_MAX_REASON = 400


@attrs.frozen
class Schema:
    """A valid schema, and a private copy of its document."""

    document: dict[str, Any]
    _validator: "Validator" = attrs.field(eq=False, repr=False)
    _shape: Any = attrs.field(eq=False, repr=False)

    def objection(self, value: Any) -> str | None:
        """Why `value` fails the schema, or `None` if it passes."""
        if self._shape is not None:
            try:
                msgspec.convert(value, self._shape)
            except msgspec.ValidationError:
                pass
            else:
                return None
        from jsonschema.exceptions import best_match

        try:
            error = best_match(itertools.islice(self._validator.iter_errors(value), _MAX_ERRORS))
        except (RecursionError, ArithmeticError) as failure:
            return f"the value cannot be checked: {failure}"
        if error is None:
            return None
        # The message quotes the value, which can be megabytes long, before it gives the rule.
        message = error.message
        if len(message) > _MAX_REASON:
            message = f"{message[: _MAX_REASON // 2]} ... {message[-_MAX_REASON // 2 :]}"
        return f"{error.json_path}: {message}"


def compile_schema(document: object, what: str) -> Schema:
    """Raises `InvalidInputError`, naming `what`, unless `document` is a self-contained schema."""
    if not isinstance(document, Mapping):
        raise InvalidInputError(f"{what} must be a JSON object, not {type(document).__name__}")
    try:
        # Unlike msgspec, this encoder refuses NaN instead of writing null.
        return _compile(json.dumps(dict(document), allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        reason = textwrap.shorten(str(error), _MAX_REASON)
        raise InvalidInputError(f"{what} is not a valid JSON schema: {reason}") from None


@functools.lru_cache(maxsize=256)
def _compile(encoded: bytes) -> Schema:
    import jsonschema
    import referencing.jsonschema

    document = json.loads(encoded)
    dialect = jsonschema.validators.validator_for(document, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(document)
    except jsonschema.SchemaError as error:
        raise ValueError(f"{error.json_path}: {error.message}") from None
    specification = referencing.jsonschema.specification_with(dialect.META_SCHEMA["$schema"])
    resource = specification.create_resource(document)
    registry: referencing.Registry[Any] = referencing.Registry()
    _check_references(resource, registry.resolver_with_root(resource))
    validator = dialect(document, registry=registry, format_checker=dialect.FORMAT_CHECKER)
    # Before draft 6, some of the keywords that a shape knows meant something else.
    ancient = dialect in (jsonschema.Draft3Validator, jsonschema.Draft4Validator)
    return Schema(json.loads(encoded), validator, None if ancient else shape_of(document))


def _check_references(resource: Any, resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    keywords = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in filter(None, map(keywords.get, ("$ref", "$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(
                f"the reference {reference!r} is not inside the schema, and is never fetched"
            ) from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))
