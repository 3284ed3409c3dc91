"""urllib3 pools whose connections report to the current attempt. Both transports use them."""

from __future__ import annotations

import socket
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, PoolManager
from urllib3.connection import HTTPConnection
from urllib3.exceptions import EmptyPoolError

from resumable.transports import _keepalive as keepalive
from resumable.transports._attempt import Attempt, current_attempt
from resumable.transports._framing import StrictResponse
from resumable.transports._overlay import overlay
from resumable.transports.base import Abort

IDLE_CONNECTIONS = 256
"""How many a default pool keeps for one host. It does not limit how many are in use."""
HOSTS = 32


def private_pools(manager: PoolManager) -> PoolManager:
    """A manager with the settings and behaviour of this one, and watched pools of its own."""
    private = overlay(
        manager,
        pools=type(manager.pools)(manager.pools._maxsize),
        pool_classes_by_scheme=manager.pool_classes_by_scheme,
        connection_pool_kw=dict(manager.connection_pool_kw),
    )
    return watch_pools(private)


def watch_pools(manager: PoolManager) -> PoolManager:
    """Make a manager of our own create watched pools."""
    classes = manager.pool_classes_by_scheme
    manager.pool_classes_by_scheme = {scheme: _watched(cls) for scheme, cls in classes.items()}
    return manager


def close_pools(manager: PoolManager) -> None:
    """Close idle connections now. `clear` alone leaves that to the garbage collector."""
    with manager.pools.lock:
        pools = [manager.pools[key] for key in manager.pools.keys()]  # noqa: SIM118 (not iterable)
        manager.clear()
    for pool in pools:
        pool.close()


@cache
def _watched(pool: Any) -> Any:
    """Mix our behaviour into a pool class, which may be a SOCKS one or the caller's own."""
    if issubclass(pool, _WatchedPool):
        return pool
    connection = type(pool.ConnectionCls.__name__, (_WatchedConnection, pool.ConnectionCls), {})
    return type(pool.__name__, (_WatchedPool, pool), {"ConnectionCls": connection})


class _WatchedConnection(HTTPConnection):
    response_class = StrictResponse
    attempt: Attempt
    query = ""
    _while_connecting: ExitStack

    def connect(self) -> None:
        with ExitStack() as self._while_connecting:
            super().connect()
        self.attempt.watch(self.sock)

    def _new_conn(self) -> socket.socket:
        sock = self.attempt.dial(super()._new_conn)
        self._keep_alive(sock)
        # The TLS handshake takes the descriptor away from `sock`, so watch a duplicate till then.
        duplicate = socket.socket(fileno=socket.dup(sock.fileno()))
        duplicate.settimeout(sock.gettimeout())  # The two share their blocking mode.
        self._while_connecting.enter_context(duplicate)
        self._while_connecting.callback(self.attempt.abort.on_fire, None)
        self.attempt.watch(duplicate)
        return sock

    def _keep_alive(self, sock: socket.socket) -> None:
        """Find a dead path in about 30 s, unless the caller's socket options say otherwise."""
        chosen = {tuple(option[:2]) for option in self.socket_options or ()}
        if not any(option[:2] in chosen for option in keepalive.OPTIONS):
            for option in keepalive.OPTIONS:
                with suppress(OSError):
                    sock.setsockopt(*option)

    def putrequest(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        super().putrequest(method, url + self.query, *args, **kwargs)

    def endheaders(self, *args: Any, **kwargs: Any) -> None:
        """The last moment at which nothing of the request has been sent."""
        if self.sock is None:
            self.connect()
        else:
            self.attempt.watch(self.sock)
        self.attempt.check()
        self.attempt.sent = True
        super().endheaders(*args, **kwargs)


class _WatchedPool(HTTPConnectionPool):
    def _get_conn(self, timeout: float | None = None) -> Any:
        # A caller's adapter may send from a thread of its own, where there is no attempt.
        attempt = current_attempt.get(None) or Attempt(Abort())
        attempt.watched = True
        while True:
            try:
                # A pool with `block=True` waits for a free connection, and nothing can wake it.
                connection: Any = super()._get_conn(timeout=0.05)
            except EmptyPoolError:
                # The one error after which urllib3 does not give back a place that it never took.
                if attempt.abort.fired:
                    raise
            else:
                connection.attempt = attempt
                return connection

    def _put_conn(self, conn: Any) -> None:
        if conn is not None:
            conn.attempt.abort.on_fire(None)
            if conn.attempt.abort.fired:
                conn.close()
            del conn.attempt
        super()._put_conn(conn)

    def _make_request(
        self, conn: Any, method: str, url: str, *args: Any, **kwargs: Any
    ) -> BaseHTTPResponse:
        # urllib3 logs the URL that it is given, so the query goes around it.
        path = url.partition("?")[0]
        conn.query = url[len(path) :]
        response = super()._make_request(conn, method, path, *args, **kwargs)
        conn.attempt.response = response
        return response
