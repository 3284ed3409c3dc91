"""The one thread of a process that writes for all of its producers.

Whatever they added since the last write goes in one batch, so a producer never waits for the
store. Once the batch is stored, and never before, it goes straight to this process's readers. Each
write renews a lease. A refused write is how a producer learns that another worker ended its stream.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable

from resumable.server._follower import Tail
from resumable.server._leases import end_stream, producing, stored_outcome
from resumable.server._limits import Limits
from resumable.server._production import Production
from resumable.server._threads import Beat, Signal, start_thread
from resumable.server.stores import Ref, Store, StoreError

log = logging.getLogger("resumable.server")


class Writer:
    """Writes while there are producers, and then runs until their expired streams are deleted."""

    def __init__(self, store: Store, limits: Limits, wake_follower: Callable[[], None]) -> None:
        self._store = store
        self._limits = limits
        self._wake_follower = wake_follower
        self._lock = threading.Lock()
        self._work = Signal()
        self._beat = Beat(limits.batch_time)
        self._live: dict[Ref, Production] = {}
        self._thread: threading.Thread | None = None
        self._needed_until = self._next_tick = 0.0
        self._closed = False

    def add(self, ref: Ref, stored: int = 0) -> Production:
        """Start to renew a stream's lease, and to store what its production gathers."""
        production = Production(ref, stored, self._limits, self._work.set, self._beat)
        producing.add((os.getpid(), ref))
        with self._lock:
            self._live[ref] = production
        self.expect_expiry(self._limits.ttl)
        return production

    def remove(self, production: Production, outcome: str | None = None) -> None:
        """Stop writing for a production, whose stream has this outcome in the store."""
        self.expect_expiry(self._limits.ttl + 2 * self._limits.lease)
        with self._lock:
            self._live.pop(production.ref, None)
        producing.discard((os.getpid(), production.ref))
        production.stored_outcome = outcome
        production.settled.set()
        self._work.set()

    def tail(self, ref: Ref) -> Tail | None:
        """The newest entries of a stream, if it is produced here."""
        return production.tail if (production := self._live.get(ref)) else None

    def renew_now(self) -> None:
        """Renew every lease, so that a producer learns at once that its stream was ended."""
        self._next_tick = 0.0
        self._work.set()

    def expect_expiry(self, seconds: float) -> None:
        """Keep sweeping until a stream that expires in so many seconds has gone."""
        with self._lock:
            until = time.monotonic() + seconds + 2 * self._limits.tick
            self._needed_until = max(self._needed_until, until)
            self._thread = self._thread or start_thread("writer", self._run)

    def close(self, wait: float) -> None:
        """Give producers `wait` seconds to finish, fail the rest, and end the thread."""
        deadline = time.monotonic() + wait
        with self._lock:
            live, thread, self._closed = list(self._live.values()), self._thread, True
        for production in live:
            if not production.settled.wait(max(0, deadline - time.monotonic())):
                production.stop("lost")
        self._work.set()
        if thread:
            thread.join()

    def _run(self) -> None:
        while True:
            now = time.monotonic()
            with self._lock:
                live = list(self._live.values())
                idle = not (live or self._beat.is_awaited)
                if idle and (self._closed or now > self._needed_until):
                    self._thread = None
                    return
            try:
                if now < self._next_tick:
                    self._write([each for each in live if each.pending])
                else:
                    self._next_tick = now + self._limits.tick
                    self._write(live)
                    self._stop_unread(live)
                    self._store.sweep()
            except Exception as error:
                bug = not isinstance(error, StoreError)
                log.warning("Could not write to the store: %s", error, exc_info=bug)
                self._drop_stranded(live)
                time.sleep(self._limits.tick)
            self._beat.strike(len(live))
            self._work.wait(0 if self._beat.is_awaited else self._next_tick - time.monotonic())

    def _write(self, productions: list[Production]) -> None:
        writes = [production.next_write() for production in productions]
        taken = self._store.append(writes) if writes else set()
        for production, write in zip(productions, writes, strict=True):
            if write.ref in taken:
                production.confirm(write)
                if write.last:
                    self.remove(production, production.outcome)
                elif production.pending:
                    self._work.set()
        for production in productions:
            if production.ref not in taken:
                self._handle_refusal(production)

    def _handle_refusal(self, production: Production) -> None:
        ref = production.ref
        state = self._store.lookup([ref.key]).get(ref.key)
        if not state or state.ref != ref:
            self._give_up(production, "lost")
        elif state.ended:  # The outcome is our own, if the answer to our last write was lost.
            self._give_up(production, stored_outcome(self._store, state) or "lost")
        elif forgotten := production.tail.after(state.length):
            # A failover has undone our latest writes.
            texts = [text for _, text in forgotten]
            again = production.next_write()._replace(after=state.length, entries=texts, last=False)
            self._store.append([again])
            self._work.set()
        else:
            end_stream(self._store, ref, "lost", self._limits.ttl)
            self._give_up(production, "lost")

    def _give_up(self, production: Production, outcome: str) -> None:
        production.stop(outcome)
        self.remove(production, outcome)
        # The end of the stream is now only in the store.
        production.tail.is_local = False
        self._wake_follower()

    def _stop_unread(self, live: list[Production]) -> None:
        states = self._store.lookup([production.ref.key for production in live]) if live else {}
        for production in live:
            state = states.get(production.ref.key)
            if state and production.unread.observe(state.unread) > self._limits.max_unread_time:
                production.stop("abandoned")

    def _drop_stranded(self, live: list[Production]) -> None:
        for production in live:
            overdue = time.monotonic() - production.renewed > self._limits.lease
            if overdue and not production.settled.is_set():
                self._give_up(production, "lost")
