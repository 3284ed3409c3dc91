"""One process's share of a relay: its threads, its producers and its readers."""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from resumable.server._admission import StreamRequest, gone
from resumable.server._body import Body, BodyPlan
from resumable.server._ending import DONE, Ending, Failed
from resumable.server._follower import Follower
from resumable.server._http import Refusal, storable_headers
from resumable.server._leases import end_stream, lease_expired
from resumable.server._limits import Limits
from resumable.server._production import Produce, Production, Source, as_source
from resumable.server._records import Meta, Record
from resumable.server._writer import Writer
from resumable.server.stores import Ref, State, Store, StoreError

log = logging.getLogger("resumable.server")

Wrap = Callable[[Callable[[], None]], Callable[[], None]]

OPENING_POLL = 0.02
"""Seconds between looks at a stream that another request is still opening."""


class Worker:
    """Runs a relay in one process. Each process has its own, as threads do not survive a fork."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._writer = Writer(store, limits)
        self._follower = Follower(store, limits)
        self._producers = 0
        self._lock = threading.Lock()

    def find(self, key: str, deadline: float) -> State | None:
        """Look up a stream. If it is still opening, wait until it opens or is withdrawn."""
        while state := self._store.lookup([key]).get(key):
            if lease_expired(state):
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
            self._take_slot()
            undo.callback(self._free_slot)
            meta = Meta("opening", self._limits.lease, fingerprint, {})
            if not (ref := self._create(key, meta)):
                return False
            production = self._writer.add(ref)
            source, headers = self._open(production, produce)
            try:
                opened = meta._replace(stage="open", headers=storable_headers(headers))
                self._store.update(ref, meta.dump(), opened.dump())
                self._spawn(lambda: production.run(source, ending), production, wrap)
            except BaseException:
                # The work may have begun, so the id stays taken.
                production.finish("failed")
                production.run(source, ending)
                raise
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

    def _spawn(self, run: Callable[[], None], production: Production, wrap: Wrap | None) -> None:
        wrapped = wrap(run) if wrap else run

        def main() -> None:
            try:
                with suppress(Failed):
                    wrapped()
            except BaseException:
                log.exception("A producer raised. Its readers are told only that it failed.")
            finally:
                production.stop("failed")
                self._free_slot()

        threading.Thread(target=main, name="resumable-producer", daemon=True).start()

    def _take_slot(self) -> None:
        with self._lock:
            if self._producers >= self._limits.max_producers:
                raise Refusal(503, "too_many_streams", "Too many streams are running.")
            self._producers += 1

    def _free_slot(self) -> None:
        with self._lock:
            self._producers -= 1

    def _create(self, key: str, meta: Meta) -> Ref | None:
        ref, keep = Ref(key, secrets.token_hex(6)), meta.lease + self._limits.ttl
        self._writer.expect_expiry(keep)
        return ref if self._store.create(ref, meta.dump(), keep) else None

    def reserve(self, key: str, timeout: float) -> bool:
        """Make a stream that waits for `publish`."""
        return bool(self._create(key, Meta("reserved", timeout, None, {})))

    def publish(self, key: str, produce: Produce, ending: Ending) -> bool:
        """Take a new or reserved stream, and run its producer in this thread."""
        meta = Meta("open", self._limits.lease, None, {}, secrets.token_hex(8))
        if not (ref := self._create(key, meta) or self._take_reserved(key, meta)):
            return False
        production = self._writer.add(ref)
        try:
            production.run(production.adopt(as_source(produce())), ending)
        finally:
            production.finish("failed")
            production.settled.wait()
        if production.stranded:
            raise StoreError("The store was out of reach for too long, and the stream was lost.")
        return True

    def _take_reserved(self, key: str, meta: Meta) -> Ref | None:
        state = self._store.lookup([key]).get(key)
        if (
            not state
            or state.ended
            or lease_expired(state)
            or Meta.load(state.meta).stage != "reserved"
        ):
            return None
        # Time spent in a queue does not count as time without a reader.
        self._store.touch([state.ref])
        return state.ref if self._store.update(state.ref, state.meta, meta.dump()) else None

    def body_for(
        self, wanted: StreamRequest, state: State, ending: Ending, deadline: float
    ) -> Body | None:
        """The rest of a stream, or `None` for a reader that has all of a complete one."""
        ref, seen = state.ref, wanted.last.position if wanted.last else 0
        if wanted.last and (wanted.last.run != ref.run or seen > state.length):
            raise gone()
        # A reader that already has the last event gets it again, so a failure is always reported.
        position = min(seen, state.length - 1) if state.ended else seen
        page = []
        if position < state.length:
            page = self._store.read({ref: position}).get(ref, [])
            if not page or page[-1].position != position + len(page):
                raise gone()
            if Record.load(page[0].text).outcome == DONE and (seen > position or not ending.end):
                return None
        # With no end event to wait for, a reader that cannot resume takes any stop for the end.
        interruption = None if ending.end or wanted.resumes else ending.event("interrupted")
        heartbeat = self._limits.heartbeat
        plan = BodyPlan(
            wanted.stream_id, state, position, page, ending, interruption, deadline, heartbeat
        )
        return Body(plan, self._store, self._follower)

    def close(self, wait: float) -> None:
        """End the producers, and then the responses."""
        self._writer.close(wait)
        self._follower.close()
