"""Telling that a producer has gone, and ending a stream on a producer's behalf.

The store's clock can be stepped, and a whole machine can be paused. So one look at a stream never
proves that its producer is lost: a process must itself watch a lease go by with no renewal.
"""

from __future__ import annotations

import os
import threading
import time

from resumable.server._limits import Limits
from resumable.server._records import Meta, Record
from resumable.server.stores import Entry, Ref, State, Store, Write

producing: set[tuple[int, Ref]] = set()
"""The streams that any relay of a process produces, each with the id of that process."""


def is_produced_here(ref: Ref) -> bool:
    return (os.getpid(), ref) in producing


def end_stream(store: Store, ref: Ref, outcome: str, ttl: float) -> bool:
    """End a stream on its producer's behalf. Return false if it had ended already."""
    return bool(store.append([Write(ref, None, [Record(outcome=outcome).dump()], True, ttl)]))


def page_after(store: Store, ref: Ref, position: int) -> list[Entry]:
    """The next entries of a stream, or none if some of them were evicted."""
    page = store.read({ref: position}).get(ref, [])
    return page if page and page[-1].position == position + len(page) else []


def stored_outcome(store: Store, state: State) -> str | None:
    """How a stream has ended, or `None` if it has not, or if its end was evicted."""
    page = page_after(store, state.ref, state.length - 1) if state.ended else None
    return Record.load(page[0].text).outcome if page else None


class Silence:
    """For how long this process has watched one of the store's timers go without a reset."""

    def __init__(self, limits: Limits) -> None:
        self.seconds = 0.0
        self.looked = time.monotonic()
        # A long gap between two looks may be a pause that held up the other process too.
        self._longest_step = limits.lease / 2

    def observe(self, reported: float) -> float:
        """Take the timer's value by the store's clock, and return the seconds that are proven."""
        now = time.monotonic()
        self.seconds += min(now - self.looked, self._longest_step)
        self.looked = now
        if reported > -1:  # A time in the future shows only that the clock was set back.
            self.seconds = min(self.seconds, max(reported, 0))
        return self.seconds


class Leases:
    """What one process has seen of the leases of the streams that it reads."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._watched: dict[Ref, Silence] = {}
        self._pruned = time.monotonic()

    def expired(self, state: State, *, to_take_over: bool = False) -> bool:
        """Take one more look at a stream, and say whether its producer now counts as lost."""
        if state.ended or is_produced_here(state.ref):
            return False
        meta = Meta.load(state.meta)
        # Readers give a task a second lease, so that a redelivery can take over unseen.
        leases = 2 if meta.holder and not to_take_over else 1
        with self._lock:
            self._prune()
            silence = self._watched.setdefault(state.ref, Silence(self._limits))
            watched = silence.observe(state.silent)
        by_the_store = not -1 < state.silent <= leases * meta.lease
        return by_the_store and watched > leases * min(meta.lease, self._limits.lease)

    def _prune(self) -> None:
        now, age = time.monotonic(), max(60, 2 * self._limits.lease)
        if now - self._pruned > age:
            self._pruned = now
            self._watched = {k: v for k, v in self._watched.items() if now - v.looked < age}
