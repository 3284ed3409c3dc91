"""Every use of a private API of urllib3, requests or `http.client`.

Each one fails soft. Where a hook is missing, as under urllib3-future or vcrpy, the library's own
behaviour stays in place: the stream is still read, and only what the hook adds is lost.
"""

from __future__ import annotations

import http.client
import io
import math
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import urllib3.response
from urllib3 import BaseHTTPResponse, PoolManager
from urllib3.exceptions import EmptyPoolError
from urllib3.util import ssl_

from resumable._windows import WINDOWS
from resumable.transports import _sockets as sockets
from resumable.transports._attempt import Attempt, current_attempt
from resumable.transports._environment import tls_context
from resumable.transports._sockets import NO_WAIT, TLS_RECORD, with_backlog
from resumable.transports.base import Abort
from resumable.wire.chunks import ChunkDecoder

if TYPE_CHECKING:
    from urllib3 import HTTPConnectionPool as _Pool
    from urllib3.connection import HTTPConnection as _Connection
else:
    # The mixins name no real base, since a mock may stand in for it while we are imported.
    _Pool = _Connection = object

READ_SIZE = 120 * 1024
"""Room for a 64 KiB chunk, and less than the size at which `malloc` asks the system each time."""
LARGE_READ_SIZE = 1024 * 1024
"""For a body that is known to be larger. Each read allocates its full size first."""
MAX_INTERIM_RESPONSES = 99
"""Newer releases of `http.client` stop at the next one, and this makes all of them agree."""
_TLS_SETTINGS = (
    *("ssl_context", "ssl_version", "ssl_minimum_version", "ssl_maximum_version"),
    *("cert_file", "key_file", "ca_cert_data", "assert_hostname", "assert_fingerprint"),
)
"""A connection that has one of these needs a TLS context of its own."""


class TooManyParts(http.client.HTTPException):
    """Too many interim responses, which `http.client` would skip for ever."""


class _WholeLines(io.BufferedReader):
    """Refuses a line that was cut short.

    `http.client` takes a close for the end of the headers, and what a cut leaves of a padded chunk
    size such as `00a0` for the end of the body.
    """

    def readline(self, size: int | None = -1, /) -> bytes:
        line = io.BufferedReader.readline(self, size)
        if line[-1:] != b"\n" and len(line) != size:
            raise http.client.RemoteDisconnected("The server closed the connection early")
        return line


class StrictResponse(http.client.HTTPResponse):
    """Notices a cut in any line, and skips interim responses."""

    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        raw: Any = self.fp.detach()
        if type(raw) is socket.SocketIO:  # It only passes each read on, which a live feed feels.
            vars(raw)["readinto"] = sock.recv_into
        self.fp = _WholeLines(raw, TLS_RECORD)
        self._statuses = 0
        self._socket = sock

    def begin(self) -> None:
        super().begin()
        if (self.length or 0) > LARGE_READ_SIZE and "readinto" in vars(self.fp.raw):
            vars(self.fp.raw)["readinto"] = partial(sockets.gather, self._socket)

    def _read_status(self) -> tuple[str, int, str]:
        version, status, reason = super()._read_status()  # type: ignore[misc]
        self._statuses += 1
        if attempt := current_attempt.get(None):
            attempt.reused_at = -math.inf
        if self._statuses > MAX_INTERIM_RESPONSES and status < 200:
            raise TooManyParts(f"more than {MAX_INTERIM_RESPONSES} interim responses")
        # Only 100 is skipped, so "103 Early Hints" would pass for the final response.
        return version, 100 if 102 <= status < 200 else status, reason


