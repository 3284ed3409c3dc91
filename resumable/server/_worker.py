"""One process's share of a relay: its threads, its producers and its readers."""

from __future__ import annotations

import logging
import queue
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from resumable.server._admission import StreamRequest, gone
from resumable.server._body import Reading
from resumable.server._ending import DONE, Ending, Failed
from resumable.server._follower import Follower
from resumable.server._http import Refusal, StreamedBody, storable_headers
from resumable.server._leases import Leases, end_stream, page_after
from resumable.server._limits import Limits
from resumable.server._production import Produce, Production, Source, as_source
from resumable.server._records import Meta, Record, new_ref
from resumable.server._slots import Slots
from resumable.server._tasks import Tasks
from resumable.server._threads import start_thread
from resumable.server._writer import Writer
from resumable.server.stores import State, Store, StoreError

log = logging.getLogger("resumable.server")

Wrap = Callable[[Callable[[], None]], Callable[[], None]]

OPENING_POLL = 0.02
"""Seconds between looks at a stream that another request is still opening."""


class Worker:
    """Runs a relay in one process. Each process has its own, as threads do not survive a fork."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._leases = Leases(limits)
        self._follower = Follower(store, limits, self._leases)
        self._writer = Writer(store, limits, self._follower.wake)
        self._tasks = Tasks(store, limits, self._leases)
        self._slots = Slots(limits)

    def find(self, key: str, deadline: float) -> State | None:
        """Look up a stream. If it is still opening, wait until it opens or is withdrawn."""
        while state := self._store.lookup([key]).get(key):
            if self._leases.expired(state):
                end_stream(self._store, state.ref, "lost", self._limits.ttl)
            elif state.ended or Meta.load(state.meta).stage != "opening":
                return state
            elif time.monotonic() > deadline:
                raise Refusal(503, "stream_opening", "The stream has not started yet.")
            else:
                time.sleep(OPENING_POLL)
        return None

    def start(
        self, key: str, fingerprint: str | None, produce: Produce, ending: Ending, wrap: Wrap | None
    ) -> bool:
        """Start a stream, and return false if another request took its key first.

        `produce` is called in this thread, and what it returns is read in a new one.
        """
        with ExitStack() as undo:
            slot = self._slots.take()
            undo.callback(self._slots.free, slot)
            # Every thread is started before `produce` is called, so a lack of them runs nothing.
            self._follower.expect_reader()
            self._writer.expect_expiry(keep := self._limits.lease + self._limits.ttl)
            work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
            start_thread("producer", lambda: work.get()())
            undo.callback(work.put, lambda: None)

            ref, meta = new_ref(key), Meta("opening", self._limits.lease, fingerprint, {})
            if not self._store.create(ref, meta.dump(), keep):
                return False
            production = self._writer.add(ref)
            source, headers = self._open(production, produce)
            run = partial(production.run, source, ending)
            try:
                opened = meta._replace(stage="open", headers=storable_headers(headers))
                self._store.update(ref, meta.dump(), opened.dump())
                wrapped = wrap(run) if wrap else run
            except BaseException:
                # The work may have begun, so the id stays taken.
                production.finish("failed")
                run()
                raise
            self._slots.fill(slot, production)
            work.put(lambda: self._produce(wrapped, production, slot))
            undo.pop_all()
        return True

    def _open(self, production: Production, produce: Produce) -> tuple[Source, Mapping[str, str]]:
        try:
            source = production.adopt(as_source(produce()))
            if not callable(source.headers):
                return source, source.headers
            return source, {} if production.outcome else source.headers()
        except BaseException:
            self._writer.remove(production)
            self._store.delete(production.ref)
            raise

    def _produce(self, run: Callable[[], None], production: Production, slot: object) -> None:
        try:
            with suppress(Failed):
                run()
        except BaseException:
            log.exception("A producer raised. Its readers are told only that it failed.")
        finally:
            production.stop("failed")
            self._slots.free(slot)

    def cancel(self, key: str) -> bool:
        """End a stream, and return whether it was running."""
        # Each step fails only if the stream has just changed, and is then chosen anew.
        while state := self._store.lookup([key]).get(key):
            if state.ended:
                if self._tasks.forbid_retry(state):
                    break
            elif end_stream(self._store, state.ref, "cancelled", self._limits.ttl):
                if self._writer.tail(state.ref):
                    self._writer.renew_now()
                return True
        return False

    def reserve(self, key: str, timeout: float) -> bool:
        """Make a stream that waits for `publish`."""
        self._writer.expect_expiry(keep := timeout + self._limits.ttl)
        ref = new_ref(key)
        meta = Meta("reserved", timeout, None, {}, origin=ref.run)
        return self._store.create(ref, meta.dump(), keep)

    def publish(self, key: str, produce: Produce, ending: Ending) -> bool:
        """Take a stream and run its producer in this thread. Return whether it is now whole."""
        self._writer.expect_expiry(self._limits.lease + self._limits.ttl)
        if not (taken := self._tasks.take(key)):
            return False
        ref, length = taken
        production = self._writer.add(ref, length)
        try:
            stored = self._tasks.stored(ref, length) if length else None
            production.run(production.adopt(as_source(produce())), ending, stored)
        finally:
            production.finish("failed")
            production.settled.wait()
        if production.stored_outcome == "lost":
            raise StoreError(
                "The stream was lost: its lease ran out, the store dropped it, or the relay was "
                "closed. Publishing it again repairs it."
            )
        return production.stored_outcome == DONE

    def body_for(
        self, wanted: StreamRequest, state: State, meta: Meta, ending: Ending, deadline: float
    ) -> StreamedBody | None:
        """The rest of a stream, or `None` for a reader that has all of a complete one."""
        ref, seen = state.ref, wanted.last.position if wanted.last else 0
        if wanted.last and (wanted.last.run != (meta.origin or ref.run) or seen > state.length):
            raise gone()
        # A reader that already has the last event gets it again, so a failure is always reported.
        position = min(seen, state.length - 1) if state.ended else seen
        page = []
        if position < state.length:
            if not (page := page_after(self._store, ref, position)):
                if self._store.lookup([ref.key]).get(ref.key, state).ref != ref:
                    raise Refusal(503, "stream_opening", "A retry has just taken the stream over.")
                raise gone()
            if Record.load(page[0].text).outcome == DONE and (seen > position or not ending.end):
                return None
        if not state.ended:
            self._follower.expect_reader()
        times = deadline, self._limits.heartbeat
        reading = Reading(self._store, wanted, state, meta.origin, position, ending, *times)
        return reading.body(page, self._follower, self._writer.tail(ref))

    def close(self, wait: float) -> None:
        """Refuse new streams, end the producers, and then end the responses."""
        self._slots.close()
        self._writer.close(wait)
        self._follower.close()
