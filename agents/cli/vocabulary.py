"""`steploop vocabulary`: put tiktoken's vocabulary on disk, from a download or from a file."""

import argparse

from ...tools.errors import InputError
from .common import Commands, add_command, add_json_flag, positive_int, print_json, printable, say


def register(commands: Commands) -> None:
    summary = "Fetch or import tiktoken's vocabulary, so that tokens are counted and not estimated."
    example = "steploop vocabulary o200k_base.tiktoken"
    parser = add_command(commands, "vocabulary", vocabulary, summary, example)
    parser.add_argument(
        "sources", nargs="*", metavar="FILE_OR_URL", help="default: download from OpenAI"
    )
    parser.add_argument("--check", action="store_true", help="only show what is on disk")
    parser.add_argument(
        "--timeout", type=positive_int, default=120, metavar="SECONDS", help="for each download"
    )
    add_json_flag(parser)


def vocabulary(args: argparse.Namespace) -> None:
    from ...engine.llm import SetupError
    from ...engine.llm import vocabulary as store

    missing = [store.url_of(name) for name in store.SHA256 if not store.is_installed(name)]
    for source in [] if args.check else args.sources or missing:
        try:
            say(f"Installed {store.install(source, args.timeout)}.")
        except SetupError as error:
            raise InputError(str(error)) from None
    paths = {
        name: store.path_of(name) if store.is_installed(name) else None for name in store.SHA256
    }
    if args.json:
        print_json(paths)
    else:
        print(printable("\n".join(f"{name:13}{path or 'missing'}" for name, path in paths.items())))
