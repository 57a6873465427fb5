"""What the model sees of a tool's schema, after Codex has rewritten it."""

import enum
from typing import Any, Literal

import attrs

from tests.support import PROFILE
from trio_codex import DynamicTool, JsonCodec, Shim

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


class Level(enum.IntEnum):
    LOW = 1


@attrs.define
class Review:
    stars: Literal[1, 2]
    level: Level
    where: tuple[float, float]
    extras: list[Any]


async def shown(adapter, model, tool):
    await Shim(adapter, "c", JsonCodec(), profile=attrs.evolve(PROFILE, tools=[tool])).infer("go")
    return model.requests[-1].tools[0]["parameters"]


async def test_the_fields_of_a_class_keep_their_types(adapter, model):
    schema = await shown(adapter, model, DynamicTool.from_type(Review))
    fields = schema["properties"]
    assert fields["stars"] == {"type": "integer", "enum": [1, 2]}
    assert schema["$defs"]["Level"]["type"] == "integer"
    assert (fields["where"]["items"], fields["extras"]["items"]) == ({"type": "number"}, {})


async def test_what_a_schema_leaves_unsaid_does_not_become_a_string(adapter, model):
    cases = [
        (True, {}),
        ({"const": True}, {"type": "boolean", "enum": [True]}),
        ({"enum": [1, "a"]}, {"type": ["integer", "string"], "enum": [1, "a"]}),
        ({"anyOf": [{"enum": [1.5]}]}, {"anyOf": [{"type": "number", "enum": [1.5]}]}),
        ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        ({"items": [INTEGER, STRING]}, {"type": "array", "items": {"anyOf": [INTEGER, STRING]}}),
        (
            {"patternProperties": {"^a": INTEGER}, "additionalProperties": False},
            {"type": "object", "properties": {}, "additionalProperties": INTEGER},
        ),
    ]
    given = {f"p{n}": rule for n, (rule, _) in enumerate(cases)}
    draft = "http://json-schema.org/draft-07/schema#"
    tool = DynamicTool("t", "d", {"$schema": draft, "type": "object", "properties": given})
    fields = (await shown(adapter, model, tool))["properties"]
    assert [fields[name] for name in given] == [wanted for _, wanted in cases]
    assert tool.objection({"p5": ["a", 1]}).startswith("$.p5[")
