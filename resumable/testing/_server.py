"""An HTTP/1.1 server for tests, which can misbehave in every way that a network does."""

from __future__ import annotations

import itertools
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from resumable.testing._exchange import ClientGoneError, Exchange, read_requests
from resumable.transports._sockets import make_wakeable, shut_down
from resumable.wire.messages import Request

Handler = Callable[[Exchange], object]
_Self = TypeVar("_Self", bound="LoopbackServer")

_HANDLER_GRACE = 5.0
"""Seconds that `close` waits for handlers, so that one stuck on a lock cannot hang a test run."""


class LoopbackServer:
    """Calls `handler` for each request, on the connection's own thread.

    It serves at `.url` from the moment it is made until `close()`, or the end of its `with` block.

    Args:
        handler: A function of an `Exchange`. An exception in it drops its connection, and is raised
            again when the server closes.
        tls: A server-side context with a certificate for 127.0.0.1.
        port: The port to listen on. By default, a free one is chosen.
        record: Whether to keep `requests`. Turn it off for a long run.

    Example:
        def handler(exchange):
            exchange.start()
            exchange.send("data: one\\n\\n")
            exchange.cut()

        with LoopbackServer(handler) as server:
            requests.get(server.url, stream=True)
    """

    url: str
    port: int
    requests: list[Request]
    """Every request received, in order."""
    connections: int
    """How many connections were accepted."""

    def __init__(
        self,
        handler: Handler,
        tls: ssl.SSLContext | None = None,
        *,
        port: int = 0,
        record: bool = True,
    ) -> None:
        self.requests = []
        self._record = record
        self._numbers = itertools.count()
        self._handler = handler
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        self._socket.setblocking(False)
        self.port = self._socket.getsockname()[1]
        self.url = self._origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.connections = 0
        self._tls = tls
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._open: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
        self._failure: BaseException | None = None
        self._bell, self._ringer = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name=repr(self), daemon=True)
        self._acceptor.start()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._origin}>"

    def close(self) -> None:
        """Drop every connection, and raise the first exception that a handler raised."""
        if self._closing.is_set():
            return
        self._closing.set()
        self._ringer.send(b"!")
        self._acceptor.join()
        for own in (self._socket, self._bell, self._ringer):
            own.close()
        with self._lock:
            for connection in self._open:
                shut_down(connection)
        deadline = time.monotonic() + _HANDLER_GRACE
        for thread in self._threads:
            thread.join(deadline - time.monotonic())
        if self._failure:
            raise self._failure

    def _serve(self, connection: socket.socket) -> None:
        for request in read_requests(connection, self._origin):
            with self._lock:
                exchange = Exchange(connection, request, next(self._numbers), self._closing)
                if self._record:
                    self.requests.append(request)
            self._handler(exchange)
            exchange.end()
            if not exchange.reusable:
                return

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._bell, selectors.EVENT_READ)
            while selector.select() and not self._closing.is_set():
                with suppress(OSError):  # The client may have left already.
                    self._admit(self._socket.accept()[0])

    def _admit(self, connection: socket.socket) -> None:
        self.connections += 1
        connection.setblocking(True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        make_wakeable(connection)
        with self._lock:
            self._open.add(connection)
        thread = threading.Thread(
            target=self._run, args=(connection,), name=repr(self), daemon=True
        )
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _run(self, connection: socket.socket) -> None:
        try:
            self._serve(connection)
        except ClientGoneError:
            pass
        except BaseException as error:  # pytest's failures are not `Exception`s.
            self._failure = self._failure or error
        finally:
            with self._lock:
                self._open.remove(connection)
                connection.close()
