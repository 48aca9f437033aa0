"""`steploop chat`: talk to a ready agent, on a thread that outlives the process."""

import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .... import agents
from ....engine import CompiledStateGraph, JsonFileSaver
from ....tools import Tool, mcp_tools
from ....tools.errors import InputError
from ....tools.web import WebLimits
from .arguments import user_path
from .conversation import TerminalChat
from .memory import memory_from
from .models import model_from
from .terminal import say

# An MCP tool cannot have one of these names.
_AGENTS_TOOLS = {"repo": {"read_file", "search_files"}, "research": {"search_web", "scrape_web"}}


def chat(args: Namespace) -> None:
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


def _servers(given: list[str | list[str]]) -> list[tuple[str, list[str]]]:
    """Each --mcp server, with its own --mcp-env variables: one's key is no business of another."""
    servers: list[tuple[str, list[str]]] = [(each, []) for each in given if isinstance(each, str)]
    passed = 0
    for each in given:
        if isinstance(each, str):
            passed += 1
        elif passed or len(servers) == 1:
            servers[passed - 1][1].extend(each)
        else:
            raise InputError("Put each --mcp-env after the --mcp command that it is for.")
    return servers


def _connect(args: Namespace, connections: ExitStack) -> list[Tool]:
    """The tools of every --mcp server. One whose name is taken gets its server's number."""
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
        say(f"MCP tools: {', '.join(tools)}")
    return list(tools.values())


def _build(args: Namespace, connections: ExitStack) -> CompiledStateGraph:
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


def _thread_folder(args: Namespace) -> Path:
    folder = user_path(args.dir or f"~/.steploop/{args.agent}")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # conversations are private
    except OSError as error:
        raise InputError(
            f"Cannot keep threads in {folder}: {error.strerror}. Name a folder with --dir."
        ) from None
    return folder
