"""One request and its response, as bytes and JSON, and the rule for trying again."""

import json
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..plain import without_surrogates
from .endpoint import Endpoint
from .errors import ModelError, ReplyTooLargeError, SetupError, StreamCutError, log_warning
from .transport import ReadBody, SendRequest, Steps, T, Wait
from .values import Json, as_dict, as_list, from_json

_LONGEST_WAIT = 120  # seconds; a server that asks for more is not waited for
_USAGE_GRACE = 5  # seconds to wait for the usage that follows a finish reason
_CLOSE_GRACE = 0.05  # seconds to wait for a stream's end, which frees its connection for reuse
_PADDING = b"\xef\xbb\xbf \t\r\n"  # a byte order mark, and blank lines that keep a request alive
_EVENT_END = re.compile(rb"(?>\r\n|\r|\n){2}")


def with_retries(attempt: Callable[[], Steps[T]], retries: int, deadline: float) -> Steps[T]:
    """Try again after an error that may pass, unless the wait would outlast the deadline."""
    failures = 0
    while True:
        try:
            return (yield from attempt())
        except ModelError as error:
            if not error.retryable or failures >= retries:
                raise
            pause = error.retry_after
            if pause is None:
                pause = 0.5 * 2 ** min(failures, 4) * random.SystemRandom().uniform(0.75, 1)
            if pause > min(_LONGEST_WAIT, deadline - time.monotonic()):
                error.advice += f" The next try was due in {pause:.1f} s, too long to wait."
                raise
            failures += 1
            log_warning(
                f"{error.cause.rstrip('.')}. Retry {failures} of {retries} in {pause:.1f} s."
            )
        yield Wait(pause)


class Exchange:
    """One request, and its response as JSON payloads: one for a whole body, many for a stream."""

    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        self.endpoint, self.deadline = endpoint, deadline
        self.status, self.headers = 0, dict[str, str]()
        self.complete = False  # the server has said that the reply is whole; usage may follow
        self.ended = False  # it has said that nothing more will come
        self.size = 0

    def run(self, path: str, body: Json | None) -> Steps[Json]:
        """POST `body`, or GET. Each payload comes among the steps, and a whole body is returned."""
        url, content = self.endpoint.url(path), None if body is None else _encode(body)
        self.status, self.headers = yield from SendRequest(url, content, self.deadline)
        # The first bytes tell a stream from a whole body more reliably than the content type does.
        data = bytearray()
        while len(data) < len("retry:") and (piece := (yield from self._read())):
            data += piece if data else piece.lstrip(_PADDING)
        if self.status < 300 and re.match(rb"(data|event|error|id|retry)?:", data):
            yield from self._stream(bytes(data))
            return {}
        while piece := (yield from self._read()):
            data += piece
        if self.status < 300 and not data:
            raise StreamCutError("The endpoint closed its response without sending anything")
        payload = self._parse(data.decode("utf-8", "replace"))
        yield from self._deliver(payload)
        return payload

    def translate(self, payload: Json) -> Iterator[Json]:
        """A payload in the format of chat completions. Another wire format overrides this."""
        yield payload

    def _deliver(self, received: Json) -> Steps[None]:
        for payload in self.translate(received):
            for choice in as_list(payload.get("choices")):
                self.complete |= bool(as_dict(choice).get("finish_reason"))
            yield payload

    def _stream(self, piece: bytes) -> Steps[None]:
        parser = EventParser()
        while True:
            for event in parser.feed(piece):
                if event == "[DONE]":
                    self.complete = self.ended = True
                else:
                    yield from self._deliver(self._parse(event))
                if self.ended:
                    yield from self._read(_CLOSE_GRACE)
                    return
            if not piece:
                break
            piece = yield from self._read(_USAGE_GRACE)
        if not self.complete:
            raise StreamCutError("The stream ended before the reply was complete")

    def _read(self, grace: float = 0) -> Steps[bytes]:
        """Once the reply is complete, wait only `grace` seconds, and take a failure as the end."""
        deadline = min(self.deadline, time.monotonic() + grace) if self.complete else self.deadline
        try:
            piece: bytes = yield from ReadBody(deadline)
        except ModelError:
            if self.complete or self.status >= 300:
                return b""
            raise
        self.size += len(piece)
        if self.size > (limit := self.endpoint.max_reply_bytes):
            raise ReplyTooLargeError(f"The reply is larger than the limit of {limit:,} bytes")
        return piece

    def _parse(self, text: str) -> Json:
        try:
            payload = from_json(text, lenient=True)
        except ValueError:
            payload = text
            if self.status < 300 and text.startswith("{"):
                raise StreamCutError("The endpoint sent incomplete or broken JSON") from None
        if self.status >= 300 or _is_failure(payload):
            raise self.endpoint.failure(payload, self.status, self.headers)
        return as_dict(payload)


class EventParser:
    """Splits a stream into server-sent events.

    It works on bytes, because text splits at U+2028 too, which is legal inside a JSON string.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, piece: bytes) -> list[str]:
        """The data of each event that `piece` completes. An empty piece ends the stream."""
        self._buffer += piece or b"\n\n"
        if not _EVENT_END.search(self._buffer[-len(piece) - 3 :]):  # not the whole, every time
            return []
        *events, rest = _EVENT_END.split(self._buffer)
        self._buffer = bytearray(rest)
        return list(filter(None, map(_data_of, events)))


def _data_of(event: bytes) -> str:
    """llama.cpp has sent failures in an `error` field. The data of a ping need not be JSON."""
    if re.search(rb"(?<![^\r\n])event: ?ping\b", event):
        return ""
    fields = (line.partition(b":") for line in event.splitlines())
    data = [value.removeprefix(b" ") for name, _, value in fields if name in (b"data", b"error")]
    return b"\n".join(data).decode("utf-8", "replace").strip()


def _is_failure(payload: Any) -> bool:
    """Whether a body or event that came with status 200 is an error all the same."""
    if not isinstance(payload, dict) or payload.get("error"):
        return True
    has_result = "choices" in payload or "data" in payload
    return not has_result and bool(payload.get("message") or payload.get("detail"))


def _encode(body: Json) -> bytes:
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise SetupError(f"The request is not JSON: {error}", "Remove that value.") from None
    return without_surrogates(text).encode()
