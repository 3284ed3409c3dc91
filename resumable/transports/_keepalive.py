"""The socket options with which TCP finds a dead path in about 30 s."""

import socket

_TCP = {
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPALIVE": 15,  # The same, on macOS.
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 30_000,  # No probe is sent while a request waits to be acknowledged.
}

OPTIONS: list[tuple[int, int, int]] = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, k), v) for k, v in _TCP.items() if hasattr(socket, k)),
]
"""Arguments for `setsockopt`, as far as this system has them."""
