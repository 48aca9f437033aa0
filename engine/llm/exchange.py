"""One request and its response, and the rule for trying again. No I/O: see steps.py."""

import json
import random
import re
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from .endpoint import Endpoint
from .errors import ModelError, ReplyTooLargeError, SetupError, StreamCutError
from .failures import is_failure, read_failure
from .sse import EventParser
from .steps import Read, Send, Steps, T, Wait
from .values import Json, from_json, mend

LONGEST_WAIT = 120  # seconds; a server that asks for more is not waited for
_USAGE_GRACE = 5  # seconds to wait for the usage that follows a finish reason
_CLOSE_GRACE = 0.05  # seconds to wait for a stream's end, which frees its connection for reuse
_PADDING = b"\xef\xbb\xbf \t\r\n"  # a byte order mark, and blank lines that keep a request alive


def warn(text: str) -> None:
    import logging

    logging.getLogger("steploop.llm").warning("%s", text)


def deadline_for(endpoint: Endpoint) -> float:
    return time.monotonic() + (endpoint.timeout or 1e6)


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
            if pause > min(LONGEST_WAIT, deadline - time.monotonic()):
                error.advice += f" The next try was due in {pause:.1f} s, too long to wait."
                raise
            failures += 1
            warn(f"{error.cause.rstrip('.')}. Retry {failures} of {retries} in {pause:.1f} s.")
        yield Wait(pause)


class Exchange:
    """Gives a response as a series of JSON payloads: one for a whole body, many for a stream."""

    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        self.endpoint, self.deadline = endpoint, deadline
        self.status, self.headers = 0, dict[str, str]()
        self.complete = False  # the server has said that the reply is whole
        self._size = 0
        self._events: deque[str] = deque()
        self._parser: EventParser | None = None  # set while a stream has more to read

    def send(self, path: str, body: Json | None) -> Steps[None]:
        url = self.endpoint.url(path)
        self.status, self.headers = yield Send(url, _encode(body), self.deadline)
        # The first bytes tell a stream from a whole body more reliably than the content type does.
        data = bytearray()
        while len(data) < len("retry:") and (piece := (yield from self._read())):
            data += piece if data else piece.lstrip(_PADDING)
        if self.status < 300 and re.match(rb"(data|event|error|id|retry)?:", data):
            self._parser = EventParser()
            self._events += self._parser.feed(bytes(data))
            return
        while piece := (yield from self._read()):
            data += piece
        if self.status < 300 and not data:
            raise StreamCutError("The endpoint closed its response without sending anything")
        self._events.append(data.decode("utf-8", "replace"))
        self.complete = True

    def receive(self) -> Steps[Json | None]:
        """The next payload, or None after the last."""
        while self._parser and not self._events:
            piece = yield from self._read(_USAGE_GRACE)
            self._events += self._parser.feed(piece)
            if not piece:
                self._parser = None
        if not self._events:
            if not self.complete:
                raise StreamCutError("The stream ended before the reply was complete")
            return None
        text = self._events.popleft()
        if text != "[DONE]":
            return self._parse(text)
        self.complete = True
        yield from self._read(_CLOSE_GRACE)
        return None

    def _read(self, grace: float = 0) -> Steps[bytes]:
        """Once the reply is complete, wait only `grace` seconds, and take a failure as the end."""
        deadline = min(self.deadline, time.monotonic() + grace) if self.complete else self.deadline
        try:
            piece: bytes = yield Read(deadline)
        except ModelError:
            if self.complete or self.status >= 300:
                return b""
            raise
        self._size += len(piece)
        if self._size > (limit := self.endpoint.max_reply_bytes):
            raise ReplyTooLargeError(f"The reply is larger than the limit of {limit:,} bytes")
        return piece

    def _parse(self, text: str) -> Json:
        payload: Any
        try:
            payload = from_json(text, lenient=True)
        except ValueError:
            payload = text
            if self.status < 300 and text.startswith("{"):
                raise StreamCutError("The endpoint sent incomplete or broken JSON") from None
        if self.status < 300 and not is_failure(payload):
            return dict(payload)
        if self.status < 300 and text.startswith("<"):
            raise SetupError(
                f"{self.endpoint.address} answered with a web page",
                "Check the base URL, which usually ends in /v1.",
            )
        raise read_failure(self.status, self.headers, payload, self.endpoint.quote)


def _encode(body: Json | None) -> bytes | None:
    if body is None:
        return None
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise SetupError(f"The request is not JSON: {error}", "Remove that value.") from None
    return mend(text).encode()
