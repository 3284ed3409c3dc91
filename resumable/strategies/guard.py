"""The duplicate guard: which events at the start of a reconnect are a replay.

Equal ids do not mean duplicates, since events inherit and share them. So an event is dropped only
between a reconnect and the first new id, and only if it matches a delivered one by id and content.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from resumable.errors import DivergedError, GapError, NotResumableError
from resumable.strategies.history import SILENT, WINDOW, History, Mark, Run, marks_of
from resumable.wire.event import Event
from resumable.wire.status import quote

_COUNTER = re.compile(r"[0-9]{1,30}([:-][0-9]{1,30})*")  # 7, Redis's 170-1, nchan's 170:1


class Guard:
    """Filters one connection against the history as it stood at the cut."""

    def __init__(self, history: History, *, allow_gaps: bool, lenient: bool = False) -> None:
        """A `lenient` guard drops replays too, but takes for new whatever it cannot explain."""
        self.dropped = 0
        self._history = history
        self._allow_gaps = allow_gaps or lenient
        self._lenient = lenient
        self._last_id = history.last_id or ""
        self._complete = history.complete
        self._whole, self._tail = replace(history.whole), replace(history.tail)
        self._tail_first: Mark | None = None
        self._old = self._snapshot()
        own = [index for index, mark in enumerate(self._old) if mark[0] is not None]
        self._tail_start = self._at = own[-1] + 1 if own else 0
        self._ids = list(dict.fromkeys(self._old[index][0] or "" for index in own))
        self._lead = set(history.head[: history.lead.count])
        self._anchored = self._live = self._watching = False
        self._tail_replayed = 0
        self._held: list[Event] = []
        self._run: Run | None = None
        self._goal = self._whole

    def feed(self, events: list[Event]) -> Iterable[Event]:
        """The new ones."""
        return events if self._live and not self._watching else self._sift(events)

    def finish(self) -> None:
        """Raise if the stream ends before a replay could be verified."""
        if self._run is not None:
            self._refuse(DivergedError("The server ended a replay before it reached the cut."))

    def _snapshot(self) -> list[Mark]:
        history = self._history
        if history.anchor is None or history.anchor in history.window:
            return list(history.window)
        # The id-less events after the last id overflow the window. If all are the same, they are
        # pings, of which a server replays any number. Otherwise their hash decides.
        first, count = history.tail_first, min(self._tail.count, 64 * WINDOW)
        same = Run()
        same.extend([first[2]] * count if first else [])
        if first and same == self._tail:
            return [history.anchor, *[first] * count]
        self._tail_first = first
        return [history.anchor]

    def _sift(self, events: list[Event]) -> Iterator[Event]:
        for event, mark in zip(events, marks_of(events), strict=True):
            if self._live:
                if self._watching and mark[0] == self._last_id:
                    raise DivergedError(
                        f"Id {quote(self._last_id)} came again, so the events since the reconnect "
                        "were old ones, too far back to recognize."
                    )
                yield event
            elif self._run is not None and self._continues_long_replay(self._run, mark):
                self.dropped += 1
            elif mark[0] is None:
                yield from self._without_id(event, mark)
            else:
                yield from self._with_id(event, mark, mark[0])

    def _without_id(self, event: Event, mark: Mark) -> Iterator[Event]:
        # Any of the id-less events before the next id may match: pings are seldom replayed.
        for index in range(self._at, len(self._old)):
            if self._old[index][0] is not None:
                break
            if self._old[index] == mark:
                self._at = index + 1
                self._tail_replayed += index >= self._tail_start
                self.dropped += mark[1] not in SILENT
                return
        if mark == self._tail_first:
            self._tail_first, self._tail_replayed = None, self._tail.count
            self._begin_long_replay(Run(), self._tail, mark)
            return
        if event.inherited:  # Perhaps from a replayed event, and the position must not go back.
            event = event._replace(id=self._last_id)
        self._held.append(event)
        lead = self._history.lead.count
        if self._anchored or mark[2] not in self._lead or len(self._held) > lead:
            yield from self._release()
        elif len(self._held) == len(self._history.head) < lead:
            self._refuse(NotResumableError("The server replays too many events without an id."))
        # Else the stream began like this. The next id shows if it is a greeting or a replay.

    def _with_id(self, event: Event, mark: Mark, id_: str) -> Iterator[Event]:
        index = self._find(mark)
        if index is not None:
            self._at, self._anchored = index + 1, True
            self._held.clear()
            self.dropped += mark[1] not in SILENT
            return
        if mark == self._history.first and not self._complete and not self._anchored:
            self._held.clear()
            self._anchored = True
            self._begin_long_replay(replace(self._history.lead), self._whole, mark)
            return
        contentless = mark[1] in SILENT or not event.data
        if id_ != self._last_id:
            if contentless and id_ in self._ids:
                return
            self._check_new_id(id_)
            self._live = True
        elif not contentless:
            if self._anchored and any(old[0] == id_ for old in self._old[self._at :]):
                self._refuse(_changed(id_))
            self._live = True
        yield from self._release()
        yield event

    def _find(self, mark: Mark) -> int | None:
        starts = [self._at if self._anchored else 0]
        if mark[0] != self._last_id:  # The latest id may bring the same content twice.
            starts.append(0)
        for start in starts:
            try:
                return self._old.index(mark, start)
            except ValueError:
                continue
        return None

    def _check_new_id(self, id_: str) -> None:
        first = self._history.first
        if id_ in self._ids or (first and id_ == first[0]):
            self._refuse(_changed(id_))
        counts = [_count(known) for known in [*(self._ids or [self._last_id]), id_]]
        *old, new = counts
        rising = all(counts) and all(a < b for a, b in pairwise(old))
        if not rising:
            self._watching = not self._complete and not self._lenient
        elif new < old[-1] and not self._complete:
            self._refuse(
                DivergedError(
                    f"Asked for what follows id {quote(self._last_id)}, the server went back to "
                    f"{quote(id_)}, too far to tell a replay from new events."
                )
            )
        elif not self._allow_gaps and len(old) >= 3 and all(len(count) == 1 for count in counts):
            steady = old[-1][0] - old[0][0] == len(old) - 1
            if steady and new[0] - old[-1][0] - 1 > self._tail_replayed:
                raise GapError(
                    f"Ids rose by one up to {self._last_id}, and the server resumed at {id_}, so "
                    "events are missing. If that is fine, pass "
                    "strategy=LastEventId(allow_gaps=True)."
                )

    def _begin_long_replay(self, run: Run, goal: Run, mark: Mark) -> None:
        self._run, self._goal = run, goal
        self._continues_long_replay(run, mark)
        self.dropped += 1

    def _continues_long_replay(self, run: Run, mark: Mark) -> bool:
        """Count an event of a replay that is longer than the window, and check the sum."""
        if mark[1] in SILENT:
            return True
        head = self._history.head if self._goal is self._whole else ()
        differs = run.count < len(head) and head[run.count] != mark[2]
        if differs and run.count == self._history.lead.count + 1:
            self._run = None  # Only the first event came again: a greeting with an id.
            return False
        run.extend([mark[2]])
        if differs or run.count == self._goal.count:
            self._run, self._at = None, len(self._old)
            if run != self._goal:
                self._refuse(DivergedError("The server replayed the stream with other content."))
        return True

    def _release(self) -> list[Event]:
        held, self._held = self._held, []
        return held

    def _refuse(self, error: NotResumableError) -> None:
        if not self._lenient:
            raise error


def _count(id_: str) -> tuple[int, ...]:
    """The id as numbers that sort, or `()` if it is opaque."""
    return tuple(map(int, re.split("[:-]", id_))) if _COUNTER.fullmatch(id_) else ()


def _changed(id_: str) -> DivergedError:
    return DivergedError(
        f"The server sent id {quote(id_)} again with other content, so this is not the stream "
        "that was cut. If it is a live feed that may lose events, pass strategy=Rejoin()."
    )
