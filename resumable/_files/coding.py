"""What to do with a body that comes compressed although we asked for `identity`."""

from __future__ import annotations

import re
from typing import Literal
from urllib.parse import unquote, urlsplit

from resumable.errors import ContentTypeError, TransportError
from resumable.transports._compression import GZIP, INFLATED, Inflater
from resumable.wire.messages import Head, content_coding

Treatment = Literal["plain", "decode", "keep", "keep-gzip"]

_SUFFIXES = {
    **dict.fromkeys(GZIP, (".gz", ".tgz", ".gzip", ".svgz")),
    **dict.fromkeys(("compress", "x-compress"), (".z",)),
    "deflate": (".zz",),
    "br": (".br",),
    "zstd": (".zst",),
}
_GZIP_TYPES = ("application/gzip", "application/x-gzip")
_FILENAME = re.compile(r'filename\*?="?([^";]*)', re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_UNDECIDED = 1024 * 1024


def compressions(head: Head) -> list[str]:
    """The kinds of compression that were applied to the body, in order."""
    labels = [label.strip() for label in content_coding(head.headers).split(",")]
    # Object stores repeat whatever the uploader wrote, such as "utf-8" or "aws-chunked".
    return [label for label in labels if label in _SUFFIXES]


def treatment(head: Head, names: tuple[str, ...]) -> Treatment:
    """Whether to decode the body. A file whose name says that it is compressed is kept as it is."""
    label, codings = content_coding(head.headers), compressions(head)
    if not codings:
        return "plain"
    coding = codings[-1]
    offered = _FILENAME.findall(head.headers.get("Content-Disposition", ""))
    names = (*names, *offered, name_in(head.request.url))
    packed = any(name.lower().endswith(_SUFFIXES[coding]) for name in names)
    if len(codings) == 1 and (packed or (coding in GZIP and head.content_type in _GZIP_TYPES)):
        return "keep-gzip" if label in GZIP else "keep"
    if label in INFLATED:
        return "decode"
    raise ContentTypeError(
        f"The server sent the file compressed as {', '.join(codings)}, and only plain gzip and "
        f"deflate are undone. To keep it as it is, save it under a name that ends in "
        f"{_SUFFIXES[coding][0]}."
    )


def name_in(url: str) -> str:
    """The last part of the URL's path."""
    return unquote(urlsplit(url).path).rpartition("/")[2]


class GzipInspector:
    """Looks inside a gzip body that is being kept as it is.

    `Content-Encoding: gzip` on a `.gz` may only describe the file, or mean a second layer.
    """

    def __init__(self) -> None:
        self._inflater = Inflater("gzip")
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
        return None if self._unreadable else self._inflater.whole

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes so far, or none until it is known whether the stream is `doubled`."""
        try:
            for data in () if self._unreadable else self._inflater.feed(chunk):
                if not self.decided:
                    self._opening = (self._opening + data[:2])[:2]
        except TransportError:
            self._unreadable = True
        chunk, self._waiting = self._waiting + chunk, b""
        known = len(self._opening) == len(_GZIP_MAGIC) or self.whole is not False
        self.decided = self.decided or known or len(chunk) > _MAX_UNDECIDED
        if self.decided:
            return chunk
        self._waiting = chunk
        return b""
