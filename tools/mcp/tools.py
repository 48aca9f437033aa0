"""`mcp_tools`: connect to an MCP server for the length of a `with` block, and use its tools."""

import asyncio
import json
import os
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import InputError
from ..function_tool import RemoteToolError, Tool
from .location import LocalServer, RemoteServer, Server, without_keys, without_secrets

if TYPE_CHECKING:
    from .connection import Connection

_CLOSED = "The connection to the MCP server was closed during the call."


def mcp_tools(
    command: str | Sequence[str | Path] | None = None,
    *,
    url: str | None = None,
    env: Mapping[str, str] | Collection[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
    start_timeout: float = 60,
    prefix: str = "",
) -> "McpTools":
    """The tools of the server that `command` starts, or of the one at `url`.

    Use it in `with` or `async with`. Either way, the tools work in sync and async graphs.
    docs/reference/mcp.md describes each option.
    """
    if bool(command) == bool(url):
        raise InputError("Give mcp_tools either a command or a url.")
    if not (timeout > 0 and start_timeout > 0):
        raise InputError("timeout and start_timeout must be more than 0 seconds.")
    if (url and env) or (command and headers):
        raise InputError("An MCP server takes env with a command, and headers with a url.")
    server = LocalServer(command, env, cwd) if command else RemoteServer(url or "", headers)
    return McpTools(server, timeout, start_timeout, prefix)


@dataclass
class McpTools:
    """What `mcp_tools` returns: a context manager that gives a list of tools."""

    server: Server
    timeout: float
    start_timeout: float
    prefix: str
    _connection: "Connection | None" = field(default=None, init=False)

    def __enter__(self) -> list[Tool]:
        connection = self._connect()
        try:
            return [self._adapt(each, connection) for each in connection.tools.result()]
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    async def __aenter__(self) -> list[Tool]:
        connection = self._connect()
        try:
            listed = await asyncio.wrap_future(connection.tools)
            return [self._adapt(each, connection) for each in listed]
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.__exit__))

    def __iter__(self) -> NoReturn:
        raise TypeError("The server is not running yet. Write: with mcp_tools(…) as tools:")

    def _connect(self) -> "Connection":
        if self._connection:
            raise RuntimeError("This connection is already open. Call mcp_tools again for another.")
        try:
            from .connection import Connection
        except ImportError as error:
            raise InputError(
                f"MCP needs an extra ({error}). In steploop's folder, run: pip install '.[mcp]'"
            ) from None
        self._connection = Connection(self.server, self.start_timeout)
        return self._connection

    def _adapt(self, listed: Any, connection: "Connection") -> Tool:
        """One of the server's tools as ours. The server checks the arguments."""

        def call(**arguments: Any) -> Any:
            running = connection.call(listed.name, arguments, self.timeout)
            try:
                return self._content(running.result())
            except CancelledError:
                raise RemoteToolError(_CLOSED) from None
            finally:
                running.cancel()  # after Ctrl-C, this tells the server to stop

        async def acall(**arguments: Any) -> Any:
            running = connection.call(listed.name, arguments, self.timeout)
            try:
                return self._content(await asyncio.wrap_future(running))
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise RemoteToolError(_CLOSED) from None

        description = listed.description or listed.title or listed.name
        name = self.prefix + listed.name
        return Tool(call, name, description, listed.input_schema, coroutine=acall)

    def _content(self, result: Any) -> Any:
        """A result as text, or as content blocks if it has an image."""
        blocks = [_as_block(item) for item in result.content]
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        data = result.structured_content
        if data is not None and not _is_written_out(data, texts):
            texts.append(json.dumps(data, ensure_ascii=False))
            blocks.append({"type": "text", "text": texts[-1]})
        if result.is_error:
            raise RemoteToolError(without_secrets("\n".join(texts), self.server) or "It failed.")
        if len(texts) == len(blocks):
            return without_keys("\n".join(texts), self.server)
        for block in blocks:
            if "text" in block:
                block["text"] = without_keys(block["text"], self.server)
        return blocks


def _is_written_out(data: Any, texts: list[str]) -> bool:
    """Whether a result's texts already hold its structured content, as the protocol advises."""
    values: list[Any] = list(texts)
    for position, text in enumerate(texts):
        with suppress(ValueError, RecursionError):
            values[position] = json.loads(text)
    # The official SDK wraps a plain value as {"result": …}, and writes a list as one text an item.
    return bool(texts) and any(
        data in (each, {"result": each}) for each in [*values, *texts, values, texts]
    )


def _as_block(item: Any) -> dict[str, Any]:
    """One piece of an MCP result, in the form that a chat model takes."""
    if item.type == "image":
        data_url = f"data:{item.mime_type};base64,{item.data}"
        return {"type": "image_url", "image_url": {"url": data_url}}
    if item.type == "resource_link":
        return {"type": "text", "text": f"[{item.name}]({item.uri})"}
    source = item.resource if item.type == "resource" else item
    if hasattr(source, "text"):
        return {"type": "text", "text": source.text}
    return {"type": "text", "text": f"[Data of type {source.mime_type}, which is not shown.]"}
