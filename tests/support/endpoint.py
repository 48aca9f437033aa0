"""A scripted OpenAI-compatible server on loopback.

    with Endpoint(lambda body: "Hello") as endpoint:
        ChatModel("any", base_url=endpoint.url).invoke("Hi")
        endpoint.requests[0]["messages"]

A script is a function of the request body, or a list that gives one answer for each request and
then repeats its last. An answer is text, a dict (sent as JSON text), a `Reply`, an `Error` or
`Raw`. The first three are streamed or sent whole, as the request asks.
"""

import contextlib
import json
import re
import socket
import threading
import time
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """An assistant message. Make its calls with `call`."""

    content: str | None = ""
    tool_calls: list = field(default_factory=list)
    finish_reason: str | None = "stop"
    usage: dict | bool = True  # True: one token for every four characters; False: none reported
    extra: dict = field(default_factory=dict)  # more message fields, such as reasoning_content


@dataclass
class Error:
    """An error in OpenAI's shape."""

    status: int
    message: str = "Something went wrong"
    code: str | None = None
    param: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A response byte for byte: `body` is bytes, a value to send as JSON, or a run of pieces."""

    body: object = b""
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    pieces: object = None  # an iterable of bytes, sent one at a time in place of `body`
    pause: float = 0  # seconds before each piece
    cut: bool = False  # drop the connection instead of ending the body


def call(name, args=None, id=None):
    """A tool call for a `Reply`. `args` is a dict, or text to send as it is."""
    text = args if isinstance(args, str) else json.dumps(args or {})
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def delta(finish_reason=None, **fields):
    """One streamed chunk, for `events`."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def events(*chunks, done=True, **options):
    """A stream of server-sent events. A chunk is a value to send as JSON, or bytes."""
    pieces = [c if isinstance(c, bytes) else b"data: %s\n\n" % _encode(c) for c in chunks]
    pieces += [b"data: [DONE]\n\n"] * done
    return Raw(pieces=pieces, content_type="text/event-stream", **options)


def word_vector(text):
    """A stand-in embedding: texts that share words point the same way."""
    vector = [0.0] * 64
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


class Endpoint:
    """Serves both chat APIs from `script`, /embeddings from `embed`, and any GET from `get`.

    `embed` maps a text to a vector; `embeddings` replaces it with a script of `Error`s, `Raw`s or
    None for the usual answer. `get` maps a path to an `Error` or `Raw`. `tls` is an SSLContext.
    """

    def __init__(self, script="OK", *, embed=word_vector, embeddings=None, get=None, tls=None):
        self.tls = tls
        self.script, self.embed, self.embeddings = script, embed, embeddings
        self.get = get or (lambda path: Raw({"data": [{"id": "scripted"}]}))
        self.requests = []  # the body of each chat request
        self.embedding_requests = []
        self.paths, self.headers = [], []  # of every request; header names are in lower case
        self.connections = []
        self.failures = []  # what the script raised; raised again on leaving the `with`
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if self.tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = self.origin + "/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self.failures:
            raise self.failures[0]

    def answer(self, path, body):
        if body is None:
            return self.get(path)
        if "/embeddings" in path:
            _, answer = self._next(self.embeddings, self.embedding_requests, body)
            return answer or self._vectors(body["input"])
        number, answer = self._next(self.script, self.requests, body)
        if isinstance(answer, dict):
            answer = json.dumps(answer)
        if isinstance(answer, str):
            answer = Reply(answer)
        if not isinstance(answer, Reply):
            return answer
        return (_response if "/responses" in path else _completion)(answer, body, number)

    def _next(self, script, requests, body):
        with self._lock:
            number = len(requests)
            requests.append(body)
        if isinstance(script, list):
            script = script[min(number, len(script) - 1)]
        return number, script(body) if callable(script) else script

    def _vectors(self, texts):
        texts = [texts] if isinstance(texts, str) else texts
        return Raw(
            {"data": [{"index": i, "embedding": self.embed(t)} for i, t in enumerate(texts)]}
        )


