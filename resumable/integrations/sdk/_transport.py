"""A transport on an SDK's client, so that reconnects use its pool, proxy, TLS and hooks."""

from __future__ import annotations

import math
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from resumable._core.call import shared_transport
from resumable._core.watchdog import Alarm
from resumable.errors import TransportError
from resumable.integrations.sdk._h11 import ChunkedBody, bar_from_pool
from resumable.integrations.sdk._library import mixed
from resumable.transports import _sockets as sockets
from resumable.transports._compression import INFLATED, inflate
from resumable.transports._failures import is_bad_certificate
from resumable.transports.base import DRAIN_SECONDS, Abort, Response, Transport
from resumable.wire.messages import Headers, Request, content_coding, public_url

if TYPE_CHECKING:
    import httpx2


@dataclass(repr=False, eq=False)
class HttpxTransport(Transport):
    """`send_directly` is a client's `send`, with `stream=True`. Requests get the `extensions`."""

    httpx: Any
    send_directly: Callable[[httpx2.Request], httpx2.Response]
    extensions: Mapping[str, Any] = field(default_factory=dict)

    @property
    def network_errors(self) -> tuple[type[Exception], ...]:
        """Both libraries let some of `ssl`'s errors through as they are."""
        return self.httpx.RequestError, OSError

    def send(self, request: Request, abort: Abort) -> Response:
        if request.foreign:  # The client's auth, hooks and cookies are for its own endpoint.
            return shared_transport().send(request, abort)
        outgoing = self.build(request)
        try:
            with self.headers_within(outgoing, request.timeout[1] or math.inf):
                opened = self.exchange(outgoing, abort)
            response = HttpxResponse(self, opened, abort)
        except self.network_errors as exc:
            raise self.send_failure(exc, outgoing) from None
        # For an SDK's call, the client has followed all the redirects that the caller allows.
        if self.extensions and 300 <= response.status < 400:
            response.headers = response.headers.merge({"Location": None})
        return response

    def build(self, request: Request) -> httpx2.Request:
        connect, read = request.timeout
        # The SDK's timeouts stay one shared dict: Anthropic's changes it once the stream is open.
        timeout = {"connect": connect, "read": read, "write": read, "pool": read}
        url, host = _parsed(self.httpx, request.url)
        # Given a stream, the library adds no headers, which saves it half of its work.
        body, fields = request.body or b"", request.headers
        if body or request.method == "POST":
            fields = fields.merge({"Content-Length": str(len(body))})
        headers = [(name.encode(), value.encode()) for name, value in fields.items()]
        built: httpx2.Request = self.httpx.Request(
            request.method,
            url,
            headers=headers if "Host" in request.headers else host + headers,
            stream=self.httpx.ByteStream(body),
            extensions={"timeout": timeout, **self.extensions},
        )
        built.read()
        return built

    def exchange(self, outgoing: httpx2.Request, abort: Abort) -> httpx2.Response:
        """Send on another thread, since there is no socket to shut down before the headers."""
        try:
            return sockets.open_unless_aborted(lambda: self.send_directly(outgoing), abort)
        except ConnectionAbortedError:
            if not abort.fired:
                raise
            raise self.timeout(outgoing) from None

    @contextmanager
    def headers_within(self, outgoing: httpx2.Request, seconds: float) -> Iterator[None]:
        """No abort reaches a blocking client's wait for headers, so that must end by itself."""
        timeouts = outgoing.extensions.setdefault("timeout", {})
        read = timeouts.get("read")
        if seconds < (read or math.inf):
            timeouts["read"] = seconds
        try:
            yield
        finally:
            timeouts["read"] = read  # The library looks this up again for the body.

    def timeout(self, outgoing: httpx2.Request) -> Any:
        """The library's error for a request that was aborted."""
        return self.httpx.ReadTimeout("No response came in time.", request=outgoing)

    def watch(self, response: httpx2.Response, abort: Abort) -> bool:
        """Let the abort wake a read of this response, and say whether it can."""
        if sock := own_socket(response):
            response.stream = mixed(_Watched, self.httpx.SyncByteStream)(response.stream, abort)
            sockets.shut_down_on_abort(sock, abort)
            sockets.keep_alive(sock)
        return bool(sock)

    def send_failure(self, exc: Exception, outgoing: httpx2.Request) -> TransportError:
        httpx = self.httpx
        unsent = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
        # An auth flow or a redirect may have sent another request before the one that failed.
        refused = isinstance(exc, unsent) and exc.request is outgoing
        return self.failure(f"No response from {public_url(str(outgoing.url))}", exc, refused)

    def failure(self, what: str, exc: Exception, refused: bool = False) -> TransportError:
        """The library's own messages may quote a header's value, so only the type is named."""
        httpx, bad_certificate = self.httpx, is_bad_certificate(exc)
        why = "the certificate was not accepted" if bad_certificate else type(exc).__name__
        permanent = isinstance(exc, httpx.UnsupportedProtocol | httpx.TooManyRedirects)
        return TransportError(
            f"{what}: {why}.",
            transient=not (bad_certificate or permanent),
            refused=refused,
            timed_out=isinstance(exc, httpx.TimeoutException | TimeoutError),
        )


