"""Fetches one range for `open_url`."""

from __future__ import annotations

from resumable._core.reader import Plan
from resumable._files.byte_range import Answer
from resumable._files.cache import Cache
from resumable._files.handed_out import ComparingReader, Prefix
from resumable._files.reader import Transfer
from resumable.errors import StreamError
from resumable.wire.messages import Head


class Fetch(ComparingReader):
    """Fills the cache from `offset` to `stop`, or with the whole file if the server sends that."""

    def __init__(
        self, transfer: Transfer, cache: Cache, prefix: Prefix, offset: int, stop: int | None
    ) -> None:
        super().__init__(transfer, prefix, offset, stop)
        self._cache = cache
        self._wants_old = False
        """The caller has gone back into the prefix, which a range from `offset` would omit."""

    @property
    def confirming(self) -> bool:
        """What the response has said or brought may yet prove to be of another file."""
        return self._again is not None or bool(self._inspector and not self._inspector.decided)

    def accept(self, head: Head, out: list[None]) -> None:
        super().accept(head, out)
        if self.stop is not None and self._span:  # The server may send more than was asked for.
            self.stop = max(self.stop, self._span.stop)

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        self._ask_for_all = self._ask_for_all or (self._wants_old and self.confirming)
        return super().recover(error, transient)

    def _open(self, answer: Answer) -> None:
        wanted = self.offset
        super()._open(answer)
        self._cache.clear()
        self._wants_old = self._wants_old or self.offset > wanted

    def _store(self, chunk: bytes) -> None:
        super()._store(chunk)
        self._cache.add(self.offset, chunk)

    def _repeat(self, at: int, old: bytes) -> None:
        super()._repeat(at, old)
        if self._reopened:
            self._cache.add(at, old)
