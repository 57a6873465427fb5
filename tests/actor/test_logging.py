"""Logs name the conversation, and hold what was said only at DEBUG."""

import logging

import pytest

from tests.support import PlainCodec, open_fake
from tests.survival import kill_server
from trio_codex import CodexError, Shim
from trio_codex.testing import Send


@pytest.fixture
async def records(caplog):
    """The log of a turn, a crash, and a failed turn whose server quotes the prompt."""
    caplog.set_level(logging.DEBUG, "trio_codex")
    turn = {"id": "$TURN", "status": "failed", "error": {"message": "cannot say private"}}
    failure = Send({"method": "turn/completed", "params": {"threadId": "$THREAD", "turn": turn}})
    async with open_fake({"private 2": [[Send("private noise"), failure]]}) as (adapter, _):
        shim = Shim(adapter, "chat-%s", PlainCodec())
        await shim.infer("private 1")
        await kill_server(adapter)
        with pytest.raises(CodexError, match="private"):
            await shim.infer("private 2")
    return [record for record in caplog.records if record.name == "trio_codex"]


async def test_prompts_are_logged_at_debug_only(records):
    assert {r.levelno for r in records if "private" in r.getMessage()} == {logging.DEBUG}


async def test_a_conversations_records_carry_its_key(records):
    keyed = [record for record in records if hasattr(record, "conversation")]
    assert {record.conversation for record in keyed} == {"chat-%s"}
    assert all("chat-%s" in record.getMessage() for record in keyed)
    assert any("loaded 1 turns" in record.getMessage() for record in keyed)


async def test_a_lost_server_is_a_warning(records):
    assert any(r.levelno == logging.WARNING and "lost process" in r.getMessage() for r in records)