class HttpxResponse(Response):
    """An open response of the transport's library."""

    def __init__(self, transport: HttpxTransport, response: httpx2.Response, abort: Abort) -> None:
        self.status = response.status_code
        self.headers = Headers(response.headers.multi_items())
        sent = response.request
        self.sent = Request(sent.method, str(sent.url), Headers(sent.headers.multi_items()))
        self._response = response
        self._abort = abort
        self._pieces: Iterator[bytes] | None = None
        self._transport = transport
        self._chunked = ChunkedBody(response)
        self._wakes = transport.watch(response, abort)

    def read(self, decode: bool = True) -> bytes:
        self._pieces = self._pieces or self._body(decode)
        try:
            return next(filter(None, self._pieces), b"")
        except self._transport.network_errors as exc:
            raise self._transport.failure("The body broke off", exc) from None

    def close(self) -> None:
        self._response.close()

    def finish(self) -> None:
        if self._wakes and not self._response.is_closed:
            # The library fixes a body's timeout before its first read.
            deadline = time.monotonic() + DRAIN_SECONDS
            alarm = None if self._chunked.has_ended else Alarm(deadline, self._abort.fire)
            with suppress(TransportError):
                while self.read() and not self._abort.fired:
                    pass
            if alarm:
                alarm.stop()
        self.close()

    def _body(self, decode: bool) -> Iterator[bytes]:
        response = self._response
        coding = content_coding(self.headers) if decode else ""
        if response.is_closed or coding not in ("", *INFLATED):
            return response.iter_bytes()  # A hook or a mock may have read all of it.
        pieces = self._chunked.pieces()
        return inflate(pieces, coding) if coding else pieces


@dataclass(eq=False)
class _Watched:
    """Takes the socket from the abort before it goes back to the pool."""

    _stream: httpx2.SyncByteStream
    _abort: Abort

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._stream)

    def close(self) -> None:
        abort, self._abort = self._abort, Abort()  # By a second close the connection is another's.
        abort.on_fire(None)
        if abort.fired:  # Another thread could take it before the pool finds it shut down.
            bar_from_pool(self._stream)
        self._stream.close()


@lru_cache(128)
def _parsed(httpx: Any, url: str) -> tuple[Any, list[tuple[bytes, bytes]]]:
    """The library's URL, and its `Host` header. It is slow to work those out."""
    request = httpx.Request("GET", url)
    return request.url, request.headers.raw


def own_socket(response: httpx2.Response) -> socket.socket | None:
    """The response's socket, unless it carries other requests too, as it does under HTTP/2."""
    network = response.extensions.get("network_stream")
    if not network or response.is_closed or not response.http_version.startswith("HTTP/1"):
        return None
    sock: socket.socket | None = network.get_extra_info("socket")
    return sock
