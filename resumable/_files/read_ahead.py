"""How much to ask for when a read of a remote file needs a new request."""

from __future__ import annotations

from resumable._files.cache import Cache
from resumable._files.zip_members import members

BUFFER = 16 * 1024
"""The buffer of a `RemoteFile`. Any smaller read arrives here as one of this size."""
BLOCK = 65 * 1024
"""What a small read after a seek fetches, since more small reads nearby are likely to follow. It
covers the 64 KiB and 22 bytes in which `zipfile` looks for a comment."""
HOP = 1024 * 1024
"""A small read at most this far ahead may be the next header of a walk through an archive."""
HOPS_IN_A_WALK = 3

_TAR_MAGIC = 257, 262
"""Where a tar file says "ustar"."""


class RangeChooser:
    """A large read gets what it needs. More is fetched only on the evidence of earlier reads."""

    def __init__(self, cache: Cache, *, frugal: bool) -> None:
        """If it is `frugal`, small reads far apart add up to a scan only in a tar file."""
        self._cache = cache
        self._frugal = frugal
        self._run_start = 0
        """The offset from which reading has been sequential."""
        self._walk_start = self._hops = 0
        """The offset from which reading has only gone forward in hops, and how many there were."""
        self._stop = 0
        """Where the last request was to stop."""
        self._members: dict[int, int] | None = None
        self._asked_for_member = False

    @property
    def walking(self) -> bool:
        """The caller goes from header to header, as in listing a tar file. That is a scan too."""
        return self._hops >= HOPS_IN_A_WALK and not self._frugal

    def choose(self, position: int, wanted: int, size: int, reached: int | None) -> tuple[int, int]:
        """The start and stop of the request, which has no byte that the cache holds.

        `reached` is where the last response ended, if it was read to its end.
        """
        wanted = min(wanted, size - position)
        self._frugal = self._frugal and self._cache.read_all(*_TAR_MAGIC) != b"ustar"
        gap, small = self._cache.gap(position, size), wanted <= BUFFER
        if self._asked_for_member and reached is None:
            self._members = {}  # This caller only looks at how each member begins.
        self._asked_for_member = False
        # The buffer rounds a large read down, and then fills itself to get the rest.
        start, stop = position, position + wanted + BUFFER
        if reached is not None and 0 <= position - reached <= BUFFER:
            run = position - self._run_start
            # A few large reads in a row, such as of neighbouring columns, are not yet a scan.
            ahead = 2 * run if small or run >= 3 * wanted else 0
            start, stop = reached, max(stop, position + max(ahead, BLOCK))
        else:
            self._run_start = position
            if small and 0 <= position - self._stop <= HOP:
                self._hops += 1
            else:
                self._walk_start, self._hops = position, 0
            if small and (end := self._end_of_member(position, size)) > stop:
                stop, self._asked_for_member = end, not self.walking
            elif small:
                start = min(position - position % BLOCK, gap.stop - BLOCK)
                stop = max(stop, start + BLOCK)
        if self.walking:
            stop = max(stop, position + 2 * (position - self._walk_start))
        self._stop = min(stop, gap.stop)
        return max(start, gap.start), self._stop

    def _end_of_member(self, position: int, size: int) -> int:
        """Where the zip member that starts here ends, so that its header brings its data."""
        if self._members is None:
            self._members = members(self._cache, size)
        return (self._members or {}).get(position, position)
