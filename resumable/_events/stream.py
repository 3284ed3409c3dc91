"""A stream of events, as callers see it."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Iterator
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple

from resumable._core.checkpoint import Checkpoint
from resumable._core.checkpoint_file import CheckpointFile, Checkpoints
from resumable._core.loop import Settings
from resumable._core.stream import Stream
from resumable._events.account import Account
from resumable._events.delivered import Delivered
from resumable._events.read_ahead import ReadAhead
from resumable._events.reader import EventReader
from resumable.errors import UsageError
from resumable.wire.event import Event

if TYPE_CHECKING:
    from typing_extensions import Self

_LONGEST_WAIT = 1e6


class _Mark(NamedTuple):
    """How far the caller has come."""

    delivered: Delivered
    state: dict[str, Any]
    finished: bool


class EventStream(Stream[Event, Delivered]):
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
        self,
        reader: EventReader,
        settings: Settings,
        checkpoints: Checkpoints,
        url: str,
        account: Account,
    ) -> None:
        self._reader = reader
        self._account = account
        self._subscription = reader.subscription
        self._ahead: ReadAhead | None = None
        self._before_batch: _Mark | None = None
        """Set while a batch is being filled, since the caller has none of its events yet."""
        super().__init__(reader, settings, checkpoints, url)

    def __iter__(self) -> Iterator[Event]:
        self._begin()
        return self._owning(self._events())

    def __next__(self) -> Event:
        return next(self._events())

    @property
    def finished(self) -> bool:
        """Whether the stream reached its end, and all of it was taken."""
        return super().finished and not self._before_batch

    @property
    def end_event(self) -> Event | None:
        """The marker that ended the stream. It is not yielded."""
        return self._reader.end_event

    @property
    def last_id(self) -> str | None:
        """The last id, as of the event or batch that was yielded last. Any thread may ask."""
        reached = self._reached()
        return (before.delivered if (before := self._before_batch) else reached).last_id

    def open(self) -> Self:
        """Connect now rather than at the first read, and return the stream.

        A feed that starts from now has its position when this returns, and misses nothing later.

        Raises:
            StreamError: If the server refuses the request, or cannot be reached.
        """
        super().open()
        while self._reader.lacks_position and not length_hint(self._pending) and self._refill():
            self._take_positions()
        return self

    def batches(self, size: int = 500, wait: float | None = 1.0) -> Iterator[list[Event]]:
        """Yield the events in lists, none of them empty.

        `checkpoint()` includes the batch in hand, and `checkpoint_file` moves when you ask for the
        next. Functions that you gave as options may be called on another thread.

        Args:
            size: The most events in a batch.
            wait: The most seconds from a batch's first event until it is yielded. `None` waits
                until it is full.

        Raises:
            UsageError: If an argument is wrong, or the stream was already read.
            StreamError: As for iteration, once the events before the failure were yielded.

        Example:
            with resumable.events(url, checkpoint_file="position.json") as stream:
                for batch in stream.batches(size=500, wait=1.0):
                    insert_many(batch)
        """
        if type(size) is not int or size < 1:
            raise UsageError("size= takes a whole number, 1 or more.")
        if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
            raise UsageError("wait= takes a number of seconds, or None.")
        self._begin()
        return self._owning(self._batches(size, math.inf if wait is None else wait))

    def _events(self) -> Iterator[Event]:
        loop, stored, advance = self._loop, self._file, self._subscription.advance_state
        going = self._may_go_on()
        while going:
            for event in self._pending:
                if advance:
                    advance([event])
                if event.event:
                    yield event
                    if (stored or loop.closed) and not self._may_go_on():
                        return
            going = self._refill()

    def _batches(self, size: int, wait: float) -> Iterator[list[Event]]:
        going = self._may_go_on()
        while going:
            if not length_hint(self._pending):
                going = self._refill()
                continue
            self._before_batch = self._mark()
            try:
                batch = self._fill(size, time.monotonic() + wait)
            except BaseException:
                self.__exit__()  # To read on would skip the events of the batch.
                raise
            if batch and self._loop.closed:
                return
            self._before_batch = None
            if batch:
                yield batch
            going = self._may_go_on()

    def _fill(self, size: int, due: float) -> list[Event]:
        """A read that fails, or is not back by `due`, is left for the next `_refill`."""
        batch: list[Event] = []
        while True:
            while len(batch) < size and length_hint(self._pending):
                batch += [event for event in self._take(size - len(batch)) if event.event]
            left = min(due - time.monotonic(), _LONGEST_WAIT)
            may_grow = 0 < len(batch) < size and left > 0 and not self._reader.done
            if not (may_grow and self._goes_on_within(left)):
                return batch
            self._refill()

    def _goes_on_within(self, seconds: float) -> bool:
        if not self._ahead:
            self._ahead = ReadAhead(self._reads)
            # The other thread keeps the connection alive, so dropping the stream must close it.
            weakref.finalize(self, self._loop.close)
        self._commit(self._reached())
        self._span.ends_at = 0  # So that `_refill` goes through `_fetch`.
        self._ahead.start()
        return self._ahead.goes_on_within(seconds)

    def _take(self, count: int) -> list[Event]:
        taken = list(islice(self._pending, count))
        if advance := self._subscription.advance_state:
            advance(taken)
        return taken

    def _take_positions(self) -> None:
        """Take what precedes the next event and only moves the position, such as a greeting."""
        items = self._span.items
        start = end = len(items) - length_hint(self._pending)
        while end < len(items) and not items[end].event:
            end += 1
        if end > start:
            self._take(end - start)

    def _store(self, file: CheckpointFile) -> None:
        # A feed that starts from now would lose its first event at a crash, with no position yet.
        self._take_positions()
        super()._store(file)

    def _fetch(self) -> list[Event] | None:
        if self._ahead and self._ahead.started:
            return self._ahead.result()
        return super()._fetch()

    def _after(self, place: Delivered, taken: list[Event]) -> Delivered:
        return place.plus(taken)

    def _commit(self, place: Delivered) -> None:
        self._subscription.taken = place

    def _committed(self) -> Delivered:
        return self._subscription.taken

    def _mark(self) -> _Mark:
        # The reading thread may move on at any time. In this order, nothing is claimed too early.
        finished, state = self.finished, self._subscription.state.checkpoint()
        reached = _Mark(self._reached(), state, finished)
        return self._before_batch or reached

    def _position(self) -> Checkpoint:
        mark = self._mark()
        return self._reader.save(*mark) | self._account.save(mark.delivered.count)
