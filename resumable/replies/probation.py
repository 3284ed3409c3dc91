"""Notices a model endpoint that ignores the id of a resume, and begins a new generation.

An event can give that away in three ways: it looks like an opening, it has the id that the first
event had, or it names another generation. Some server shows each of them in mid-stream, so one
sign ends our trust in the connection, and it takes two to read it as a generation from its start.
"""

from __future__ import annotations

from resumable.errors import DivergedError, GapError
from resumable.replies.generation import Generation
from resumable.replies.holdback import within_limit
from resumable.strategies.history import SILENT
from resumable.wire.event import Event


class Probation:
    """Watches one resumed connection, up to its first new event."""

    def __init__(self, generation: Generation) -> None:
        self.seen: list[Event] = []
        """What the connection has brought, replayed events included."""
        self.passed = False
        self._generation = generation
        self._size = 0

    @property
    def from_start(self) -> bool:
        """What was seen is surely the start of a generation."""
        return bool(self.seen) and self._generation.signs_of_another(self.seen[0]) >= 2

    def vet(self, events: list[Event]) -> list[Event] | None:
        """The new events, or `None` if the connection does not go on from the last."""
        generation = self._generation
        for event in filter(_has_content, events):
            self._size = within_limit(self._size, event)
            self.seen.append(event)
        try:
            new = list(generation.channel.state.feed(events))
        except DivergedError:
            return None
        except GapError:
            if self.from_start:  # One counter may number all of a server's streams.
                return None
            raise
        if first := next(filter(_has_content, new), None):
            if generation.signs_of_another(first):
                return None
            self.passed = True
        return new


def _has_content(event: Event) -> bool:
    return bool(event.data) and event.event not in SILENT
