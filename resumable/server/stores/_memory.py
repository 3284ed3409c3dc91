"""Streams in the memory of one process."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic

from resumable.server.stores._base import PAGE, Entry, Ref, State, Write


@dataclass
class _Log:
    ref: Ref
    meta: str
    expires: float
    entries: list[str] = field(default_factory=list)
    ended: bool = False
    written: float = field(default_factory=monotonic)
    touched: float = field(default_factory=monotonic)

    def state(self) -> State:
        now = monotonic()
        silent, unread = now - self.written, now - self.touched
        return State(self.ref, self.meta, len(self.entries), self.ended, silent, unread)


class MemoryStore:
    """A `Store` for a server with one process. Its streams are lost when the process ends.

    Example:
        relay = Relay(MemoryStore())  # Or Relay("memory://").
    """

    def __init__(self) -> None:
        self._logs: dict[str, _Log] = {}
        self._changed = threading.Condition()
        self._woken = False

    def create(self, ref: Ref, meta: str, keep: float) -> bool:
        with self._changed:
            if not self._named(ref.key):
                self._logs[ref.key] = _Log(ref, meta, monotonic() + keep)
            return self._logs[ref.key].ref == ref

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
                    log.entries += state.new_entries(write)
                    log.ended, log.written = write.last, monotonic()
                    log.expires = log.written + write.keep
                    taken.add(write.ref)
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
                del self._logs[ref.key]

    def sweep(self) -> None:
        with self._changed:
            now = monotonic()
            self._logs = {key: log for key, log in self._logs.items() if log.expires > now}

    def close(self) -> None:
        """There is no connection to release."""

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
