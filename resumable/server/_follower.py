"""The one thread of a process that waits on the store for all of its readers.

It keeps the newest entries of each stream that has a reader. A reader that falls behind them goes
to the store by itself, so a slow reader costs no memory and holds up nobody. A stream that is
produced in this process is not read back: the writer fills its tail.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from resumable.server._leases import Leases, end_stream
from resumable.server._limits import Limits
from resumable.server._threads import Signal, start_thread
from resumable.server.stores import Ref, State, Store, StoreError

log = logging.getLogger("resumable.server")

RECENT = 64
"""How many entries a tail keeps from before its latest page."""

Wakeup = Callable[["Tail"], None]
Page = Sequence[tuple[int, str]]
"""Positions and texts, as in `Entry`. The writer spares itself the making of those."""


class Tail:
    """The newest entries of one stream, shared by its readers in this process."""

    def __init__(self, length: int, *, is_local: bool = False) -> None:
        self.length = length
        self.is_local = is_local
        """The writer extends the tail, and not the follower."""
        self.broken = False
        """The tail is no longer updated. Its readers must reconnect to learn why."""
        self.wakeups: set[Wakeup] = set()
        self._recent: Page = []

    def after(self, position: int) -> Page | None:
        """The entries after a position, or `None` if they are only in the store."""
        if position >= self.length:
            return []
        recent = self._recent
        count = recent[-1][0] - position if recent else 0
        has_all = 0 < count <= len(recent) and recent[-count][0] == position + 1
        return recent[-count:] if has_all else None

    def extend(self, page: Page) -> None:
        """Add a page that is in the store."""
        self._recent = [*self._recent[-RECENT:], *page]
        self.length = page[-1][0]
        self._wake_readers()

    def abort(self) -> None:
        """End the responses that read from this tail."""
        self.broken = True
        self._wake_readers()

    def _wake_readers(self) -> None:
        for wakeup in self.wakeups.copy():
            wakeup(self)


class Follower:
    """Polls the store while there are readers, and ends the streams whose producers have died."""

    def __init__(self, store: Store, limits: Limits, leases: Leases) -> None:
        self._store = store
        self._limits = limits
        self._leases = leases
        self._lock = threading.Lock()
        self._tails: dict[Ref, Tail] = {}
        self._thread: threading.Thread | None = None
        self._needed_until = 0.0
        self._woken = Signal()
        self._closed = False

    def expect_reader(self) -> None:
        """Start the thread now, while a failure to do so can still be a response's status."""
        with self._lock:
            self._needed_until = time.monotonic() + self._limits.tick
            self._start()

    @contextmanager
    def follow(self, state: State, wakeup: Wakeup, local: Tail | None) -> Iterator[Tail]:
        """A stream's tail. While the block lasts, `wakeup` is called whenever the tail changes."""
        if state.ended:
            yield Tail(state.length)
            return
        with self._lock:
            self._start()
            known = self._tails.get(state.ref)
            usable = (tail for tail in (known, local) if tail and not tail.broken)
            tail = self._tails[state.ref] = next(usable, None) or Tail(state.length)
            tail.wakeups.add(wakeup)
            tail.broken = tail.broken or self._closed
        try:
            if tail is not known and not tail.is_local:
                self.wake()
            yield tail
        finally:
            # No lock: the garbage collector can end this block from a thread that holds it.
            tail.wakeups.discard(wakeup)

    def wake(self) -> None:
        """Have the thread see that there is another stream to read from the store."""
        self._woken.set()
        with suppress(StoreError):  # It then sees it at its next tick.
            self._store.wake()

    def close(self) -> None:
        """End all responses, and then the thread."""
        with self._lock:
            tails, self._tails, thread, self._closed = self._tails, {}, self._thread, True
        for tail in tails.values():
            tail.abort()
        if thread:
            self.wake()
            thread.join(self._limits.lease)

    def _start(self) -> None:
        if not (self._thread or self._closed):
            self._thread = start_thread("follower", self._run)

    def _run(self) -> None:
        next_tick, reached = 0.0, time.monotonic()
        while True:
            with self._lock:
                tails = {ref: tail for ref, tail in self._tails.items() if not tail.broken}
                if not tails:
                    self._tails, reached = {}, time.monotonic()
                    if self._closed or reached > self._needed_until:
                        self._thread = None
                        return
            remote = {ref: tail for ref, tail in tails.items() if not tail.is_local}
            try:
                if (wait := next_tick - time.monotonic()) <= 0:
                    self._check(tails, remote)
                    next_tick = time.monotonic() + self._limits.tick
                elif remote:
                    self._read(remote, wait)
                else:
                    self._woken.wait(wait)
                reached = time.monotonic()
            except Exception as error:
                bug = not isinstance(error, StoreError)
                log.warning("Could not read from the store: %s", error, exc_info=bug)
                if time.monotonic() - reached > self._limits.lease:
                    for tail in remote.values():
                        tail.abort()
                time.sleep(self._limits.tick)

    def _read(self, tails: dict[Ref, Tail], wait: float) -> None:
        cursors = {ref: tail.length for ref, tail in tails.items()}
        for ref, page in self._store.read(cursors, wait).items():
            tails[ref].extend(page)

    def _check(self, tails: dict[Ref, Tail], remote: dict[Ref, Tail]) -> None:
        if tails:
            self._store.touch(tails.keys())
        if remote:
            self._check_producers(remote)
        # Unread tails are dropped last, so that `touch` counts even a reader that stayed briefly.
        with self._lock:
            for ref in tails.keys() & self._tails.keys():
                if not self._tails[ref].wakeups:
                    del self._tails[ref]

    def _check_producers(self, tails: dict[Ref, Tail]) -> None:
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
            elif state.ended and state.length == tail.length:
                # A reader that is still waiting was ahead of a store that has forgotten entries.
                tail.abort()
            elif self._leases.expired(state):
                end_stream(self._store, ref, "lost", self._limits.ttl)
