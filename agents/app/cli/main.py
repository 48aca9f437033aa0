"""Parse the command line, run the command, and turn its errors into an exit status."""

import io
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from ....tools.errors import InputError
from ....tools.text import legacy_encoding
from .arguments import build_parser
from .terminal import discard, say


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 on success, 2 for bad input, 1 for any other failure, 130 for Ctrl-C."""
    # One that was closed, as by 2>&-, is None, and print() would then fall back to stdout.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    sys.stdin = sys.stdin or io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        parser = build_parser()
        args = parser.parse_args(argv)
        if "handler" not in args:
            parser.exit(2, parser.format_help())
        with legacy_encoding(getattr(args, "encoding", None)):
            status = resolve_name(f"{__package__}.{args.handler}")(args) or 0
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
