"""How every transport gets out of a blocked call: on an abort, or when the network path dies."""

from __future__ import annotations

import contextvars
import errno
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from resumable import _windows as windows
from resumable.transports.base import Abort

_Closeable = TypeVar("_Closeable")

GATHER_SECONDS = 0.02
"""How long a read of a large body goes on gathering, once its first bytes are here."""
TLS_RECORD = 16 * 1024
BACKLOG_BYTES = 6 * TLS_RECORD
NO_WAIT = 100e-6
"""A TLS record that came within these seconds was there already, and may have others behind it."""

_TCP = {
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPALIVE": 15,  # This is the name of TCP_KEEPIDLE on macOS.
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 30_000,  # No probe is sent while a request waits to be acknowledged.
}
_KEEPALIVE = {
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE): 1,
    **{(socket.IPPROTO_TCP, getattr(socket, k)): v for k, v in _TCP.items() if hasattr(socket, k)},
}


def keep_alive(sock: socket.socket, callers_options: Any = None) -> None:
    """Have TCP find a dead path in about 30 s, unless the caller's options set keepalive."""
    if not any(tuple(option[:2]) in _KEEPALIVE for option in callers_options or ()):
        for (level, name), value in _KEEPALIVE.items():
            with suppress(OSError):
                sock.setsockopt(level, name, value)


def gather(sock: socket.socket, buffer: memoryview) -> int:
    """Like `recv_into`, but wait a moment for more, since the layers above cost more than a read.

    This can hide a reset, so the body must show its own end.
    """
    filled = count = sock.recv_into(buffer)
    deadline = time.monotonic() + GATHER_SECONDS
    with _hurried(sock, GATHER_SECONDS):
        while count and filled < len(buffer) and time.monotonic() < deadline:
            count = sock.recv_into(buffer[filled:])
            filled += count
    return filled


def with_backlog(sock: socket.socket, record: bytes, read: Callable[[int], bytes]) -> bytes:
    """A TLS record and those that have arrived behind it. This too can hide a reset."""
    records, size = [record], len(record)
    with _hurried(sock, 0):
        while record and size <= BACKLOG_BYTES:
            records.append(record := read(TLS_RECORD))
            size += len(record)
    return b"".join(records)


@contextmanager
def _hurried(sock: socket.socket, seconds: float) -> Iterator[None]:
    timeout = sock.gettimeout()
    sock.settimeout(seconds)
    try:
        yield
    except OSError:
        pass  # If this was more than a lack of bytes, the next read fails too.
    finally:
        sock.settimeout(timeout)


def shut_down(sock: Any) -> None:
    """Wake whatever blocks on this socket. Anything that is not a socket is left alone."""
    if sock := _innermost(sock):
        windows.wake(sock)
        # `SSLSocket.shutdown` would also drop the TLS layer, and reads would return ciphertext.
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)


def make_wakeable(sock: Any) -> None:
    """Call this before anything blocks on a socket that `shut_down` or Ctrl-C is to wake."""
    if windows.WINDOWS and (sock := _innermost(sock)):
        windows.make_wakeable(sock)


def _innermost(sock: Any) -> socket.socket | None:
    # TLS inside a proxy's TLS, and pyOpenSSL, wrap the real socket.
    while not isinstance(sock, socket.socket) and hasattr(sock, "socket"):
        sock = sock.socket
    return sock if isinstance(sock, socket.socket) else None


def shut_down_on_abort(sock: Any, abort: Abort) -> None:
    """Let an abort wake whatever blocks on this socket."""
    make_wakeable(sock)
    abort.on_fire(lambda: shut_down(sock))


def raise_if_aborted(abort: Abort) -> None:
    if abort.fired:
        raise ConnectionAbortedError("The request was aborted")


def open_unless_aborted(open_: Callable[[], _Closeable], abort: Abort) -> _Closeable:
    """Run a call that nothing can wake, such as a name lookup, on a thread of its own.

    An abort ends the wait with `ConnectionAbortedError`. Whatever the call opens later is closed.
    """
    raise_if_aborted(abort)
    outcome: Future[_Closeable] = Future()
    context = contextvars.copy_context()
    # This is the one queue that a signal handler may use while its own thread waits on it. It is
    # looked up here, because gevent may replace it after this module was imported.
    woken: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.set_result(context.run(open_))
        except BaseException as exc:
            outcome.set_exception(exc)

    outcome.add_done_callback(lambda _: woken.put(None))
    abort.on_fire(lambda: woken.put(None))
    try:
        try:
            threading.Thread(target=run, name="resumable-connect", daemon=True).start()
        except RuntimeError:
            raise OSError(errno.EAGAIN, "this process cannot start another thread") from None
        windows.take(woken)
        raise_if_aborted(abort)
        return outcome.result()
    except BaseException:
        outcome.add_done_callback(_close_result)
        raise


def _close_result(outcome: Future[Any]) -> None:
    if outcome.exception() is None:
        outcome.result().close()
