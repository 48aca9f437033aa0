"""An MCP server over HTTP, with sessions, that sends exactly what a test tells it to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def serving(result=None, pages=None):
    """Every call gives `result`. `pages` maps a cursor to one tool's name and the next cursor."""
    pages = pages or {None: ("only", None)}
    site = SimpleNamespace(live=set(), opened=0, calls=0, forgets_at_once=False)

    def answer(method, params):
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "0"}}
            return {"result": {"protocolVersion": "2025-06-18", **about}}
        if method == "tools/call":
            site.calls += 1
            return {"result": result}
        if method == "tools/list" and params.get("cursor") in pages:
            name, cursor = pages[params.get("cursor")]
            tools = [{"name": name, "inputSchema": {"type": "object"}}]
            return {"result": {"tools": tools, "nextCursor": cursor}}
        return {"error": {"code": -32602 if method == "tools/list" else -32601, "message": "No"}}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            session, headers, body = self.headers["mcp-session-id"], {}, b""
            if site.forgets_at_once and asked["method"] == "tools/call":
                site.live.clear()
            status = 404 if session and session not in site.live else 200 if "id" in asked else 202
            if asked["method"] == "initialize":
                site.opened += 1
                site.live.add(headers.setdefault("mcp-session-id", f"s{site.opened}"))
            if status == 200:
                reply = answer(asked["method"], asked.get("params") or {})
                body = json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}).encode()
                headers["content-type"] = "application/json"
            self.send_response(status)
            for name, value in {**headers, "content-length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.send_error(405)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