def _completion(reply, body, number):
    calls = [
        {**item, "id": f"call_{number}_{index}" if item["id"] is None else item["id"]}
        for index, item in enumerate(reply.tool_calls)
    ]
    message = {"role": "assistant", "content": reply.content, **reply.extra}
    if calls:
        message["tool_calls"] = calls
    usage = reply.usage or None
    if usage is True:
        sent, received = len(_encode(body["messages"])) // 4, len(_encode(message)) // 4
        usage = {"prompt_tokens": sent, "completion_tokens": received}
        usage["total_tokens"] = sent + received
    if not body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
        return Raw({"id": "reply", "model": body["model"], "choices": [choice], "usage": usage})
    chunks = [delta(role="assistant", **reply.extra)]
    chunks += [delta(content=word) for word in re.findall(r"\S+\s*|\s+", reply.content or "")]
    for index, item in enumerate(calls):
        name, text = item["function"]["name"], item["function"]["arguments"]
        opening = {**item, "index": index, "function": {"name": name, "arguments": text[:5]}}
        closing = {"index": index, "function": {"arguments": text[5:]}}
        chunks += [delta(tool_calls=[opening]), delta(tool_calls=[closing])]
    chunks.append(delta(reply.finish_reason))
    if usage and body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return events(*chunks)


def _response(reply, body, number):
    """The same reply in the format of the Responses API. `extra` may have a "reasoning" summary."""
    items, deltas = [], []
    if summary := reply.extra.get("reasoning"):
        parts = [{"type": "summary_text", "text": summary}]
        items.append({"type": "reasoning", "id": f"rs_{number}", "summary": parts})
        if "reasoning.encrypted_content" in body.get("include", ()):
            items[0]["encrypted_content"] = f"sealed-{number}"
        deltas.append({"type": "response.reasoning_summary_text.delta", "delta": summary})
    if reply.content:
        parts = [{"type": "output_text", "text": reply.content, "annotations": []}]
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": parts}
        items.append({**message, "status": "completed", "phase": reply.extra.get("phase")})
        words = re.findall(r"\S+\s*|\s+", reply.content)
        deltas += [{"type": "response.output_text.delta", "delta": word} for word in words]
    for index, item in enumerate(reply.tool_calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": item["id"] or f"call_{number}_{index}"}
        items.append({"type": "function_call", **ids, **item["function"]})
    usage = reply.usage or None
    if usage is True:
        usage = {"input_tokens": len(_encode(body["input"])) // 4, "output_tokens": len(items)}
    response = {"id": "resp", "model": body["model"], "output": items, "usage": usage}
    response |= {"status": "completed", "error": None}
    if reply.finish_reason in ("length", "content_filter"):
        reason = reply.finish_reason.replace("length", "max_output_tokens")
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if not body.get("stream"):
        return Raw(response)
    started = {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    finished = [{"type": "response.output_item.done", "item": item} for item in items]
    last = {"type": f"response.{response['status']}", "response": response}
    named = (
        b"event: %s\ndata: %s\n\n" % (event["type"].encode(), _encode(event))
        for event in (started, *deltas, *finished, last)
    )
    return events(*named, done=False)


def _encode(value):
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace")


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.endpoint.connections.append(self.connection)
        with contextlib.suppress(OSError):  # a client may hang up whenever it likes
            super().handle()

    def do_GET(self):
        self._serve(None)

    def do_POST(self):
        self._serve(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _serve(self, body):
        endpoint = self.server.endpoint
        endpoint.paths.append(self.path)
        endpoint.headers.append({name.lower(): value for name, value in self.headers.items()})
        try:
            answer = endpoint.answer(self.path, body)
        except Exception as error:
            endpoint.failures.append(error)
            answer = Error(400, f"The test's script raised {error!r}")
        if isinstance(answer, Error):
            error = {"message": answer.message, "code": answer.code, "param": answer.param}
            answer = Raw({"error": error}, answer.status, headers=answer.headers)
        self._send(answer)

    def _send(self, raw):
        self.send_response(raw.status)
        for name, value in {"Content-Type": raw.content_type, **raw.headers}.items():
            self.send_header(name, value)
        data = raw.body if isinstance(raw.body, bytes) else _encode(raw.body)
        if raw.pieces is None and not raw.cut:
            time.sleep(raw.pause)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in filter(None, [data] if raw.pieces is None else raw.pieces):
            time.sleep(raw.pause)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if raw.cut:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass
