"""An HTTP/1.1 server for tests, which can misbehave in every way that a network does."""

from __future__ import annotations

import itertools
import socket
import ssl
from collections.abc import Callable

from resumable.testing._exchange import Exchange, read_requests
from resumable.testing._listener import Listener
from resumable.wire.messages import Request

__all__ = ["Exchange", "Handler", "LoopbackServer"]

Handler = Callable[[Exchange], object]


class LoopbackServer(Listener):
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

    requests: list[Request]
    """Every request received, in order."""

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
        super().__init__(port=port, tls=tls)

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
