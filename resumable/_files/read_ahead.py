"""How much to ask for when a read of a remote file needs a new request."""

from __future__ import annotations

BUFFER = 16 * 1024
"""The buffer of a `RemoteFile`. Any smaller read arrives here as one of this size."""
BLOCK = 64 * 1024
"""What a small read after a seek fetches, since more small reads nearby are likely to follow."""
MAX_RECORD = 4 * 1024 * 1024
HOP = 1024 * 1024
"""A small read at most this far ahead may be the next header of a walk through an archive."""
HOPS_IN_A_WALK = 3


class ReadAhead:
    """A large read gets what it needs. More is fetched only on the evidence of earlier reads."""

    def __init__(self) -> None:
        self._run_start = 0
        """The offset from which reading has been sequential."""
        self._walk_start = self._hops = 0
        """The offset from which reading has only gone forward in hops, and how many there were."""
        self._stop = 0
        """Where the last request was to stop."""
        self._after_header = False
        """The last request was for a small read after a seek."""
        self._record = 0
        """Room for a header and the large read after it. It shrinks with each later seek."""

    @property
    def walking(self) -> bool:
        """The caller goes from header to header, as in listing a tar file. That is a scan too."""
        return self._hops >= HOPS_IN_A_WALK

    def choose(
        self, position: int, wanted: int, gap: range, reached: int | None
    ) -> tuple[int, int]:
        """The start and stop of the request, within the `gap` that the cache lacks.

        `reached` is where the last response ended, if it was read to its end.
        """
        small, after_header, self._after_header = wanted <= BUFFER, self._after_header, False
        # The buffer rounds a large read down, and then fills itself to get the rest.
        start, stop = position, position + wanted + BUFFER
        if reached is not None and 0 <= position - reached <= BUFFER:
            run = position - self._run_start
            if after_header and not small and run + wanted <= MAX_RECORD:
                self._record = (run + wanted) * 3 // 2
            # A few large reads in a row, such as of neighbouring columns, are not yet a scan.
            ahead = 2 * run if small or run >= 3 * wanted else 0
            start, stop = reached, max(stop, position + max(ahead, BLOCK))
        else:
            self._run_start = position
            if small and 0 <= position - self._stop <= HOP:
                self._hops += 1
            else:
                self._walk_start, self._hops = position, 0
            if small:
                # An archive's member is a header and then its data. One request can bring both.
                record, self._record = self._record, self._record * 7 // 8
                self._after_header = True
                start = min(position - position % BLOCK, gap.stop - BLOCK)
                stop = max(stop, start + BLOCK, position + record)
        if self.walking:
            stop = max(stop, position + 2 * (position - self._walk_start))
        self._stop = min(stop, gap.stop)
        return max(start, gap.start), self._stop
