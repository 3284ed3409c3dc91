"""`total_timeout` and `progress_timeout`, which a socket's own timeout cannot give."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TypeVar

from resumable._core.connection import Connection
from resumable.errors import Advice, StreamError, TotalTimeoutError, TransportError
from resumable.wire.messages import Head, Request

MORE_TIME = Advice("it needs longer", "total_timeout=SECONDS")

_Result = TypeVar("_Result")


class LingeredError(TransportError):
    """The server kept a connection open for long after its stream seemed to be over."""


class StallClock:
    """Applies the two deadlines to a connection. Only time spent waiting for it is a stall."""

    def __init__(self, connection: Connection, deadline: float, max_stall: float | None) -> None:
        self._connection = connection
        self._deadline = deadline
        self._max_stall = max_stall or math.inf
        self._max_linger = math.inf
        self._stalled = 0.0
        self._seen = self.alive = 0
        self.needed = min(deadline, self._max_stall) < math.inf

    def open(self, request: Request) -> Head:
        return self._timed(lambda: self._connection.open(request))

    def read(self, decode: bool, max_linger: float | None = None) -> bytes:
        self._max_linger = max_linger or math.inf
        if self.alive != self._seen:
            self._seen, self._stalled = self.alive, 0.0
        return self._timed(lambda: self._connection.read(decode))

    def _timed(self, call: Callable[[], _Result]) -> _Result:
        started = time.monotonic()
        patience = min(self._max_stall, self._max_linger)
        deadline = min(self._deadline, started + patience - self._stalled)
        if started >= deadline:
            raise self._overdue()
        self._connection.limit(deadline)
        try:
            return call()
        except TransportError as error:
            if not self._connection.expired:
                raise
            overdue = self._overdue()
            overdue.refused = error.refused
            raise overdue from None
        finally:
            self._connection.limit(math.inf)
            self._stalled += time.monotonic() - started

    def _overdue(self) -> StreamError:
        if time.monotonic() >= self._deadline:
            return out_of_time()
        if self._max_linger < self._max_stall:
            return LingeredError("The response stayed open after its last content.", timed_out=True)
        message = f"Nothing but heartbeats came for {self._max_stall:g} s (progress_timeout)."
        return TransportError(message, timed_out=True)


def out_of_time() -> TotalTimeoutError:
    """The error for a stream that is past its deadline, or would be after its next wait."""
    return TotalTimeoutError("The stream did not finish within its time limit.").advise(MORE_TIME)
