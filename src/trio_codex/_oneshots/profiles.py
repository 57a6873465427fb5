"""The profile of one run."""

from typing import Any

import attrs

from .._conversation.adapter import Adapter
from .._values.profile import Profile, check_profile
from .._values.text import join_sections


def run_profile(adapter: Adapter, profile: Profile | None, task: str, **changes: Any) -> Profile:
    """The caller's profile or else the adapter's, with `task` after its instructions."""
    profile = adapter.profile if profile is None else profile
    check_profile(profile, adapter.models)
    instructions = join_sections([profile.instructions], task)
    return attrs.evolve(profile, instructions=instructions, **changes)
