"""Streams in the memory of one process."""

from __future__ import annotations

import sys
import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic

from resumable.errors import UsageError
from resumable.server.stores._base import PAGE, Entry, Ref, State, StoreError, Write

STREAM_BYTES = 600
"""About the memory that a stream takes beside its meta and its entries."""


@dataclass
class _Log:
    ref: Ref
    meta: str
    expires: float
    entries: list[str] = field(default_factory=list)
    ended: bool = False
    size: int = 0
    written: float = field(default_factory=monotonic)
    touched: float = field(default_factory=monotonic)

    def state(self) -> State:
        now = monotonic()
        silent, unread = now - self.written, now - self.touched
        return State(self.ref, self.meta, len(self.entries), self.ended, silent, unread)


class MemoryStore:
    """A `Store` for a server with one process. Its streams are lost when the process ends.

    Args:
        max_bytes: The memory for all streams together. Past it, the streams that ended first are
            dropped. If those that are running fill it, they go on, and new ones are refused.

    Raises:
        UsageError: If `max_bytes` is not a positive number.

    Example:
        relay = Relay(MemoryStore(max_bytes=2**30))  # Or, with the default, Relay("memory://").
    """

    def __init__(self, max_bytes: float = 256 * 1024 * 1024) -> None:
        if not isinstance(max_bytes, int | float) or not max_bytes > 0:
            raise UsageError(f"`max_bytes` must be a positive number, not {max_bytes!r}.")
        self._max_bytes = max_bytes
        self._size = 0
        self._logs: dict[str, _Log] = {}
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._changed = threading.Condition()
        self._woken = False

    def create(self, ref: Ref, meta: str, keep: float) -> bool:
        with self._changed:
            if not self._named(ref.key):
                self._drop(ref.key)
                self._make_room()
                if self._size > self._max_bytes:
                    raise StoreError("Running streams fill the memory store's max_bytes.")
                self._add(_Log(ref, meta, monotonic() + keep), [])
            return self._logs[ref.key].ref == ref

    def reopen(self, state: State, run: str, meta: str, keep: float) -> bool:
        ref = Ref(state.ref.key, run)
        with self._changed:
            if (old := self._find(state.ref)) and old.state().is_unchanged(state):
                self._drop(ref.key)
                kept = old.entries[: state.length - old.ended]
                self._add(_Log(ref, meta, monotonic() + keep), kept)
            return bool(self._find(ref))

    def update(self, ref: Ref, old: str, new: str) -> bool:
        with self._changed:
            log = self._find(ref)
            if not log or log.meta not in (old, new):
                return False
            log.meta, log.written = new, monotonic()
            return True

    def append(self, writes: Sequence[Write]) -> set[Ref]:
        taken = set()
        with self._changed:
            for write in writes:
                log = self._find(write.ref)
                if log and (state := log.state()).takes(write):
                    self._extend(log, state.new_entries(write))
                    log.ended, log.written = write.last, monotonic()
                    log.expires = log.written + write.keep
                    taken.add(write.ref)
                    if write.last:
                        self._ended[write.ref.key] = None
            self._changed.notify_all()
        return taken

    def lookup(self, keys: Collection[str]) -> dict[str, State]:
        with self._changed:
            return {key: log.state() for key in keys if (log := self._named(key))}

    def read(self, cursors: Mapping[Ref, int], timeout: float = 0) -> dict[Ref, list[Entry]]:
        with self._changed:
            if timeout:
                self._changed.wait_for(lambda: self._woken or self._pages(cursors), timeout)
                self._woken = False
            return self._pages(cursors)

    def wake(self) -> None:
        with self._changed:
            self._woken = True
            self._changed.notify_all()

    def touch(self, refs: Collection[Ref]) -> None:
        with self._changed:
            for log in filter(None, map(self._find, refs)):
                log.touched = monotonic()

    def delete(self, ref: Ref) -> None:
        with self._changed:
            if self._find(ref):
                self._drop(ref.key)

    def sweep(self) -> None:
        with self._changed:
            now = monotonic()
            for key in [key for key, log in self._logs.items() if log.expires <= now]:
                self._drop(key)

    def close(self) -> None:
        """There is no connection to release."""

    def _add(self, log: _Log, entries: Sequence[str]) -> None:
        self._logs[log.ref.key] = log
        self._extend(log, entries, STREAM_BYTES + len(log.meta))

    def _extend(self, log: _Log, entries: Sequence[str], overhead: int = 0) -> None:
        # Each entry also takes a pointer, and the allocator rounds its size up.
        size = overhead + sum(map(sys.getsizeof, entries)) + 16 * len(entries)
        log.entries += entries
        log.size += size
        self._size += size
        self._make_room()

    def _make_room(self) -> None:
        while self._size > self._max_bytes and self._ended:
            self._drop(next(iter(self._ended)))

    def _drop(self, key: str) -> None:
        if log := self._logs.pop(key, None):
            self._size -= log.size
            self._ended.pop(key, None)

    def _named(self, key: str) -> _Log | None:
        log = self._logs.get(key)
        return log if log and log.expires > monotonic() else None

    def _find(self, ref: Ref) -> _Log | None:
        log = self._named(ref.key)
        return log if log and log.ref == ref else None

    def _pages(self, cursors: Mapping[Ref, int]) -> dict[Ref, list[Entry]]:
        return {
            ref: [Entry(*pair) for pair in enumerate(log.entries[after : after + PAGE], after + 1)]
            for ref, after in cursors.items()
            if (log := self._find(ref)) and len(log.entries) > after
        }
