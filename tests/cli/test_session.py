import json
import os
import stat

import pytest

from tests.cli.harness import call
from trio_codex import InvalidInputError, Snapshot
from trio_codex._cli.session import SessionFile

SNAPSHOT = Snapshot.from_messages([("user", "Grüß\ndich"), ("assistant", "Hallo")])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.json"


def test_a_session_is_private_and_leaves_no_other_file(path):
    path.touch(0o644)
    session = SessionFile(path)
    assert session.snapshot is None
    session.save(SNAPSHOT)
    assert SessionFile(path).snapshot == SNAPSHOT
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_an_editors_copy_reads_the_same_and_is_not_rewritten_without_cause(path):
    text = json.dumps(json.loads(SNAPSHOT.to_json()), indent=3, sort_keys=True)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    session = SessionFile(path)
    assert session.snapshot == SNAPSHOT
    session.save(SNAPSHOT)
    assert path.read_text("utf-8-sig") == text


def test_a_link_stays_a_link(path):
    (link := path.with_name("link")).symlink_to(path)
    SessionFile(link).save(SNAPSHOT)
    assert link.is_symlink() and SessionFile(path).snapshot == SNAPSHOT


def test_a_save_that_fails_leaves_the_old_file(path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (session := SessionFile(path)).save(SNAPSHOT)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InvalidInputError, match=r"chat\.json: No space"):
        session.save(Snapshot())
    assert SessionFile(path).snapshot == SNAPSHOT
    assert list(path.parent.iterdir()) == [path]


def test_one_chat_does_not_overwrite_anothers_turns(path):
    first, second = SessionFile(path), SessionFile(path)
    first.save(SNAPSHOT)
    with pytest.raises(InvalidInputError, match="another program has changed it"):
        second.save(Snapshot())
    assert SessionFile(path).snapshot == SNAPSHOT


@pytest.mark.parametrize(
    ("text", "cause"), [(SNAPSHOT.to_json()[:-9], "truncated"), ("My notes", "damaged")]
)
async def test_a_broken_session_is_named_and_never_overwritten(path, model, text, cause):
    path.write_text(text)
    with pytest.raises(InvalidInputError, match=rf"chat\.json: the snapshot is {cause}"):
        await call("chat", "--base-url", model.base_url, "--session", path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("name", "cause"), [("missing/chat.json", "cannot write .* No such"), (".", "not a regular")]
)
async def test_a_session_that_cannot_be_saved_is_found_before_any_turn(path, model, name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await call("chat", "--base-url", model.base_url, "--session", path.parent / name)
    assert model.requests == []
