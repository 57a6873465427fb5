"""The server's failures as our errors."""

import re
from typing import NamedTuple

from .._values.errors import (
    AuthenticationError,
    CapacityError,
    CodexError,
    ContextWindowError,
    InputTooLargeError,
    InvalidInputError,
    ProtocolError,
    RateLimitedError,
    TurnFailedError,
    UnavailableError,
)
from .frames import ErrorReply, TurnError


class _Meaning(NamedTuple):
    kind: type[CodexError]
    cause: str
    remedy: str
    retryable: bool | None = None


_LOGIN = _Meaning(
    AuthenticationError,
    "the provider refused the credentials",
    "check the API key, or run `trio-codex login`",
)
_QUOTA = _Meaning(RateLimitedError, "the quota is spent", "wait for its reset or raise it", False)
_RATE = _Meaning(RateLimitedError, "the provider limits the rate", "slow down and try again")
_CAPACITY = _Meaning(CapacityError, "the provider is overloaded", "try again later")
_CONTEXT = _Meaning(
    ContextWindowError,
    "the conversation does not fit the model's context window",
    "shorten the prompt or go on from fewer turns",
)
_INTERNAL = _Meaning(TurnFailedError, "the provider failed", "try again later", True)
_UNREACHABLE = _Meaning(
    UnavailableError, "the connection to the provider failed", "check its URL and the network"
)
_OTHER = _Meaning(TurnFailedError, "the turn failed", "check the model, the profile and the input")

_BY_NAME = {
    "unauthorized": _LOGIN,
    "usageLimitExceeded": _QUOTA,
    "sessionBudgetExceeded": _QUOTA,
    "apiKeySpendLimitExceeded": _QUOTA,
    "projectSpendLimitExceeded": _QUOTA,
    "organizationSpendLimitExceeded": _QUOTA,
    "rateLimitExceeded": _RATE,
    "serverOverloaded": _CAPACITY,
    "flexUnavailable": _CAPACITY,
    "policyCapacityUnavailable": _CAPACITY,
    "contextWindowExceeded": _CONTEXT,
    "internalServerError": _INTERNAL,
}
_BY_STATUS = {None: _UNREACHABLE, 401: _LOGIN, 403: _LOGIN, 429: _RATE, 503: _CAPACITY}


def _meaning(error: TurnError) -> _Meaning:
    match error.codex_error_info:
        case str(name) if name in _BY_NAME:
            return _BY_NAME[name]
        case dict(info):
            for details in info.values():
                match details:
                    case {"httpStatusCode": int() | None as status}:
                        return _by_status(status)
    # For the rest Codex gives no kind but "other", and the older it is the more often.
    if found := re.match(r"unexpected status (\d{3})", error.message):
        return _by_status(int(found[1]))
    if '"context_length_exceeded"' in error.message:
        return _CONTEXT
    return _UNREACHABLE if error.message.startswith("stream disconnected") else _OTHER


def _by_status(status: int | None) -> _Meaning:
    return _BY_STATUS.get(status, _INTERNAL if status and status >= 500 else _OTHER)


def turn_failure(error: TurnError) -> CodexError:
    kind, cause, remedy, retryable = _meaning(error)
    return kind(f"{cause}: {error.reason.rstrip('.')}; {remedy}", retryable=retryable)


def rejection(method: str, reply: ErrorReply) -> CodexError:
    message = f"Codex refused {method}: {reply.message}"
    match reply.code, reply.data:
        case _, {"input_error_code": "input_too_large"}:
            return InputTooLargeError(message)
        case -32001, _:
            return CapacityError(f"{message}; try again")
        case -32600 | -32602, _:
            return InvalidInputError(message)
        case -32601 | -32700, _:
            return ProtocolError(f"{message}; use a supported version of Codex")
    return UnavailableError(message)
