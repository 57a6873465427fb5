"""What the model sees besides the messages, and which models can serve it."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, get_args

import attrs

from .arguments import check_type
from .errors import InvalidInputError
from .text import check_text
from .tools import DynamicTool, distinct_tools

ContextSize: TypeAlias = Literal["low", "medium", "high"]


@attrs.frozen
class Profile:
    """The model and all that it sees besides the messages.

    `web_search` turns the provider's search on, with that much context for its results.
    Raises `InvalidInputError` for an empty model name, invalid text or duplicate tool names.
    """

    model: str
    instructions: str = ""
    tools: tuple[DynamicTool, ...] = attrs.field(default=(), converter=distinct_tools)
    effort: str | None = None
    service_tier: str | None = None
    web_search: ContextSize | None = None

    def __attrs_post_init__(self) -> None:
        check_text(self.instructions, "the instructions")
        if not check_text(self.model, "the model's name").strip():
            raise InvalidInputError("the model's name is empty; `trio-codex models` lists some")
        for what, value in (("the effort", self.effort), ("the service tier", self.service_tier)):
            if value is not None and not check_text(value, what):
                raise InvalidInputError(f"{what} is empty; pass None for the model's default")
        if self.web_search not in (None, *get_args(ContextSize)):
            raise InvalidInputError(
                f"the web search's context size must be low, medium or high, "
                f"not {self.web_search!r}"
            )


@attrs.frozen
class ModelInfo:
    """One model of the catalog. What is not known about it is `None`.

    With `efforts=None`, any effort but "ultra" is passed on. With `service_tiers=None`, an adapter
    allows the tiers of the bundled models, "flex" and that of its default profile.
    """

    name: str
    description: str = ""
    context_window: int | None = None
    efforts: tuple[str, ...] | None = None
    default_effort: str | None = None
    input_kinds: tuple[str, ...] = ("text", "image")
    service_tiers: tuple[str, ...] | None = None
    web_search: bool = True


def check_profile(profile: Profile, models: Mapping[str, ModelInfo]) -> None:
    """Refuse what Codex would drop or replace in silence. An empty catalog checks nothing."""
    check_type(profile, Profile, "a profile")
    if not models:
        return
    model = models.get(profile.model)
    if model is None:
        raise InvalidInputError(
            f"the model {profile.model!r} is not in the adapter's catalog; add it with "
            f"Codex(models=[...]) or choose from: {_listed(models)}"
        )
    for what, value, choices in (
        ("effort", profile.effort, model.efforts),
        ("service tier", profile.service_tier, model.service_tiers),
    ):
        if value is not None and choices is not None and value not in choices:
            raise InvalidInputError(
                f"the model {model.name!r} has no {what} {value!r}; it has: {_listed(choices)}"
            )
    if profile.effort == "ultra" and model.efforts is None:
        raise InvalidInputError(
            f"the effort 'ultra' is Codex's own, and would reach {model.name!r} as 'medium'; "
            "name one of the provider's"
        )
    if profile.web_search and not model.web_search:
        able = _listed(name for name, other in models.items() if other.web_search)
        raise InvalidInputError(f"the model {model.name!r} gets no web search tool; use: {able}")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
