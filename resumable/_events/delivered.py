"""How far the caller has come. Events wait here until there are enough for the history to hash."""

from __future__ import annotations

from operator import attrgetter, countOf

from resumable._events.history import FOLD_CHARACTERS, History
from resumable.wire.event import Event

FOLD_EVENTS = 128
"""Events are hashed before this many wait."""
_DATA, _TYPE = attrgetter("data"), attrgetter("event")


class Delivered:
    """What the caller has taken: a count, the last id, and a history if the state asks for one."""

    __slots__ = ("_parts", "count", "last_id")

    def __init__(self, count: int, last_id: str | None, history: History | None) -> None:
        self.count = count
        self.last_id = last_id
        self._parts: tuple[History | None, list[Event], int] = history, [], 0
        """A history, the events that it does not have yet, and their size."""

    def plus(self, events: list[Event]) -> Delivered:
        if not events:
            return self
        history, waiting, size = self._parts
        if not history:
            return Delivered(self.count + _with_data(events), None, None)
        waiting = waiting + events
        if len(waiting) < FOLD_EVENTS:
            size += sum(map(len, map(_DATA, events))) + sum(map(len, map(_TYPE, events)))
            if size < FOLD_CHARACTERS:
                later = Delivered(self.count + _with_data(events), events[-1].id, history)
                later._parts = history, waiting, size
                return later
        longer = history.plus(waiting)
        none_silent = longer.whole.count - history.whole.count == len(waiting)
        count = len(events) if none_silent else _with_data(events)
        return Delivered(self.count + count, events[-1].id, longer)

    @property
    def history(self) -> History | None:
        """The history, with a mark for each event of its window."""
        history, waiting, _ = self._parts
        if history:
            history = history.plus(waiting, marked=True)
            self._parts = history, [], 0  # This says the same, and spares the next call the work.
        return history


def _with_data(events: list[Event]) -> int:
    """How many of these are more than an id."""
    return len(events) - countOf(map(_TYPE, events), "")
