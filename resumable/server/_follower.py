"""The one thread of a process that waits on the store for all of its readers.

It keeps the newest entries of each stream that has a reader. A reader that falls behind them goes
to the store by itself, so a slow reader costs no memory and holds up nobody.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from resumable.server._leases import end_stream, lease_expired
from resumable.server._limits import Limits
from resumable.server.stores import Entry, Ref, State, Store, StoreError

log = logging.getLogger("resumable.server")

RECENT = 16
"""How many entries a tail keeps from before its latest page."""


class Tail:
    """The newest entries of one stream, shared by its readers in this process."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.broken = False
        """The tail is no longer updated. Its readers must reconnect to learn why."""
        self.wakeups: set[threading.Event] = set()
        self._recent: list[Entry] = []

    def after(self, position: int) -> list[Entry] | None:
        """The entries after a position, or `None` if they are only in the store."""
        length, recent = self.length, self._recent
        if position >= length:
            return []
        if recent and position >= recent[0].position - 1:
            return [entry for entry in recent if entry.position > position]
        return None

    def extend(self, page: list[Entry]) -> None:
        """Add a page that was read from the store."""
        self._recent = self._recent[-RECENT:] + page
        self.length = page[-1].position
        self._wake_readers()

    def abort(self) -> None:
        """End the responses that read from this tail."""
        self.broken = True
        self._wake_readers()

    def _wake_readers(self) -> None:
        for wakeup in self.wakeups.copy():
            wakeup.set()


class Follower:
    """Polls the store while there are readers, and ends the streams whose producers have died."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._lock = threading.Lock()
        self._tails: dict[Ref, Tail] = {}
        self._thread: threading.Thread | None = None

    @contextmanager
    def follow(self, state: State, wakeup: threading.Event) -> Iterator[Tail]:
        """A stream's tail. While the block lasts, `wakeup` is set whenever the tail changes."""
        if state.ended:
            yield Tail(state.length)
            return
        with self._lock:
            known = self._tails.get(state.ref)
            tail = known if known and not known.broken else Tail(state.length)
            tail.wakeups.add(wakeup)
            self._tails[state.ref] = tail
            if not self._thread:
                thread = threading.Thread(target=self._run, name="resumable-follower", daemon=True)
                thread.start()
                self._thread = thread
        try:
            if tail is not known:
                self._store.wake()
            yield tail
        finally:
            # No lock: the garbage collector can end this block from a thread that holds it.
            tail.wakeups.discard(wakeup)

    def close(self) -> None:
        """End all responses, and then the thread."""
        with self._lock:
            tails, self._tails, thread = self._tails, {}, self._thread
        for tail in tails.values():
            tail.abort()
        if thread:
            with suppress(StoreError):
                self._store.wake()
            thread.join(self._limits.lease)

    def _run(self) -> None:
        next_tick, reached = 0.0, time.monotonic()
        while True:
            with self._lock:
                tails = {ref: tail for ref, tail in self._tails.items() if not tail.broken}
                if not tails:
                    self._tails, self._thread = {}, None
                    return
            try:
                if (wait := next_tick - time.monotonic()) > 0:
                    self._read(tails, wait)
                else:
                    self._check(tails)
                    next_tick = time.monotonic() + self._limits.tick
                reached = time.monotonic()
            except Exception as error:
                bug = not isinstance(error, StoreError)
                log.warning("Could not read from the store: %s", error, exc_info=bug)
                if time.monotonic() - reached > self._limits.lease:
                    for tail in tails.values():
                        tail.abort()
                time.sleep(self._limits.tick)

    def _read(self, tails: dict[Ref, Tail], wait: float) -> None:
        cursors = {ref: tail.length for ref, tail in tails.items()}
        for ref, page in self._store.read(cursors, wait).items():
            tails[ref].extend(page)

    def _check(self, tails: dict[Ref, Tail]) -> None:
        self._store.touch(tails.keys())
        states = self._store.lookup([ref.key for ref in tails])
        before = {ref: tail.length for ref, tail in tails.items()}
        self._read(tails, 0)
        for ref, tail in tails.items():
            state = states.get(ref.key)
            if not state or state.ref != ref or state.length < before[ref]:
                tail.abort()
            elif state.length > before[ref] == tail.length:
                # The store counts entries that it cannot give: they were evicted.
                tail.abort()
            elif lease_expired(state):
                end_stream(self._store, ref, "lost", self._limits.ttl)
        # Unread tails are dropped last, so that `touch` counts even a reader that stayed briefly.
        with self._lock:
            for ref in tails.keys() & self._tails.keys():
                if not self._tails[ref].wakeups:
                    del self._tails[ref]
