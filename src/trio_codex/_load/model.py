"""The scripted model, playing a workload in another process."""

import json
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs
import trio

from .._servers.provider import Provider
from ..testing import Round, ScriptedRequest, open_scripted_model
from .child import open_child
from .workload import Workload


@asynccontextmanager
async def open_model(workload: Workload, certificate: str | None = None) -> AsyncIterator[Provider]:
    """A model that plays `workload` for its prompt, and echoes any other.

    Given `certificate`, the path of a PEM file with a chain and its key, it serves https.
    """
    async with open_child(__name__, [attrs.asdict(workload), certificate]) as child:
        yield Provider(await child.receive(), retries=0)


async def _serve(workload: Workload, certificate: str | None) -> None:
    rounds = workload.rounds()

    def script(request: ScriptedRequest) -> Round:
        # Finding the prompt means parsing the whole history, so later rounds are spared it.
        if request.round == 0 and not request.prompt.endswith(workload.prompt):
            return request.prompt
        return rounds[min(request.round, len(rounds) - 1)]

    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
    async with open_scripted_model(script, record=False, tls=tls) as model:
        print(json.dumps(model.base_url), flush=True)
        await trio.lowlevel.wait_readable(sys.stdin)


if __name__ == "__main__":
    _fields, _certificate = json.loads(sys.argv[1])
    trio.run(_serve, Workload(**_fields), _certificate)
