"""Parse the command line, run the command, and turn its errors into an exit status."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .... import __version__
from ....tools.errors import InputError
from ....tools.text import legacy_encoding
from .common import discard, say

# Each module declares its commands in `register(commands)`.
COMMAND_MODULES: list[str] = [
    "run",
    "bench",
    "steer",
    "status",
    "versions",
    "predict",
    "report",
    "graph",
    "init",
    "mcp",
    "chat",
    "memory",
    "compare",
    "doctor",
    "vocabulary",
]
READ_TEXT_FILES = ("run", "ask", "tell", "init", "compare", "chat")  # a spec, a table or notes


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="steploop",
        description="Find the best settings, or code, for an expensive experiment.",
        epilog="example:\n  steploop demo\n  steploop run --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"steploop {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMAND_MODULES:
        import_module(f".{name}", __package__).register(commands)
    for name in READ_TEXT_FILES:
        commands.choices[name].add_argument(
            "--encoding",
            metavar="NAME",
            help="of the files that are not Unicode, such as shift_jis; default: inferred",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 on success, 2 for bad input, 1 for any other failure, 130 for Ctrl-C."""
    # One that was closed, as by 2>&-, is None, and print() would then fall back to stdout.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        parser = build_parser()
        args = parser.parse_args(argv)
        if "handler" not in args:
            parser.exit(2, parser.format_help())
        with legacy_encoding(getattr(args, "encoding", None)):
            status = args.handler(args) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    except BrokenPipeError:  # the reader has all it wants, as with `| head`
        discard(sys.stdout)
        return 0
    except Exception as error:
        if os.environ.get("STEPLOOP_DEBUG"):
            raise
        say(f"steploop: {str(error) or type(error).__name__}")
        return 2 if isinstance(error, InputError) else 1
