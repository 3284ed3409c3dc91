"""What a relay asks of a store.

A store keeps append-only logs of text, and knows nothing of events, owners or leases. Every
method is atomic for each stream that it names, and is called from many threads. Most take a batch,
because one thread writes for all of a process's producers and one follows for all of its readers.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from resumable.errors import StreamError

PAGE = 256
"""How many entries of one stream travel in one call."""


class StoreError(StreamError):
    """The store cannot be reached, or holds a format that this release does not know."""


class Ref(NamedTuple):
    """Names a log. A key can be reused once its stream has gone, and `run` tells the uses apart."""

    key: str
    run: str


class Entry(NamedTuple):
    """One line of a log. Positions count from 1."""

    position: int
    text: str


class Write(NamedTuple):
    """An addition to a log. With no entries, it only shows that the producer is alive."""

    ref: Ref
    after: int | None
    """The position that the entries follow, or `None` for wherever the log ends."""
    entries: Sequence[str]
    last: bool
    """The log takes nothing after this."""
    keep: float
    """The stream now expires in this many seconds."""


class State(NamedTuple):
    """A stream, as `lookup` found it."""

    ref: Ref
    meta: str
    length: int
    ended: bool
    silent: float
    """Seconds since `create`, `update` or `append`, by a clock that all processes share."""
    unread: float
    """Seconds since `create` or `touch`."""

    def takes(self, write: Write) -> bool:
        """Whether `append` accepts this write."""
        return write.ref == self.ref and not self.ended and (write.after or 0) <= self.length

    def is_unchanged(self, earlier: State) -> bool:
        """Whether `reopen` accepts this earlier state."""
        return (self.ref, self.meta, self.length) == (earlier.ref, earlier.meta, earlier.length)

    def new_entries(self, write: Write) -> Sequence[str]:
        """The write's entries, without those that an earlier try already stored."""
        return write.entries if write.after is None else write.entries[self.length - write.after :]


@runtime_checkable
class Store(Protocol):
    """Where streams live. Failures are raised as `StoreError`. An expired stream is unknown."""

    def create(self, ref: Ref, meta: str, keep: float) -> bool:
        """Make an empty stream if its key is free. Return whether the key now belongs to `ref`."""

    def update(self, ref: Ref, old: str, new: str) -> bool:
        """Replace the meta if it is `old`. Return whether it is now `new`."""

    def append(self, writes: Sequence[Write]) -> set[Ref]:
        """Apply at most one write a stream, and return the streams that took theirs.

        A stream refuses if it is unknown, has ended, or is shorter than `after`. Entries at
        positions that are already filled are skipped, so a write can safely be sent twice.
        """

    def reopen(self, state: State, run: str, meta: str, keep: float) -> bool:
        """Hand a stream to a new run, if it still has the ref, meta and length of `state`.

        The new run has not ended, and is as if just created, but it has the old one's entries. If
        the old one had ended, its last entry is left out. Return whether the key now has `run`.
        """

    def lookup(self, keys: Collection[str]) -> dict[str, State]:
        """The state of each key that is known."""

    def read(self, cursors: Mapping[Ref, int], timeout: float = 0) -> dict[Ref, list[Entry]]:
        """Up to `PAGE` entries after each position, for the streams that have any.

        If none has, wait until one does, `timeout` seconds pass, or `wake` is called.
        """

    def wake(self) -> None:
        """End the wait of the `read` that is waiting on this object, or else of the next one."""

    def touch(self, refs: Collection[Ref]) -> None:
        """Note that these streams have a reader."""

    def delete(self, ref: Ref) -> None:
        """Remove a stream, and free its key."""

    def sweep(self) -> None:
        """Remove the streams that have expired."""

    def close(self) -> None:
        """Release connections."""
