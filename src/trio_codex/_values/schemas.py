"""JSON schemas: checked and compiled once, and never fetched.

jsonschema and referencing are imported on first use, which saves a chat without tools a third of
its start-up.
"""

import functools
import itertools
import json
import textwrap
from collections.abc import Iterator, Mapping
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
        except Exception as failure:
            # jsonschema lets errors of `re`, of arithmetic and of recursion through.
            return f"the value cannot be checked: {str(failure)[:_MAX_REASON]}"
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
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        reason = textwrap.shorten(str(error), _MAX_REASON)
        raise InvalidInputError(f"{what} is not a valid JSON schema: {reason}") from None


@functools.lru_cache(maxsize=256)
def _compile(encoded: bytes) -> Schema:
    import jsonschema
    import referencing

    document = json.loads(encoded)
    if not isinstance(document.get("$schema", ""), str):
        raise ValueError("$schema must be the URL of a dialect")
    dialect = jsonschema.validators.validator_for(document, jsonschema.Draft202012Validator)
    registry: referencing.Registry[Any] = referencing.Registry()
    _check(document, dialect, registry)
    checker = _with_linear_uniqueness(dialect)
    validator = checker(document, registry=registry, format_checker=dialect.FORMAT_CHECKER)
    # Before draft 6, some of the keywords that a shape knows meant something else.
    ancient = dialect in (jsonschema.Draft3Validator, jsonschema.Draft4Validator)
    return Schema(json.loads(encoded), validator, None if ancient else shape_of(document))


def _check(document: dict[str, Any], dialect: Any, registry: Any) -> None:
    """Raises `ValueError` unless the document, and all that it refers to, is a schema."""
    from jsonschema import SchemaError
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    resource_of = specification_with(dialect.META_SCHEMA["$schema"]).create_resource
    # A reference can lead where the metaschema does not look, as OpenAPI's "components" do.
    targets = [(document, registry.resolver_with_root(resource_of(document)))]
    seen: set[int] = set()

    def walk(resource: Any, resolver: Any) -> None:
        seen.add(id(resource.contents))
        keywords = resource.contents if isinstance(resource.contents, dict) else {}
        for reference in filter(None, map(keywords.get, ("$ref", "$dynamicRef"))):
            try:
                target = resolver.lookup(reference)
            except Unresolvable:
                raise ValueError(
                    f"the reference {reference!r} is not inside the schema, and is never fetched"
                ) from None
            targets.append((target.contents, target.resolver))
        for part in resource.subresources():
            walk(part, resolver.in_subresource(part))

    for schema, resolver in targets:
        if id(schema) not in seen:
            try:
                dialect.check_schema(schema)
            except SchemaError as error:
                raise ValueError(f"{error.json_path}: {error.message}") from None
            walk(resource_of(schema), resolver)


@functools.cache
def _with_linear_uniqueness(dialect: Any) -> Any:
    """jsonschema compares every pair of objects, which takes seconds for 2,000 of them."""
    from jsonschema import ValidationError, validators

    def unique_items(_: object, wanted: bool, value: Any, __: object) -> Iterator[Exception]:
        if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
            yield ValidationError("the array has non-unique elements")

    return validators.extend(dialect, {"uniqueItems": unique_items})  # type: ignore[no-untyped-call]


def _hashable(value: Any) -> object:
    """In JSON, 1 equals 1.0 and does not equal true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value
