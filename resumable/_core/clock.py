"""The limits that a socket's own timeout cannot give: on a whole stream, and on a stall."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from resumable._core.connection import Connection
from resumable._core.reader import NO_LIMIT, StallLimit
from resumable.errors import Advice, StreamError, TotalTimeoutError, TransportError

MORE_TIME = Advice("it needs longer", "total_timeout=SECONDS")
GAPS_IN_A_STALL = 20

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")


class LingeredError(TransportError):
    """The server kept a connection open for long after its stream seemed to be over."""


class StalledError(TransportError):
    """We hung up on a response, since it had passed its stall limit."""


class StallClock:
    """Applies the deadlines to a connection. Only time spent waiting for it is a stall."""

    def __init__(
        self, connection: Connection, deadline: float, waited: float = 0.0, alive: int = 0
    ) -> None:
        """`waited` is how long someone else has waited for the response's headers."""
        self._connection = connection
        self._deadline = deadline
        self._stalled = waited
        self._alive = alive
        self._limit = NO_LIMIT
        self._silent = self._pinged = math.inf
        """The limit's two parts, with what the stream's longest gap has added to them."""

    def timed(
        self,
        call: Callable[[_Argument], _Result],
        argument: _Argument,
        limit: StallLimit,
        alive: int = 0,
        linger: float | None = None,
    ) -> _Result:
        """Open or read the connection. A stall ends when the reader's count `alive` moves."""
        connection, now = self._connection, monotonic()
        if limit is not self._limit:
            self._limit, self._silent, self._pinged = limit, limit.silent, limit.pinged
        elif alive != self._alive and GAPS_IN_A_STALL * self._stalled > self._silent:
            slow = min(GAPS_IN_A_STALL * self._stalled, limit.stretch)
            self._silent, self._pinged = max(self._silent, slow), max(self._pinged, slow)
        if alive != self._alive:
            self._alive, self._stalled = alive, 0.0
        left = (linger if linger and linger < self._pinged else self._pinged) - self._stalled
        # A live stream is here at each read, where `min` would cost more than the rest.
        deadline = now + (left if left < self._silent else self._silent)
        if deadline > self._deadline:
            deadline = self._deadline
        if now >= deadline:
            raise self._overdue(linger, self._stalled)
        connection.limit(deadline)
        try:
            return call(argument)
        except TransportError as error:
            if not connection.expired:
                raise
            overdue = self._overdue(linger, self._stalled + monotonic() - now)
            overdue.refused = error.refused
            raise overdue from None
        finally:
            connection.limit(math.inf)
            self._stalled += monotonic() - now

    def _overdue(self, linger: float | None, stalled: float) -> StreamError:
        if monotonic() >= self._deadline:
            return out_of_time()
        if linger and linger < self._pinged:
            return LingeredError("The response stayed open after its last content.", timed_out=True)
        return stalled_error(stalled, self._limit)


def stalled_error(seconds: float, limit: StallLimit) -> TransportError:
    problem = f"No output came for {round(seconds, 1):g} s ({limit.option})."
    return StalledError(problem, timed_out=True)


def out_of_time() -> TotalTimeoutError:
    """The error for a stream that is past its deadline, or would be after its next wait."""
    return TotalTimeoutError("The stream did not finish within its time limit.").advise(MORE_TIME)
