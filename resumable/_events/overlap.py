"""The check of a reconnect that must bring the last delivered event again, before any new one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from resumable._events.duplicates import ReplayFilter
from resumable._events.history import History, Mark, mark_of
from resumable.errors import DivergedError, ExpiredError
from resumable.strategies.base import State
from resumable.wire._status import quote
from resumable.wire.event import SILENT, Event


class Overlap(ReplayFilter):
    """A duplicate check that lets no id through until `last` has come."""

    def __init__(
        self, history: History, last_id: str | None, last: Mark, state: State, compares: bool
    ) -> None:
        """If it `compares`, other content under the last id means another stream, not expiry."""
        super().__init__(history, last_id, state, asked=True)
        self.met = False
        self._last = last
        self._compares = compares

    def feed(self, events: list[Event]) -> Iterable[Event]:
        return super().feed(events) if self.met else self._search(events)

    def finish(self) -> None:
        """Raise if the stream ends without the repeat."""
        if not self.met:
            raise self._expired()
        super().finish()

    def _search(self, events: list[Event]) -> Iterator[Event]:
        for index, event in enumerate(events):
            if mark_of(event) == self._last:
                self.met = True
                yield from super().feed(events[index:])
                return
            if event.event in SILENT:  # Its id must not move the position past a gap.
                continue
            for new in super().feed([event]):
                if self._compares and mark_of(new).id == self._last.id:
                    raise DivergedError(f"Id {quote(new.id or '')} came with other content.")
                if mark_of(new).id:
                    raise self._expired()
                yield new

    def _expired(self) -> ExpiredError:
        return ExpiredError(
            f"The server did not send the event at {quote(self._last.id or '')} again, so it no "
            "longer has that position. To start over, read its present state, without the "
            "checkpoint."
        )
