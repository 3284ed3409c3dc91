"""Undoes gzip and deflate. The HTTP libraries can too, but accept an unfinished stream as whole."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from resumable.errors import TransportError

GZIP = ("gzip", "x-gzip")
INFLATED = (*GZIP, "deflate")
"""The values of `Content-Encoding` that this module undoes."""
UNFINISHED = "The body ended in the middle of its compressed data."

_PIECE = 128 * 1024


class Inflater:
    """Decompresses one body, in pieces of bounded size however well it compresses."""

    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._zlib: Any = None
        self.whole = False
        """The bytes so far end where the compressed data does."""

    def feed(self, compressed: bytes) -> Iterator[bytes]:
        """Yield all that these bytes let us decode. Raises `TransportError` if they are corrupt."""
        data = b""
        # zlib may hold output back although it has taken all input, so ask until it gives none.
        while compressed or (data and not self.whole):
            if self._zlib is None or self.whole:  # A gzip body may have many members.
                self._zlib = zlib.decompressobj(self._format(compressed[0]))
            try:
                data = self._zlib.decompress(compressed, _PIECE)
            except zlib.error as exc:
                message = "The body's compressed data is corrupt."
                raise TransportError(message, transient=False) from exc
            self.whole = self._zlib.eof
            compressed = self._zlib.unused_data if self.whole else self._zlib.unconsumed_tail
            if data:
                yield data

    def _format(self, first_byte: int) -> int:
        # RFC 9110, 8.4.1.2: some servers send "deflate" without the zlib header.
        has_header = self._coding in GZIP or first_byte == 0x1F or first_byte & 0x0F == 8
        return 32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


def inflate(pieces: Iterable[bytes], coding: str) -> Iterator[bytes]:
    """Decode a body as it arrives. Raises `TransportError` if it is unfinished or corrupt."""
    inflater = Inflater(coding)
    for piece in pieces:
        yield from inflater.feed(piece)
    if not inflater.whole:
        raise TransportError(UNFINISHED)
