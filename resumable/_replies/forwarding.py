"""The answers that the handover gives another client in place of the response that it opened."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from resumable._replies.reply import Reply
from resumable.errors import ProviderError, StreamError, TotalTimeoutError, TransportError
from resumable.transports.base import Abort, Response
from resumable.wire.event import Event
from resumable.wire.messages import Headers

_WIRE_HEADERS = dict.fromkeys(("Content-Encoding", "Content-Length", "Transfer-Encoding"))
"""They describe one response's bytes, and not a body that is written anew."""


@dataclass(eq=False, repr=False)
class Substitute(Response):
    """A response whose body is `pieces`, already decoded. Reading it may raise `StreamError`."""

    status: int
    headers: Headers
    pieces: Iterator[bytes]
    source: Reply | Response | None = None
    """It is closed with this."""
    from_first: bool = False
    """The status and headers are those of the response that the other client opened."""

    @property
    def reply(self) -> Reply | None:
        """The source, if the body is a reply's."""
        return self.source if isinstance(self.source, Reply) else None

    def read(self, decode: bool = True) -> bytes:
        return next(self.pieces, b"")

    def close(self) -> None:
        if self.source:
            self.source.close()


class Peeked(Response):
    """A response whose first bytes have been looked at, and are still read afterwards."""

    def __init__(self, response: Response, size: int, abort: Abort) -> None:
        self.status, self.headers, self.sent = response.status, response.headers, response.sent
        self.start, self.broken = b"", None
        self._response = response
        try:
            while len(self.start) < size and (chunk := response.read()):
                self.start += chunk
        except TransportError as error:
            self.broken = error
        if abort.fired:  # That can look like the body's end.
            self.broken = TransportError("The body did not come in time.", timed_out=True)
        self._unread = self.start

    def read(self, decode: bool = True) -> bytes:
        unread, self._unread = self._unread, b""
        if self.broken and not unread:
            raise self.broken
        return unread or self._response.read()

    def close(self) -> None:
        self._response.close()

    def finish(self) -> None:
        self._response.finish()

    def copy(self) -> Substitute:
        """A response with only the bytes that were looked at."""
        return Substitute(self.status, self.headers, iter([self.start]))

    def as_it_came(self) -> Substitute:
        """The whole response, for the client that opened it."""
        encoded = "Content-Encoding" in self.headers
        headers = without_wire_headers(self.headers) if encoded else self.headers
        return Substitute(self.status, headers, iter(self.read, b""), self, from_first=True)


def healed(reply: Reply, *, from_first: bool) -> Substitute:
    """An open reply as one response, in the framing that the server began it in."""
    assert reply.response
    headers = without_wire_headers(reply.response.headers)
    if not from_first:  # The client's jar must not take a fallback's cookies for its endpoint's.
        headers = headers.merge({"Set-Cookie": None})
    return Substitute(reply.response.status, headers, _encoded(reply), reply, from_first=from_first)


def without_wire_headers(headers: Headers) -> Headers:
    """The headers for a body that is written anew."""
    return headers.merge(_WIRE_HEADERS)


def with_providers_error(reply: Reply) -> Iterator[list[Event]]:
    """The events of each read. A provider's own error goes on as it came, before ours is raised."""
    try:
        yield from reply._event_batches()
    except StreamError as error:
        if (said := providers_error(error)) and said.error:
            yield [reply.dialect.error_event(said.error)]
        raise


def providers_error(error: StreamError) -> ProviderError | None:
    """What the provider itself said, if that is why the reply failed."""
    said = error if isinstance(error, ProviderError) else error.__cause__
    return said if isinstance(said, ProviderError) else None


def timed_out(error: StreamError) -> bool:
    """Whether the other client should take this failure for a timeout."""
    return isinstance(error, TotalTimeoutError) or any(
        getattr(failure, "timed_out", False) for failure in (error, error.__cause__)
    )


def _encoded(reply: Reply) -> Iterator[bytes]:
    encode = None
    for events in with_providers_error(reply):
        encode = encode or reply.dialect.encoder(reply._state.decoder)
        yield encode(events)
