"""The usage that the server reports for one model round."""

import msgspec

from .._values.usage import Usage
from .frames import Envelope


class Counts(msgspec.Struct, gc=False, rename="camel"):
    input_tokens: int = 0
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int = 0
    reasoning_output_tokens: int | None = None


class _Details(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _ProviderUsage(msgspec.Struct, gc=False):
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Metadata(msgspec.Struct, gc=False):
    metadata: _ProviderUsage | None = None


class _Round(msgspec.Struct, gc=False, rename="camel"):
    usage: Counts | None = None
    usage_metadata: _Metadata | None = None


_decode = msgspec.json.Decoder(Envelope[_Round]).decode
_NO_DETAILS = _Details()
_UNREPORTED = Usage(rounds=1, unreported_rounds=1)


def round_usage(line: bytes) -> Usage:
    """The usage in a `rawResponse/completed` frame."""
    round_ = _decode(line).params
    if (counts := round_.usage) is None:
        return _UNREPORTED
    # Codex writes 0 for a detail that the provider left out. The provider's own words tell which.
    if round_.usage_metadata and (provider := round_.usage_metadata.metadata):
        inputs = provider.input_tokens_details or _NO_DETAILS
        outputs = provider.output_tokens_details or _NO_DETAILS
        counts.cached_input_tokens = counts.cached_input_tokens or inputs.cached_tokens
        counts.cache_write_input_tokens = (
            counts.cache_write_input_tokens or inputs.cache_write_tokens
        )
        counts.reasoning_output_tokens = counts.reasoning_output_tokens or outputs.reasoning_tokens
    return usage_of(counts)


def usage_of(counts: Counts) -> Usage:
    return Usage(
        counts.input_tokens,
        counts.cached_input_tokens,
        counts.output_tokens,
        counts.reasoning_output_tokens,
        1,
        counts.cache_write_input_tokens,
    )
