"""The HTTP server of `resumable gateway`: h11, and a thread for each connection.

A client must be able to tell a broken response from a whole one, which general servers do not
ensure. Three rules do:

- A chunked response never says `Connection: close` unasked. Node 20's `fetch` would then take any
  close for the body's end.
- A response that fails is closed without its last chunk.
- A response that only a close can end is reset if it fails, or if this process is killed.

There is no pool of threads to run out, so the application's own limit decides who is refused.
"""

from __future__ import annotations

import gc
import logging
import re
import socket
import socketserver
import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import formatdate
from typing import Any
from urllib.parse import unquote

import h11

from resumable._windows import WINDOWS
from resumable.server._http import UNDERSCORED, Refusal
from resumable.server._resets import reset_on_close
from resumable.server.gateway._upstream import App
from resumable.transports._sockets import make_wakeable, shut_down
from resumable.wire.messages import UNFRAMED

log = logging.getLogger("resumable.server")

TIMEOUT = 120.0
"""Seconds for which a client may send or take nothing. Load balancers idle out sooner."""
MAX_HEAD_BYTES = 256 * 1024
DISCARD_SECONDS = 2.0
_NO_THREAD = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"


class GatewayServer(socketserver.ThreadingTCPServer):
    """Serves a WSGI application. Past `max_connections`, the longest idle one is closed."""

    daemon_threads = True
    allow_reuse_address = not WINDOWS  # There it would let two servers listen on one port.
    request_queue_size = socket.SOMAXCONN

    def __init__(self, app: App, host: str, port: int, max_connections: int) -> None:
        self.app = app
        self.idle: dict[socket.socket, None] = {}
        """The connections that are waiting for a request, the one that has waited longest first."""
        self._open: set[socket.socket] = set()
        self._max_connections = max_connections
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Connection)

    def process_request(self, request: Any, client_address: Any) -> None:
        if len(self._open) >= self._max_connections and (idle := list(self.idle)):
            self.idle.pop(idle[0], None)
            shut_down(idle[0])
        make_wakeable(request)
        self._open.add(request)
        try:
            super().process_request(request, client_address)
        except RuntimeError:
            with suppress(OSError):
                request.settimeout(0.1)
                request.sendall(_NO_THREAD)
                request.recv(1 << 20)  # Closing with unread data would reset the connection.
            self.shutdown_request(request)

    def shutdown_request(self, request: Any) -> None:
        # The base class first sends a FIN, which would pass for the end of an unframed body.
        self._open.discard(request)
        self.idle.pop(request, None)
        request.close()


def shorten_pauses() -> None:
    """For a process that only serves. Each garbage collection holds up every stream at once."""
    gc.freeze()
    gc.set_threshold(100_000)  # More objects than 200 streams hold.