class _WatchedConnection(_Connection):
    """Tells its attempt when it starts to send, and lets an abort reach its socket."""

    response_class = StrictResponse
    attempt: Attempt
    query = ""
    _while_connecting: ExitStack

    def connect(self) -> None:
        _follow_gevent()
        if WINDOWS:  # Nothing wakes a TLS handshake there.
            sockets.open_unless_aborted(self._connected, self.attempt.abort)
        else:
            self._connected()
        sockets.shut_down_on_abort(self.sock, self.attempt.abort)

    def _connected(self) -> _WatchedConnection:
        with ExitStack() as self._while_connecting:
            self._share_tls_context()
            super().connect()
        return self

    def _share_tls_context(self) -> None:
        """To load a CA bundle takes ten times the CPU of a short call, so that is done once."""
        own = vars(self)
        usual = own.get("cert_reqs") in (ssl.CERT_REQUIRED, "CERT_REQUIRED") and all(
            own.get(name, "missing") is None for name in _TLS_SETTINGS
        )
        if not usual or ssl_.IS_PYOPENSSL or (self.proxy and self.proxy.scheme == "https"):
            return
        trusted = {name: own[name] for name in ("ca_certs", "ca_cert_dir")}
        context = tls_context(*trusted.values())
        self._while_connecting.callback(own.update, trusted, ssl_context=None)
        own.update(dict.fromkeys(trusted), ssl_context=context)

    def _new_conn(self) -> socket.socket:
        if WINDOWS:
            sockets.keep_alive(sock := super()._new_conn(), self.socket_options)
            return sock
        abort = self.attempt.abort
        sock = sockets.open_unless_aborted(super()._new_conn, abort)
        sockets.keep_alive(sock, self.socket_options)
        # The TLS handshake takes the descriptor away from `sock`, so watch a duplicate till then.
        duplicate = socket.socket(fileno=socket.dup(sock.fileno()))
        duplicate.settimeout(sock.gettimeout())  # The two share their blocking mode.
        self._while_connecting.enter_context(duplicate)
        self._while_connecting.callback(abort.on_fire, None)
        sockets.shut_down_on_abort(duplicate, abort)
        return sock

    def putrequest(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        super().putrequest(method, url + self.query, *args, **kwargs)

    def endheaders(self, *args: Any, **kwargs: Any) -> None:
        # This is the last moment at which nothing of the request has been sent.
        if self.sock is None:
            self.connect()
        else:
            sockets.shut_down_on_abort(self.sock, self.attempt.abort)
        sockets.raise_if_aborted(self.attempt.abort)
        self.attempt.sent = True
        super().endheaders(*args, **kwargs)


class _WatchedPool(_Pool):
    """Ties each connection to the current attempt for as long as it is out of the pool."""

    def _get_conn(self, timeout: float | None = None) -> Any:
        # A caller's adapter may send from a thread of its own, where there is no attempt.
        attempt = current_attempt.get(None) or Attempt(Abort())
        attempt.watched = True
        connection: Any = None
        while connection is None:
            try:
                # A pool with `block=True` waits for a free connection, and nothing can wake it.
                connection = super()._get_conn(timeout=0.05)
            except EmptyPoolError:
                # After any other error, urllib3 would give back a place that it never took.
                if attempt.abort.fired:
                    raise
        # This is decided for each connection, because mocks come and go while a pool lives.
        if not isinstance(connection, _WatchedConnection) and _can_watch(type(connection)):
            connection.__class__ = _mixed(_WatchedConnection, connection.__class__)
        attempt.watched = isinstance(connection, _WatchedConnection)
        if attempt.watched:
            connection.attempt = attempt
            if attempt.new_connection and not attempt.sent:  # A login may take several requests.
                connection.close()
            attempt.reused_at = time.monotonic() if connection.sock else -math.inf
        return connection

    def _put_conn(self, conn: Any) -> None:
        if isinstance(conn, _WatchedConnection) and (attempt := vars(conn).pop("attempt", None)):
            attempt.abort.on_fire(None)
            if attempt.abort.fired:
                conn.close()
        super()._put_conn(conn)

    def _make_request(self, conn: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(conn, _WatchedConnection):
            return super()._make_request(conn, method, url, *args, **kwargs)
        # urllib3 logs the URL that it is given, so the connection adds the query afterwards.
        path = url.partition("?")[0]
        conn.query = url[len(path) :]
        attempt = conn.attempt
        attempt.response = super()._make_request(conn, method, path, *args, **kwargs)
        return attempt.response


def watched_pool(pool: Any) -> Any:
    """This pool class with our hooks, if it can take them. It may be a SOCKS one, or a caller's."""
    on_http_client = any(base.__module__ == "http.client" for base in pool.ConnectionCls.__mro__)
    has_hooks = all(hasattr(pool, name) for name in ("_get_conn", "_put_conn", "_make_request"))
    return _mixed(_WatchedPool, pool) if on_http_client and has_hooks else pool


def _follow_gevent() -> None:
    """Let urllib3 make TLS connections although gevent patched `ssl` after it was imported.

    gunicorn does that under `--preload`. The class that urllib3 holds then recurses without end.
    """
    theirs = getattr(ssl_, "SSLContext", object)
    if ssl.SSLContext.__module__.startswith("gevent") and theirs.__module__ == "ssl":
        vars(ssl_)["SSLContext"] = ssl.SSLContext


def _can_watch(connection: type) -> bool:
    """Whether `http.client` does the sending for this class."""
    senders = [base.__module__ for base in connection.__mro__ if "endheaders" in vars(base)]
    return senders == ["http.client"] and hasattr(connection, "_new_conn")


@cache
def _mixed(mixin: type, base: type) -> type:
    return base if issubclass(base, mixin) else type(base.__name__, (mixin, base), {})


def host_limit(manager: PoolManager) -> int | None:
    """The number of hosts for which the manager keeps a pool."""
    return getattr(manager.pools, "_maxsize", None)


def close_pools(manager: PoolManager) -> None:
    """Close idle connections now. `clear` alone leaves that to the garbage collector."""
    kept, pools = manager.pools, []
    if hasattr(kept, "keys") and hasattr(kept, "lock"):
        with kept.lock:
            pools = [kept[key] for key in kept.keys()]  # noqa: SIM118 (not iterable)
    manager.clear()
    for pool in pools:
        pool.close()


def has_proxy(manager: PoolManager) -> bool:
    """Whether the manager was made for an HTTP or SOCKS proxy."""
    return manager.proxy is not None or "_socks_options" in manager.connection_pool_kw


def socket_of(raw: Any) -> Any:
    """The socket beneath urllib3's response. Under `Connection: close` only the body holds it."""
    body = getattr(getattr(getattr(raw, "_fp", None), "fp", None), "raw", None)
    return getattr(getattr(raw, "connection", None), "sock", None) or getattr(body, "_sock", None)


def chunks_beneath(raw: BaseHTTPResponse) -> tuple[ChunkDecoder | None, Iterator[bytes]]:
    """A decoder and the bytes for it, if the body is chunked and can be read beneath urllib3."""
    parser: Any = getattr(raw, "_fp", None)
    usual = type(parser).__module__ in (__name__, "http.client", "botocore.awsrequest")
    if not (usual and parser.chunked and parser.fp and raw.length_remaining is None):
        return None, iter(())
    decoder = ChunkDecoder(0 if parser.chunk_left is None else parser.chunk_left + 2)
    return decoder, arrivals(socket_of(raw), parser.fp.read1)


def arrivals(sock: Any, read: Callable[[int], bytes]) -> Iterator[bytes]:
    """A socket's bytes, as they come. At a close they stop, or are empty."""
    yield read(READ_SIZE)  # This takes all that a buffer above the socket holds.
    while type(sock).__module__ != "ssl":
        yield read(READ_SIZE)
    # The layers above OpenSSL only pass each read on, which a live feed feels.
    with suppress(ssl.SSLEOFError):
        while tls := sock._sslobj:
            began = perf_counter()
            record = tls.read(TLS_RECORD)
            is_live = len(record) < TLS_RECORD and perf_counter() - began > NO_WAIT
            yield record if is_live else with_backlog(sock, record, tls.read)


def give_back(raw: Any) -> None:
    """Return the connection to its pool, since the body was read to its end beneath urllib3."""
    raw._fp.close()
    raw.release_conn()


def decoder_for(coding: str) -> tuple[Any, Callable[[], bool]] | None:
    """urllib3's decoder for brotli or zstd, and a function that says if its stream has ended."""
    name = {"br": "BrotliDecoder", "zstd": "ZstdDecoder"}.get(coding, "")
    kind: Any = getattr(urllib3.response, name, None)
    if not hasattr(kind, "has_unconsumed_tail"):
        return None
    decoder = kind()
    state = getattr(decoder, "_obj", None)
    # Brotli can limit its output only from version 1.2, which also added this method.
    if hasattr(state, "can_accept_more_data"):
        return decoder, lambda: decoder._obj.is_finished()
    return (decoder, lambda: decoder._obj.eof) if hasattr(state, "eof") else None


def was_read(response: Any) -> bool:
    """Whether a hook or a cache has read the body of this `requests.Response`."""
    return getattr(response, "_content", False) is not False
