import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "terminal_agent.py"


def test_the_terminal_agent_asks_first_and_passes_on_no_control_characters():
    lines = [
        *("touch made; echo re''fused", "n"),
        *("touch made; printf 'ran\\033[2J' # \x1b[1A\x9b", "y"),
    ]
    done = subprocess.run(
        [sys.executable, EXAMPLE], input="\n".join(lines), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("[y/N]") == 2
    assert "refused" not in done.stdout
    assert r"ran\x1b[2J" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()
