"""Parse the command line, run the command, and turn its errors into an exit status."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ...tools.errors import InputError
from .common import say

# Each module declares its commands in `register(commands)`.
COMMAND_MODULES: list[str] = [
    "run",
    "bench",
    "status",
    "report",
    "history",
    "graph",
    "init",
    "chat",
    "memory",
    "compare",
    "doctor",
    "vocabulary",
]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="steploop",
        description="Find the best settings for an expensive experiment.",
        epilog="example: steploop demo",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMAND_MODULES:
        import_module(f".{name}", __package__).register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 on success, 2 for bad input, 1 for any other failure, 130 for Ctrl-C."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        args = build_parser().parse_args(argv)
        status = args.handler(args) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    except BrokenPipeError:  # the reader has all it wants, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if os.environ.get("STEPLOOP_DEBUG"):
            raise
        say(f"steploop: {str(error) or type(error).__name__}")
        return 2 if isinstance(error, InputError) else 1
