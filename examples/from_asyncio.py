"""An adapter inside an asyncio program, through trio's guest mode.

Both run on one thread, so the synchronous methods of a shim can be called from either side.
Run it as it is: the model is scripted.
"""

import asyncio
from contextlib import asynccontextmanager

import trio

from trio_codex import JsonCodec, Profile, Shim, open_adapter
from trio_codex.testing import open_scripted_model


class Guest:
    """Lets asyncio tasks await trio functions."""

    def __init__(self, nursery):
        self._nursery = nursery

    async def run(self, function, *args, **kwargs):
        """Await a trio function. Cancelling the asyncio task cancels it, and waits for its end."""
        finished = asyncio.get_running_loop().create_future()
        scope = trio.CancelScope()

        async def task():
            try:
                with scope:
                    finished.set_result(await function(*args, **kwargs))
            except Exception as error:
                finished.set_exception(error)
            finally:
                finished.cancel()

        self._nursery.start_soon(task)
        try:
            return await asyncio.shield(finished)
        except asyncio.CancelledError:
            scope.cancel()
            await asyncio.wait([finished])
            raise


@asynccontextmanager
async def open_guest(manager):
    """Hold a trio context manager open in an asyncio block. Gives a `Guest` and its value."""
    loop = asyncio.get_running_loop()
    opened, ended = loop.create_future(), loop.create_future()
    block = trio.CancelScope()

    async def hold():
        with block:
            async with manager as value, trio.open_nursery() as nursery:
                opened.set_result((Guest(nursery), value))
                await trio.sleep_forever()

    trio.lowlevel.start_guest_run(
        hold,
        run_sync_soon_threadsafe=loop.call_soon_threadsafe,
        run_sync_soon_not_threadsafe=loop.call_soon,
        done_callback=ended.set_result,
        host_uses_signal_set_wakeup_fd=True,
    )
    try:
        await asyncio.wait([opened, ended], return_when=asyncio.FIRST_COMPLETED)
        if opened.done():
            yield opened.result()
    finally:
        block.cancel()
        (await asyncio.shield(ended)).unwrap()


@asynccontextmanager
async def open_scripted_adapter():
    async with (
        open_scripted_model() as model,
        open_adapter(Profile("gpt-5.6-terra"), model.server()) as adapter,
    ):
        yield adapter


async def main():
    async with open_guest(open_scripted_adapter()) as (guest, adapter):
        shims = [Shim(adapter, name, JsonCodec()) for name in ("ada", "bob")]
        turns = [guest.run(shim.infer, f"Hello from {shim.key}") for shim in shims]
        for output in await asyncio.gather(*turns):
            print(repr(output.text))


if __name__ == "__main__":
    asyncio.run(main())
