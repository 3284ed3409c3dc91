"""The check of a stream that starts over: it must repeat exactly what was delivered."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from resumable._events.history import Run, mark_of
from resumable.errors import DivergedError
from resumable.wire.event import SILENT, Event


class RestartFilter:
    """Drops the events of a stream that starts over. It ignores ids, which may have changed."""

    def __init__(self, goal: Run, head: Sequence[int] = (), start: Run | None = None) -> None:
        """`goal` hashes all that was delivered, and `start` the part that will not come again.

        `head` has a checksum for each of the first events, so that a difference shows early.
        """
        self.dropped = 0
        self._goal = goal
        self._head = head
        self._run = start or Run()

    @property
    def over(self) -> bool:
        """Whether as many events have come as were delivered."""
        return self._run.count >= self._goal.count

    def feed(self, events: list[Event]) -> Iterable[Event]:
        """Return the events that are new."""
        for index, event in enumerate(events):
            if self.over:
                return events[index:] if index else events
            if not self.skip(event):
                count = self._run.count
                raise DivergedError(
                    f"Started over, the stream differs {'at' if count <= len(self._head) else 'by'}"
                    f" event {count} of the {self._goal.count} delivered."
                )
        return []

    def skip(self, event: Event) -> bool:
        """Drop one event, and return whether the stream still matches what was delivered."""
        if event.event in SILENT:
            return True
        index, self._run = self._run.count, self._run.plus([event])
        self.dropped += 1
        if index < len(self._head) and self._head[index] != mark_of(event).crc:
            return False
        return not self.over or self._run == self._goal

    def finish(self) -> None:
        """Raise if the stream ends before it reaches the cut."""
        if not self.over:
            raise DivergedError(
                f"Started over, the stream ended after {self._run.count} of the "
                f"{self._goal.count} delivered events."
            )
