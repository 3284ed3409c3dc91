"""Showing a cut to a reader that asked in HTTP/1.0, as nginx does by default.

There a close ends the body, and a dead process's sockets are closed as tidily as any. So for as
long as such a body is open, its socket is set to send a reset in place of a close.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from socket import SO_LINGER, SOL_SOCKET, socket

from resumable.server._http import StreamedBody


def reset_on_close(sock: socket, reset: bool) -> None:
    """Choose whether closing this socket, or the end of the process, resets the connection."""
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", reset, 0)
    with suppress(OSError):  # macOS refuses it once the reader has left.
        sock.setsockopt(SOL_SOCKET, SO_LINGER, linger)


def reset_if_cut(body: StreamedBody, sock: socket) -> StreamedBody:
    """The same body, whose connection is reset unless the server sends all of it."""
    under_way = False

    def chunks() -> Iterator[bytes]:
        nonlocal under_way
        for chunk in body:
            if not under_way:
                reset_on_close(sock, under_way := True)
            yield chunk
        reset_on_close(sock, under_way := False)

    def close() -> None:
        if under_way:  # gunicorn would first shut the socket down, which sends a tidy end.
            sock.close()
        body.close()

    return StreamedBody(chunks(), close)
