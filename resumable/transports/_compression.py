"""Undoes gzip and deflate. urllib3 can too, but takes an unfinished stream for a whole one."""

from __future__ import annotations

import zlib
from collections.abc import Callable

from resumable.errors import TransportError

ENCODINGS = frozenset({"gzip", "x-gzip", "deflate"})
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Inflater:
    """Reads a compressed body in pieces of at most `size` bytes, however well it compresses."""

    def __init__(self, read_compressed: Callable[[], bytes], size: int) -> None:
        self._read_compressed = read_compressed
        self._size = size
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)

    def read(self) -> bytes:
        """Return what can be decoded now, waiting only if nothing can, and `b""` at the end."""
        compressed = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
        # zlib may hold output back although it has taken all input, so ask it before the network.
        while not (data := self._inflate(compressed)):
            compressed = self._zlib.unused_data or self._read_compressed()
            if not compressed:
                if self._zlib.eof:
                    break
                raise TransportError("The body ended in the middle of its compressed data.")
        return data

    def _inflate(self, compressed: bytes) -> bytes:
        if self._zlib.eof and compressed:
            # A gzip body may have many members.
            self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            return self._zlib.decompress(compressed, self._size)
        except zlib.error as exc:
            raise TransportError("The body's compressed data is corrupt.", transient=False) from exc
