"""`trio-codex login`: Codex's own login, stored where the locked-down server finds it."""

import argparse

import trio

from .._servers.binary import find_executable
from .._servers.environment import user_codex_home
from .._servers.settings import as_arguments
from .._values.errors import AuthenticationError
from . import options
from .terminal import remark


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run Codex's own login, by default in a browser. It replaces the login in\n"
        "$CODEX_HOME/auth.json (~/.codex/auth.json), which the codex command shares."
    )
    parser.epilog = "example:\n  printenv OPENAI_API_KEY | trio-codex login --with-api-key"
    way = parser.add_mutually_exclusive_group()
    for flag, summary in (
        ("--device-auth", "enter a code on another device, for a machine with no browser"),
        ("--with-api-key", "store the API key that is on standard input"),
    ):
        way.add_argument(flag, dest="flags", action="append_const", const=flag, help=summary)
    options.add_executable_option(parser)


async def run(args: argparse.Namespace) -> int:
    home = user_codex_home({})
    # Codex refuses a CODEX_HOME that does not exist.
    await trio.Path(home).mkdir(mode=0o700, parents=True, exist_ok=True)
    # A login in a keyring would not carry over to the server's private home.
    in_a_file = as_arguments({"cli_auth_credentials_store": "file"})
    argv = [find_executable(args.executable), "login", *in_a_file, *(args.flags or ())]
    process = await trio.run_process(argv, stdin=None, check=False)
    if process.returncode != 0:
        raise AuthenticationError(f"Codex's login failed, with status {process.returncode}")
    await remark(f"The login is in {home / 'auth.json'}. `trio-codex doctor` checks it.")
    return 0
