"""A dead server is started again by the next turn, with a back-off if it keeps dying."""

import os
import shlex
import shutil
from pathlib import Path

import psutil
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.support import PROFILE, PlainCodec, eventually, open_fake
from tests.survival import kill_server
from trio_codex import Limits, Shim, Subprocess, UnavailableError, open_adapter
from trio_codex.testing import Exit, Pause, ScriptedServer


async def ask(adapter, prompt):
    return (await Shim(adapter, "chat", PlainCodec()).infer(prompt)).text


async def test_the_new_server_is_locked_down_probed_and_logged_in(model):
    async with open_adapter(PROFILE, model.server(api_key="sk-scripted")) as adapter:
        await ask(adapter, "hello")
        pid, probe = adapter.pid, adapter.probe_request
        await kill_server(adapter)
        await ask(adapter, "hello")
        assert adapter.pid != pid
        assert adapter.probe_request.thread_id != probe.thread_id
    first, second = model.requests
    assert second.headers["authorization"] == "Bearer sk-scripted"
    assert second.messages == [("user", "hello")]
    assert (second.instructions, second.tools) == (first.instructions, first.tools)


@pytest.mark.parametrize("name", ["work", "models.json", "."])
async def test_a_cleaner_of_temporary_folders_does_no_harm(adapter, name):
    path = Path(psutil.Process(adapter.pid).cwd()).parent / name
    if name != ".":
        os.utime(path, (0, 0))
        await ask(adapter, "hello")
        assert path.stat().st_mtime > 0
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
    assert await ask(adapter, "again") == "again"
    assert adapter.statistics().restarts == 1


async def test_a_crash_fails_every_turn_in_flight_and_not_the_block(adapter, model):
    async def fail():
        with pytest.raises(UnavailableError) as failure:
            await ask(adapter, "hang")
        assert failure.value.retryable

    model.enqueue(*[Pause()] * 5)
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(fail)
        await model.wait_for_request(4)
        await kill_server(adapter)
    assert await ask(adapter, "hello") == "hello"


async def test_the_restart_serves_all_who_wait():
    async with open_fake() as (adapter, server):
        await ask(adapter, "hello")
        await kill_server(adapter)
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(ask, adapter, "hello")
        assert adapter.statistics().restarts == 1
        assert [frame["method"] for frame in server.received()].count("initialize") == 2


async def test_a_dead_server_is_not_restarted_until_a_turn_needs_it():
    async with open_fake() as (adapter, server):
        await ask(adapter, "hello")
        await kill_server(adapter)
        # A restart that had begun at the death would be over by the time this other start is.
        async with open_adapter(PROFILE, Subprocess(server.argv)) as other:
            await ask(other, "hello")
        assert adapter.statistics().restarts == 0


async def test_a_cancelled_waiter_does_not_stop_the_restart():
    async with open_fake() as (adapter, _):
        await kill_server(adapter)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, adapter, "cancelled")
            await wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        assert await ask(adapter, "hello") == "hello"
        assert adapter.statistics().restarts == 1


async def test_restarts_leave_no_descriptor_or_task_behind():
    def resources():
        return psutil.Process().num_fds(), trio.lowlevel.current_statistics().tasks_living

    async with open_fake() as (adapter, _):
        await ask(adapter, "hello")
        descriptors, tasks = resources()
        for _ in range(3):
            await kill_server(adapter)
            await ask(adapter, "hello")
        await eventually(lambda: resources()[0] <= descriptors and resources()[1] <= tasks)


@pytest.fixture
def breakable(tmp_path):
    """A server that dies as it starts for as long as a file exists, and that file."""
    broken = tmp_path / "broken"
    with ScriptedServer() as server:
        check = f"if [ -e {shlex.quote(str(broken))} ]; then echo out of disk >&2; exit 7; fi"
        yield Subprocess(["sh", "-c", f"{check}; exec {shlex.join(server.argv)}"]), broken


async def test_a_server_that_keeps_dying_is_tried_ever_less_often(breakable, mock_clock):
    server, broken = breakable
    limits = Limits(restart_backoff=4, max_restarts=1)
    async with open_adapter(PROFILE, server, limits=limits) as adapter:
        shim = Shim(adapter, "chat", PlainCodec())
        await shim.infer("hello")
        shim.record_box("box")
        broken.touch()
        mock_clock.rate = 1
        await kill_server(adapter)
        for deaths, wait in enumerate([4, 8, 16, 30, 30], 1):
            mock_clock.rate = 0
            with pytest.raises(UnavailableError, match=r"exited with 7|closed its"):
                await shim.infer("go")
            with pytest.raises(UnavailableError, match=f"dying .{deaths} .* {wait} s") as failure:
                await shim.infer("go")
            assert "out of disk" in failure.value.diagnostics
            mock_clock.jump(wait + 1)
        broken.unlink()
        assert (await shim.infer("go")).text == "box\ngo"
        mock_clock.rate = 1


async def test_a_server_that_dies_in_every_turn_is_a_crash_loop_too():
    limits = Limits(restart_backoff=30, max_restarts=1)
    async with open_fake([Exit()], limits=limits) as (adapter, _):
        with pytest.raises(UnavailableError):
            await ask(adapter, "go")
        with pytest.raises(UnavailableError, match="keeps dying"):
            await ask(adapter, "go")


async def test_closing_the_adapter_ends_the_wait_for_a_restart():
    async def wait():
        with pytest.raises(trio.ClosedResourceError):
            await ask(adapter, "go")

    async with (
        trio.open_nursery() as nursery,
        open_fake(limits=Limits(restart_backoff=30)) as (adapter, _),
    ):
        await kill_server(adapter)
        nursery.start_soon(wait)
        await wait_all_tasks_blocked()
