"""One connection to an MCP server, through the official SDK.

The SDK is async, and wants a connection opened and closed by one task. That task gets a thread
and an event loop of its own, so that any thread and any other loop can send it calls.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import httpx2
import mcp
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, CallToolResult

from ..errors import InputError
from ..function_tool import RemoteToolError
from .location import LocalServer, Server, without_secrets

_WATCHDOG = str(Path(__file__).with_name("watchdog.py"))
_LOG_BYTES, _LOG_LINES = 8000, 5  # how much of a server's stderr is read, and how much is quoted
_QUIET = logging.NullHandler()


@dataclass(frozen=True)
class _Session:
    """One session with the server. It is closed when its `lifetime` ends."""

    client: mcp.Client
    tools: list[mcp.Tool]
    lifetime: anyio.CancelScope


class Connection:
    """Starts to connect at once. `tools` then gives the server's tools, or an InputError."""

    _session: _Session  # the newest, once `tools` is set

    def __init__(self, server: Server, start_timeout: float) -> None:
        self.server = server
        self.tools: Future[list[mcp.Tool]] = Future()
        self.tools.set_running_or_notify_cancel()  # so that only `close` ends the attempt
        self._is_closed = False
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
        self._is_closed = True
        if os.getpid() == self._process_id:  # after a fork, the server is still the parent's
            self._to_close.close()

    def call(self, name: str, arguments: Mapping[str, Any], timeout: float) -> Future[Any]:
        """Start a call. It gives a CallToolResult, or raises a RemoteToolError."""
        if os.getpid() != self._process_id:
            raise self._failure("belongs to another process. Call mcp_tools after the fork.")
        if self._is_closed:
            raise self._failure("is not connected. Use its tools inside the `with` block.")
        return self._portal.start_task_soon(self._call, name, arguments, timeout)

    async def _call(
        self, name: str, arguments: Mapping[str, Any], timeout: float
    ) -> CallToolResult:
        session = self._session
        try:
            with anyio.fail_after(timeout):
                try:
                    return await session.client.call_tool(name, dict(arguments))
                except SessionNotFoundError:  # the server turned the call away, so it has not run
                    await self._renew(session, timeout)
                    return await self._session.client.call_tool(name, dict(arguments))
        except TimeoutError:
            fault = f"gave no answer to {name} in {timeout:g} seconds. The call may still have run."
        except (ConnectionClosedError, SessionNotFoundError):
            fault = f"has stopped, or its connection is lost.{self._evidence()}"
        except Exception as error:
            fault = f"failed to run {name}: {_describe(error)}.{self._evidence()}"
        raise self._failure(fault)

    async def _renew(self, expired: _Session, timeout: float) -> None:
        """Start a new session, unless a call beside this one already has."""
        async with self._renewing:
            if self._session is expired:
                self._session = await self._sessions.start(self._hold_session)
                expired.lifetime.deadline = anyio.current_time() + timeout  # its calls end first

    async def _stay_connected(self, start_timeout: float) -> None:
        self._renewing = anyio.Lock()
        async with anyio.create_task_group() as self._sessions:
            try:
                with anyio.fail_after(start_timeout):
                    self._session = await self._sessions.start(self._hold_session)
            except Exception as error:
                silence = f"no answer in {start_timeout:g} seconds"
                cause = silence if isinstance(error, TimeoutError) else _describe(error)
                text = f"Cannot connect to the MCP server {self.server.name}: {cause}."
                text = without_secrets(text + self._evidence(), self.server)
                self.tools.set_exception(InputError(text))
            else:
                self.tools.set_result(self._session.tools)
                await anyio.sleep_forever()

    async def _hold_session(self, task_status: TaskStatus[_Session]) -> None:
        session = None
        try:
            with anyio.CancelScope() as lifetime:
                async with AsyncExitStack() as stack:
                    client = await stack.enter_async_context(mcp.Client(await self._open(stack)))
                    session = _Session(client, await _list_tools(client), lifetime)
                    task_status.started(session)
                    await anyio.sleep_forever()
        except Exception:
            if session is None:  # the calls report a connection that is lost later
                raise

    async def _open(self, stack: AsyncExitStack) -> Any:
        """The SDK's transport for the server."""
        server = self.server
        if isinstance(server, LocalServer):
            command = server.command
            if sys.platform != "win32":  # there the SDK's job object does the watchdog's work
                command = [sys.executable, "-I", "-S", _WATCHDOG, str(os.getpid()), *command]
            # To `env` the SDK adds only a few harmless variables of ours, such as PATH and HOME.
            start = mcp.StdioServerParameters(
                command=command[0], args=command[1:], env=server.env, cwd=server.cwd
            )
            log: Any = self._log
            return mcp.stdio_client(start, log)
        http = httpx2.AsyncClient(
            headers=server.headers,
            transport=httpx2.AsyncHTTPTransport(proxy=server.proxy),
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

    def _failure(self, fault: str) -> RemoteToolError:
        text = f"The MCP server {self.server.name} {fault}"
        return RemoteToolError(without_secrets(text, self.server))


async def _list_tools(client: mcp.Client) -> list[mcp.Tool]:
    if client.server_capabilities.tools is None:
        raise ValueError("it offers no tools")
    tools: dict[str, mcp.Tool] = {}
    cursor, followed = None, set[str | None]()
    # An empty cursor is a cursor. A server that means the end by it starts again, or refuses it.
    while cursor not in followed:
        followed.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and error.code == INVALID_PARAMS:
                break
            raise
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return list(tools.values())


def _describe(error: BaseException) -> str:
    """The text of an error, or of the first in a group, which is how the SDK's tasks fail."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).removesuffix(".") or type(error).__name__
