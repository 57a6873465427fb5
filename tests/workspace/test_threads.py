import uuid

import pytest
import trio

from tests.support import cancel_at_step
from tests.workspace.harness import escalated, kill, rest, times_told, until, wait_until_loaded
from trio_codex import InvalidInputError, Limits, Text
from trio_codex.workspace import (
    CommandApproval,
    ThreadGoneError,
    ThreadHeldError,
    UserMessage,
    WorkspaceProfile,
)


def settings_seen(model):
    body = model.requests[-1].body
    return body["model"], body["reasoning"]["effort"]


async def test_a_thread_keeps_its_model_through_resume_and_fork(workspace, model):
    profile = WorkspaceProfile("gpt-5.6-terra", "Rhyme.", effort="high", service_tier="priority")
    async with await workspace.start(profile) as first:
        await first.run("one")
    assert settings_seen(model) == ("gpt-5.6-terra", "high")
    assert model.requests[-1].body["service_tier"] == "priority"
    assert times_told(model, "Rhyme.") == 1

    resumed = await workspace.resume(first.thread_id)
    await resumed.run("two")
    assert settings_seen(model) == ("gpt-5.6-terra", "high")

    fork = await workspace.fork(first.thread_id, WorkspaceProfile(effort="low"))
    await fork.run("aside")
    assert settings_seen(model) == ("gpt-5.6-terra", "low")
    assert ("user", "two") in model.requests[-1].messages
    await resumed.run("three")
    assert ("user", "aside") not in model.requests[-1].messages


async def test_changed_instructions_hold_at_once_and_after_a_compaction(workspace, model):
    old = await workspace.start(WorkspaceProfile(instructions="Speak Latin."))
    await old.run("one")
    for _ in range(2):
        async with await workspace.resume(old.thread_id, WorkspaceProfile(None, "Sing.")) as new:
            await new.run("two")
        assert times_told(model, "Sing.") == 1

    await kill(workspace)
    unspecified = await workspace.resume(old.thread_id)
    for conversation in await workspace.fork(old.thread_id), unspecified:
        model.enqueue("the gist")
        await conversation.compact()
        await conversation.run("three")
        assert times_told(model, "the gist") == 1
        assert (times_told(model, "Sing."), times_told(model, "Speak Latin.")) == (1, 0)


async def test_a_thread_that_is_gone_raises_unless_a_fresh_one_is_wanted(workspace, conversation):
    await workspace.archive(conversation.thread_id)
    with pytest.raises(ThreadGoneError, match="archived"):
        await conversation.run("hello?")
    missing = str(uuid.uuid4())
    for method in workspace.resume, workspace.fork, workspace.items, workspace.archive:
        with pytest.raises(ThreadGoneError, match=missing):
            await method(missing)
        with pytest.raises(InvalidInputError, match="not a thread id"):
            await method("../chat-1")

    fresh = await workspace.resume(missing, fresh_if_gone=True)
    assert fresh.replaces == missing != fresh.thread_id
    assert (await workspace.resume(fresh.thread_id, fresh_if_gone=True)).replaces is None


async def test_a_thread_held_by_another_process_is_not_replaced(workspace, conversation, open_here):
    await conversation.run("mine")
    async with open_here() as other:
        with pytest.raises(ThreadHeldError):
            await other.resume(conversation.thread_id, fresh_if_gone=True)
        with pytest.raises(ThreadHeldError):
            await other.archive(conversation.thread_id)
        await wait_until_loaded(other)
        assert await (await other.fork(conversation.thread_id)).run("a copy") == "a copy"

        conversation.close()
        while True:
            try:
                resumed = await other.resume(conversation.thread_id)
                break
            except ThreadHeldError:
                continue
        assert await resumed.run("yours") == "yours"


async def test_threads_are_listed_titled_and_archived(workspace):
    first, second = await workspace.start(), await workspace.start()
    await first.run("one")
    await second.run("two")
    assert await workspace.set_title(first.thread_id, "The first")
    assert not await workspace.set_title(first.thread_id, " ")

    page = await workspace.threads(limit=1)
    threads = page.entries + (await workspace.threads(cursor=page.cursor)).entries
    assert {(t.id, t.title, t.preview) for t in threads} == {
        (first.thread_id, "The first", "one"),
        (second.thread_id, None, "two"),
    }
    await workspace.archive(first.thread_id)
    assert [t.id for t in (await workspace.threads()).entries] == [second.thread_id]
    assert [t.id for t in (await workspace.threads(archived=True)).entries] == [first.thread_id]
    await wait_until_loaded(workspace, second)


async def test_stored_items_are_read_by_page_in_either_direction(workspace, conversation, model):
    model.enqueue("b", "d")
    await conversation.run("a")
    await conversation.run("c")
    history = [(UserMessage, "a"), (Text, "b"), (UserMessage, "c"), (Text, "d")]
    for newest_first, expected in (False, history), (True, history[::-1]):
        options = {"newest_first": newest_first, "limit": 3}
        first = await workspace.items(conversation.thread_id, **options)
        last = await workspace.items(conversation.thread_id, cursor=first.cursor, **options)
        assert [(type(e.item), e.item.text) for e in first.entries + last.entries] == expected
        assert last.cursor is None
    with pytest.raises(InvalidInputError, match="limit"):
        await workspace.items(conversation.thread_id, limit=0)


async def test_loaded_threads_are_bounded_and_an_evicted_one_comes_back(open_here, model):
    async with open_here(limits=Limits(max_loaded_threads=2)) as workspace:
        conversations = [await workspace.start() for _ in range(4)]
        await wait_until_loaded(workspace, *conversations[2:])
        for word in "one", "two":
            async with trio.open_nursery() as nursery:
                for conversation in conversations:
                    nursery.start_soon(conversation.run, word)
        assert all(("assistant", "one") in request.messages for request in model.requests[4:])
        for conversation in conversations:
            conversation.close()
        await wait_until_loaded(workspace)


async def test_a_resume_that_is_cancelled_at_any_step_leaks_nothing(open_here):
    async with open_here(limits=Limits(max_loaded_threads=1)) as workspace:
        conversation = await workspace.start()
        task = trio.lowlevel.current_task()
        for steps in range(100):
            profile = WorkspaceProfile(instructions=f"Count to {steps}.")
            with cancel_at_step(steps, lambda other: other is task) as scope:
                await workspace.resume(conversation.thread_id, profile)
            if not scope.cancelled_caught:
                break
            await wait_until_loaded(workspace)
        assert await conversation.run("still here") == "still here"


async def test_a_resume_that_is_cancelled_at_any_step_leaves_none_of_its_profile(workspace, model):
    kept = WorkspaceProfile(instructions="Speak Latin.", effort="low")
    dropped = WorkspaceProfile(instructions="Sing.", effort="high")
    conversation = await workspace.start(kept)
    task = trio.lowlevel.current_task()
    for steps in range(100):
        with cancel_at_step(steps, lambda other: other is task) as scope:
            await workspace.resume(conversation.thread_id, dropped)
        await conversation.run("go")
        told = model.requests[-1].data
        assert told.rfind(b"Speak Latin.") > told.rfind(b"Sing.")
        assert settings_seen(model) == ("gpt-5.5", "low")
        if not scope.cancelled_caught:
            break


async def test_a_thread_can_be_forked_while_it_waits_on_the_user(workspace, conversation, model):
    model.enqueue(escalated("true"))
    async with conversation.turn("go") as turn:
        request = await until(turn, CommandApproval)
        assert await (await workspace.fork(conversation.thread_id)).run("aside") == "aside"
        assert await turn.approve(request)
        await rest(turn)
