"""Reads a body's whole chunks past h11, which spends more on each than we spend on a token.

After a chunk's data, h11 waits for a line break and the next chunk. It is left waiting there, and
gets whatever is not a whole chunk. So it still judges every fault and the end of the body, and the
connection is used again. Under HTTP/2, a mock, a caller's own wrapper, or a version whose insides
differ, the library reads all of the body.
"""

from __future__ import annotations

import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from time import perf_counter
from typing import Any

from resumable.transports._sockets import NO_WAIT, with_backlog
from resumable.wire.chunks import whole_chunks

_INWARD = ("_stream", "_httpcore_stream", "_connection", "_h11_state", "_receive_buffer")
"""The private attributes that lead from a response's stream to what h11 has yet to parse."""
_PASS_BYTES_ON = ("httpx", "httpx2", "httpcore", "httpcore2", "h11", "resumable")
_CHUNK_END = b"\r\n"
_READ_SIZE = 64 * 1024


def _unparsed_in(response: Any, stream: Any) -> bytearray:
    """The buffer in which h11 keeps this chunked body, or an empty one if that is out of reach."""
    layer = stream if "transfer-encoding" in response.headers else None
    while _package(layer) in _PASS_BYTES_ON:
        if isinstance(buffer := getattr(layer, "_data", None), bytearray):
            return buffer
        layer = next((getattr(layer, name) for name in _INWARD if hasattr(layer, name)), None)
    return bytearray()


def _with_arrived(piece: bytes, unparsed: bytearray) -> bytes:
    """The piece that h11 has just given, and the whole chunks that have arrived after it."""
    if not unparsed.startswith(_CHUNK_END):
        return piece
    more, size = whole_chunks(bytes(unparsed[2:]))
    del unparsed[:size]  # A chunk ends in a line break, which h11 takes for the one it waits for.
    return piece + more


def in_batches(response: Any) -> Iterator[bytes]:
    """The pieces of a blocking body, with those that have arrived joined."""
    unparsed = _unparsed_in(response, response.stream)
    network = response.extensions.get("network_stream")
    # Under a proxy with TLS of its own, the socket's bytes are not those of the body.
    is_plain = _package(network) in _PASS_BYTES_ON and type(network).__name__ == "SyncStream"
    timeout = response.request.extensions.get("timeout", {}).get("read")
    for piece in response.stream:
        yield _with_arrived(piece, unparsed)
        if is_plain and unparsed == _CHUNK_END:
            sock = network.get_extra_info("socket")
            sock.settimeout(timeout)
            is_tls = isinstance(sock, ssl.SSLSocket)
            while unparsed == _CHUNK_END:
                began = perf_counter()
                if not (arrived := sock.recv(_READ_SIZE)):
                    break
                if is_tls and perf_counter() - began < NO_WAIT:
                    arrived = with_backlog(sock, arrived, sock.recv)
                piece, size = whole_chunks(arrived)
                unparsed += arrived[size:]
                yield piece


async def in_async_batches(httpx: Any, response: Any, stream: Any) -> AsyncGenerator[bytes, None]:
    """The same for an async body, whose `stream` the caller has taken from the response."""
    unparsed, network = _unparsed_in(response, stream), response.extensions.get("network_stream")
    is_plain = _package(network) in _PASS_BYTES_ON and type(network).__name__ == "AnyIOStream"
    tls = network.get_extra_info("ssl_object") if is_plain else None
    timeout = response.request.extensions.get("timeout", {}).get("read")
    async for piece in stream:
        yield _with_arrived(bytes(piece), unparsed)
        while is_plain and unparsed == _CHUNK_END:
            try:
                if not (arrived := await network.read(_READ_SIZE, timeout)):
                    break
            except Exception as error:  # It is httpcore's, which has a namesake in the library.
                raise getattr(httpx, type(error).__name__, httpx.ReadError)(str(error)) from error
            unparsed += arrived
            with suppress(ssl.SSLError):  # A read gives one record, of all that it has received.
                while tls and (record := tls.read(_READ_SIZE)):
                    unparsed += record
            yield _with_arrived(b"", unparsed)


def end_has_arrived(response: Any) -> bool:
    """Whether all that is left of the body is its last chunk, which needs no further read."""
    return _unparsed_in(response, response.stream) == _CHUNK_END + b"0\r\n\r\n"


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]
