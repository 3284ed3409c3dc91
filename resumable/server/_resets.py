"""Showing a cut to a reader that asked in HTTP/1.0, as nginx does by default.

There a close ends the body, and a dead process's sockets are closed as tidily as any. So for as
long as such a body is open, its socket is set to send a reset in place of a close.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from socket import SO_LINGER, SOL_SOCKET, socket
from typing import Any


def reset_on_close(sock: socket, reset: bool) -> None:
    """Choose whether closing this socket, or the end of the process, resets the connection."""
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", reset, 0)
    with suppress(OSError):  # macOS refuses it once the reader has left.
        sock.setsockopt(SOL_SOCKET, SO_LINGER, linger)


def socket_to_reset(environ: Mapping[str, Any]) -> socket | None:
    """The connection of an HTTP/1.0 request, if its server shows it."""
    return environ.get("gunicorn.socket") if environ.get("SERVER_PROTOCOL") == "HTTP/1.0" else None


class ResetIfCut:
    """A WSGI body whose connection is reset unless the server sends all of it."""

    def __init__(self, body: Iterable[bytes], sock: socket) -> None:
        self._body = body
        self._chunks = iter(body)
        self._socket = sock
        self._under_way = False

    def __iter__(self) -> ResetIfCut:
        return self

    def __next__(self) -> bytes:
        chunk = next(self._chunks, None)
        if self._under_way != (chunk is not None):  # The first chunk, or the end.
            self._under_way = chunk is not None
            reset_on_close(self._socket, self._under_way)
        if chunk is None:
            raise StopIteration
        return chunk

    def close(self) -> None:
        """Called by the server, however the response ended."""
        if self._under_way:  # gunicorn would first shut the socket down, which sends a tidy end.
            self._socket.close()
        if close := getattr(self._body, "close", None):
            close()
