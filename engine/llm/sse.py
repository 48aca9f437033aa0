"""Server-sent events from bytes, however the bytes are split."""


class EventParser:
    """Works on bytes, because text splits at U+2028 too, which is legal inside a JSON string."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, piece: bytes) -> list[str]:
        """The data of each event that `piece` completes. An empty piece ends the stream."""
        if not piece:
            piece = b"\n\n"
        elif self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        events = []
        for part in piece.splitlines(keepends=True):
            self._line += part
            if part.endswith((b"\r", b"\n")) and (event := self._end_line()):
                events.append(event)
        return events

    def _end_line(self) -> str:
        line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
        if not line:
            data, self._data = self._data, []
            return b"\n".join(data).decode("utf-8", "replace").strip()
        name, _, value = line.partition(b":")
        if name in (b"data", b"error"):  # llama.cpp has sent failures in an `error` field
            self._data.append(value.removeprefix(b" "))
        return ""
