"""The default server: the real binary, locked down."""

import os
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import attrs
import msgspec
import trio

from .._protocol.frames import read_result
from .._protocol.threads import REDUNDANT_NOTIFICATIONS
from .._values.arguments import check_env
from .._values.errors import AuthenticationError, InvalidInputError, ProtocolError
from .._values.limits import Limits
from .._values.profile import ModelInfo, Profile, check_profile
from .._values.text import check_text
from .binary import find_executable, read_output, with_enough_descriptors
from .catalog import build_catalog
from .endpoint import open_endpoint
from .environment import private_environment, user_codex_home
from .launch import Launch, Link
from .log_database import silence_log_database
from .model_request import ModelRequest
from .probe import PROBE_PROVIDER, run_probe
from .provider import Provider
from .settings import LOCKDOWN, Setting, as_arguments, features_off

_PROVIDER = "trio_codex"


def _models(models: Iterable[str | ModelInfo]) -> tuple[str | ModelInfo, ...]:
    if isinstance(models, str):
        raise InvalidInputError(f"models must be a list of names, such as [{models!r}]")
    return tuple(m if isinstance(m, ModelInfo) else check_text(m, "a model's name") for m in models)


@attrs.frozen
class Codex:
    """The real binary, locked down: the model sees only the caller's profile and messages.

    Attributes:
        provider: the endpoint to use in place of OpenAI's.
        api_key: used in place of the user's Codex login. A key in the environment is never used.
        executable: a path or a command name, in place of the bundled binary.
        models: models beyond the catalog and the default profile's, by name or as `ModelInfo`.
        env: added to the server's allow-listed environment. `CODEX_HOME` here says where the
            user's login is.

    Raises `InvalidInputError` for a key that is empty or cannot go in an HTTP header.
    """

    provider: Provider | None = None
    api_key: str | None = attrs.field(default=None, repr=False)
    executable: str | os.PathLike[str] | None = None
    models: tuple[str | ModelInfo, ...] = attrs.field(default=(), converter=_models)
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False, hash=False)

    def __attrs_post_init__(self) -> None:
        if self.provider is not None and not isinstance(self.provider, Provider):
            raise InvalidInputError("the provider must be a Provider, as in Provider(base_url)")
        check_env(self.env)
        key = self.api_key
        if key is not None and not (
            isinstance(key, str) and key.strip() and key.isascii() and key.isprintable()
        ):
            raise InvalidInputError(
                "the api_key is empty or holds a line break or another character that no key has"
            )

    def account_settings(self) -> dict[str, Setting]:
        """The settings that choose the provider and the credentials."""
        settings: dict[str, Setting] = {}
        if self.provider:
            definition = self.provider.definition(with_key=self.api_key is not None)
            settings |= {"model_provider": _PROVIDER, f"model_providers.{_PROVIDER}": definition}
        if self.provider or self.api_key:
            settings["cli_auth_credentials_store"] = "ephemeral"
        return settings

    async def log_in(self, link: Link) -> None:
        """Hand over the key, or check the login. Raises `AuthenticationError` if there is none.

        Cancellation leaves it open whether the server took the key.
        """
        if self.api_key:
            await link.request("account/login/start", {"type": "apiKey", "apiKey": self.api_key})
        elif not self.provider:
            state = read_result(await link.request("account/read", {}), dict[str, Any])
            if state.get("requiresOpenaiAuth") and not state.get("account"):
                raise AuthenticationError(
                    f"nobody is logged in to Codex in {user_codex_home(self.env)}; run "
                    "`trio-codex login` (a login in a keyring does not carry over), or pass "
                    "Codex(api_key=...)"
                )

    @asynccontextmanager
    async def launch(self, profile: Profile, limits: Limits) -> AsyncIterator[Launch]:
        """Lay out the private folders and the command line for one start of the server."""
        executable = find_executable(self.executable)
        with tempfile.TemporaryDirectory(prefix="trio-codex-") as root:
            home, codex_home, cwd = (Path(root, name) for name in ("home", "codex", "work"))
            for folder in home, codex_home, cwd:
                folder.mkdir()
            needs_tls = self.provider is None or self.provider.uses_tls
            env = private_environment(home, codex_home, self.env, needs_tls=needs_tls)

            async def ask(*words: str) -> bytes:
                argv = [executable, *words]
                return await read_output(argv, env, str(cwd), limits.shutdown_timeout)

            try:
                features = features_off((await ask("features", "list")).decode())
                bundled = msgspec.json.decode(await ask("debug", "models", "--bundled"))["models"]
                entries, models = build_catalog(bundled, self.models, profile)
            except (ValueError, KeyError, TypeError) as error:
                raise ProtocolError(
                    f"{executable} does not list its features and models as Codex does "
                    f"({error!r}); use a supported version of Codex"
                ) from None
            check_profile(profile, models)
            catalog = trio.Path(root, "models.json")
            await catalog.write_bytes(msgspec.json.encode({"models": entries}))
            files = [home, codex_home, cwd, Path(catalog)]
            if not (self.provider or self.api_key):
                # Codex writes refreshed tokens through the link, so the user stays logged in.
                login = codex_home / "auth.json"
                login.symlink_to(user_codex_home(self.env) / "auth.json")
                files.append(login)

            async with open_endpoint() as endpoint:
                loopback = Provider(endpoint.base_url, retries=0).definition(with_key=False)
                settings = LOCKDOWN | features | self.account_settings()
                settings["model_catalog_json"] = str(catalog)
                settings[f"model_providers.{PROBE_PROVIDER}"] = loopback

                async def prepare(link: Link) -> ModelRequest:
                    await trio.to_thread.run_sync(silence_log_database, codex_home)
                    await self.log_in(link)
                    return await run_probe(link, endpoint, profile)

                argv = [executable, "app-server", "--strict-config", *as_arguments(settings)]
                yield Launch(
                    with_enough_descriptors(argv),
                    env,
                    str(cwd),
                    files=files,
                    opt_out=REDUNDANT_NOTIFICATIONS,
                    prepare=prepare,
                    models=models,
                    secret=self.api_key,
                )