class _Connection(socketserver.BaseRequestHandler):
    """Answers the requests of one connection in turn. It is also their `wsgi.input`."""

    server: GatewayServer
    request: socket.socket
    _unsent = b""

    def handle(self) -> None:
        self._http = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        with suppress(OSError, h11.RemoteProtocolError):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._answer_next():
                self._http.start_next_cycle()

    def _answer_next(self) -> bool:
        """Answer one request, and return whether the connection can take another."""
        self.request.settimeout(TIMEOUT)
        self._body = bytearray()
        try:
            self.server.idle[self.request] = None
            request = self._receive()
            self.server.idle.pop(self.request, None)
            if not isinstance(request, h11.Request):
                return False
            # A proxy before us may have gone by the other one, and see another next request.
            framed_twice = {b"content-length", b"transfer-encoding"} <= dict(request.headers).keys()
            self._run(self.server.app, self._environ(request), last=framed_twice)
        except OSError:
            raise
        except Exception as error:
            refusal = Refusal(400, "bad_request", "The request is not valid HTTP.")
            if not isinstance(error, h11.RemoteProtocolError):
                log.exception("A request failed.")
                refusal = Refusal(500, "internal_error", "The gateway failed.")
            if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                self._run(refusal.response, {"REQUEST_METHOD": "GET"})
            return False
        self._discard_body()
        return self._http.our_state is self._http.their_state is h11.DONE

    def _run(self, app: App, environ: dict[str, Any], *, last: bool = False) -> None:
        started: list[Any] = []
        body = app(environ, lambda *arguments: started.extend(arguments))
        try:
            head = _head(*started, body=body, last=last)
            self._respond(head, () if environ["REQUEST_METHOD"] == "HEAD" else body)
        finally:
            if close := getattr(body, "close", None):
                close()

    def _respond(self, head: h11.Response, body: Iterable[bytes]) -> None:
        http, names = self._http, {name.decode() for name, _ in head.headers}
        if UNFRAMED.lower() in names:
            http.their_http_version = b"1.0"  # h11 then leaves the body unframed.
        ends_at_close = http.their_http_version != b"1.1"
        self._chunked = not (ends_at_close or "content-length" in names)
        reset_on_close(self.request, ends_at_close)
        self._send(http.send(head))
        if push_to := getattr(body, "push_to", None):
            push_to(self._push)
        for chunk in filter(None, body):
            self._send(self._framed(chunk))
        self._send(http.send(h11.EndOfMessage()))
        reset_on_close(self.request, False)
        if http.our_state is h11.MUST_CLOSE:
            self.request.shutdown(socket.SHUT_WR)

    def _framed(self, chunk: bytes) -> bytes:
        if self._chunked:  # h11 keeps no count of chunks, and would triple their cost.
            return b"%x\r\n%b\r\n" % (len(chunk), chunk)
        return self._http.send(h11.Data(chunk))

    def _send(self, data: bytes) -> None:
        """Wait until this is sent. The socket is left non-blocking, for `_push`."""
        data, self._unsent = self._unsent + data, b""
        self.request.settimeout(TIMEOUT)
        self.request.sendall(data)
        self.request.setblocking(False)

    def _push(self, chunk: bytes) -> bool:
        """The body's `Sink`. Another thread calls it, while ours waits for the next chunk."""
        data = self._framed(chunk)
        try:
            self._unsent = data[self.request.send(data) :]
        except OSError:  # If the reader has left, our own thread's `_send` finds that too.
            self._unsent = data
        return not self._unsent

    def read(self, size: int) -> bytes:
        """Up to so many bytes of the request's body. There are fewer only at its end."""
        if self._http.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[])
            self.request.sendall(self._http.send(go_on))
        while len(self._body) < size and self._http.their_state is h11.SEND_BODY:
            if isinstance(event := self._receive(), h11.Data):
                self._body += event.data
        taken, self._body = self._body[:size], self._body[size:]
        return bytes(taken)

    def _discard_body(self) -> None:
        """A client that is still sending would get a reset in place of its response."""
        deadline = time.monotonic() + DISCARD_SECONDS
        self.request.settimeout(DISCARD_SECONDS)
        while self._http.their_state is h11.SEND_BODY and time.monotonic() < deadline:
            self._receive()

    def _receive(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.request.recv(64 * 1024))
        return event

    def _environ(self, request: h11.Request) -> dict[str, Any]:
        target = request.target.decode("latin-1")
        if not target.startswith("/"):  # The absolute form, whose host is not ours to honour.
            if not (absolute := re.fullmatch(r"https?://[^/?]*(/.*)", target)):
                raise h11.RemoteProtocolError("The target is not a path.")
            target = absolute[1]
        path, _, query = target.partition("?")
        environ: dict[str, Any] = {UNDERSCORED: {}}
        for name, value in request.headers:
            key, text = name.decode(), value.decode("latin-1")
            if "_" in key:
                fields = environ[UNDERSCORED]
            else:
                fields, key = environ, key.upper().replace("-", "_")
                key = key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
            separator = "; " if name == b"cookie" else ", "
            fields[key] = fields[key] + separator + text if key in fields else text
        if "HTTP_TRANSFER_ENCODING" in environ:
            environ.pop("CONTENT_LENGTH", None)
        return environ | {
            "REQUEST_METHOD": request.method.decode(),
            "RAW_URI": target,
            "PATH_INFO": unquote(path, "latin-1"),
            "QUERY_STRING": query,
            "SERVER_PROTOCOL": f"HTTP/{request.http_version.decode()}",
            "wsgi.input": self,
            "wsgi.input_terminated": True,
        }


def _head(
    status: str, headers: list[tuple[str, str]], *, body: Iterable[bytes], last: bool
) -> h11.Response:
    code, _, reason = status.partition(" ")
    headers = [*headers, ("Date", formatdate(usegmt=True))]
    if isinstance(body, list) and code != "204":
        headers.append(("Content-Length", str(sum(map(len, body)))))
        last = last or code == "503"  # On a new connection, the retry may reach another gateway.
    if last:
        headers.append(("Connection", "close"))
    fields = [(name.encode(), value.strip().encode("latin-1")) for name, value in headers]
    return h11.Response(status_code=int(code), reason=reason, headers=fields)
