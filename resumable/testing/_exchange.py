"""One request, and control of every byte of its response."""

from __future__ import annotations

import json
import socket
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http.client import responses
from typing import IO, Any, Literal
from urllib.parse import parse_qsl, urlsplit

from resumable.wire.messages import Headers, Request

Framing = Literal["chunked", "close"] | int

LAST_CHUNK = b"0\r\n\r\n"


def chunk(data: bytes) -> bytes:
    """Frame data for a chunked body. No data is no chunk, since an empty one ends the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class ClientGoneError(ConnectionError):
    """A write found that the client has left. It ends a handler quietly."""


class Exchange:
    """One request to a `LoopbackServer`, and the means to answer it.

    Read `request`, and then call `respond`, or `start` and `send`. To break the connection, call
    `cut`, `reset` or `stall`.

    Example:
        def handler(exchange):
            exchange.respond(503 if exchange.number == 0 else 200, "hello")
    """

    request: Request
    number: int
    """How many requests the server received before this one."""

    def __init__(
        self, connection: socket.socket, request: Request, number: int, closing: threading.Event
    ) -> None:
        self.request = request
        self.number = number
        self._connection = connection
        self._closing = closing
        self._framing: Framing = "close"
        self._bodiless = False
        self._sent = 0
        self._ended = False
        self.reusable = False
        """The response is complete, and the connection can take another request."""

    @property
    def path(self) -> str:
        """The request's path, without the query."""
        return urlsplit(self.request.url).path

    @property
    def query(self) -> dict[str, str]:
        """The request's query parameters."""
        return dict(parse_qsl(urlsplit(self.request.url).query, keep_blank_values=True))

    def fileno(self) -> int:
        """For `selectors`: the connection becomes readable when the client leaves."""
        return self._connection.fileno()

    def start(
        self,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        content_type: str | None = "text/event-stream",
        framing: Framing = "chunked",
    ) -> None:
        """Send the head. The body is chunked, ends by closing, or has this many bytes."""
        self._framing = framing
        self._bodiless = self.request.method == "HEAD" or status in (204, 304)
        fields = {"Content-Type": content_type}
        if framing == "close":
            fields["Connection"] = "close"
        elif status not in (204, 304):
            name = "Transfer-Encoding" if framing == "chunked" else "Content-Length"
            fields[name] = str(framing)
        merged = Headers().merge(fields).merge(headers or {})
        lines = "".join(f"{name}: {value}\r\n" for name, value in merged.items())
        self.raw(f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}\r\n{lines}\r\n".encode())

    def send(self, data: bytes | str) -> None:
        """Send part of the body at once, as one chunk if it is chunked."""
        body = data.encode() if isinstance(data, str) else data
        if body and not self._bodiless:
            self._sent += len(body)
            self.raw(chunk(body) if self._framing == "chunked" else body)

    def raw(self, data: bytes) -> None:
        """Send bytes as they are. A response made without `start` ends by closing."""
        try:
            self._connection.sendall(data)
        except OSError as error:
            raise ClientGoneError(str(error)) from error

    def respond(
        self,
        status: int = 200,
        body: bytes | str | dict[str, Any] | list[Any] = b"",
        headers: Mapping[str, str] | None = None,
        content_type: str | None = None,
    ) -> None:
        """Send a whole response: plain text by default, and JSON for a dict or a list."""
        if isinstance(body, dict | list):
            body, content_type = json.dumps(body), content_type or "application/json"
        data = body.encode() if isinstance(body, str) else body
        self.start(status, headers, content_type or "text/plain; charset=utf-8", len(data))
        self.send(data)
        self.end()

    def end(self) -> None:
        """End the body tidily. Returning from the handler does this too."""
        if self._ended:
            return
        if self._framing == "close":
            self.cut()
        elif self._bodiless or self._sent == self._framing:
            self.keep_alive()
        elif self._framing == "chunked":
            self.raw(LAST_CHUNK)
            self.keep_alive()
        else:
            self.cut()

    def keep_alive(self) -> None:
        """Declare that what `raw` sent is a whole response, so the connection stays open."""
        self._ended = True
        self.reusable = self.request.headers.get("Connection", "").lower() != "close"

    def cut(self) -> None:
        """Close the connection (FIN) without ending the body."""
        self._ended, self.reusable = True, False
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def reset(self) -> None:
        """Abort the connection (RST)."""
        self._ended, self.reusable = True, False
        with suppress(OSError):
            linger = struct.pack("ii", 1, 0)
            self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            # A plain close() would wait for the server's reader to let go of the socket.
            socket.close(self._connection.detach())

    def stall(self) -> None:
        """Send nothing more, and return when the client leaves or the server closes."""
        self._ended, self.reusable = True, False
        with suppress(OSError):
            while self._connection.recv(65536):
                pass

    def pause(self, seconds: float) -> None:
        """Sleep, unless the server closes first."""
        if seconds > 0 and self._closing.wait(seconds):
            raise ClientGoneError("The server is closing.")


def read_requests(connection: socket.socket, base_url: str) -> Iterator[Request]:
    """Yield a connection's requests until the client leaves, or stops speaking HTTP."""
    with connection.makefile("rb") as reader, suppress(OSError, ValueError):
        while True:
            method, target, _version = _line(reader).split(" ")
            fields = (line.partition(":") for line in iter(lambda: _line(reader), ""))
            headers = Headers((name, value.strip(" \t")) for name, _, value in fields)
            if headers.get("Expect", "").lower() == "100-continue":
                connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            # A client that takes us for a forward proxy names the whole URL.
            url = base_url + target if target.startswith("/") else target
            yield Request(method, url, headers, _body(reader, headers))


def _body(reader: IO[bytes], headers: Headers) -> bytes | None:
    if "chunked" not in headers.get("Transfer-Encoding", "").lower():
        return _exactly(reader, int(headers.get("Content-Length", "0"))) or None
    chunks = []
    while size := int(_line(reader).partition(";")[0], 16):
        chunks.append(_exactly(reader, size + 2)[:-2])
    while _line(reader):
        pass
    return b"".join(chunks)


def _line(reader: IO[bytes]) -> str:
    line = reader.readline()
    if not line.endswith(b"\n"):
        raise ClientGoneError("The request is unfinished.")
    return line.rstrip(b"\r\n").decode(errors="surrogateescape")


def _exactly(reader: IO[bytes], size: int) -> bytes:
    data = reader.read(size)
    if len(data) != size:
        raise ClientGoneError("The request is unfinished.")
    return data
