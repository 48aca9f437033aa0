"""`steploop mcp`."""

from argparse import Namespace

from ....tools.errors import InputError


def mcp(args: Namespace) -> None:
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
