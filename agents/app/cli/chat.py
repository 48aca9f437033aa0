"""`steploop chat`: talk to a ready agent, on a thread that outlives the process."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from .common import Commands, add_command, add_model_flags, model_from, positive_int, say
from .memory import add_memory_flags, memory_from

if TYPE_CHECKING:
    from ....engine import CompiledStateGraph


def register(commands: Commands) -> None:
    example = 'steploop chat --agent repo --thread tour "Where is the main loop?"'
    parser = add_command(commands, "chat", chat, "Talk to an agent.", example)
    add = parser.add_argument
    add("message", nargs="?", help="send this and exit; default: read messages, one a line")
    agents = ("plain", "research", "repo", "code")
    add("--agent", choices=agents, default="plain", help="default: plain, which has no tools")
    add("--thread", metavar="ID", help="continue or start this thread; default: a new one")
    add("--dir", metavar="D", help="where threads are kept; default: ~/.steploop/AGENT")
    turns = "turns with tools for each message, in all but the code agent; default: 25"
    add("--max-turns", type=positive_int, default=25, metavar="N", help=turns)
    size = "the most that one request may hold; default: 8000"
    add("--context-tokens", type=positive_int, default=8000, metavar="N", help=size)
    add("--folder", default=".", help="repo: the folder to read; default: this one")
    add("--search-url", metavar="URL", help="research: SearXNG; default: STEPLOOP_SEARCH_URL")
    private = "research: a private HOST or HOST:PORT that may be read; can be repeated"
    add("--allow-private", action="append", default=[], metavar="HOST", help=private)
    seconds = "code: seconds for a test run; default: 30"
    add("--timeout", type=positive_int, default=30, metavar="S", help=seconds)
    add_memory_flags(parser)
    add_model_flags(parser)


def chat(args: argparse.Namespace) -> None:
    from .conversation import Conversation

    thread = args.thread or os.urandom(4).hex()
    conversation = Conversation(_build(args), thread)
    say(f"Agent {args.agent}, thread {thread}.")
    if args.message is None:
        conversation.loop()
    elif args.message.strip():
        conversation.send(args.message)
    else:
        raise InputError("The message is empty. Write one, or leave it out to type several.")


def _build(args: argparse.Namespace) -> "CompiledStateGraph":
    from .... import agents
    from ....engine import JsonFileSaver
    from ....tools.web import WebLimits

    if (model := model_from(args)) is None:
        raise InputError("A chat needs a model. Add --model NAME or set STEPLOOP_MODEL.")
    saver = JsonFileSaver(_thread_folder(args))
    options: dict[str, Any] = {"checkpointer": saver, "context_tokens": args.context_tokens}
    if args.agent == "code":
        memory = memory_from(args, create=True)
        return agents.create_code_agent(
            model, memory, user=args.user, timeout=args.timeout, **options
        )
    options["max_turns"] = args.max_turns
    if args.agent == "repo":
        return agents.create_repo_agent(model, args.folder, **options)
    if args.agent == "plain":
        return agents.create_react_agent(model, **options)
    if not (url := args.search_url or os.environ.get("STEPLOOP_SEARCH_URL")):
        raise InputError("Research needs a SearXNG. Add --search-url or set STEPLOOP_SEARCH_URL.")
    limits = WebLimits(allow_private=args.allow_private)
    return agents.create_research_agent(model, url, limits=limits, **options)


def _thread_folder(args: argparse.Namespace) -> Path:
    folder = Path(args.dir or f"~/.steploop/{args.agent}").expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # conversations are private
    except OSError as error:
        raise InputError(
            f"Cannot keep threads in {folder}: {error.strerror}. Name a folder with --dir."
        ) from None
    return folder
