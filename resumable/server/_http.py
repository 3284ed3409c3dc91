"""The request and the response, free of any framework."""

from __future__ import annotations

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from socket import socket
from typing import IO, Any

from resumable.errors import UsageError
from resumable.server.stores import StoreError
from resumable.wire.messages import TOKEN, Headers

log = logging.getLogger("resumable.server")

MAX_HEADER_BYTES = 8192
HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
UNDERSCORED = "resumable.underscored_headers"
"""Where our own server puts the headers whose names WSGI could not tell from hyphenated ones."""

# A cache may keep a 204 or a 410 unless told not to, and a compressing proxy holds events back.
_UNCACHED = {"Cache-Control": "no-store, no-transform", "X-Content-Type-Options": "nosniff"}
_FRAMING = ("Connection", "Content-Encoding", "Content-Length", "Transfer-Encoding")

Sink = Callable[[bytes], bool]
"""Sends a chunk with no wait. If it cannot, it returns false, and keeps the rest to send next."""


@dataclass(frozen=True, repr=False)
class Incoming:
    """A request to `Relay.respond`, from any framework.

    Args:
        target: The path and the query.
        body: It is only hashed, to tell a reconnect from another request.
        threaded: Whether the server handles other requests during this one.
        connection: The socket of an HTTP/1.0 request. It is reset if the response is cut short.

    Example:
        relay.respond(Incoming.from_environ(environ), produce, owner=None)
    """

    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes = b""
    threaded: bool = True
    connection: socket | None = None

    @classmethod
    def from_environ(cls, environ: Mapping[str, Any], body: bytes = b"") -> Incoming:
        """A WSGI request, whose body the caller has read within a limit of its own."""
        headers = {
            name[5:].replace("_", "-"): value
            for name, value in environ.items()
            if name.startswith("HTTP_")
        }
        headers |= environ.get(UNDERSCORED, {})
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        target = f"{path}?{environ.get('QUERY_STRING', '')}"
        threaded = environ.get("wsgi.multithread", True)
        is_old = environ.get("SERVER_PROTOCOL") == "HTTP/1.0"
        connection = environ.get("gunicorn.socket") if is_old else None
        return cls(environ["REQUEST_METHOD"], target, headers, body, threaded, connection)

    def fingerprint(self) -> str:
        """A hash that is equal for requests that ask for the same thing."""
        digest = hashlib.sha256(json.dumps(self.target).encode())
        digest.update(self.body)
        return digest.hexdigest()


def form_digest(fields: Iterable[tuple[str, Any]], files: Iterable[tuple[str, IO[bytes]]]) -> bytes:
    """Stands in for the body of a form, which frameworks discard once they have parsed it."""
    parts = list(fields)
    for name, file in files:
        digest, position = hashlib.sha256(), file.tell()
        file.seek(0)
        while block := file.read(1 << 16):
            digest.update(block)
        file.seek(position)
        parts.append((name, digest.hexdigest()))
    return json.dumps(parts).encode()


@dataclass(frozen=True)
class StreamedBody:
    """A response's chunks. `close` works from any thread, and ends a wait for the next chunk."""

    chunks: Iterator[bytes]
    close: Callable[[], None]
    push_to: Callable[[Sink], None] | None = None
    """While `next` is waiting, has new chunks handed to a sink by the thread that has them. That
    spares each event the waking of a thread, which costs more than sending it."""
    is_whole: Callable[[], bool] = field(default=lambda: True)
    """Whether the chunks, once they have ended, were all of the stream."""

    def __iter__(self) -> StreamedBody:
        return self  # `yield from` and Flask's `stream_with_context` close only what this returns.

    def __next__(self) -> bytes:
        return next(self.chunks)


@dataclass(frozen=True)
class Response:
    """A stream or a refusal, as `Relay.respond` returns it. It is also a WSGI application.

    Its `body` is bytes, or an iterator of chunks. Send each at once, and then call its `close`.

    Example:
        response = relay.respond(Incoming.from_environ(environ), produce, owner=None)
        return response(environ, start_response)
    """

    status: int
    headers: dict[str, str]
    body: StreamedBody | bytes = field(default=b"", repr=False)

    def __call__(
        self, environ: Mapping[str, Any], start_response: Callable[..., object]
    ) -> Iterable[bytes]:
        start_response(f"{self.status} {HTTPStatus(self.status).phrase}", [*self.headers.items()])
        return [self.body] if isinstance(self.body, bytes) else self.body


class Refusal(Exception):
    """Why a request gets no stream."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        headers = {"Content-Type": "application/json", **_UNCACHED}
        if status == 503:
            headers["Retry-After"] = "1"
        error = {"error": {"type": code, "message": message}}
        self.response = Response(status, headers, json.dumps(error).encode())

    @staticmethod
    def response_for(error: Refusal | StoreError) -> Response:
        """The response for an error. A store's failure is logged, and its text is not revealed."""
        if isinstance(error, Refusal):
            return error.response
        log.warning("A request was refused: %s", error)
        return Refusal(503, "store_unavailable", "Streams are unavailable.").response


def stream_response(body: StreamedBody | None, headers: Mapping[str, str]) -> Response:
    """A stream, or with no body the 204 that says that the reader has all of it."""
    if body is None:
        return Response(204, dict(Headers(headers).merge({**_UNCACHED, "Content-Type": None})))
    ours = {"Content-Type": "text/event-stream; charset=utf-8", "X-Accel-Buffering": "no"}
    return Response(200, dict(Headers(headers).merge({**_UNCACHED, **ours})), body)


def check_header_name(name: str) -> None:
    if not (isinstance(name, str) and TOKEN.fullmatch(name)):
        raise UsageError(f"{name!r} is not a header's name.")


def storable_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """A source's headers, checked, and without those that describe some other body."""
    kept = dict(Headers(headers).merge(dict.fromkeys(_FRAMING)))
    for name, value in kept.items():
        check_header_name(name)
        if not (isinstance(value, str) and HEADER_VALUE.fullmatch(value)):
            raise UsageError(f"The {name} header is not a string that HTTP can carry.")
    if sum(len(name) + len(value) for name, value in kept.items()) > MAX_HEADER_BYTES:
        raise UsageError(f"A stream's headers are limited to {MAX_HEADER_BYTES} bytes.")
    return kept
