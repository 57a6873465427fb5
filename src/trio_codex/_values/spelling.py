"""A tool's schema, spelled out so that Codex does not change its meaning.

Codex keeps only some keywords, and takes whatever they leave unsaid for a string. The result is
as near to the original as those keywords get. It is for the model alone: the original judges the
arguments.
"""

from typing import Any

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def spell_out(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return {} if schema is True else schema
    schema = dict(schema)
    for keyword in "properties", "patternProperties", "$defs", "definitions":
        if isinstance(parts := schema.get(keyword), dict):
            schema[keyword] = {name: spell_out(part) for name, part in parts.items()}
    for keyword in "anyOf", "oneOf", "allOf", "prefixItems", "items":
        if isinstance(parts := schema.get(keyword), list):
            schema[keyword] = [spell_out(part) for part in parts]
    for keyword in "items", "additionalItems", "additionalProperties":
        if isinstance(schema.get(keyword), dict):
            schema[keyword] = spell_out(schema[keyword])

    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values and isinstance(values, list) and "type" not in schema:
        names = list(dict.fromkeys(_TYPES[type(value)] for value in values))
        schema["type"] = names[0] if len(names) == 1 else names

    if isinstance(schema.get("items"), list):  # A tuple, before draft 2020-12.
        schema["items"] = _any_of(schema["items"], schema.get("additionalItems"))
    elif isinstance(schema.get("prefixItems"), list):
        schema["items"] = _any_of(schema.pop("prefixItems"), schema.get("items"))
    elif schema.get("items", True) is True and _may_be_an_array(schema):
        schema["items"] = {}

    patterned, others = schema.pop("patternProperties", None), schema.get("additionalProperties")
    if patterned and isinstance(patterned, dict) and others not in (None, True):
        schema["additionalProperties"] = _any_of(list(patterned.values()), others)
    return schema


def _may_be_an_array(schema: dict[str, Any]) -> bool:
    kind = schema.get("type", "array" if "items" in schema else None)
    return "array" in (kind if isinstance(kind, list) else [kind])


def _any_of(parts: list[Any], rest: Any) -> Any:
    """One schema for the parts of a value, and for the `rest` if that has a schema."""
    distinct = {repr(part): part for part in [*parts, rest] if isinstance(part, dict)}.values()
    return {"anyOf": list(distinct)} if len(distinct) > 1 else next(iter(distinct), {})
