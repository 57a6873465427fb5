"""Why a stored thread cannot be used."""

from .._values.errors import CodexError


class ThreadGoneError(CodexError):
    """The thread never existed, or has been deleted or archived."""


class ThreadHeldError(CodexError):
    """Another process has the thread loaded. It is free again when that one lets it go."""

    retryable = True


def thread_error(thread_id: str, refusal: CodexError) -> CodexError | None:
    """What a refusal says about the thread. Codex tells these apart only by their wording."""
    reason, thread = str(refusal), f"the thread {thread_id}"
    if "already has an active writer" in reason:
        return ThreadHeldError(f"{thread} is open in another process; close it there, or fork it")
    if f"{thread_id} is archived" in reason:
        return ThreadGoneError(f"{thread} is archived; request thread/unarchive, or start another")
    if "no rollout found" in reason or "thread not loaded" in reason:
        return ThreadGoneError(f"Codex no longer has {thread}; start another")
    return None
