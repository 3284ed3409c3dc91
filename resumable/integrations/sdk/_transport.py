"""A transport on httpx2, so that reconnects use the SDK's own pool, proxy, TLS and hooks."""

from __future__ import annotations

import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import httpx2

from resumable._core.call import default_transport
from resumable.errors import TransportError
from resumable.transports import _sockets as sockets
from resumable.transports._compression import INFLATED, inflate
from resumable.transports.base import DRAIN_SECONDS, Abort, Response, Transport
from resumable.wire.messages import Headers, Request, content_coding, public_url

Send = Callable[[httpx2.Request], httpx2.Response]

_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
_PERMANENT = (httpx2.UnsupportedProtocol, httpx2.TooManyRedirects)
NETWORK_ERRORS = (httpx2.RequestError, OSError)
"""httpx2 lets some of `ssl`'s errors through as they are."""


class Httpx2Transport(Transport):
    """`send` is an `httpx2.Client`'s, with `stream=True`. Each request gets the `extensions`."""

    def __init__(self, send: Send, extensions: Mapping[str, Any] | None = None) -> None:
        self.send_directly = send
        self._extensions = extensions or {}

    def send(self, request: Request, abort: Abort) -> Response:
        if request.foreign:  # The client's auth, hooks and cookies are for its own endpoint.
            return _bare_transport().send(request, abort)
        outgoing = self.build(request)
        try:
            response = Httpx2Response(self.exchange(outgoing, abort), abort)
        except NETWORK_ERRORS as exc:
            raise send_failure(exc, outgoing) from None
        # For an SDK's call, httpx2 has followed all the redirects that the caller allows.
        if self._extensions and 300 <= response.status < 400:
            response.headers = response.headers.merge({"Location": None})
        return response

    def build(self, request: Request) -> httpx2.Request:
        """Our request as one of httpx2's."""
        connect, read = request.timeout
        # The SDK's timeouts stay one shared dict: Anthropic's changes it once the stream is open.
        timeout = httpx2.Timeout(read, connect=connect).as_dict()
        return httpx2.Request(
            request.method,
            request.url,
            headers=[(name.encode(), value.encode()) for name, value in request.headers.items()],
            content=request.body,
            extensions={"timeout": timeout, **self._extensions},
        )

    def exchange(self, outgoing: httpx2.Request, abort: Abort) -> httpx2.Response:
        """Send on another thread, since httpx2 shows no socket to shut down before the headers."""
        try:
            return sockets.open_unless_aborted(lambda: self.send_directly(outgoing), abort)
        except ConnectionAbortedError:
            if not abort.fired:
                raise
            raise httpx2.ReadTimeout("No response came in time.", request=outgoing) from None


class Httpx2Response(Response):
    """An open `httpx2.Response`."""

    def __init__(self, response: httpx2.Response, abort: Abort) -> None:
        self.status = response.status_code
        self.headers = Headers(response.headers.multi_items())
        sent = response.request
        self.sent = Request(sent.method, str(sent.url), Headers(sent.headers.multi_items()))
        self._response = response
        self._abort = abort
        self._pieces: Iterator[bytes] | None = None
        self._socket = sock = _own_socket(response)
        if sock:
            assert isinstance(response.stream, httpx2.SyncByteStream)
            response.stream = _Watched(response.stream, abort)
            sockets.shut_down_on_abort(sock, abort)
            sockets.keep_alive(sock)

    def read(self, decode: bool = True) -> bytes:
        if self._pieces is None:
            self._pieces = self._body(decode)
        try:
            for piece in self._pieces:
                if piece:
                    return piece
        except NETWORK_ERRORS as exc:
            raise _failure("The body broke off", exc, refused=False) from None
        return b""

    def close(self) -> None:
        self._response.close()

    def finish(self) -> None:
        if self._socket and not self._response.is_closed:
            # httpx2 fixes a body's timeout before its first read.
            timer = threading.Timer(DRAIN_SECONDS, self._abort.fire)
            timer.daemon = True
            timer.start()
            with suppress(TransportError):
                while self.read() and not self._abort.fired:
                    pass
            timer.cancel()
        self.close()

    def _body(self, decode: bool) -> Iterator[bytes]:
        response = self._response
        coding = content_coding(self.headers) if decode else ""
        if response.is_closed or coding not in ("", *INFLATED):
            return response.iter_bytes()  # A hook or a mock may have read all of it.
        assert isinstance(response.stream, httpx2.SyncByteStream)
        return inflate(response.stream, coding) if coding else iter(response.stream)


class _Watched(httpx2.SyncByteStream):
    """Takes the socket from the abort before it goes back to the pool."""

    def __init__(self, stream: httpx2.SyncByteStream, abort: Abort) -> None:
        self._stream = stream
        self._abort = abort

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._stream)

    def close(self) -> None:
        self._abort.on_fire(None)
        self._stream.close()


def _own_socket(response: httpx2.Response) -> socket.socket | None:
    """The response's socket, unless it carries other requests too, as it does under HTTP/2."""
    network = response.extensions.get("network_stream")
    if not network or response.is_closed or not response.http_version.startswith("HTTP/1"):
        return None
    sock: socket.socket | None = network.get_extra_info("socket")
    return sock


_bare_transport = cache(default_transport)


def send_failure(exc: Exception, outgoing: httpx2.Request) -> TransportError:
    """Our error for a request that got no response."""
    # An auth flow or a redirect may have sent another request before the one that failed.
    refused = isinstance(exc, _UNSENT) and exc.request is outgoing
    return _failure(f"No response from {public_url(str(outgoing.url))}", exc, refused)


def _failure(what: str, exc: Exception, refused: bool) -> TransportError:
    """httpx2's own messages may quote a header's value, so only the type is named."""
    bad_certificate = _is_bad_certificate(exc)
    why = "the certificate was not accepted" if bad_certificate else type(exc).__name__
    return TransportError(
        f"{what}: {why}.",
        transient=not (bad_certificate or isinstance(exc, _PERMANENT)),
        refused=refused,
        timed_out=isinstance(exc, httpx2.TimeoutException | TimeoutError),
    )


def _is_bad_certificate(exc: Any) -> bool:
    if not isinstance(exc, BaseException):
        return False
    # httpcore2 keeps the error that it wraps as an argument.
    wrapped = map(_is_bad_certificate, (exc.__cause__, *exc.args))
    return isinstance(exc, ssl.SSLCertVerificationError) or any(wrapped)
