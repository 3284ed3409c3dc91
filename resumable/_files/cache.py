"""The parts of a remote file that were fetched, so that seeking back costs no request."""

from __future__ import annotations

import bisect
import tempfile
from dataclasses import dataclass

from resumable.errors import DownloadError

IN_MEMORY = 4 * 1024 * 1024


@dataclass(slots=True)
class _Extent:
    start: int
    stop: int
    place: int
    """Where its first byte is in the spool."""


class Cache:
    """Holds up to `limit` bytes, then starts afresh. Past `IN_MEMORY`, in a temporary file."""

    def __init__(self) -> None:
        self.limit: float = IN_MEMORY
        self._spool = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115 (see `close`)
        self._extents: list[_Extent] = []
        self._size = 0

    def add(self, start: int, data: bytes) -> None:
        if self._size + len(data) > self.limit:
            self.clear()
        try:
            self._spool.seek(self._size)
            self._spool.write(data)
            self._spool.flush()
        except OSError as error:
            raise DownloadError(
                f"Cannot write the temporary file that seeking needs: {error.strerror}."
            ) from error
        index = self._after(start)
        last = self._extents[index - 1] if index else None
        if last and last.stop == start and last.place + last.stop - last.start == self._size:
            last.stop += len(data)
        else:
            self._extents.insert(index, _Extent(start, start + len(data), self._size))
        self._size += len(data)

    def read(self, start: int, most: int) -> bytes:
        """The bytes at `start`, or none if they are not held."""
        index = self._after(start)
        if not index or start >= (extent := self._extents[index - 1]).stop:
            return b""
        self._spool.seek(extent.place + start - extent.start)
        return self._spool.read(min(most, extent.stop - start))

    def gap(self, inside: int, size: int) -> range:
        """The run of missing bytes around one that is missing."""
        index = self._after(inside)
        start = self._extents[index - 1].stop if index else 0
        return range(start, self._extents[index].start if index < len(self._extents) else size)

    def clear(self) -> None:
        self._extents, self._size = [], 0

    def close(self) -> None:
        self._spool.close()

    def _after(self, offset: int) -> int:
        return bisect.bisect_right(self._extents, offset, key=lambda extent: extent.start)
