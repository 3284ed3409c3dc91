"""The one thread of a process that writes for all of its producers.

Whatever they added since the last write goes in one batch, so a producer never waits for the
store. Each write renews a lease. A refused write is how a producer learns that another worker
ended its stream.
"""

from __future__ import annotations

import logging
import threading
import time

from resumable.server._limits import Limits
from resumable.server._production import Production
from resumable.server.stores import Ref, Store, StoreError

log = logging.getLogger("resumable.server")

GATHER = 0.001
"""The pause after a write, in which the next batch gathers and other processes get the store."""


class Writer:
    """Writes while there are producers, and then runs until their expired streams are deleted."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._lock = threading.Lock()
        self._work = threading.Event()
        self._live: set[Production] = set()
        self._thread: threading.Thread | None = None
        self._needed_until = 0.0
        self._closed = False

    def add(self, ref: Ref) -> Production:
        """Start to renew a stream's lease, and to store what its production gathers."""
        production = Production(ref, self._limits, self._work.set)
        with self._lock:
            self._live.add(production)
        self.expect_expiry(self._limits.ttl)
        return production

    def remove(self, production: Production) -> None:
        """Stop writing for a production."""
        self.expect_expiry(self._limits.ttl + self._limits.lease)
        with self._lock:
            self._live.discard(production)
        production.settled.set()

    def expect_expiry(self, seconds: float) -> None:
        """Keep sweeping until a stream that expires in so many seconds has gone."""
        with self._lock:
            until = time.monotonic() + seconds + 2 * self._limits.tick
            self._needed_until = max(self._needed_until, until)
            if not self._thread:
                thread = threading.Thread(target=self._run, name="resumable-writer", daemon=True)
                thread.start()
                self._thread = thread

    def close(self, wait: float) -> None:
        """Give producers `wait` seconds to finish, fail the rest, and end the thread."""
        deadline = time.monotonic() + wait
        with self._lock:
            live, thread, self._closed = list(self._live), self._thread, True
        for production in live:
            if not production.settled.wait(max(0, deadline - time.monotonic())):
                production.stop("lost")
        self._work.set()
        if thread:
            thread.join()

    def _run(self) -> None:
        next_tick = 0.0
        while True:
            self._work.clear()
            now = time.monotonic()
            with self._lock:
                live = list(self._live)
                if not live and (self._closed or now > self._needed_until):
                    self._thread = None
                    return
            try:
                self._write([each for each in live if each.pending or now >= next_tick])
                if now >= next_tick:
                    next_tick = now + self._limits.tick
                    self._stop_unread(live)
                    self._store.sweep()
            except Exception as error:
                bug = not isinstance(error, StoreError)
                log.warning("Could not write to the store: %s", error, exc_info=bug)
                self._drop_stranded(live)
                time.sleep(self._limits.tick)
            time.sleep(GATHER)
            self._work.wait(max(0, next_tick - time.monotonic()))

    def _write(self, productions: list[Production]) -> None:
        writes = [production.next_write() for production in productions]
        taken = self._store.append(writes) if writes else set()
        for production, write in zip(productions, writes, strict=True):
            if write.ref in taken:
                production.confirm(write)
            else:
                production.stop("cancelled")
            if write.last or write.ref not in taken:
                self.remove(production)
                self._work.set()
            elif production.pending:
                self._work.set()

    def _stop_unread(self, live: list[Production]) -> None:
        states = self._store.lookup([production.ref.key for production in live]) if live else {}
        for production in live:
            state = states.get(production.ref.key)
            if state and state.unread > self._limits.max_unread_time:
                production.stop("abandoned")

    def _drop_stranded(self, live: list[Production]) -> None:
        for production in live:
            if time.monotonic() - production.renewed > self._limits.lease:
                production.stranded = True
                production.stop("lost")
                self.remove(production)
