"""What event streams and replies share: what the caller has taken, and how it stops."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from operator import length_hint
from typing import TYPE_CHECKING, Generic

from resumable._core.checkpoint import Checkpoint, Checkpoints
from resumable._core.loop import Loop, Settings
from resumable._core.reader import Item, Reader, Recovery
from resumable.errors import CheckpointError, StreamError, UsageError
from resumable.wire.messages import Head

if TYPE_CHECKING:
    from typing_extensions import Self


class Stream(ABC, Generic[Item]):
    """The base of `EventStream` and `Reply`. One thread iterates, and any thread may close.

    It is part of no reference cycle, so dropping it releases the connection at once.
    """

    def __init__(
        self, reader: Reader[Item], settings: Settings, checkpoints: Checkpoints, url: str
    ) -> None:
        self._loop = Loop(reader, settings)
        self._batches = self._loop.batches()
        self._checkpoints = checkpoints
        self._url = url
        self._batch: list[Item] = []
        self._pending: Iterator[Item] = iter(())
        self._settled = 0
        self._over = False
        self._failure: str | None = None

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
        # A Ctrl-C can come between the reader's last batch and our taking it.
        return self._loop.reader.done and not length_hint(self._pending) and not self._failure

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
        """Release the connection and end the iteration. Any thread may call this."""
        self._loop.close()

    def checkpoint(self) -> Checkpoint:
        """Return the position after the item that was yielded last, as JSON values.

        Example:
            saved = stream.checkpoint()
            rest = resumable.events(url, resume_from=saved)
        """
        self._settle()
        return self._checkpoints.seal(self._position())

    @abstractmethod
    def _advance(self, taken: list[Item]) -> None:
        """Record that the caller has taken these items."""

    @abstractmethod
    def _position(self) -> Checkpoint:
        """The content of a checkpoint."""

    def _describe(self, error: StreamError) -> None:
        error.checkpoint = self.checkpoint()

    def _begin(self) -> None:
        if self._over:
            raise UsageError(
                "This stream was already read or closed, and can be iterated only once. Keep what "
                "it yields in a list, or make a new one, with resume_from= to go on."
            )

    def _may_go_on(self) -> bool:
        """Save the position to the checkpoint file, and return whether the stream is still open.

        This is called when the caller asks for more, which shows that it has handled the last item.
        """
        if self._checkpoints.path:
            self._settle()
            try:
                self._checkpoints.store(self._position())
            except CheckpointError as error:
                self._describe(error)
                raise
        return not self._loop.closed

    def _refill(self) -> bool:
        """Wait for the next batch, which may be empty. Return false at the end."""
        if length_hint(self._pending):  # Another iterator has fetched it.
            return True
        if self._failure:
            raise UsageError(f"This stream has already failed, with {self._failure}.")
        if self._batches.gi_running:  # type: ignore[attr-defined]
            raise UsageError("One thread at a time may read a stream.")
        try:
            self._settle()
            batch = next(self._batches, None)
            self._batch, self._settled = batch or [], 0
            self._pending = iter(self._batch)
        except BaseException as error:
            self._over, self._failure = True, type(error).__name__
            if isinstance(error, StreamError):
                self._describe(error)
                self._may_go_on()
            raise
        if batch is None:
            self._over = True
        return self._may_go_on() and batch is not None

    def _settle(self) -> None:
        taken = len(self._batch) - length_hint(self._pending)
        if taken > self._settled:
            # Advancing comes first, so that a Ctrl-C in between cannot leave the position behind.
            self._advance(self._batch[self._settled : taken])
            self._settled = taken
