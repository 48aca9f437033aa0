"""`steploop mcp`."""

import argparse
from pathlib import Path

from ....tools.errors import InputError
from .common import Commands, add_command, user_path


def register(commands: Commands) -> None:
    summary = "Serve campaigns to an MCP client, over stdio."
    parser = add_command(commands, "mcp", serve, summary, "steploop mcp --dir campaigns")
    where = "the one folder that it works in; default: this one"
    parser.add_argument("--dir", type=user_path, default=Path(), metavar="FOLDER", help=where)


def serve(args: argparse.Namespace) -> None:
    try:
        from ..serving.server import build_server
    except ImportError as error:
        raise InputError(
            f"MCP needs an extra ({error}). In steploop's folder, run: pip install '.[mcp]'"
        ) from None
    try:
        args.dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{args.dir}: cannot be the folder ({error.strerror}).") from None
    build_server(args.dir).run()
