"""What ids that are numbers show: that a server went back, or that it skipped events."""

from __future__ import annotations

import re
from itertools import pairwise

from resumable.errors import Advice

REJOIN = Advice("it is a live feed that may lose events", "strategy=Rejoin()")

_COUNTER = re.compile(r"[0-9]{1,30}([:-][0-9]{1,30})*")  # 7, Redis's 170-1, nchan's 170:1
_SURELY_OWN = 20


class IdOrder:
    """Compares a new id with the recent ones. Opaque ids, and ids in no order, show nothing."""

    def __init__(self, recent: list[str]) -> None:
        self._old = old = [_count(id_) for id_ in recent]
        self._rose = all(old) and all(a < b for a, b in pairwise(old))
        self.sure = len(old) >= 3
        """Two rising ids may be chance."""

    def rises_to(self, id_: str) -> bool:
        """Whether the ids have always risen, this one included."""
        new = _count(id_)
        return self._rose and bool(new) and all(last < new for last in self._old[-1:])

    def goes_back_to(self, id_: str) -> bool:
        """Whether the ids had always risen, and this one is lower."""
        new = _count(id_)
        return self._rose and bool(new and self._old) and new < self._old[-1]

    def skipped_before(self, id_: str) -> int:
        """How many ids this one leaves out, if they had always risen by one."""
        old, new = self._old, _count(id_)
        if not (self.sure and self.rises_to(id_)) or max(map(len, [*old, new])) > 1:
            return 0
        steady = old[-1][0] - old[0][0] == len(old) - 1
        return new[0] - old[-1][0] - 1 if steady else 0

    def gap_advice(self, by_cursor: bool, repeated: bool) -> list[Advice]:
        """Ids that count from the start, or for long, are this stream's own: a jump is a loss."""
        if by_cursor and repeated:
            again = "the server always sends the position's own events again"
            return [Advice(again, "strategy=Cursor(..., inclusive=True)")]
        if self._old[0][0] <= 1 or len(self._old) >= _SURELY_OWN:
            return [] if by_cursor else [REJOIN]
        strategy = "Cursor(..., allow_gaps=True)" if by_cursor else "LastEventId(allow_gaps=True)"
        shared = "other streams draw on the same counter, so that a jump loses nothing"
        return [Advice(shared, f"strategy={strategy}")]


def _count(id_: str) -> tuple[int, ...]:
    """The id as numbers that sort, or `()` if it is opaque."""
    return tuple(map(int, re.split("[:-]", id_))) if _COUNTER.fullmatch(id_) else ()
