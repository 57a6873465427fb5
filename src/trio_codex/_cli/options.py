"""Options that several commands share."""

import argparse
import os

from .._servers.codex import Codex
from .._servers.provider import Provider
from .._values.errors import InvalidInputError
from .._values.profile import Profile

DEFAULT_MODEL = "gpt-5.6-terra"


def positive_int(text: str) -> int:
    """An argparse type."""
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"must be a whole number, 1 or more, not {text!r}")
    return int(text)


def add_profile_options(parser: argparse.ArgumentParser) -> None:
    """The options that `profile_of` reads."""
    group = parser.add_argument_group("model")
    group.add_argument("--model", metavar="NAME", help=f"the model (default: {DEFAULT_MODEL})")
    group.add_argument("--effort", metavar="LEVEL", help="its reasoning effort, such as low")
    group.add_argument(
        "--instructions", metavar="TEXT", default="", help="its instructions (default: none)"
    )


def profile_of(args: argparse.Namespace) -> Profile:
    model = DEFAULT_MODEL if args.model is None else args.model
    return Profile(model, args.instructions, effort=args.effort)


def add_server_options(parser: argparse.ArgumentParser) -> None:
    """The options that `server_of` reads."""
    group = parser.add_argument_group("server")
    group.add_argument(
        "--base-url", metavar="URL", help="a Responses API endpoint, in place of OpenAI's"
    )
    group.add_argument(
        "--api-key-env",
        metavar="NAME",
        help="use the key in this environment variable, in place of your login",
    )
    add_executable_option(group)


def add_executable_option(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--executable", metavar="PATH", help="a Codex binary, in place of the bundled one"
    )


def server_of(args: argparse.Namespace) -> Codex:
    """Raises `InvalidInputError` for a bad URL or a missing key."""
    key = None
    if args.api_key_env is not None and not (key := os.environ.get(args.api_key_env, "").strip()):
        # The name is not quoted, since it may be the key itself, given by mistake.
        raise InvalidInputError(
            "the environment variable that --api-key-env names is empty or not set; "
            "export the key, and give the variable's name"
        )
    provider = None if args.base_url is None else Provider(args.base_url)
    return Codex(provider, key, args.executable)
