"""Tools that the caller offers to the model."""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs

from .arguments import check_type
from .errors import InvalidInputError
from .schemas import Schema, compile_schema
from .spelling import spell_out
from .text import check_text
from .typed import schema_of

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
# Codex refuses the first, and drops the others without a word even when it is locked down.
_RESERVED = ("mcp", "exec_command", "shell_command")


@attrs.frozen
class DynamicTool:
    """A function that the model may call. The caller runs it; Codex only relays the call.

    Raises `InvalidInputError` for a bad name, an empty description, or a schema that is invalid,
    refers to anything outside itself or does not describe an object.
    """

    name: str
    description: str
    input_schema: Mapping[str, Any] = attrs.field(hash=False)
    arguments_type: type | None = attrs.field(default=None, kw_only=True)
    _schema: Schema = attrs.field(init=False, eq=False, repr=False)
    _spelled_out: dict[str, Any] = attrs.field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if not _NAME.fullmatch(check_text(self.name, "a tool's name")):
            raise InvalidInputError(
                f"the tool name {self.name!r} must be 1 to 128 ASCII letters, digits, '_' or '-'"
            )
        if self.name in _RESERVED or self.name.startswith("mcp__"):
            raise InvalidInputError(f"the tool name {self.name!r} is reserved by Codex; rename it")
        if not check_text(self.description, f"the description of tool {self.name!r}").strip():
            raise InvalidInputError(
                f"the description of tool {self.name!r} is empty; tell the model what it does"
            )
        schema = compile_schema(self.input_schema, f"the input schema of tool {self.name!r}")
        if schema.document.get("type", "object") != "object":
            raise InvalidInputError(f'the input schema of tool {self.name!r} needs type "object"')
        object.__setattr__(self, "_schema", schema)
        object.__setattr__(self, "_spelled_out", spell_out(schema.document))

    @classmethod
    def from_type(
        cls, arguments_type: type, *, name: str | None = None, description: str | None = None
    ) -> Self:
        """Derive a tool from an attrs class: its name in snake case, its docstring, its fields.

        Raises `InvalidInputError` if it is not an attrs class or a field has no JSON form.
        """
        schema = schema_of(arguments_type)
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", arguments_type.__name__).lower()
        if description is None:
            description = inspect.cleandoc(arguments_type.__doc__ or words.replace("_", " "))
        schema.pop("description", None)
        return cls(name or words, description, schema, arguments_type=arguments_type)

    def objection(self, arguments: Any) -> str | None:
        """Why `arguments` are not valid for this tool, or `None` if they are."""
        if not isinstance(arguments, dict):
            return "the arguments must be a JSON object"
        return self._schema.objection(arguments)

    def specification(self) -> dict[str, Any]:
        """The tool as Codex takes it, with the schema as it was when the tool was built."""
        return {
            "type": "function",
            "name": self.name,
            "description": self.description,
            "inputSchema": self._spelled_out,
        }


def distinct_tools(tools: Iterable[DynamicTool]) -> tuple[DynamicTool, ...]:
    """Raises `InvalidInputError` unless `tools` are tools with different names."""
    if not isinstance(tools, Iterable):
        raise InvalidInputError(f"tools must be a list of DynamicTool, not {type(tools).__name__}")
    by_name: dict[str, DynamicTool] = {}
    for tool in tools:
        check_type(tool, DynamicTool, "a tool")
        if tool.name in by_name:
            raise InvalidInputError(f"duplicate tool name {tool.name!r}; rename one of the tools")
        by_name[tool.name] = tool
    return tuple(by_name.values())
