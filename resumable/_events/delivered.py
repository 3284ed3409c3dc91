"""How far the caller has come. Events wait here until there are enough for the history to hash."""

from __future__ import annotations

from operator import attrgetter, countOf
from typing import Any

from resumable._events.history import FOLD_CHARACTERS, History
from resumable.wire.event import Event

FOLD_EVENTS = 128
"""Events are hashed before this many wait."""

_Chain = tuple[Any, ...]
"""Empty, or the earlier chain and then some events. The garbage collector soon ignores a tuple."""
_TYPE = attrgetter("event")


class Delivered:
    """What the caller has taken: a count, the last id, and a history if the state asks for one."""

    __slots__ = ("_parts", "count", "last_id")

    def __init__(self, count: int, last_id: str | None, history: History | None) -> None:
        self.count = count
        self.last_id = last_id
        self._parts: tuple[History | None, _Chain, int] = history, (), 0
        """A history, the events that it does not have yet, and their size."""

    def plus(self, events: list[Event]) -> Delivered:
        """The same, with these events after it."""
        if not events:
            return self
        (history, waiting, size), count = self._parts, self.count + len(events)
        if not history:
            return Delivered(count - countOf(map(_TYPE, events), ""), None, None)
        size += len(events) * FOLD_CHARACTERS // FOLD_EVENTS
        if size < FOLD_CHARACTERS:
            id_only = 0
            for event in events:
                size += len(event.data) + len(event.event)
                id_only += not event.event
            if size < FOLD_CHARACTERS:
                later = Delivered(count - id_only, events[-1].id, history)
                later._parts = history, (waiting, *events), size
                return later
        batch = _unchained(waiting) + events if waiting else events
        longer = history.plus(batch)
        if longer.whole.count - history.whole.count < len(batch):  # Some are silent.
            count -= countOf(map(_TYPE, events), "")
        return Delivered(count, events[-1].id, longer)

    @property
    def history(self) -> History | None:
        """The history, with a mark for each event of its window."""
        history, waiting, _ = self._parts
        if history:
            history = history.plus(_unchained(waiting), marked=True)
            self._parts = history, (), 0  # This says the same, and spares the next call the work.
        return history


def _unchained(chain: _Chain) -> list[Event]:
    events: list[Event] = []
    while chain:
        events += chain[:0:-1]
        chain = chain[0]
    return events[::-1]
