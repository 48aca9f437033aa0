"""One connection to an MCP server, through the official SDK.

The SDK is async, and wants a connection opened and closed by one task. That task gets a thread
and an event loop of its own, so that any thread and any other loop can send it calls.
"""

import logging
import math
import os
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any

import anyio
import httpx2
import mcp
from anyio.from_thread import start_blocking_portal
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import CallToolResult

from ..errors import InputError
from ..function_tool import ToolException
from .location import LocalServer, Server, without_secrets

_GUARD = str(Path(__file__).with_name("guard.py"))
_LOG_BYTES, _LOG_LINES = 8000, 5  # how much of a server's stderr is read, and how much is quoted
_QUIET = logging.NullHandler()


class Connection:
    """Starts to connect at once. `tools` then gives the server's tools, or an InputError."""

    def __init__(self, server: Server, start_timeout: float) -> None:
        self.server = server
        self.tools: Future[list[mcp.Tool]] = Future()
        self.tools.set_running_or_notify_cancel()  # so that only `close` ends the attempt
        self._client: mcp.Client | None = None
        self._process_id = os.getpid()
        self._http_status: int | None = None  # of the latest request, if it was refused
        # Otherwise the SDK prints a traceback for each stray line that a server writes.
        logging.getLogger("mcp").addHandler(_QUIET)
        self._to_close = ExitStack()
        self._log = self._to_close.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self._portal = self._to_close.enter_context(start_blocking_portal())
        self._to_close.callback(self._portal.call, self._portal.stop, True)
        self._portal.start_task_soon(self._stay_connected, start_timeout)

    def close(self) -> None:
        """Cancel the calls under way, and wait until a server that we started has ended."""
        self._client = None
        if os.getpid() == self._process_id:  # after a fork, the server is still the parent's
            self._to_close.close()

    def call(self, name: str, arguments: Mapping[str, Any], timeout: float) -> Future[Any]:
        """Start a call. It gives a CallToolResult, or raises a ToolException."""
        if os.getpid() != self._process_id:
            raise self._failure("belongs to another process. Call mcp_tools after the fork.")
        if self._client is None:
            raise self._failure("is not connected. Use its tools inside the `with` block.")
        return self._portal.start_task_soon(self._call, self._client, name, arguments, timeout)

    async def _call(
        self, client: mcp.Client, name: str, arguments: Mapping[str, Any], timeout: float
    ) -> CallToolResult:
        try:
            with anyio.fail_after(timeout):
                return await client.call_tool(name, dict(arguments))
        except TimeoutError:
            fault = f"gave no answer to {name} in {timeout:g} seconds. The call may still have run."
        except (ConnectionClosedError, SessionNotFoundError):
            fault = f"has stopped, or its connection is lost.{self._evidence()}"
        except Exception as error:
            fault = f"failed to run {name}: {_describe(error)}.{self._evidence()}"
        raise self._failure(fault)

    async def _stay_connected(self, start_timeout: float) -> None:
        try:
            with anyio.fail_after(start_timeout) as starting:
                async with AsyncExitStack() as stack:
                    client = await stack.enter_async_context(mcp.Client(await self._open(stack)))
                    tools = await _list_tools(client)
                    starting.deadline = math.inf
                    self._client = client
                    self.tools.set_result(tools)
                    await anyio.sleep_forever()
        except Exception as error:
            if self.tools.done():  # the calls report a connection that is lost later
                return
            silence = f"no answer in {start_timeout:g} seconds"
            cause = silence if isinstance(error, TimeoutError) else _describe(error)
            text = f"Cannot connect to the MCP server {self.server.name}: {cause}."
            self.tools.set_exception(
                InputError(without_secrets(text + self._evidence(), self.server))
            )

    async def _open(self, stack: AsyncExitStack) -> Any:
        """The SDK's transport for the server."""
        server = self.server
        if isinstance(server, LocalServer):
            command = server.command
            if sys.platform != "win32":  # there the SDK's job object does the guard's work
                command = [sys.executable, "-I", "-S", _GUARD, str(os.getpid()), *command]
            # To `env` the SDK adds only a few harmless variables of ours, such as PATH and HOME.
            start = mcp.StdioServerParameters(
                command=command[0], args=command[1:], env=server.env, cwd=server.cwd
            )
            log: Any = self._log
            return mcp.stdio_client(start, log)
        http = httpx2.AsyncClient(
            headers=server.headers,
            timeout=None,  # each call has our own limit
            event_hooks={"response": [self._note_status]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._http_status = response.status_code if response.is_error else None

    def _evidence(self) -> str:
        """What may explain a failure: the last lines of the server's stderr, or an HTTP status."""
        if self._http_status:
            return f" It answered with HTTP status {self._http_status}. Check the URL and headers."
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        text = without_secrets(self._log.read().decode("utf-8", "replace"), self.server)
        lines = [line[:300] for line in text.strip().splitlines()[-_LOG_LINES:]]
        return "\n".join([" Its last output:", *lines]) if lines else ""

    def _failure(self, fault: str) -> ToolException:
        text = f"The MCP server {self.server.name} {fault}"
        return ToolException(without_secrets(text, self.server))


async def _list_tools(client: mcp.Client) -> list[mcp.Tool]:
    if client.server_capabilities.tools is None:
        raise ValueError("it offers no tools")
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _describe(error: BaseException) -> str:
    """The text of an error, or of the first in a group, which is how the SDK's tasks fail."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).removesuffix(".") or type(error).__name__
