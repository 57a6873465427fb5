"""A coding agent in the terminal, which asks before it runs a command or changes a file.

python examples/terminal_agent.py           # a scripted model runs each line as a command
python examples/terminal_agent.py FOLDER    # your Codex login, at work in FOLDER
"""

import sys
import tempfile

import trio

from trio_codex import CodexError, Text
from trio_codex.testing import Call, Round, ScriptedRequest, open_scripted_model
from trio_codex.workspace import (
    Command,
    CommandApproval,
    FileChangeApproval,
    Request,
    Workspace,
    WorkspaceProfile,
    WorkspaceTurn,
    open_workspace,
)


def show(text: str, end: str = "\n") -> None:
    """Control characters are spelled out: they could redraw the screen and disguise a command."""
    safe = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print("".join(safe), end=end, flush=True)


async def read_line(prompt: str) -> str:
    show(prompt, end="")
    return (await trio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)).strip()


async def agrees(question: str) -> bool:
    return (await read_line(f"{question} [y/N] ")).lower() in ("y", "yes")


async def follow(turn: WorkspaceTurn) -> None:
    async for event in turn:
        match event:
            case Text(text=text) | Command(output=text) if text:
                show(text.rstrip("\n"))
            case CommandApproval() if await agrees(f"Run {event.command!r} in {event.cwd!r}?"):
                await turn.approve(event)
            case FileChangeApproval() if await agrees(f"Apply {event.edits!r}?"):
                await turn.approve(event)
            case _ if isinstance(event, Request):
                await turn.decline(event)


async def chat(workspace: Workspace) -> None:
    conversation = await workspace.start(WorkspaceProfile(approvals="untrusted"))
    show(f"Working in {workspace.path}. An empty line quits.")
    while line := await read_line("> "):
        try:
            async with conversation.turn(line) as turn:
                await follow(turn)
        except CodexError as error:
            show(f"error: {error}")


def run_the_prompt(request: ScriptedRequest) -> Round:
    return "Done." if request.round else Call("exec_command", {"cmd": request.prompt})


async def main() -> None:
    if len(sys.argv) > 1:
        async with open_workspace(sys.argv[1]) as workspace:
            await chat(workspace)
        return
    config = {"model": "gpt-5.5", "features.plugins": False}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        async with (
            open_scripted_model(run_the_prompt) as model,
            open_workspace(folder, model.server(env={"CODEX_HOME": home}), config=config) as space,
        ):
            await chat(space)


if __name__ == "__main__":
    try:
        trio.run(main)
    except* KeyboardInterrupt:
        pass
