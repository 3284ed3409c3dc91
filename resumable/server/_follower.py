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

from resumable.server._leases import lapsed, seal
from resumable.server._limits import Limits
from resumable.server.stores import Entry, Ref, State, Store, StoreError

log = logging.getLogger("resumable.server")

RECENT = 16
"""How many entries a feed keeps from before its latest page."""


class Feed:
    """The live end of one stream, shared by its readers in this process."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.broken = False
        """Nothing more will come this way. Readers must ask again, and be told why."""
        self.bells: set[threading.Event] = set()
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
        """Add what the store gave."""
        self._recent = self._recent[-RECENT:] + page
        self.length = page[-1].position
        self._ring()

    def abort(self) -> None:
        """Send the readers away."""
        self.broken = True
        self._ring()

    def _ring(self) -> None:
        for bell in self.bells.copy():
            bell.set()


class Follower:
    """Runs while there are readers. It also notices, for them, that a producer has died."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._lock = threading.Lock()
        self._feeds: dict[Ref, Feed] = {}
        self._thread: threading.Thread | None = None

    @contextmanager
    def follow(self, state: State, bell: threading.Event) -> Iterator[Feed]:
        """A stream's feed. While the block lasts, the bell rings whenever the feed changes."""
        if state.ended:
            yield Feed(state.length)
            return
        with self._lock:
            known = self._feeds.get(state.ref)
            feed = known if known and not known.broken else Feed(state.length)
            feed.bells.add(bell)
            self._feeds[state.ref] = feed
            if not self._thread:
                thread = threading.Thread(target=self._run, name="resumable-follower", daemon=True)
                thread.start()
                self._thread = thread
        try:
            if feed is not known:
                self._store.wake()
            yield feed
        finally:
            # No lock: the garbage collector can end this block from a thread that holds it.
            feed.bells.discard(bell)

    def close(self) -> None:
        """Send all readers away, and end the thread."""
        with self._lock:
            feeds, self._feeds, thread = self._feeds, {}, self._thread
        for feed in feeds.values():
            feed.abort()
        if thread:
            with suppress(StoreError):
                self._store.wake()
            thread.join(self._limits.lease)

    def _run(self) -> None:
        next_tick, reached = 0.0, time.monotonic()
        while True:
            with self._lock:
                feeds = {ref: feed for ref, feed in self._feeds.items() if not feed.broken}
                if not feeds:
                    self._feeds, self._thread = {}, None
                    return
            try:
                if (wait := next_tick - time.monotonic()) > 0:
                    self._read(feeds, wait)
                else:
                    self._check(feeds)
                    next_tick = time.monotonic() + self._limits.tick
                reached = time.monotonic()
            except Exception as error:
                bug = not isinstance(error, StoreError)
                log.warning("Could not read from the store: %s", error, exc_info=bug)
                if time.monotonic() - reached > self._limits.lease:
                    for feed in feeds.values():
                        feed.abort()
                time.sleep(self._limits.tick)

    def _read(self, feeds: dict[Ref, Feed], wait: float) -> None:
        cursors = {ref: feed.length for ref, feed in feeds.items()}
        for ref, page in self._store.read(cursors, wait).items():
            feeds[ref].extend(page)

    def _check(self, feeds: dict[Ref, Feed]) -> None:
        self._store.touch(feeds.keys())
        states = self._store.lookup([ref.key for ref in feeds])
        before = {ref: feed.length for ref, feed in feeds.items()}
        self._read(feeds, 0)
        for ref, feed in feeds.items():
            state = states.get(ref.key)
            if not state or state.ref != ref or state.length < before[ref]:
                feed.abort()
            elif state.length > before[ref] == feed.length:
                # The store counts entries that it cannot give: they were evicted.
                feed.abort()
            elif lapsed(state):
                seal(self._store, ref, "lost", self._limits.ttl)
        # Only now, so that even a reader who stayed for less than a tick has counted.
        with self._lock:
            for ref in feeds.keys() & self._feeds.keys():
                if not self._feeds[ref].bells:
                    del self._feeds[ref]
