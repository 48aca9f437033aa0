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

# An MCP tool cannot have one of these names.
_AGENTS_TOOLS = {"repo": {"read_file", "search_files"}, "research": {"search_web", "scrape_web"}}


class _KeepOrder(argparse.Action):
    """Lets several flags fill one list, with (flag, value) in the order of the command line."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        setattr(args, self.dest, [*getattr(args, self.dest), (self.option_strings[0], value)])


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
    add("--mcp", action=_KeepOrder, dest="mcp", default=[], metavar="SERVER", help=server)
    variable = "a variable, such as a key, to pass on to the --mcp before it; can be repeated"
    add("--mcp-env", action=_KeepOrder, dest="mcp", default=[], metavar="NAME", help=variable)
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


def _servers(flags: list[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """Each --mcp server, with its own --mcp-env variables: one's key is no business of another."""
    servers: list[tuple[str, list[str]]] = [(value, []) for flag, value in flags if flag == "--mcp"]
    passed = 0
    for flag, value in flags:
        if flag == "--mcp":
            passed += 1
        elif passed or len(servers) == 1:
            servers[passed - 1][1].append(value)
        else:
            raise InputError("Put each --mcp-env after the --mcp command that it is for.")
    return servers


def _connect(args: argparse.Namespace, connections: ExitStack) -> "list[Tool]":
    """The tools of every --mcp server. One whose name is taken gets its server's number."""
    from ....tools import mcp_tools

    tools: dict[str, Tool] = {}
    for number, (server, variables) in enumerate(_servers(args.mcp), start=1):
        is_url = server.lower().startswith(("http://", "https://"))
        command, url = (None, server) if is_url else (server, None)
        connection = mcp_tools(command, url=url, env=variables, timeout=args.timeout)
        for tool in connections.enter_context(connection):
            needs_approval = tool.name in args.approve
            while tool.name in tools or tool.name in _AGENTS_TOOLS.get(args.agent, ()):
                tool.name += f"_{number}"
            if needs_approval:  # a new name must not let it slip past
                args.approve.append(tool.name)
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
