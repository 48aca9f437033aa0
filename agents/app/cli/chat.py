"""`steploop chat`: talk to a ready agent, on a thread that outlives the process."""

import argparse
import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from .common import Commands, add_command, add_model_flags, model_from, positive_int, printable, say
from .memory import add_memory_flags, memory_from

if TYPE_CHECKING:
    from ....engine import CompiledStateGraph
    from ....tools import Tool


def register(commands: Commands) -> None:
    example = 'steploop chat --agent repo --thread tour "Where is the main loop?"'
    parser = add_command(commands, "chat", chat, "Talk to an agent.", example)
    add = parser.add_argument
    add("message", nargs="?", help="send this and exit; default: read messages, one a line")
    agents = ("plain", "research", "repo", "code")
    add("--agent", choices=agents, default="plain", help="default: plain, with no tools of its own")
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
    seconds = "seconds for an MCP call, or for a test run of the code agent; default: 30"
    add("--timeout", type=positive_int, default=30, metavar="S", help=seconds)
    server = "use the tools of an MCP server: its command, in quotes, or its URL; can be repeated"
    add("--mcp", action="append", default=[], metavar="SERVER", help=server)
    variable = "a variable, such as a key, to pass on to the --mcp commands; can be repeated"
    add("--mcp-env", action="append", default=[], metavar="NAME", help=variable)
    approval = "ask before each call of this tool; can be repeated"
    add("--approve", action="append", default=[], metavar="TOOL", help=approval)
    add_memory_flags(parser)
    add_model_flags(parser)


def chat(args: argparse.Namespace) -> None:
    from .conversation import TerminalChat

    if args.message is not None and not args.message.strip():
        raise InputError("The message is empty. Write one, or leave it out to type several.")
    thread = args.thread or os.urandom(4).hex()
    with ExitStack() as connections:
        terminal = TerminalChat(_build(args, connections), thread)
        say(f"Agent {args.agent}, thread {thread}.")
        if args.message is None:
            terminal.loop()
        else:
            terminal.send(args.message)


def _connect(args: argparse.Namespace, connections: ExitStack) -> "list[Tool]":
    """The tools of every --mcp server. One whose name is taken gets its server's number."""
    from ....tools import mcp_tools

    tools: dict[str, Tool] = {}
    for number, server in enumerate(args.mcp, start=1):
        if server.lower().startswith(("http://", "https://")):
            connection = mcp_tools(url=server, timeout=args.timeout)
        else:
            connection = mcp_tools(server, env=args.mcp_env, timeout=args.timeout)
        for tool in connections.enter_context(connection):
            if tool.name in tools:
                tool.name += f"_{number}"
            tools[tool.name] = tool
    if tools:
        say(printable(f"MCP tools: {', '.join(tools)}"))
    return list(tools.values())


def _build(args: argparse.Namespace, connections: ExitStack) -> "CompiledStateGraph":
    from .... import agents
    from ....engine import JsonFileSaver
    from ....tools.web import WebLimits

    if (model := model_from(args)) is None:
        raise InputError("A chat needs a model. Add --model NAME or set STEPLOOP_MODEL.")
    saver = JsonFileSaver(_thread_folder(args))
    options: dict[str, Any] = {"checkpointer": saver, "context_tokens": args.context_tokens}
    if args.agent == "code":
        if args.mcp or args.approve:
            raise InputError("The code agent calls no tools. Leave out --mcp and --approve.")
        memory = memory_from(args, create=True)
        return agents.create_code_agent(
            model, memory, user=args.user, timeout=args.timeout, **options
        )
    tools = _connect(args, connections)
    options |= {"tools": tools, "approve": args.approve, "max_turns": args.max_turns}
    if args.agent == "repo":
        return agents.create_repo_agent(model, args.folder, **options)
    if args.agent == "plain":
        return agents.create_react_agent(model, **options)
    if not (url := args.search_url or os.environ.get("STEPLOOP_SEARCH_URL")):
        raise InputError("Research needs a SearXNG. Add --search-url or set STEPLOOP_SEARCH_URL.")
    limits = WebLimits(allow_private=args.allow_private)
    return agents.create_research_agent(model, url, limits=limits, **options)


def _thread_folder(args: argparse.Namespace) -> Path:
    folder = Path(os.path.expanduser(args.dir or f"~/.steploop/{args.agent}"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # conversations are private
    except OSError as error:
        raise InputError(
            f"Cannot keep threads in {folder}: {error.strerror}. Name a folder with --dir."
        ) from None
    return folder
