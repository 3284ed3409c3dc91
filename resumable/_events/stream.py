"""A stream of events, as callers see it."""

from __future__ import annotations

from collections.abc import Iterator

from resumable._core.checkpoint import Checkpoint, Checkpoints
from resumable._core.loop import Settings
from resumable._core.stream import Stream
from resumable._events.reader import EventReader
from resumable.wire.event import Event


class EventStream(Stream[Event]):
    """The events of an endpoint, each once and in order. `resumable.events` returns one.

    It connects at the first read, and can be iterated once. Any thread may `close` it.

    Raises:
        StreamError: While iterating, if the stream cannot be completed. The error's `checkpoint`
            is the position after the last event that you got.

    Example:
        with resumable.events(url) as stream:
            for event in stream:
                print(event.data)
        print(stream.finished, stream.last_id)
    """

    def __init__(
        self, reader: EventReader, settings: Settings, checkpoints: Checkpoints, url: str
    ) -> None:
        super().__init__(reader, settings, checkpoints, url)
        self._reader = reader

    def __iter__(self) -> Iterator[Event]:
        self._begin()
        return self._events()

    def __next__(self) -> Event:
        return next(self._events())

    @property
    def end_event(self) -> Event | None:
        """The marker that ended the stream. It is not yielded."""
        return self._reader.end_event

    @property
    def last_id(self) -> str | None:
        """The last id, as of the event that was yielded last."""
        self._settle()
        return self._reader.subscription.last_id

    def _events(self) -> Iterator[Event]:
        loop, stored = self._loop, self._checkpoints.path
        going = self._may_go_on()
        while going:
            for event in self._pending:
                if event.event:
                    yield event
                    if (stored or loop.closed) and not self._may_go_on():
                        return
            going = self._refill()

    def _advance(self, taken: list[Event]) -> None:
        self._reader.subscription.advance(taken)

    def _position(self) -> Checkpoint:
        return self._reader.save(drained=self.finished)
