"""One request's hold on a socket, from the name lookup until the connection is given back.

The rule: an abort reaches the socket only while this request owns it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from urllib3 import BaseHTTPResponse

from resumable.transports.base import Abort

current_attempt: ContextVar[Attempt] = ContextVar("current_attempt")
"""Tells a pool which request it serves, since neither library passes our objects down to it."""


class Attempt:
    """What the pool, the connection and the transport know about one call of `send`."""

    def __init__(self, abort: Abort) -> None:
        self.abort = abort
        self.watched = False
        """Our hooks see the connection. They do not under a mock, or some callers' adapters."""
        self.sent = False
        self.response: BaseHTTPResponse | None = None

    @property
    def refused(self) -> bool:
        """Surely no byte of the request was sent."""
        return self.watched and not self.sent

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Make this the current attempt, and leave nothing open if it fails or is interrupted."""
        token = current_attempt.set(self)
        try:
            yield
        except BaseException:
            self.abort.on_fire(None)
            if self.response is not None:
                self.response.close()
                self.response.release_conn()
            raise
        finally:
            self.response = None
            current_attempt.reset(token)
