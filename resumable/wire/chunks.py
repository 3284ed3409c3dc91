"""HTTP chunks, many at a time. The HTTP libraries take several calls for each."""

from __future__ import annotations

import re

from resumable.errors import LimitError, StreamError, TransportError

MAX_LINE_BYTES = 64 * 1024
MAX_TRAILERS = 100
_SMALL = 1024
_SIZES = {b"%x\r\n" % size: size for size in range(1, _SMALL)}
"""The line that begins each small chunk, as most servers write it."""
_any_size = re.compile(rb"\s*([0-9a-fA-F]+)\s*(;|$)").match


class ChunkDecoder:
    """Takes the framing off a chunked body, however its bytes are split into reads."""

    def __init__(self, due: int = 0) -> None:
        """`due` bytes are still to come of a chunk that has begun, with its line break."""
        self.over = False
        """The body has ended, or has an `error`."""
        self.error: StreamError | None = None
        self._due = due
        self._line = b""
        self._between = not due
        self._trailers = -1
        """How many have come. It is negative until the last chunk."""

    def feed(self, arrived: bytes) -> bytes:
        """Return the content of these bytes. None at all mean that the connection has closed."""
        if self._between and len(arrived) < _SMALL:
            line, end, rest = arrived.partition(b"\r\n")
            if _SIZES.get(line + end) == len(rest) - 2:  # As at each read of a live feed.
                return rest[:-2]
        if not arrived:
            self._fail(TransportError("The body broke off: the connection closed early."))
        elif self._line:
            arrived, self._line = self._line + arrived, b""
        at, size = self._due, len(arrived)
        pieces = [arrived[: at - 2]] if at > 2 else []
        while at < size and not self.over:
            start = arrived.find(b"\n", at) + 1
            line = arrived[at : start or size]
            if length := (self._trailers < 0 and _SIZES.get(line)) or self._read_line(line):
                at = start + length + 2
                pieces.append(arrived[start : at - 2])
            else:
                at = start or size
        self._due = at - size
        self._between = not (self._due or self._line) and self._trailers < 0
        return b"".join(pieces)

    def _read_line(self, line: bytes) -> int:
        """Take any line, or the start of one. Return the size of the chunk that it begins, or 0."""
        if len(line) > MAX_LINE_BYTES:
            self._exceed("a trailer or a chunk's size longer than 64 KiB")
        elif not line.endswith(b"\n"):
            self._line = line
        elif self._trailers >= 0:
            self._trailers += 1
            self.over = line in (b"\r\n", b"\n")
            if not self.over and self._trailers > MAX_TRAILERS:
                self._exceed(f"more than {MAX_TRAILERS} trailers")
        elif not (size := _any_size(line)):
            self._fail(TransportError("The body broke off: a chunk's size is damaged."))
        elif length := int(size[1], 16):
            return length
        else:
            self._trailers = 0
        return 0

    def _exceed(self, what: str) -> None:
        self._fail(LimitError(f"The body broke off: the server sent {what}."))

    def _fail(self, error: StreamError) -> None:
        self.over, self.error = True, error
