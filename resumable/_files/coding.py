"""What to do with a body that comes compressed although we asked for `identity`."""

from __future__ import annotations

import re
import zlib
from typing import Literal
from urllib.parse import unquote, urlsplit

from resumable.errors import ContentTypeError
from resumable.wire.messages import Head

Treatment = Literal["plain", "decode", "keep", "keep-gzip"]

_GZIP = ("gzip", "x-gzip")
_DECODED = (*_GZIP, "deflate")
_SUFFIXES = {
    **dict.fromkeys(_GZIP, (".gz", ".tgz", ".gzip", ".svgz")),
    **dict.fromkeys(("compress", "x-compress"), (".z",)),
    "deflate": (".zz",),
    "br": (".br",),
    "zstd": (".zst",),
}
_GZIP_TYPES = ("application/gzip", "application/x-gzip")
_FILENAME = re.compile(r'filename\*?="?([^";]*)', re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_PIECE = 64 * 1024


def treatment(head: Head, names: tuple[str, ...]) -> Treatment:
    """Decode it, unless the file's name, here or on the server, says that it is compressed."""
    label = head.headers.get("Content-Encoding", "").strip().lower()
    # Object stores repeat whatever the uploader wrote, such as "utf-8" or "aws-chunked".
    codings = [part.strip() for part in label.split(",") if part.strip() in _SUFFIXES]
    if not codings:
        return "plain"
    coding = codings[-1]
    offered = _FILENAME.findall(head.headers.get("Content-Disposition", ""))
    names = (*names, *offered, name_in(head.request.url))
    packed = any(name.lower().endswith(_SUFFIXES[coding]) for name in names)
    if len(codings) == 1 and (packed or (coding in _GZIP and head.content_type in _GZIP_TYPES)):
        return "keep-gzip" if label in _GZIP else "keep"
    if label in _DECODED:
        return "decode"
    raise ContentTypeError(
        f"The server sent the file compressed as {', '.join(codings)}, and only plain gzip and "
        f"deflate are undone. To keep it as it is, save it under a name that ends in "
        f"{_SUFFIXES[coding][0]}."
    )


def name_in(url: str) -> str:
    """The last part of the URL's path."""
    return unquote(urlsplit(url).path).rpartition("/")[2]


class GzipWatch:
    """Looks inside a gzip body that is being kept as it is.

    `Content-Encoding: gzip` on a `.gz` may only describe the file, or mean a second layer.
    """

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self._opening = b""
        self._waiting = b""
        self._unreadable = False
        self.decided = False

    @property
    def doubled(self) -> bool:
        """There is another gzip stream inside."""
        return self._opening == _GZIP_MAGIC

    @property
    def whole(self) -> bool | None:
        """Whether the stream has reached its trailer. `None` if it is not plain gzip."""
        return None if self._unreadable else self._zlib.eof

    def feed(self, chunk: bytes) -> bytes:
        """Give the bytes back, once it is known whether the stream is `doubled`."""
        try:
            if not self._unreadable:
                self._inflate(chunk)
        except zlib.error:
            self._unreadable = True
        chunk, self._waiting = self._waiting + chunk, b""
        known = len(self._opening) == len(_GZIP_MAGIC) or self.whole is not False
        self.decided = self.decided or known or len(chunk) > 16 * _PIECE
        if self.decided:
            return chunk
        self._waiting = chunk
        return b""

    def _inflate(self, compressed: bytes) -> None:
        while compressed:
            if self._zlib.eof:
                self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)
            data = self._zlib.decompress(compressed, _PIECE)
            if not self.decided:
                self._opening = (self._opening + data[:2])[:2]
            compressed = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
