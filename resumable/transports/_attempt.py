"""One request's hold on a socket, from the name lookup until the connection is given back.

The rule: an abort reaches the socket only while this request owns it.
"""

from __future__ import annotations

import math
import time
from contextvars import ContextVar

from urllib3 import BaseHTTPResponse

from resumable.transports.base import Abort

STALE_SECONDS = 1.0
"""A stale connection fails within a round trip. A server that takes longer was at work."""

current_attempt: ContextVar[Attempt] = ContextVar("current_attempt")
"""Tells a pool which request it serves, since neither library passes our objects down to it."""


class Attempt:
    """What the pool, the connection and the transport know about one call of `send`.

    In a `with` block it is the current attempt, and leaves nothing open if that fails.
    """

    def __init__(self, abort: Abort, new_connection: bool = False) -> None:
        self.abort = abort
        self.new_connection = new_connection
        self.watched = False
        """Our hooks see the connection. They do not under a mock, or some callers' adapters."""
        self.sent = False
        self.reused_at = -math.inf
        """When it took a connection that had been idle, until the server answers on that."""
        self.response: BaseHTTPResponse | None = None

    @property
    def refused(self) -> bool:
        """Surely no byte of the request was sent."""
        return self.watched and not self.sent

    @property
    def may_be_stale(self) -> bool:
        """Whether a failure now is likely that of a connection which the server had given up."""
        return time.monotonic() - self.reused_at < STALE_SECONDS

    def __enter__(self) -> None:
        self._token = current_attempt.set(self)

    def __exit__(self, failure: object, *_: object) -> None:
        response, self.response = self.response, None
        current_attempt.reset(self._token)
        if failure:
            self.abort.on_fire(None)
            if response is not None:
                response.close()
                response.release_conn()
