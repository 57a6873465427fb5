import itertools
import resource
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import trio
from codex_cli_bin import bundled_codex_path

from tests.support import PROFILE, cancel_at_step
from trio_codex import (
    Codex,
    JsonCodec,
    ProtocolError,
    Shim,
    Subprocess,
    UnavailableError,
    generate,
    open_adapter,
)
from trio_codex.testing import Pause


@pytest.fixture
def nothing_is_left(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    me = psutil.Process()
    children = me.children()

    def check():
        assert list(folder.iterdir()) == []
        assert me.children() == children

    yield check
    check()


def executable(tmp_path, body):
    path = tmp_path / "my codex"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


async def test_a_normal_exit_closes_everything(model, nothing_is_left):
    async with open_adapter(PROFILE, model.server()) as adapter:
        shim = Shim(adapter, "chat", JsonCodec())
        await shim.infer("hi")
    assert not psutil.pid_exists(adapter.pid)
    with pytest.raises(trio.ClosedResourceError):
        await shim.infer("late")
    with pytest.raises(trio.ClosedResourceError):
        adapter.conversation("late")


@pytest.mark.parametrize(
    "error", [KeyError("mine"), KeyboardInterrupt(), ExceptionGroup("mine", [KeyError()])], ids=repr
)
async def test_the_bodys_exception_comes_out_as_itself(model, nothing_is_left, error):
    with pytest.raises(type(error)) as caught:
        async with open_adapter(PROFILE, model.server()):
            raise error
    assert caught.value is error


async def test_a_blocked_call_learns_that_the_adapter_closed(model, nothing_is_left):
    async def blocked(adapter):
        with pytest.raises(trio.ClosedResourceError):
            await generate(adapter, "hi")

    model.enqueue(Pause())
    async with trio.open_nursery() as nursery, open_adapter(PROFILE, model.server()) as adapter:
        nursery.start_soon(blocked, adapter)
        await model.wait_for_request(0)


async def test_cancellation_at_any_point_of_the_start_leaves_nothing(model, nothing_is_left):
    opened = False
    for step in itertools.count(1, 3):
        with cancel_at_step(step, lambda task: task.name.endswith("_run_server")) as scope:
            async with open_adapter(PROFILE, model.server()):
                opened = True
                scope.cancel()
                await trio.sleep_forever()
        assert scope.cancelled_caught
        nothing_is_left()
        if opened:
            break
    assert step > 10


@pytest.mark.parametrize("server", [Codex(executable="/no/codex"), Subprocess(["/no/codex"])])
async def test_a_missing_executable_says_what_to_do(nothing_is_left, server):
    with pytest.raises(
        UnavailableError, match=r"/no/codex.*install openai-codex-cli-bin"
    ) as caught:
        async with open_adapter(PROFILE, server):
            pass
    assert not caught.value.retryable


@pytest.mark.parametrize("dies_at", ["features", "app-server"])
async def test_a_server_that_dies_at_start_up_leaves_its_stderr(tmp_path, nothing_is_left, dies_at):
    body = f'[ $1 = {dies_at} ] && echo bad day >&2 && exit 3; exec {bundled_codex_path()} "$@"'
    with pytest.raises(UnavailableError, match="diagnostics") as caught:
        async with open_adapter(PROFILE, Codex(executable=executable(tmp_path, body))):
            pass
    assert "bad day" in caught.value.diagnostics
    assert "bad day" not in str(caught.value)
    assert "bad day" in caught.value.__notes__[0]


async def test_an_executable_that_is_not_codex_is_named(tmp_path, nothing_is_left):
    with pytest.raises(ProtocolError, match="my codex does not list its features"):
        async with open_adapter(PROFILE, Codex(executable=executable(tmp_path, "echo hi"))):
            pass


async def test_a_wrappers_chatter_is_logged_and_skipped(model, tmp_path, nothing_is_left, caplog):
    body = f'[ $1 = app-server ] && echo Welcome; {bundled_codex_path()} "$@"'
    async with open_adapter(
        PROFILE, model.server(executable=executable(tmp_path, body))
    ) as adapter:
        (server,) = psutil.Process(adapter.pid).children()
        assert (await generate(adapter, "hi")).text == "hi"
    assert "no frame" in caplog.text
    assert not server.is_running()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows another process's limits")
async def test_the_server_gets_more_descriptors_than_the_usual_soft_limit(model):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        async with open_adapter(PROFILE, model.server()) as adapter:
            assert resource.prlimit(adapter.pid, resource.RLIMIT_NOFILE)[0] == min(hard, 10_240)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def test_the_private_folder_does_not_grow_with_turns(model, adapter):
    root = Path(psutil.Process(adapter.pid).cwd()).parent
    for _ in range(40):
        await generate(adapter, "hi")
    (path,) = root.glob("codex/logs_*.sqlite")
    with closing(sqlite3.connect(path)) as database:
        about_threads = "SELECT count(*) FROM logs WHERE thread_id IS NOT NULL"
        assert database.execute(about_threads).fetchone() == (0,)
