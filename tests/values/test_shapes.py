import attrs
import jsonschema
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trio_codex import DynamicTool
from trio_codex._values.schemas import compile_schema
from trio_codex._values.shapes import shape_of

names = st.sampled_from(["a", "b", "field_0", '"'])
numbers = st.sampled_from([-1, 0, 1, 1.0, 1.5, 2, 2**53, 2**53 + 1, 10**30])
sizes = st.integers(0, 2)
kinds = st.sampled_from(["object", "array", "string", "integer", "number", "boolean", "null"])
scalars = st.none() | st.booleans() | numbers | st.sampled_from(["", "a", "ab", "😀", "1"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner), max_leaves=4
)


def some_of(inner):
    rules = {
        "items": inner,
        "properties": st.dictionaries(names, inner, max_size=2),
        "required": st.lists(names, unique=True, max_size=2),
        "additionalProperties": inner,
        "enum": st.lists(scalars, max_size=2),
        "anyOf": st.lists(inner, min_size=1, max_size=2),
        "pattern": st.just("^a"),
        "uniqueItems": st.booleans(),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], numbers),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], sizes),
    }
    rule = st.one_of([st.tuples(st.just(key), value) for key, value in rules.items()])
    typed = st.tuples(st.just("type"), kinds | st.lists(kinds, unique=True, min_size=1))
    return st.builds(lambda a, b: dict([a, *b]), typed | rule, st.lists(rule, max_size=2))


schemas = some_of(st.recursive(st.booleans(), some_of, max_leaves=3))


@settings(max_examples=150)
@given(schemas, st.lists(values, min_size=4, max_size=8))
@example({"type": "number", "maximum": 2**53}, [2**53 + 1])
@example({"type": "object", "required": ["a"], "additionalProperties": False}, [{"a": 1}])
@example({"type": "object", "properties": {"a": {"type": "string"}}}, [{"a": None}, []])
@example({"$ref": "#/$defs/a", "$defs": {"a": {"type": "integer"}}}, [1, 1.0, True, "1"])
def test_the_verdict_is_always_jsonschemas(document, candidates):
    schema = compile_schema(document, "schema")
    for value in [*candidates, None, True, 0, 1, 1.5, "", "a", [], {}]:
        expected = jsonschema.Draft202012Validator(document).is_valid(value)
        assert (schema.objection(value) is None) == expected


@attrs.frozen
class Line:
    sku: str
    count: int = 1


@attrs.frozen
class Order:
    lines: list[Line]
    gift: Line | None
    prices: dict[str, float]


def test_an_everyday_schema_has_a_shape_and_a_recursive_one_has_none():
    assert shape_of(dict(DynamicTool.from_type(Order).input_schema)) is not None
    tree = {"type": "array", "items": {"$ref": "#/$defs/tree"}}
    assert shape_of({**tree, "$defs": {"tree": tree}}) is None
