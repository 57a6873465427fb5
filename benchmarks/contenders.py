"""Who runs a workload, and how each one's server is set up."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import attrs
import trustme

from benchmarks.trial import Trial, check, run_trial
from trio_codex import ASYNC_TOOL_ACKNOWLEDGEMENT, Codex, Limits, Provider
from trio_codex._load.model import open_model
from trio_codex._load.workload import PROFILE, Workload
from trio_codex._protocol.threads import REDUNDANT_NOTIFICATIONS, thread_params
from trio_codex._servers.binary import find_executable
from trio_codex._servers.settings import as_arguments
from trio_codex.testing import ScriptedServer, Tokens

_OUR_THREAD = thread_params(PROFILE)
_TUNED_THREAD = _OUR_THREAD | {"experimentalRawEvents": False}
_PLAIN_THREAD = {
    key: _OUR_THREAD[key] for key in ("model", "baseInstructions", "dynamicTools", "ephemeral")
}
# Without raw events, this notification is the only word of the tokens spent.
_PEER_OPT_OUT = [name for name in REDUNDANT_NOTIFICATIONS if name != "thread/tokenUsage/updated"]


@attrs.frozen
class Contender:
    """A client's program and what it asks of the server.

    Attributes:
        opt_out: the notifications that it declines, if it has a way to.
        our_server: whether it starts the real binary as trio-codex does.
        high_level: whether it uses its high-level interface, where it has two.
    """

    name: str
    program: str
    thread: dict[str, Any] = attrs.field(eq=False)
    opt_out: list[str] | None = attrs.field(default=None, eq=False)
    our_server: bool = False
    https: bool = False
    high_level: bool = False


OURS = Contender("trio-codex", "ours", _OUR_THREAD)
OFFICIAL = Contender("openai-codex", "official", _PLAIN_THREAD)
COMMUNITY = Contender("codex-app-server-client", "community", _PLAIN_THREAD, _PEER_OPT_OUT)
TUNED = Contender("openai-codex, our settings", "official", _TUNED_THREAD, _PEER_OPT_OUT, True)
FLOOR = Contender("floor", "floor", _OUR_THREAD, list(REDUNDANT_NOTIFICATIONS), True)
THREAD_RUN = attrs.evolve(COMMUNITY, name=f"{COMMUNITY.name}, Thread.run", high_level=True)
OURS_HTTPS = attrs.evolve(OURS, name="trio-codex, https", https=True)
OFFICIAL_HTTPS = attrs.evolve(OFFICIAL, name="openai-codex, https", https=True)


@attrs.frozen
class ScriptedStage:
    """The scripted server, ready to play a workload."""

    argv: list[str]

    @asynccontextmanager
    async def server_for(self, contender: Contender, home: str) -> AsyncIterator[dict[str, Any]]:
        yield {"argv": self.argv, "env": {}, "cwd": home, "base_url": None}


@attrs.frozen
class RealStage:
    """The scripted model over http and https, ready to play a workload behind the real binary."""

    http: Provider
    https: Provider
    trust: dict[str, str]

    @asynccontextmanager
    async def server_for(self, contender: Contender, home: str) -> AsyncIterator[dict[str, Any]]:
        provider, env = (self.https, self.trust) if contender.https else (self.http, {})
        if contender.our_server:
            async with Codex(provider, env=env).launch(PROFILE, Limits()) as launch:
                yield {"argv": launch.argv, "env": launch.env, "cwd": launch.cwd}
            return
        settings = {
            "model_provider": "bench",
            "model_providers.bench": provider.definition(with_key=False),
            # Otherwise Codex goes to the network.
            "features.plugins": False,
        }
        argv = [find_executable(None), "app-server", *as_arguments(settings)]
        yield {"argv": argv, "env": env, "cwd": home, "base_url": provider.base_url}


@asynccontextmanager
async def open_scripted_stage(workload: Workload) -> AsyncIterator[ScriptedStage]:
    with ScriptedServer({workload.prompt: workload.rounds()}, record=False) as server:
        yield ScriptedStage(server.argv)


@asynccontextmanager
async def open_real_stage(workload: Workload) -> AsyncIterator[RealStage]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        certificate, trust = _issue_certificate(Path(folder))
        async with open_model(workload) as http, open_model(workload, certificate) as https:
            yield RealStage(http, https, trust)


def _issue_certificate(folder: Path) -> tuple[str, dict[str, str]]:
    """A certificate for loopback, and an environment that adds its CA to the system's."""
    authority = trustme.CA()
    certificate, root = str(folder / "server.pem"), str(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    authority.cert_pem.write_to_path(root)
    return certificate, {"CODEX_CA_CERTIFICATE": root}


async def compete(
    contender: Contender, stage: ScriptedStage | RealStage, workload: Workload, *, cold: bool
) -> Trial:
    """Run the workload once, and check what every conversation gave."""
    job = {
        "prompt": workload.prompt,
        "warm_up": [] if cold else ["Hello"],
        "conversations": workload.conversations,
        "width": workload.width,
        "thread": contender.thread,
        "high_level": contender.high_level,
        "initialize": contender.opt_out and _initialize(contender.opt_out),
        "answer": {
            "success": True,
            "contentItems": [{"type": "inputText", "text": ASYNC_TOOL_ACKNOWLEDGEMENT}],
        },
    }
    with tempfile.TemporaryDirectory(prefix="bench-") as home:
        async with stage.server_for(contender, home) as server:
            module = f"benchmarks.clients.{contender.program}"
            trial = await run_trial(module, job | server, cold=cold)

    tokens = len(workload.rounds()) * (Tokens().input + Tokens().output)
    check(f"{contender.name}'s conversations", len(trial.result), workload.conversations)
    for calls, *rest in trial.result:
        if contender.program != OURS.program:
            # Only trio-codex promises model order.
            calls.sort(key=itemgetter("page"))
        check(f"{contender.name}'s calls", calls, workload.arguments)
        check(f"{contender.name}'s text and tokens", rest, [workload.text, tokens])
    return trial


def _initialize(opt_out: list[str]) -> dict[str, Any]:
    return {
        "clientInfo": {"name": "bench", "version": "1"},
        "capabilities": {"experimentalApi": True, "optOutNotificationMethods": opt_out},
    }
