"""Undoes a `Content-Encoding`, and notices when the compressed data is unfinished.

urllib3's decoders do brotli and zstd, where their packages are installed. gzip and deflate go
straight to zlib, because urllib3 drops a damaged gzip member, and all after it, without an error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from zlib_ng import zlib_ng as zlib

from resumable.errors import TransportError

GZIP = ("gzip", "x-gzip")
INFLATED = (*GZIP, "deflate")
"""The codings that need no other package."""
UNFINISHED = "The body ended in the middle of its compressed data."

_EXTRAS = {"br": "brotli", "zstd": "zstd"}
"""The extra of urllib3 that brings each other coding."""
_CODINGS = (*INFLATED, *_EXTRAS, "compress", "x-compress")
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
"""The first two bytes of each format. No JSON begins with the first of either."""
_MAX_LAYERS = 5
_PIECE = 120 * 1024
_PADDING = b"\0\r\n\t "
"""What archivers and careless scripts leave after a gzip member."""


def layers(label: str) -> list[str]:
    """The kinds of compression that a `Content-Encoding` names, in the order they were applied."""
    # Object stores repeat whatever the uploader wrote, such as "utf-8" or "aws-chunked".
    return [name for part in label.split(",") if (name := part.strip()) in _CODINGS]


def obstacle(codings: list[str]) -> str | None:
    """Why these layers cannot be undone, as a sentence. `None` if they can."""
    if len(codings) > _MAX_LAYERS:
        return f"The body is compressed more than {_MAX_LAYERS} times over."
    for coding in codings:
        if inflater_for(coding) is None:
            extra = _EXTRAS.get(coding)
            why = f'needs `pip install "urllib3[{extra}]"`' if extra else "cannot be undone"
            return f"The body is compressed as {coding}, which {why}."
    return None


def inflate(pieces: Iterable[bytes], label: str) -> Iterator[bytes]:
    """Decode a body as it arrives. Raises `TransportError` if it is unfinished or corrupt."""
    codings = layers(label)
    if problem := obstacle(codings):
        raise TransportError(problem, transient=False)
    for coding in reversed(codings):
        pieces = _undo(pieces, coding)
    yield from pieces


class Unpacker:
    """Undoes the compression that one body's first bytes show, as for a `.jsonl.gz`."""

    coding = ""

    def __call__(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        start = next(pieces, b"")
        if start in (b"\x1f", b"\x28"):
            start += next(pieces, b"")
        self.coding = _MAGIC.get(start[:2], "")
        yield from inflate(chain([start], pieces), self.coding)


def _undo(pieces: Iterable[bytes], coding: str) -> Iterator[bytes]:
    inflater = inflater_for(coding)
    assert inflater
    for piece in pieces:
        yield from inflater.feed(piece)
    if not inflater.whole:
        raise TransportError(UNFINISHED)


def inflater_for(coding: str) -> Inflater | None:
    """A new inflater, unless this coding lacks its package or has none."""
    if coding in INFLATED:
        return _ZlibInflater(coding)
    from resumable.transports._internals import decoder_for  # This imports urllib3.

    found = decoder_for(coding)
    return _Urllib3Inflater(*found) if found else None


class Inflater:
    """Decompresses one body, in pieces of bounded size however well it compresses."""

    whole = False
    """The bytes so far end where the compressed data does."""

    def feed(self, compressed: bytes) -> Iterator[bytes]:
        """Yield all that these bytes let us decode. Raises `TransportError` if they are corrupt."""
        try:
            yield from self._decode(compressed)
        except MemoryError:
            raise
        except Exception as exc:  # Each compression library has an error class of its own.
            message = "The body's compressed data is corrupt."
            raise TransportError(message, transient=False) from exc

    def _decode(self, compressed: bytes) -> Iterator[bytes]:
        raise NotImplementedError


class _ZlibInflater(Inflater):
    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._zlib: Any = None

    def _decode(self, compressed: bytes) -> Iterator[bytes]:
        data = b""
        # zlib may hold output back although it has taken all input, so ask until it gives none.
        while compressed or (data and not self.whole):
            if self.whole and self._coding in GZIP:
                compressed = compressed.lstrip(_PADDING)
                if not compressed:
                    return
            if self._zlib is None or self.whole:  # A gzip body may have many members.
                self._zlib = zlib.decompressobj(self._format(compressed[0]))
            data = self._zlib.decompress(compressed, _PIECE)
            self.whole = self._zlib.eof
            compressed = self._zlib.unused_data if self.whole else self._zlib.unconsumed_tail
            if data:
                yield data

    def _format(self, first_byte: int) -> int:
        # RFC 9110, 8.4.1.2: some servers send "deflate" without the zlib header.
        has_header = self._coding in GZIP or first_byte == 0x1F or first_byte & 0x0F == 8
        return 32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


class _Urllib3Inflater(Inflater):
    def __init__(self, decoder: Any, has_ended: Callable[[], bool]) -> None:
        self._decoder = decoder
        self._has_ended = has_ended

    def _decode(self, compressed: bytes) -> Iterator[bytes]:
        data = b""
        while compressed or self._decoder.has_unconsumed_tail or (data and not self.whole):
            data, compressed = self._decoder.decompress(compressed, _PIECE), b""
            self.whole = self._has_ended()
            if data:
                yield data
