"""A file that is read through a requests session."""

from __future__ import annotations

from typing import Any

from resumable._core.call import Call
from resumable._files.byte_range import RangeState
from resumable._files.coding import compressions, kept_coding
from resumable._files.handed_out import ComparingReader, Prefix
from resumable.errors import ContentTypeError
from resumable.wire.messages import Head, content_coding

_SIGNS = ("ETag", "Last-Modified", "Accept-Ranges", "Content-Disposition")
"""Any of these sets a file apart from an API's answer."""


def is_file(head: Head) -> bool:
    """Whether this is a whole file in which a cut shows, and that we decode as requests does."""
    request = head.request
    if (request.method, head.status) != ("GET", 200) or "Range" in request.headers:
        return False
    if "Content-Range" in head.headers:
        return False
    if not (head.framed and any(sign in head.headers for sign in _SIGNS)):
        return False
    try:
        decoded = bool(compressions(head)) and not kept_coding(head, ())
    except ContentTypeError:
        return False
    coding = content_coding(head.headers)
    return not coding or (decoded and coding in ("gzip", "deflate"))


class StreamedFile(ComparingReader):
    """Hands each new piece of the file to the body that requests reads."""

    def __init__(self, call: Call) -> None:
        request = call.request.with_headers({"Accept-Encoding": "identity"})
        super().__init__(RangeState(request, repeatable=True), Prefix())
        self._prefix.touch()  # The caller gets the first response's headers.
        self._out: list[Any] = []

    def feed(self, chunk: bytes, out: list[None]) -> None:
        self._out = out
        super().feed(chunk, out)

    def _store(self, chunk: bytes) -> None:
        super()._store(chunk)
        self._out.append(chunk)
