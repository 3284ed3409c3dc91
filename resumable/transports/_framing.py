"""The standard library's response parser, which urllib3 uses, made strict about cuts."""

from __future__ import annotations

import http.client
import io
import re
from typing import Any

READ_SIZE = 128 * 1024
"""Room for a 64 KiB chunk with its framing, which would otherwise take two reads."""
MAX_INTERIM_RESPONSES = 1000
MAX_TRAILERS = 100

# The end of one chunk, the size of a next that is not the last, and at least a byte of its data.
_NEXT_CHUNK = re.compile(rb"\r\n0*[1-9a-fA-F][0-9a-fA-F]*\r\n(?=.)", re.DOTALL)


class Endless(http.client.HTTPException):
    """Too many of something that `http.client` would skip for ever. The message says what."""


class _WholeLines(io.BufferedReader):
    """Refuses a line that was cut short.

    `http.client` takes a close for the end of the headers, and what a cut leaves of a padded chunk
    size such as `00a0` for the end of the body.
    """

    def readline(self, size: int | None = -1, /) -> bytes:
        line = io.BufferedReader.readline(self, size)
        if line[-1:] != b"\n" and len(line) != size:
            raise http.client.RemoteDisconnected("The server closed the connection early")
        return line


class StrictResponse(http.client.HTTPResponse):
    """Notices a cut in any line, skips interim responses, and reads small chunks in batches."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fp = _WholeLines(self.fp.detach(), READ_SIZE)
        self._statuses = 0

    def _read_status(self) -> tuple[str, int, str]:
        version, status, reason = super()._read_status()  # type: ignore[misc]
        self._statuses += 1
        if self._statuses > MAX_INTERIM_RESPONSES + 1:
            raise Endless(f"more than {MAX_INTERIM_RESPONSES} interim responses")
        # Only 100 is skipped, so "103 Early Hints" would pass for the final response.
        return version, 100 if 102 <= status < 200 else status, reason

    def _read_and_discard_trailer(self) -> None:
        for _ in range(MAX_TRAILERS + 1):
            if self.fp.readline(READ_SIZE) in (b"\r\n", b"\n"):
                return
        raise Endless(f"more than {MAX_TRAILERS} trailers")

    def read1(self, n: int = -1) -> bytes:
        """Return every chunk that has arrived, so that the layers above run once for them all."""
        read1 = super().read1
        if self.chunk_left != 0 or self.fp is None:
            return read1(n)
        arrived = self.fp.peek()
        pieces = []
        position = 0
        # Looking ahead proves that the next read can neither wait nor fail with data in hand.
        while position < n and (chunk := _NEXT_CHUNK.match(arrived, position)):
            piece = read1(n - position)
            pieces.append(piece)
            if self.chunk_left:
                break
            position = chunk.end() + len(piece)
        return b"".join(pieces) or read1(n)
