from types import MappingProxyType

import pytest
import trio

from tests.workspace.harness import (
    ASK,
    ASK_FOR_NETWORK,
    ELICIT,
    WITH_MCP_SERVER,
    add_file,
    escalated,
    kill,
    last_output,
    rest,
    until,
)
from trio_codex import InputTooLargeError, InvalidInputError, Text, UnavailableError
from trio_codex.testing import Call, Pause
from trio_codex.workspace import (
    Command,
    CommandApproval,
    Elicitation,
    FileChangeApproval,
    FileEdit,
    PermissionApproval,
    Question,
    Questions,
    Withdrawn,
    WorkspaceProfile,
)


async def test_an_approved_command_writes_its_file(conversation, model, folder):
    model.enqueue(escalated("echo hi > made; echo done"))
    async with conversation.turn("go") as turn:
        request = await until(turn, CommandApproval)
        assert "echo hi > made" in request.command
        assert (request.cwd, request.reason) == (str(folder), "to write")
        with pytest.raises(InvalidInputError, match="takes no answer"):
            await turn.answer(request, {})
        with trio.CancelScope() as scope:
            scope.cancel()
            await turn.decline(request)
        assert await turn.approve(request)
        assert not await turn.decline(request)
        [command] = await rest(turn, Command | Withdrawn)
    assert (command.id, command.output, command.exit_code) == (request.item_id, "done\n", 0)
    assert (folder / "made").read_text() == "hi\n"


async def test_a_command_that_is_not_approved_writes_nothing(conversation, model, folder):
    model.enqueue(escalated("touch declined"))
    async with conversation.turn("go") as turn:
        await turn.decline(await until(turn, CommandApproval))
        assert [command.status for command in await rest(turn, Command)] == ["declined"]
    assert not turn.interrupted

    model.enqueue(escalated("touch dismissed"))
    async with conversation.turn("go") as turn:
        await turn.dismiss(await until(turn, CommandApproval))
        await rest(turn)
    assert turn.interrupted

    model.enqueue(escalated("touch unanswered"))
    async with conversation.turn("go") as turn:
        request = await until(turn, CommandApproval)
    assert not await turn.approve(request)

    model.enqueue(escalated("touch unattended"), "could not")
    assert await conversation.run("go") == "could not"
    assert list(folder.iterdir()) == []


async def test_an_approval_for_the_session_lasts_until_the_thread_is_unloaded(
    workspace, conversation, model, folder
):
    model.enqueue(escalated("echo >> made"))
    async with conversation.turn("go") as turn:
        await turn.approve(await until(turn, CommandApproval), for_session=True)
        await rest(turn)
    for _ in "approved", "declined":
        model.enqueue(escalated("echo >> made"))
        async with await workspace.resume(conversation.thread_id) as resumed:
            await resumed.run("again")
        assert (folder / "made").read_text() == "\n\n"


async def test_a_conversation_that_waits_holds_up_no_other(workspace, model, folder):
    waiting, other = await workspace.start(), await workspace.start()
    model.enqueue(escalated("touch made"))
    async with waiting.turn("go") as turn:
        request = await until(turn, CommandApproval)
        assert await other.run("meanwhile") == "meanwhile"
        await turn.approve(request)
        await rest(turn)
    assert (folder / "made").exists()


async def test_the_caller_is_told_of_a_request_that_is_withdrawn(workspace, conversation, model):
    model.enqueue(escalated("true"), escalated("true"))
    async with conversation.turn("go") as turn:
        request = await until(turn, CommandApproval)
        turn.interrupt()
        assert await rest(turn, Withdrawn) == [Withdrawn(request)]

    async with conversation.turn("go") as turn:
        request = await until(turn, CommandApproval)
        await kill(workspace)
        assert await until(turn, Withdrawn) == Withdrawn(request)
        assert not await turn.approve(request)
        with pytest.raises(UnavailableError):
            await rest(turn)


async def test_a_file_change_shows_its_edits_and_waits_for_approval(conversation, model, folder):
    model.enqueue(add_file("no"), add_file("yes"))
    async with conversation.turn("go") as turn:
        await turn.decline(await until(turn, FileChangeApproval))
        request = await until(turn, FileChangeApproval)
        assert request.edits == (FileEdit(str(folder / "yes"), "add", "hello\n"),)
        await turn.approve(request)
        await rest(turn)
    assert [path.name for path in folder.iterdir()] == ["yes"]


async def test_permissions_are_granted_only_by_approval(conversation, model):
    for decide, granted in ("decline", False), ("approve", True):
        model.enqueue(ASK_FOR_NETWORK)
        async with conversation.turn("go") as turn:
            request = await until(turn, PermissionApproval)
            assert request.permissions["network"] == {"enabled": True}
            await getattr(turn, decide)(request)
            await rest(turn)
        assert ('"enabled":true' in last_output(model)) == granted


async def test_the_model_gets_the_answer_to_its_question(conversation, model):
    model.enqueue(ASK)
    async with conversation.turn("go") as turn:
        request = await until(turn, Questions)
        assert request.blocking
        assert request.questions == (
            Question("colour", "Which colour?", {"red": "warm"}, "Colour"),
        )
        for wrong in {"size": "big"}, {"colour": 1}, {"colour": "\ud800"}, {}, "red":
            with pytest.raises(InvalidInputError, match="answer"):
                await turn.answer(request, wrong)
        with pytest.raises(InvalidInputError, match="not an approval"):
            await turn.approve(request)
        await turn.answer(request, {"colour": "green"})
        await rest(turn)
    assert "green" in last_output(model)


async def test_the_answer_to_a_question_that_did_not_block_is_a_steer(workspace, model):
    conversation = await workspace.start(WorkspaceProfile("gpt-6-astra"))
    ask = Call("request_user_input_async", {"questions": [{"title": "Tea?", "options": ["yes"]}]})
    answered = trio.Event()
    model.enqueue(ask, [Pause(answered), "working"])
    async with conversation.turn("go") as turn:
        request = await until(turn, Questions)
        assert not request.blocking
        await model.wait_for_request(1)
        with pytest.raises(InputTooLargeError):
            await turn.answer(request, {"1": "y" * (1 << 20)})
        assert await turn.answer(request, {"1": "yes"})
        assert not await turn.answer(request, {"1": "no"})
        answered.set()
        assert (await rest(turn, Text))[-1].text == "> Tea?\nyes"

    model.enqueue(ask)
    async with conversation.turn("go") as turn:
        [request] = await rest(turn, Questions)
        assert not await turn.answer(request, {"1": "too late"})


async def test_an_mcp_server_learns_what_became_of_its_form(open_here, model):
    async with open_here(**WITH_MCP_SERVER) as workspace:
        conversation = await workspace.start()
        model.enqueue(ELICIT)
        async with conversation.turn("go") as turn:
            request = await until(turn, Elicitation)
            assert (request.server, request.message) == ("forms", "How old are you?")
            with pytest.raises(InvalidInputError, match=r"does not fit the form: \$\.age"):
                await turn.answer(request, {"age": "old"})
            with pytest.raises(InvalidInputError, match="must be a dict"):
                await turn.answer(request, "42")
            await turn.answer(request, MappingProxyType({"age": 42}))
            await rest(turn)
        assert "42" in last_output(model)

        for decide, word in ("decline", "decline"), ("dismiss", "cancel"):
            model.enqueue(ELICIT)
            async with conversation.turn("go") as turn:
                await getattr(turn, decide)(await until(turn, Elicitation))
                await rest(turn)
            assert word in last_output(model)
