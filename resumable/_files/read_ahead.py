"""How much to ask for when a read of a remote file needs a new request."""

from __future__ import annotations

BUFFER = 16 * 1024
"""The buffer of a `RemoteFile`. Any smaller read arrives here as one of this size."""
BLOCK = 64 * 1024
"""What a small read after a seek fetches, since more small reads nearby are likely to follow."""
MAX_RECORD = 4 * 1024 * 1024


class ReadAhead:
    """A large read gets what it needs. More is fetched only on the evidence of earlier reads."""

    def __init__(self) -> None:
        self._run_start = 0
        """The offset from which reading has been sequential."""
        self._after_header = False
        """The last request was for a small read after a seek."""
        self._record = 0
        """Room for a header and the large read after it. It shrinks with each later seek."""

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
            if small:
                # An archive's member is a header and then its data. One request can bring both.
                record, self._record = self._record, self._record * 7 // 8
                self._after_header = True
                start = min(position - position % BLOCK, gap.stop - BLOCK)
                stop = max(stop, start + BLOCK, position + record)
        return max(start, gap.start), min(stop, gap.stop)
