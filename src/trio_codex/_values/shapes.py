"""Plain schemas as msgspec types, which pass a valid value some fifty times faster.

A shape may be stricter than its schema and is never looser. It only spares jsonschema the values
that are plainly valid: every other verdict, and every reason, is jsonschema's.
"""

from typing import Annotated, Any, Literal, Union

import msgspec

_NOTES = {"$defs", "definitions", "title", "description", "default", "examples"}
_BOUNDS = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}
_CONSTRAINTS = {
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "string": {"minLength": "min_length", "maxLength": "max_length", "pattern": "pattern"},
    "array": {"minItems": "min_length", "maxItems": "max_length"},
}
_SCALARS = {"integer": int, "number": float, "string": str, "boolean": bool, "null": None}
_KNOWN = {"type", "items", "properties", "required", "additionalProperties"}.union(
    *_CONSTRAINTS.values()
)


def shape_of(schema: dict[str, Any]) -> Any:
    """A type for `msgspec.convert`, or `None` unless all of a valid `schema` is plain."""
    try:
        shape = _Translation(schema).shape({k: v for k, v in schema.items() if k != "$schema"})
        # msgspec refuses some unions and bounds, but only when it first reads the type.
        msgspec.json.Decoder(shape)
    except (TypeError, ValueError, LookupError, RecursionError):
        return None
    return shape


class _Translation:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._references: dict[str, Any] = {}

    def shape(self, schema: Any) -> Any:
        if schema is True:
            return Any
        rules = {key: schema[key] for key in set(schema) - _NOTES}
        match rules:
            case {"$ref": reference, **others} if not others:
                return self._referred(reference)
            case {"anyOf": options, **others} if not others:
                return Union[tuple(map(self.shape, options))]  # noqa: UP007
            case {"enum": names, **others} if others in ({}, {"type": "string"}):
                return Literal[tuple(name for name in names if isinstance(name, str))]
            case {"type": kinds} if rules.keys() <= _KNOWN:
                kinds = [kinds] if isinstance(kinds, str) else kinds
                return Union[tuple(self._of_kind(kind, rules) for kind in kinds)]  # noqa: UP007
        if rules:
            raise LookupError("not a plain schema")
        return Any

    def _referred(self, reference: str) -> Any:
        if reference not in self._references:
            hash_, section, name = reference.split("/")
            if hash_ != "#" or "~" in name or "%" in name:
                raise LookupError("not a plain reference")
            # What refers to itself finds `False` here, which has no shape.
            self._references[reference] = False
            self._references[reference] = self.shape(self._root[section][name])
        if self._references[reference] is False:
            raise LookupError("a recursive schema")
        return self._references[reference]

    def _of_kind(self, kind: str, rules: dict[str, Any]) -> Any:
        if kind == "object":
            return self._object(rules)
        base: Any = _SCALARS.get(kind)
        if kind == "array":
            base = list.__class_getitem__(self.shape(rules.get("items", True)))
        bounds = {
            ours: rules[key] for key, ours in _CONSTRAINTS.get(kind, {}).items() if key in rules
        }
        if kind == "number" and any(abs(bound) >= 2**53 for bound in bounds.values()):
            raise LookupError("a float cannot be compared with this bound exactly")
        return Annotated[base, msgspec.Meta(**bounds)] if bounds else base

    def _object(self, rules: dict[str, Any]) -> Any:
        properties, required = rules.get("properties", {}), set(rules.get("required", ()))
        others = rules.get("additionalProperties", True)
        if not properties and not required and others is not False:
            return dict.__class_getitem__((str, self.shape(others)))
        if not required <= properties.keys():
            raise LookupError("a required property has no schema")
        fields = [
            (
                f"field_{number}",
                self.shape(schema),
                msgspec.field(name=name, default=msgspec.NODEFAULT if name in required else None),
            )
            for number, (name, schema) in enumerate(properties.items())
        ]
        return msgspec.defstruct(
            "Shape", fields, kw_only=True, gc=False, forbid_unknown_fields=others is not True
        )
