"""A file whose bytes go to the caller as they arrive, and so can never be taken back."""

from __future__ import annotations

import hashlib
from typing import Any

from resumable._core.call import Call
from resumable._files.byte_range import Answer, RangeState
from resumable._files.coding import compressions, kept_coding
from resumable._files.reader import FileReader, Transfer
from resumable.errors import ContentTypeError, DivergedError, NotResumableError, StreamError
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


class StreamedFile(FileReader):
    """Goes on by a range if it can. Otherwise it reads the file again, and compares the start."""

    def __init__(self, call: Call) -> None:
        request = call.request.with_headers({"Accept-Encoding": "identity"})
        super().__init__(Transfer(RangeState(request, repeatable=True), ()))
        self._out: list[Any] = []
        self._delivered: Any = None
        """A hash of what was delivered, kept only if no validator names the file."""
        self._again: Any = None
        """A hash of what is being read again."""

    def feed(self, chunk: bytes, out: list[None]) -> None:
        self._out = out
        super().feed(chunk, out)

    def _open(self, answer: Answer) -> None:
        if self._state.edition:
            self._announce_start_over(answer)
        if answer.same is False:  # The caller has the headers of the old one.
            raise self._reject_held(answer.reason)
        if not self.offset:
            self._state.edition = answer.edition
            self._delivered = None if self._state.resumable else hashlib.sha256()
        elif self._delivered:
            self._again = hashlib.sha256()
        elif not answer.same:
            raise NotResumableError("The server no longer says which version it is sending.")

    def _go_on(self) -> None:
        """The validator has matched, so there is nothing to prepare."""

    def _store(self, chunk: bytes) -> None:
        self._starts_over = 0
        self._out.append(chunk)
        if self._delivered:
            self._delivered.update(chunk)

    def _repeat(self, at: int, old: bytes) -> None:
        super()._repeat(at, old)
        if self._again:
            self._again.update(old)
            if at + len(old) == self.offset and self._again.digest() != self._delivered.digest():
                raise self._reject_held("The file changed on the server.")

    def _reject_held(self, reason: str) -> StreamError:
        return DivergedError(f"{reason} What was read cannot be taken back: request it again.")
