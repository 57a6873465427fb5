"""Endpoints other than OpenAI's own."""

from urllib.parse import urlsplit

import attrs

from .._values.errors import InvalidInputError
from .._values.text import check_text
from .settings import Setting


@attrs.frozen
class Provider:
    """Any Responses API endpoint. It gets the API key if there is one, and never the user's login.

    `retries` bounds the retries of a failed request and of a cut stream; `None` leaves Codex's
    own 4 and 5. Raises `InvalidInputError` unless `base_url` is an http(s) URL without credentials.
    """

    base_url: str
    retries: int | None = None

    def __attrs_post_init__(self) -> None:
        try:
            url = urlsplit(check_text(self.base_url, "the provider's base_url"))
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InvalidInputError(
                "the provider's base_url must be an http(s) URL such as http://localhost:11434/v1"
            )
        if url.username or url.password:
            raise InvalidInputError(
                "the provider's base_url holds credentials, which every user of this machine could "
                "read in the process list; pass api_key instead"
            )
        if self.retries is not None and not (type(self.retries) is int and self.retries >= 0):
            raise InvalidInputError(f"retries must be 0 or more, not {self.retries!r}")

    @property
    def uses_tls(self) -> bool:
        """Whether `base_url` is an https URL."""
        return urlsplit(self.base_url).scheme == "https"

    def definition(self, *, with_key: bool) -> Setting:
        """The provider as Codex's configuration takes it."""
        table: dict[str, Setting] = {
            "name": "provider",
            "base_url": self.base_url,
            "wire_api": "responses",
            "requires_openai_auth": with_key,
        }
        if self.retries is not None:
            table |= {"request_max_retries": self.retries, "stream_max_retries": self.retries}
        return table
