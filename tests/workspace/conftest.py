import functools
import os

import pytest

from tests.workspace.harness import configure
from trio_codex.workspace import open_workspace


@pytest.fixture
def folder(tmp_path, home):
    """The project's folder, for a user whose Codex is configured for tests."""
    configure(home)
    return tmp_path.resolve()


@pytest.fixture
def open_here(folder, model):
    """`open_workspace` in `folder`, in front of `model`."""
    # Without a CA bundle to parse, each round takes a third of the time.
    return functools.partial(
        open_workspace, folder, model.server(env={"SSL_CERT_FILE": os.devnull})
    )


@pytest.fixture
async def workspace(open_here):
    async with open_here() as workspace:
        yield workspace


@pytest.fixture
async def conversation(workspace):
    return await workspace.start()
