"""What the commands share: how one is declared, the model flags, and output."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

from ....tools.errors import InputError

if TYPE_CHECKING:
    from ....engine.llm import ChatModel

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Handler = Callable[[argparse.Namespace], int | None]

# A model or a tool must not be able to send escape sequences to the terminal.
_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def add_command(
    commands: Commands, name: str, handler: Handler, summary: str, example: str
) -> argparse.ArgumentParser:
    """Declare a command. Its handler returns the exit status, or None for success."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(handler=handler)
    return parser


def add_json_flag(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_model_flags(parser: argparse.ArgumentParser, max_tokens: bool = True) -> None:
    group = parser.add_argument_group("model", "The key is read from STEPLOOP_API_KEY.")
    group.add_argument("--model", metavar="NAME", help="or PROVIDER:NAME; default: STEPLOOP_MODEL")
    group.add_argument("--base-url", metavar="URL", help="default: OPENAI_BASE_URL, or OpenAI")
    if max_tokens:
        limit = "in each reply; default: the server's limit"
        group.add_argument("--max-tokens", type=positive_int, metavar="N", help=limit)
    fits = "tokens that the model can take; a larger request is refused unsent"
    group.add_argument("--context-size", type=positive_int, metavar="N", help=fits)


def model_place(args: argparse.Namespace) -> dict[str, Any] | None:
    """The settings that say which model the flags or the environment name, if any, and where."""
    name = args.model or os.environ.get("STEPLOOP_MODEL")
    if not name:
        if args.base_url:
            raise InputError("--base-url needs a model. Add --model NAME or set STEPLOOP_MODEL.")
        return None
    return place_of(name, args.base_url)


def place_of(name: str, base_url: str | None) -> dict[str, Any]:
    """An address of the user's own gets the name as it is. Otherwise a prefix picks a provider."""
    from ....engine.llm.providers import OPENAI, split_prefix

    has_address = base_url or OPENAI.urls_in_environment()
    provider, name = (None, name) if has_address else split_prefix(name)
    return {"model": name, "base_url": base_url, "provider": provider}


def model_from(args: argparse.Namespace) -> "ChatModel | None":
    """The model that the flags or the environment name, if any."""
    if not (place := model_place(args)):
        return None
    from ....engine.llm import ChatModel

    try:
        return ChatModel(**place, context_size=args.context_size, max_tokens=args.max_tokens)
    except ValueError as error:
        raise InputError(str(error)) from None


def user_path(text: str) -> Path:
    """A shell leaves the ~ of --dir=~/x as it is."""
    return Path(os.path.expanduser(text))


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def printable(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_CONTROLS)


def say(text: str) -> None:
    """Progress and advice go to stderr, so that stdout holds only data."""
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:  # a closed pipe or terminal, or a full disk, is no reason to stop the work
        discard(sys.stderr)


def width_of(terminal: TextIO) -> int:
    """One less than its columns, as some terminals wrap a line that fills the last."""
    with suppress(OSError):
        return (os.get_terminal_size(terminal.fileno()).columns or 80) - 1
    return 79


def discard(stream: TextIO) -> None:
    """Send the rest nowhere, so that a closed pipe does not fail again when Python exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))
