"""One request's hold on a socket, from the name lookup until the connection is given back.

The rule: an abort reaches the socket only while this request owns it.
"""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any

from urllib3 import BaseHTTPResponse

from resumable.transports.base import Abort, close_unwanted

current_attempt: ContextVar[Attempt] = ContextVar("current_attempt")
"""How a pool learns whom it serves: neither library passes anything of ours down to it."""


class Attempt:
    """What the pool, the connection and the transport know about one call of `send`."""

    def __init__(self, abort: Abort) -> None:
        self.abort = abort
        self.watched = False
        """One of our pools has the request. A caller's adapter may use none."""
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

    def check(self) -> None:
        """Raise if the request was aborted."""
        if self.abort.fired:
            raise ConnectionAbortedError("The request was aborted")

    def watch(self, sock: Any) -> None:
        """Let an abort wake whatever blocks on this socket."""
        # TLS inside a proxy's TLS, and pyOpenSSL, wrap the real socket.
        while not isinstance(sock, socket.socket):
            sock = sock.socket

        def wake() -> None:
            # `SSLSocket.shutdown` also drops the TLS layer, so that reads return ciphertext.
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

        self.abort.on_fire(wake)

    def dial(self, connect: Callable[[], socket.socket]) -> socket.socket:
        """Run `connect` on a thread that we can walk away from: nothing wakes a name lookup."""
        self.check()
        outcome: Future[socket.socket] = Future()
        # The one primitive that a signal handler may touch while its own thread waits on it.
        woken: SimpleQueue[object] = SimpleQueue()

        def run() -> None:
            try:
                outcome.set_result(connect())
            except Exception as exc:
                outcome.set_exception(exc)

        outcome.add_done_callback(lambda _: woken.put(None))
        self.abort.on_fire(lambda: woken.put(None))
        try:
            threading.Thread(target=run, name="resumable-connect", daemon=True).start()
            woken.get()
            self.check()
            return outcome.result()
        except BaseException:
            outcome.add_done_callback(close_unwanted)
            raise
