"""Asking for the whole stream again, and skipping what was delivered once it is verified."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from resumable.dialects.base import Traits
from resumable.errors import DivergedError, UsageError
from resumable.strategies import seams
from resumable.strategies.base import Cut, Draft, NoResume, Regeneration, Source, State, Strategy
from resumable.strategies.history import SILENT, Run, marks_of
from resumable.strategies.last_event_id import GuardedState
from resumable.wire.event import Event
from resumable.wire.messages import Request


@dataclass(frozen=True)
class Restart(Strategy):
    """Send the request again, and hang up if the answer differs from what was delivered."""

    def start(self, source: Source) -> State:
        if source.traits:
            return NoResume()
        if source.last_id is not None:
            raise UsageError("Restart() starts from the beginning, so it cannot resume from an id.")
        return _RestartState(source)

    def can_regenerate(self, traits: Traits) -> bool:
        return True

    def regenerate(self, draft: Draft) -> Regeneration:
        return Regeneration("Restart", draft.request, seams.exact)


class _RestartState(GuardedState):
    """Compares events by content alone, since a second run may number them differently."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._run: Run | None = None

    def next_request(self, cut: Cut) -> Request:
        self._run = Run() if self._history.whole.count else None
        return self._source.request

    def feed(self, events: list[Event]) -> Iterable[Event]:
        return events if self._run is None else self._skip(self._run, events)

    def finish(self) -> None:
        if self._run is not None:
            raise DivergedError(
                f"Started over, the stream ended after {self._run.count} of the "
                f"{self._history.whole.count} delivered events."
            )

    def _skip(self, run: Run, events: list[Event]) -> Iterator[Event]:
        head, whole = self._history.head, self._history.whole
        for index, (_, name, crc) in enumerate(marks_of(events)):
            if name in SILENT:
                continue
            differs = run.count < len(head) and head[run.count] != crc
            run.extend([crc])
            self._dropped_before += 1
            if differs or (run.count == whole.count and run != whole):
                raise DivergedError(
                    f"Started over, the stream differs {'at' if differs else 'by'} event "
                    f"{run.count} of the {whole.count} delivered."
                )
            if run.count == whole.count:
                self._run = None
                yield from events[index + 1 :]
                return
