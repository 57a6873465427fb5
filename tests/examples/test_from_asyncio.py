import asyncio
from contextlib import asynccontextmanager

import psutil
import pytest

from examples.from_asyncio import main, open_guest
from tests.support import PROFILE
from trio_codex import AuthenticationError, JsonCodec, PoisonedError, Shim, open_adapter
from trio_codex.testing import Pause, open_scripted_model


@asynccontextmanager
async def open_both():
    async with open_scripted_model() as model, open_adapter(PROFILE, model.server()) as adapter:
        yield model, adapter


def test_the_example_runs(capsys):
    asyncio.run(main())
    assert capsys.readouterr().out == "'Hello from ada'\n'Hello from bob'\n"


def test_cancelling_an_asyncio_task_interrupts_the_turn():
    async def scenario():
        async with open_guest(open_both()) as (guest, (model, adapter)):
            shim = Shim(adapter, "chat", JsonCodec())
            model.enqueue(Pause())
            task = asyncio.create_task(guest.run(shim.infer, "never answered"))
            request = await guest.run(model.wait_for_request, 0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            with pytest.raises(PoisonedError):
                await guest.run(shim.infer, "too soon")
            await guest.run(request.abandoned.wait)
            shim.recover()
            assert (await guest.run(shim.infer, "again")).text == "again"
        assert not psutil.pid_exists(adapter.pid)

    asyncio.run(scenario())


def test_a_failure_to_open_reaches_asyncio():
    async def scenario():
        async with open_guest(open_adapter(PROFILE)):
            pass

    with pytest.raises(AuthenticationError):
        asyncio.run(scenario())
