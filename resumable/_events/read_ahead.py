"""Reads on another thread, so that an open batch can be yielded while the feed is quiet."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from resumable._windows import take
from resumable.wire.event import Event

_IDLE_SECONDS = 1.0

_Outcome = tuple[list[Event] | None, BaseException | None]


class ReadAhead:
    """Makes one read at a time, and only when asked. Its thread ends when it has been idle."""

    def __init__(self, reads: Iterator[list[Event]]) -> None:
        self.started = False
        """A read was asked for, and `result` has not given it yet."""
        self._reads = reads
        self._outcome: _Outcome | None = None
        self._outcomes: SimpleQueue[_Outcome] = SimpleQueue()
        self._orders: SimpleQueue[None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        """Whoever acquires this decides whether the idle thread works again or ends."""

    def start(self) -> None:
        self.started = True
        self._orders.put(None)
        if not self._idle.acquire(blocking=False):
            run = contextvars.copy_context().run
            name = "resumable-batches"
            threading.Thread(target=run, args=(self._work,), name=name, daemon=True).start()

    def goes_on_within(self, seconds: float | None) -> bool:
        """Whether the read ends in time, and neither fails nor ends the stream."""
        with suppress(Empty):
            self._outcome = self._outcome or take(self._outcomes, seconds)
        return self._outcome is not None and self._outcome[0] is not None

    def result(self) -> list[Event] | None:
        """Wait for the read. Return its events, or `None` at the end, or raise its error."""
        events, error = self._outcome or take(self._outcomes)
        self._outcome, self.started = None, False
        if error:
            raise error
        return events

    def _work(self) -> None:
        while True:
            try:
                self._orders.get(timeout=_IDLE_SECONDS)
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            try:
                outcome: _Outcome = next(self._reads, None), None
            except BaseException as error:
                outcome = None, error
            goes_on = outcome[0] is not None
            if goes_on:
                self._idle.release()
            self._outcomes.put(outcome)
            if not goes_on:
                return
