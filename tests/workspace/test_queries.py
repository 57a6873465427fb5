import json
from datetime import UTC, datetime

import msgspec
import pytest

from tests.workspace.harness import configure, escalated, kill, rest, until
from trio_codex import AuthenticationError, InvalidInputError, ProtocolError
from trio_codex._workspace import queries
from trio_codex.workspace import CommandApproval, RateLimit


class Replies:
    """Gives these results in turn: those that the real binary gives only with a real account."""

    def __init__(self, *results):
        self._results = iter(results)

    async def request(self, method, params):
        return msgspec.Raw(json.dumps(next(self._results)).encode())


def model_page(name, cursor):
    row = {"description": "", "supportedReasoningEfforts": [], "defaultReasoningEffort": "low"}
    return {"data": [{"model": name, **row}], "nextCursor": cursor}


def add_skill(root, name):
    path = root / ".agents" / "skills" / name / "SKILL.md"
    path.parent.mkdir(parents=True)
    path.write_text(f"---\nname: {name}\ndescription: About {name}\n---\nDo it.\n")
    return path


async def test_models_account_and_raw_requests(workspace):
    models = {model.name: model for model in await workspace.models()}
    assert "high" in models["gpt-5.6-terra"].efforts
    assert await workspace.account() is None
    with pytest.raises(AuthenticationError, match="ChatGPT login"):
        await workspace.rate_limits()
    assert (await workspace.request("config/read", {}))["config"]["model"] == "gpt-5.5"
    for method, params in ("no/such/method", {}), ("config/read", {"cwd": "\ud800"}):
        with pytest.raises(InvalidInputError):
            await workspace.request(method, params)


async def test_models_are_read_to_the_last_page_or_to_a_repeated_cursor():
    pages = Replies(model_page("a", "1"), model_page("b", "2"), model_page("a", "1"))
    assert [model.name for model in await queries.models(pages)] == ["a", "b"]
    with pytest.raises(ProtocolError, match="model/list"):
        await queries.models(Replies({"data": [{}]}))


async def test_a_time_that_no_calendar_has_is_a_protocol_error():
    reply = {"rateLimits": {"primary": {"usedPercent": 1, "resetsAt": 10**15}}}
    with pytest.raises(ProtocolError, match="rateLimits"):
        await queries.rate_limits(Replies(reply))


async def test_skills_are_enabled_distinct_and_sorted(open_here, home, folder):
    for root, name in (home, "zebra"), (home, "shared"), (folder, "shared"), (folder, "apple"):
        add_skill(root, name)
    configure(home, f'[[skills.config]]\npath = "{add_skill(home, "off")}"\nenabled = false\n')
    async with open_here() as workspace:
        skills = [(skill.name, skill.source) for skill in await workspace.skills()]
    assert skills == [("apple", "project"), ("shared", "project"), ("zebra", "user")]


async def test_a_plugins_skill_says_so():
    row = {"name": "a", "description": "", "path": "/a", "enabled": True, "scope": "user"}
    [skill] = await queries.skills(Replies({"data": [{"skills": [row | {"pluginId": "p"}]}]}), "/")
    assert skill.source == "plugin"


async def test_rate_limits_are_one_value_a_window():
    primary = {"usedPercent": 40, "windowDurationMins": 300, "resetsAt": 86_400}
    reply = {"rateLimits": {"primary": primary, "secondary": {"usedPercent": 5}}}
    assert await queries.rate_limits(Replies(reply)) == [
        RateLimit("codex", 40, 300, datetime(1970, 1, 2, tzinfo=UTC)),
        RateLimit("codex", 5, None, None),
    ]


async def test_a_background_terminal_can_be_stopped(workspace, conversation, model):
    model.enqueue(escalated("sleep 600", yield_time_ms=1))
    async with conversation.turn("go") as turn:
        await turn.approve(request := await until(turn, CommandApproval))
        await rest(turn)
    [terminal] = await conversation.terminals()
    assert (terminal.command, terminal.item_id) == ("sleep 600", request.item_id)
    assert await conversation.stop_terminal(terminal.id)
    assert await conversation.terminals() == []

    await kill(workspace)
    assert await conversation.terminals() == []
    assert not await conversation.stop_terminal(terminal.id)
