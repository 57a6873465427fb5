"""Codex's `-c` settings: the lockdown recipe, and TOML that keeps text as text."""

import json
from collections.abc import Mapping
from typing import TypeAlias

Setting: TypeAlias = str | int | bool | list["Setting"] | Mapping[str, "Setting"]

LOCKDOWN: dict[str, Setting] = {
    "web_search": "disabled",
    "agents.enabled": False,
    "agents.interrupt_message": False,
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "include_apps_instructions": False,
    "include_collaboration_mode_instructions": False,
    "skills.bundled.enabled": False,
    "skills.include_instructions": False,
    "orchestrator.skills.enabled": False,
    "tools.update_plan.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "project_doc_max_bytes": 0,
    "notify": [],
    "analytics.enabled": False,
    # A retired thread would stay in memory for a minute.
    "thread_unload_delay_secs": 0,
}


def features_off(listing: str) -> dict[str, Setting]:
    """Turn off each row of `codex features list`."""
    rows = (line.split() for line in listing.splitlines() if line.strip())
    return {
        f"features.{name}": False
        for name, *stage, _ in rows
        # Without fast_mode, a service tier is dropped in silence.
        if stage not in (["removed"], ["deprecated"]) and name != "fast_mode"
    }


def as_arguments(settings: Mapping[str, Setting]) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: Setting) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    # JSON's scalars are TOML's, except that TOML has no surrogate pairs and no raw DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
