"""An MCP server whose tools misbehave. Run it as a script; given a port, it serves HTTP."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("test")


@server.tool(name="math.add")
def add(numbers: list[int]) -> int:
    """Add numbers."""
    return sum(numbers)


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "unset")


@server.tool()
def refuse() -> types.CallToolResult:
    text = types.TextContent(text=f"Bad token {os.environ.get('TOKEN')}")
    return types.CallToolResult(content=[text], is_error=True)


@server.tool()
def mixed() -> types.CallToolResult:
    note = types.TextResourceContents(uri="file:///a.txt", text="a note")
    content = [
        types.EmbeddedResource(resource=note),
        types.ImageContent(data="AAAA", mime_type="image/png"),
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
        types.ResourceLink(name="b", uri="file:///b.txt"),
    ]
    return types.CallToolResult(content=content)


@server.tool()
async def wait_for(mine: str, other: str) -> str:
    """Make one file, and wait for another."""
    Path(mine).touch()
    while not Path(other).exists():
        await anyio.sleep(0.01)
    return "met"


@server.tool()
def die() -> str:
    print(f"Out of memory with {os.environ.get('TOKEN')}", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def hang() -> str:
    """Start a child, write both process ids to `pids`, and heed neither stdin nor SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(120)"])
    Path("pids.new").write_text(f"{os.getpid()} {child.pid}", encoding="utf-8")
    os.rename("pids.new", "pids")
    time.sleep(120)


if __name__ == "__main__":
    print("A banner, which is no MCP message.", flush=True)
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
