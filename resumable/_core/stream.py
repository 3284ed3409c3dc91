"""What event streams and replies share: what the caller has taken, and how it stops.

Any thread may ask for the position, and so may a signal handler, which cannot wait for a lock. So a
position is a value that never changes, and asking only works one out: from the position before the
current span of reads, and the items of that span that the caller has taken.
"""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from operator import length_hint
from typing import TYPE_CHECKING, Generic, TypeVar

from resumable._core.checkpoint import Checkpoint
from resumable._core.checkpoint_file import CheckpointFile, Checkpoints
from resumable._core.loop import Loop, Settings
from resumable._core.reader import Item, Reader, Recovery
from resumable.errors import CheckpointError, StreamError, UsageError
from resumable.wire.messages import Head

if TYPE_CHECKING:
    from typing_extensions import Self

SPAN_BYTES = 16 * 1024
"""The reader is told the position after this much. To tell it after each would slow a live feed."""

Place = TypeVar("Place")
_Yielded = TypeVar("_Yielded")


@dataclass(slots=True)
class _Span(Generic[Item, Place]):
    """The items of some reads in a row, on their way to the caller."""

    items: list[Item]
    """Later reads only add to this."""
    latest: tuple[Iterator[Item], int, bool]
    """The latest read: what is left of it, its end in `items`, and if it ends the stream."""
    counted: tuple[int, Place]
    """A number of taken items, and the place after them. Any true pair will do."""
    ends_at: float
    """The loop's `body_bytes` at which the next span begins."""


class Stream(ABC, Generic[Item, Place]):
    """The base of `EventStream` and `Reply`. One thread iterates, and any thread may close.

    It is part of no reference cycle, so dropping it releases the connection at once.
    """

    def __init__(
        self, reader: Reader[Item], settings: Settings, checkpoints: Checkpoints, url: str
    ) -> None:
        self._loop = Loop(reader, settings)
        self._reads = self._loop.batches()
        self._envelope, self._file = checkpoints.envelope, checkpoints.file
        self._url = url
        self._over = self._fetching = False
        self._failure: str | None = None
        self._pending: Iterator[Item]
        self._offer([])
        if self._file:
            weakref.finalize(self, self._file.release)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._over = True
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._url}>"

    @property
    def recoveries(self) -> list[Recovery]:
        """The latest 100 recoveries, oldest first."""
        return list(self._loop.recoveries)

    @property
    def response(self) -> Head | None:
        """The `status` and `headers` of the latest response that was accepted."""
        return self._loop.head

    @property
    def finished(self) -> bool:
        """Whether the stream reached its end, and all of it was taken."""
        pending, _, last = self._span.latest
        return last and not length_hint(pending) and not self._failure

    def open(self) -> Self:
        """Connect now rather than at the first read, and return the stream.

        Raises:
            StreamError: If the server refuses the request, or cannot be reached.
        """
        loop = self._loop
        while not (loop.head or loop.reader.done or length_hint(self._pending)) and self._refill():
            pass
        return self

    def close(self) -> None:
        """Release the connection and the checkpoint file, and end the iteration.

        Any thread may call this.
        """
        self._loop.close()
        if self._file:
            self._file.release()

    def checkpoint(self) -> Checkpoint:
        """Return the position after what was yielded last, as JSON values.

        Any thread or signal handler may call this.

        Example:
            saved = stream.checkpoint()
            rest = resumable.events(url, resume_from=saved)
        """
        return self._envelope.seal(self._position())

    @abstractmethod
    def _after(self, place: Place, taken: list[Item]) -> Place:
        """The place that follows these items. It changes nothing."""

    @abstractmethod
    def _commit(self, place: Place) -> None:
        """Before a span: tell the reader how far the caller has come."""

    @abstractmethod
    def _committed(self) -> Place:
        """After a span's first read: the place before its items."""

    @abstractmethod
    def _position(self) -> Checkpoint:
        """The content of a checkpoint. It changes nothing."""

    def _note_read(self) -> None:
        """After each read: keep what `_position` needs, and cannot look at during the next."""

    def _ended(self) -> None:
        """Nothing more will be read."""

    def _store(self, file: CheckpointFile) -> None:
        file.store(self._position())

    def _describe(self, error: StreamError) -> None:
        error.checkpoint = self.checkpoint()

    def _begin(self) -> None:
        if self._over:
            raise UsageError(
                "This stream was already read or closed, and can be iterated only once. Keep what "
                "it yields in a list, or make a new one, with resume_from= to go on."
            )

    def _owning(self, view: Iterator[_Yielded]) -> Iterator[_Yielded]:
        """The same iterator, which frees the checkpoint file when a loop leaves it."""
        return _releasing(view, self._file) if self._file else view

    def _may_go_on(self) -> bool:
        """Save the position to the checkpoint file, and return whether the stream is still open.

        This is called when the caller asks for more, which shows that it has handled the last item.
        """
        if file := self._file:
            try:
                if not self.finished:  # A finished stream may have a folder that is read-only.
                    file.hold()
                self._store(file)
            except CheckpointError as error:
                file.release()
                if self._loop.closed and file.lost:
                    return False
                self._describe(error)
                raise
            if self._over or self._loop.closed or self.finished:
                file.release()
        return not self._loop.closed

    def _refill(self) -> bool:
        """Wait for the next read, which may have no items. Return false at the end."""
        if length_hint(self._pending):  # Another iterator has fetched it.
            return True
        if self._failure:
            raise UsageError(f"This stream has already failed, with {self._failure}.")
        if self._fetching:
            raise UsageError("One thread at a time may read a stream.")
        loop, span = self._loop, self._span
        goes_on = loop.body_bytes < span.ends_at
        try:
            self._fetching = True
            if not goes_on:
                items = self._fetch()
                self._offer(items or [])
            elif (items := next(self._reads, None)) is not None:
                self._note_read()
                span.items += items
                span.latest = (pending := iter(items)), len(span.items), loop.reader.done
                self._pending = pending
        except BaseException as error:
            if goes_on:
                self._commit(self._reached())
            self._fail(error)
            raise
        finally:
            self._fetching = False
        if items is None:
            self._over = True
            self._ended()
        return (self._may_go_on() if self._file else not loop.closed) and items is not None

    def _fetch(self) -> list[Item] | None:
        self._commit(self._reached())
        return next(self._reads, None)

    def _fail(self, error: BaseException) -> None:
        self._over, self._failure = True, type(error).__name__
        if isinstance(error, StreamError):
            self._offer([])
            self._describe(error)
            self._may_go_on()
        elif self._file:
            self._file.release()
        self._ended()

    def _offer(self, items: list[Item]) -> None:
        """Begin a span with these items."""
        loop = self._loop
        self._note_read()
        latest = iter(items[:]), len(items), loop.reader.done
        self._span = _Span(items, latest, (0, self._committed()), loop.body_bytes + SPAN_BYTES)
        self._pending = latest[0]

    def _reached(self) -> Place:
        """The place after the items that the caller has taken."""
        span = self._span
        counted, place = span.counted
        pending, end, _ = span.latest
        if (taken := end - length_hint(pending)) > counted:
            place = self._after(place, span.items[counted:taken])
            span.counted = taken, place
        return place


def _releasing(view: Iterator[_Yielded], file: CheckpointFile) -> Iterator[_Yielded]:
    try:
        yield from view
    finally:
        file.release()
