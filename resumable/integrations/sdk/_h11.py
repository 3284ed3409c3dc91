"""Reads a chunked body past h11, which spends more on each chunk than we spend on a token.

We read all of the body, and h11 is then given only its end. So it uses the connection again, or
raises the library's own error. Under HTTP/2, a proxy with TLS of its own, a mock, a caller's own
wrapper, or a version whose insides differ, the library reads the body.
"""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any

from resumable.transports._internals import READ_SIZE, arrivals
from resumable.transports._sockets import TLS_RECORD
from resumable.wire.chunks import ChunkDecoder

_INWARD = ("_stream", "_httpcore_stream", "_connection", "_h11_state")
"""The private attributes that lead from a response's stream to h11."""
_PASS_BYTES_ON = {"httpx", "httpx2", "httpcore", "httpcore2", "h11", "resumable"}


class ChunkedBody:
    """The pieces of a response's body, with those that have arrived joined. Some are empty."""

    def __init__(self, response: Any) -> None:
        self._stream, self._extensions = response.stream, response.request.extensions
        self._network: Any = response.extensions.get("network_stream")
        self._chunks = ChunkDecoder()
        is_plain = type(self._network).__name__ in ("SyncStream", "AnyIOStream")
        self._unparsed = _buffer_of(self._stream) if is_plain and _is_known(self._network) else None

    @property
    def has_ended(self) -> bool:
        """Whether the rest needs no further read."""
        return self._chunks.over

    def pieces(self) -> Iterator[bytes]:
        """For a blocking client."""
        if self._unparsed is not None:
            sock = self._network.get_extra_info("socket")
            sock.settimeout(self._timeout())
            reads = arrivals(sock, sock.recv)
            yield self._take(self._unparsed)
            while not self._chunks.over and (arrived := next(reads, b"")):
                yield self._chunks.feed(arrived)
            self._unparsed += self._ending()
        yield from self._stream

    async def async_pieces(
        self, httpx: Any, put: Callable[[bytes], bool]
    ) -> AsyncGenerator[bytes, None]:
        """Some pieces go to `put` instead, for as long as that says that it has room."""
        if self._unparsed is not None:
            yield self._take(self._unparsed)
            try:
                while not self._chunks.over:
                    await self._listen(httpx, put)
                    read = partial(self._network.read, READ_SIZE, self._timeout())
                    if self._chunks.over or not (arrived := await read()):
                        break
                    yield self._chunks.feed(arrived)
            except Exception as error:  # It is httpcore's, which has a namesake in the library.
                raise getattr(httpx, type(error).__name__, httpx.ReadError)(str(error)) from error
            self._unparsed += self._ending()
        async for piece in self._stream:
            yield bytes(piece)

    async def _listen(self, httpx: Any, put: Callable[[bytes], bool]) -> None:
        """Take the reads from the event loop's callback, until anything else needs a look.

        anyio's layers set a timer, wake a task and register the socket anew for each read.
        """
        try:
            stream, tls = self._network._stream, self._network.get_extra_info("ssl_object")
            plain = stream.transport_stream if tls else stream
            encrypted = tls and stream._read_bio
            transport, protocol = plain._transport, plain._protocol
            if protocol.read_event.is_set() or protocol.is_at_eof or transport.is_closing():
                return
        except AttributeError:
            return
        heard, timeout = monotonic(), self._timeout()

        def receive(arrived: bytes) -> None:
            nonlocal heard
            heard, is_open = monotonic(), True
            if encrypted:
                encrypted.write(arrived)
                arrived, is_open = _decrypted(tls)
            has_room = not arrived or put(self._chunks.feed(bytes(arrived)))
            if self._chunks.over or not (has_room and is_open):
                transport.pause_reading()
                news.cancel()

        news = asyncio.ensure_future(protocol.read_event.wait())  # As when the connection ends.
        protocol.data_received = receive
        try:
            transport.set_protocol(protocol)  # uvloop looks the method up only then.
            transport.resume_reading()
            receive(b"")
            while not news.done():
                if timeout and monotonic() >= heard + timeout:
                    raise httpx.ReadTimeout("")
                await asyncio.wait([news], timeout=timeout and heard + timeout - monotonic())
        finally:
            news.cancel()
            del protocol.data_received
            if not transport.is_closing():
                transport.pause_reading()
                transport.set_protocol(protocol)

    def _timeout(self) -> Any:
        return self._extensions.get("timeout", {}).get("read")

    def _take(self, unparsed: bytearray) -> bytes:
        arrived = bytes(unparsed)
        unparsed.clear()
        return arrived and self._chunks.feed(arrived)

    def _ending(self) -> bytes:
        if not self._chunks.over:  # h11 will find for itself that the connection has closed.
            return b""
        return b"(damaged)\r\n" if self._chunks.error else b"0\r\n\r\n"


def _decrypted(tls: ssl.SSLObject) -> tuple[bytes, bool]:
    """All the whole records that have arrived, and whether more may follow."""
    records = bytearray()
    try:
        while record := tls.read(TLS_RECORD):
            records += record
    except ssl.SSLError as error:  # If it is more than a lack of bytes, the next read fails too.
        return bytes(records), isinstance(error, ssl.SSLWantReadError)
    return bytes(records), False


def bar_from_pool(stream: Any) -> None:
    """Have this open stream's connection closed with it, even if the body came whole."""
    if parser := _parser_of(stream):
        parser.send_failed()


def _buffer_of(stream: Any) -> bytearray | None:
    """What h11 has yet to parse of this stream, if it expects chunks and is within reach."""
    if type(getattr(parser := _parser_of(stream), "_reader", None)).__name__ != "ChunkedReader":
        return None
    return getattr(getattr(parser, "_receive_buffer", None), "_data", None)


def _parser_of(layer: Any) -> Any:
    while _is_known(layer):
        if hasattr(layer, "send_failed"):
            return layer
        layer = getattr(layer, next(filter(partial(hasattr, layer), _INWARD), ""), None)
    return None


def _is_known(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _PASS_BYTES_ON
