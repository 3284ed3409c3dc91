"""The interface that a transport implements."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

from resumable.errors import StreamError, TransportError
from resumable.wire.messages import Headers, Request

DRAIN_SECONDS = 0.05
"""How long `Response.finish` may wait for the end of a body."""


class StaleError(TransportError):
    """A pooled connection closed as soon as it was used, so a new one will probably work."""


class Abort:
    """Lets another thread wake the one that is blocked on a request.

    Example:
        >>> abort.on_fire(lambda: sock.shutdown(socket.SHUT_RDWR))
        >>> data = sock.recv(65536)  # Returns when another thread calls `abort.fire()`.
    """

    def __init__(self) -> None:
        # The lock is reentrant, because a signal handler may call `fire` while we hold it.
        self._lock = threading.RLock()
        self._wake: Callable[[], object] | None = None
        self._pid = 0
        self.fired = False

    def on_fire(self, wake: Callable[[], object] | None) -> None:
        """Say how to wake the blocked thread, typically by shutting its socket down.

        `wake` runs on the aborting thread, or at once if that is past. It must not block or
        raise. Pass `None` before the connection goes back to a pool.
        """
        with self._lock:
            self._wake, self._pid = wake, os.getpid()
            if wake and self.fired:
                wake()

    def fire(self) -> None:
        """Abort the request. Safe from any thread, any number of times."""
        with self._lock:
            self.fired = True
            # A forked child shares the socket, and shutting it down would cut the parent too.
            if self._wake and self._pid == os.getpid():
                self._wake()


class Response(ABC):
    """A response whose headers have arrived. One thread at a time uses it.

    A subclass sets `status` and `headers`, and implements `read` and `close`.

    Example:
        >>> with contextlib.closing(transport.send(Request("GET", url), Abort())) as response:
        ...     body = b"".join(iter(response.read, b""))
    """

    status: int
    headers: Headers
    sent: Request | None = None
    """The request as it went out, if the transport added credentials: errors then omit them."""
    keeps_cookies = False
    """The transport stores this response's cookies, and will send them back by itself."""

    @abstractmethod
    def read(self, decode: bool = True) -> bytes:
        """Return what has arrived, waiting only if nothing has, and `b""` at the end.

        `decode` undoes the `Content-Encoding`, and is the same for every read of a response.
        Raise `TransportError` if the body breaks. Whatever is returned after an abort is ignored.
        """

    @abstractmethod
    def close(self) -> None:
        """Let go of the connection, without blocking. May be called twice."""

    def finish(self) -> None:
        """The stream is complete: close, but keep the connection if the body ends in a moment."""
        self.close()


class Transport(ABC):
    """Sends one request. It never retries or follows a redirect, and serves many threads.

    A subclass implements `send`. `resumable.testing.transport_contract` checks it.

    Example:
        >>> class Logged(RequestsTransport):
        ...     def send(self, request, abort):
        ...         print(request)
        ...         return super().send(request, abort)
        >>> stream = resumable.events(url, transport=Logged())
    """

    @abstractmethod
    def send(self, request: Request, abort: Abort) -> Response:
        """Return once the headers have arrived, whatever the status.

        Send header values as UTF-8, and add no credentials if `request.foreign` is set. If
        `request.new_connection` is set, avoid a pooled connection.

        Args:
            request: What to send.
            abort: Tell it how to wake this thread, here and in `Response.read`.

        Raises:
            TransportError: On any failure, with `refused=True` if no byte of the request was sent,
                `timed_out=True` after a timeout, and `transient=False` for a bad certificate.
        """

    def login_at(self, host: str) -> str | None:
        """The `Authorization` that the user keeps for this very host, where a redirect has led."""
        return None

    def close(self) -> None:  # noqa: B027 (optional)
        """Close idle connections."""


def send_past_stale(
    transport: Transport, request: Request, abort: Abort, *, repeatable: bool
) -> Response:
    """A stale connection is no failure of the server, so try a new one if that does no harm."""
    try:
        return transport.send(request, abort)
    except StaleError as error:
        if abort.fired or not (repeatable or error.refused):
            raise
        unsent = error.refused
    try:
        return transport.send(replace(request, new_connection=True), abort)
    except StreamError as error:
        error.refused = error.refused and unsent
        raise
