"""The parts of a remote file that were fetched, so that seeking back costs no request."""

from __future__ import annotations

import bisect
import operator
import tempfile
from dataclasses import dataclass
from typing import IO

from resumable.errors import DownloadError

WHILE_SEQUENTIAL = 4 * 1024 * 1024
IN_MEMORY = 16 * 1024 * 1024

_OVERHEAD = 256
"""About what an extent takes in memory, beside its bytes."""
_START = operator.attrgetter("start")


@dataclass(slots=True)
class _Extent:
    start: int
    stop: int
    place: bytes | int
    """Its bytes, or where the first of them is in the temporary file."""


class Cache:
    """Holds up to `limit` bytes, then starts afresh. Those past `IN_MEMORY` go to a file."""

    def __init__(self) -> None:
        self.limit: float = WHILE_SEQUENTIAL
        self._file: IO[bytes] | None = None
        self._size = self._in_memory = self._in_file = 0
        self.clear()

    def add(self, start: int, data: bytes) -> None:
        if self._size + len(data) > self.limit:
            self.clear()
        self._size += len(data)
        index, stop = self._after(start), start + len(data)
        if self._in_memory + len(data) <= IN_MEMORY:
            self._in_memory += len(data) + _OVERHEAD
            self._extents.insert(index, _Extent(start, stop, bytes(data)))
            return
        place = self._write(data)
        self._latest = _Extent(start, stop, bytes(data))
        last = self._extents[index - 1] if index else None
        if last and last.stop == start and last.place == place - (last.stop - last.start):
            last.stop = stop
        else:
            self._extents.insert(index, _Extent(start, stop, place))

    def read(self, start: int, most: int) -> bytes | memoryview:
        """The bytes at `start`, or none if they are not held."""
        extent = self._latest
        if not extent.start <= start < extent.stop:
            index = self._after(start)
            if not index or start >= (extent := self._extents[index - 1]).stop:
                return b""
        skipped = start - extent.start
        if isinstance(extent.place, bytes):
            return memoryview(extent.place)[skipped : skipped + most]
        assert self._file
        self._file.seek(extent.place + skipped)
        return self._file.read(min(most, extent.stop - start, 1 << 20))

    def read_all(self, start: int, stop: int) -> bytes:
        """The bytes of this range, or none unless all of them are held."""
        pieces = []
        while start < stop and (piece := self.read(start, stop - start)):
            pieces.append(piece)
            start += len(piece)
        return b"".join(pieces) if start == stop else b""

    def gap(self, inside: int, size: int) -> range:
        """The run of missing bytes around one that is missing."""
        index = self._after(inside)
        start = self._extents[index - 1].stop if index else 0
        return range(start, self._extents[index].start if index < len(self._extents) else size)

    def clear(self) -> None:
        self._extents: list[_Extent] = []
        self._latest = _Extent(0, 0, b"")
        """What went to the file last, which is about to be read."""
        self._size = self._in_memory = self._in_file = 0

    def close(self) -> None:
        self.clear()
        if self._file:
            self._file.close()
            self._file = None

    def _write(self, data: bytes) -> int:
        """Add to the temporary file, and return where."""
        try:
            # Closing a buffered file moves its offset, which a forked child shares with its parent.
            file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            place, written = file.seek(self._in_file), 0
            while written < len(data):
                written += file.write(data[written:])
        except OSError as error:
            raise DownloadError(
                f"Cannot write the temporary file that seeking needs: {error.strerror}."
            ) from error
        self._in_file += len(data)
        return place

    def _after(self, offset: int) -> int:
        return bisect.bisect_right(self._extents, offset, key=_START)
