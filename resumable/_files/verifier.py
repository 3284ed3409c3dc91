"""Hashes a partial file as it grows, so that little is left to do at its end."""

from __future__ import annotations

from typing import Any

from resumable._files.digest import Digest
from resumable._files.partial import Partial
from resumable.errors import DownloadError

STEP = 8 * 1024 * 1024
"""The most that is hashed at a time while bytes are still coming."""


class Verifier:
    """Reads the bytes back in order, since ranges and reruns do not bring them in order."""

    def __init__(self, partial: Partial, *, trusts_server: bool) -> None:
        self._partial = partial
        self._trusts_server = trusts_server
        self._hash: Any = None
        self._length = 0

    @property
    def expected(self) -> Digest | None:
        edition = self._partial.edition
        return self._partial.digest or (edition.digest if edition and self._trusts_server else None)

    def discard(self) -> None:
        """Empty the partial file, and forget what was hashed of it."""
        self._partial.empty()
        self._hash, self._length = None, 0

    def advance(self) -> bool:
        """Hash some more, and return whether yet more is ready."""
        if not (expected := self.expected):
            return False
        self._hash = self._hash or expected.new_hash()
        ready = self._partial.prefix
        for piece in self._partial.read(self._length, min(ready, self._length + STEP)):
            self._hash.update(piece)
            self._length += len(piece)
        return self._length < ready

    def problem(self) -> DownloadError | None:
        """What is wrong, if the bytes so far are taken for the whole file."""
        while self.advance():
            pass
        expected = self.expected
        return expected.mismatch(self._hash.hexdigest(), self._length) if expected else None
