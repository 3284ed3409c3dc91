"""How far the caller has come. Events wait here until there are enough for the history to hash."""

from __future__ import annotations

from operator import attrgetter, countOf
from typing import Optional

from resumable._events.history import FOLD_CHARACTERS, History
from resumable.wire.event import Event

FOLD_EVENTS = 128
"""Events are hashed before this many wait."""

_Chain = Optional[tuple["_Chain", list[Event]]]  # noqa: UP045 (it names itself)
"""Lists of events, the newest outermost. Adding one copies nothing."""
_TYPE = attrgetter("event")


class Delivered:
    """What the caller has taken: a count, the last id, and a history if the state asks for one."""

    __slots__ = ("_parts", "count", "last_id")

    def __init__(self, count: int, last_id: str | None, history: History | None) -> None:
        self.count = count
        self.last_id = last_id
        self._parts: tuple[History | None, _Chain, int] = history, None, 0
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
                later._parts = history, (waiting, events), size
                return later
        batch = _unchained((waiting, events))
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
            self._parts = history, None, 0  # This says the same, and spares the next call the work.
        return history


def _unchained(chain: _Chain) -> list[Event]:
    lists = []
    while chain:
        chain, events = chain
        lists.append(events)
    return lists[0] if len(lists) == 1 else [event for events in lists[::-1] for event in events]
