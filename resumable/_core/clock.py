"""The limits that a socket's own timeout cannot give: on a whole stream, and on a stall."""

from __future__ import annotations

import math
from time import monotonic

from resumable._core.connection import Connection
from resumable._core.reader import StallLimit
from resumable.errors import Advice, StreamError, TotalTimeoutError, TransportError
from resumable.wire.messages import Head, Request

MORE_TIME = Advice("it needs longer", "total_timeout=SECONDS")
GAPS_IN_A_STALL = 20


class LingeredError(TransportError):
    """The server kept a connection open for long after its stream seemed to be over."""


class StalledError(TransportError):
    """We hung up on a response, since it had passed its stall limit."""


class StallClock:
    """Applies the deadlines to a connection. Only time spent waiting for it is a stall."""

    def __init__(self, connection: Connection, deadline: float, waited: float = 0.0) -> None:
        """`waited` is how long someone else has waited for the response's headers."""
        self._connection = connection
        self._deadline = deadline
        self._stalled = waited
        self._alive = 0
        self._limit: StallLimit | None = None
        self._longest_gap = 0.0
        """Between two items, since the limit last changed."""

    def open(self, request: Request, limit: StallLimit, alive: int = 0) -> Head:
        """Send the request. `alive` is the reader's count of items, as in `read`."""
        self._alive = alive
        started = self._arm(limit, math.inf)
        try:
            return self._connection.open(request)
        except TransportError as error:
            raise self._explained(error, limit, math.inf) from error.__cause__
        finally:
            self._disarm(started)

    def read(self, decode: bool, limit: StallLimit, alive: int, linger: float | None) -> bytes:
        """The next piece of the body. If `alive` has moved, the last piece ended a stall."""
        if alive != self._alive:
            if limit is not self._limit:
                self._limit, self._longest_gap = limit, 0.0
            elif self._stalled > self._longest_gap:
                self._longest_gap = self._stalled
            self._alive, self._stalled = alive, 0.0
        started = self._arm(limit, linger or math.inf)
        try:
            return self._connection.read(decode)
        except TransportError as error:
            raise self._explained(error, limit, linger or math.inf) from error.__cause__
        finally:
            self._disarm(started)

    def _arm(self, limit: StallLimit, linger: float) -> float:
        now, (silent, pinged, stretch, _) = monotonic(), limit
        if stretch and (slow := GAPS_IN_A_STALL * self._longest_gap) > silent:
            silent = pinged = min(slow, stretch)
        deadline = min(self._deadline, now + silent, now + min(pinged, linger) - self._stalled)
        if now >= deadline:
            raise self._overdue(limit, linger, self._stalled)
        self._armed_at = now
        self._connection.limit(deadline)
        return now

    def _disarm(self, started: float) -> None:
        self._connection.limit(math.inf)
        self._stalled += monotonic() - started

    def _explained(self, error: TransportError, limit: StallLimit, linger: float) -> StreamError:
        if not self._connection.expired:
            return error
        overdue = self._overdue(limit, linger, self._stalled + monotonic() - self._armed_at)
        overdue.refused = error.refused
        return overdue

    def _overdue(self, limit: StallLimit, linger: float, stalled: float) -> StreamError:
        if monotonic() >= self._deadline:
            return out_of_time()
        if linger < limit.pinged:
            return LingeredError("The response stayed open after its last content.", timed_out=True)
        return stalled_error(stalled, limit)


def stalled_error(seconds: float, limit: StallLimit) -> TransportError:
    """The error for a response that has passed its limit."""
    problem = f"Nothing but heartbeats came for {round(seconds, 1):g} s ({limit.option})."
    return StalledError(problem, timed_out=True)


def out_of_time() -> TotalTimeoutError:
    """The error for a stream that is past its deadline, or would be after its next wait."""
    return TotalTimeoutError("The stream did not finish within its time limit.").advise(MORE_TIME)
