"""The parts of `benchmarks` that need no peer installed."""

from xml.etree import ElementTree

import pytest

from benchmarks import page
from benchmarks.chart import bar_chart
from benchmarks.trial import WrongOutputError, check, run_trial


async def test_a_trial_measures_a_client_and_its_server():
    trial = await run_trial("benchmarks.programs.paths", {"path": "respond", "size": 3})
    assert trial.client_memory > 0
    assert trial.server_memory > 0


def test_a_wrong_output_ends_the_run():
    with pytest.raises(WrongOutputError, match="calls: expected 3, found 2"):
        check("calls", 2, 3)


def test_a_rewrite_changes_only_its_own_blocks(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("<!-- a -->\nold\n<!-- /a -->\nprose\n<!-- b -->\nkept\n<!-- /b -->\n")
    for _ in range(2):
        page.rewrite(path, {"a": "new", "chart.svg": "<svg/>"})
    assert path.read_text() == (
        "<!-- a -->\n\nnew\n\n<!-- /a -->\nprose\n<!-- b -->\nkept\n<!-- /b -->\n"
    )
    assert (tmp_path / "chart.svg").read_text() == "<svg/>"
    with pytest.raises(LookupError, match="'c'"):
        page.rewrite(path, {"c": "lost"})


def test_bars_are_in_proportion():
    chart = ElementTree.fromstring(bar_chart("a < b", {"work": {"us": 0.1, "them": 0.4}}, "us"))
    _, ours, theirs = chart.findall("{*}rect")
    assert int(theirs.get("width")) == 4 * int(ours.get("width"))
