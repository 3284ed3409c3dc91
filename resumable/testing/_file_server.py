"""A sample server of one file, with ranges."""

from __future__ import annotations

import hashlib
import re

from resumable.testing._exchange import Exchange
from resumable.testing._server import LoopbackServer

_RANGE = re.compile(r"bytes=(\d*)-(\d*)")


class FileServer(LoopbackServer):
    """Serves `content` on every path, with `Range`, `If-Range` and a strong `ETag`.

    Args:
        content: The file.
        ranges: Whether to honour `Range`.
        etag: Whether to send an `ETag`. Without it, the file has no validator.
        port: The port to listen on. By default, a free one is chosen.

    Example:
        with FileServer(b"hello") as server:
            resumable.download(server.url, "hello.txt", sha256=server.sha256)
    """

    statuses: list[int]
    """The status of each response, in order."""

    def __init__(
        self, content: bytes, *, ranges: bool = True, etag: bool = True, port: int = 0
    ) -> None:
        self.ranges = ranges
        self.etag = etag
        self.statuses = []
        self.replace(content)
        super().__init__(self._answer, port=port)

    @property
    def content(self) -> bytes:
        """The file as it is now."""
        return self._version[0]

    @property
    def sha256(self) -> str:
        """Its digest, in hexadecimal."""
        return self._version[1]

    def replace(self, content: bytes) -> None:
        """Serve this from the next request on. Responses under way keep the old file."""
        self._version = (content, hashlib.sha256(content).hexdigest())

    def _answer(self, exchange: Exchange) -> None:
        content, digest = self._version
        headers = {"ETag": f'"{digest[:16]}"'} if self.etag else {}
        asked = exchange.request.headers
        span = None
        if self.ranges:
            headers["Accept-Ranges"] = "bytes"
            if asked.get("If-Range") in (None, headers.get("ETag")):
                span = _span(asked.get("Range", ""), len(content))
        if span is None:
            status = 200
        elif span:
            status = 206
            headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(content)}"
            content = content[span.start : span.stop]
        else:
            status = 416
            headers["Content-Range"] = f"bytes */{len(content)}"
            content = b""
        self.statuses.append(status)
        exchange.respond(status, content, headers, "application/octet-stream")


def _span(header: str, size: int) -> range | None:
    """The offsets asked for: empty if there are none, and `None` for a header to ignore."""
    match = _RANGE.fullmatch(header)
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
