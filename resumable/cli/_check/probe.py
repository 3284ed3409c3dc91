"""Single requests that end by themselves, with none of the loop's recovery to hide a fault."""

from __future__ import annotations

import enum
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from resumable._core.connection import Connection
from resumable._core.secrets import Secrets
from resumable.errors import ContentTypeError, StreamError, TransportError
from resumable.transports.base import Transport
from resumable.wire._status import quote, status_error
from resumable.wire.event import HEARTBEATS, Event
from resumable.wire.framing import DECODERS, FRAMINGS
from resumable.wire.messages import Head, Request

MAX_BYTES = 16 * 1024 * 1024
"""The most that is read of one response."""


class Stop(enum.Enum):
    """Why the reading of a response stopped."""

    ENOUGH = enum.auto()
    MARKER = enum.auto()
    CLOSED = enum.auto()
    CUT = enum.auto()
    TIME = enum.auto()


@dataclass
class Sample:
    """What one connection brought. Heartbeats and empty events are left out."""

    head: Head
    events: list[Event] = field(default_factory=list)
    """An event's id is `None` unless the server gave it one."""
    arrivals: list[float] = field(default_factory=list)
    """For each read that completed events, the seconds since the request was sent."""
    stop: Stop = Stop.ENOUGH
    marker: Event | None = None

    @property
    def named(self) -> list[Event]:
        """The events that have an id of their own."""
        return [event for event in self.events if event.id is not None]

    def add(self, events: list[Event], seconds: float) -> None:
        """Take what one read completed."""
        before = len(self.events)
        for event in events:
            if event.event == "end" or event.data == "[DONE]":
                self.stop, self.marker = Stop.MARKER, event
                break
            if event.data and event.event not in HEARTBEATS:
                self.events.append(
                    Event(event.data, event.event, None if event.inherited else event.id)
                )
            elif not event.event and self.events and self.events[-1].id is None:
                # Some servers send an event's id in a block of its own, after it.
                self.events[-1] = replace(self.events[-1], id=event.id)
        if len(self.events) > before:
            self.arrivals.append(seconds)


@dataclass
class Probe:
    """Makes the requests of one check. None lasts longer than `wait`."""

    transport: Transport
    wait: float
    framing: str | None
    secrets: Secrets = field(default_factory=Secrets)

    @contextmanager
    def open(self, request: Request) -> Iterator[OpenResponse]:
        """Send a request, and hang up afterwards."""
        connection = Connection(self.transport, self.secrets)
        started = time.monotonic()
        connection.limit(started + self.wait)
        with closing(connection):
            try:
                head = connection.open(request)
            except StreamError:
                if not connection.expired:
                    raise
                raise TransportError(
                    f"No answer came within {self.wait:g} s: the server is slow, or a proxy holds "
                    "the response back. Try a longer --wait."
                ) from None
            framing = self.framing or FRAMINGS.get(head.content_type)
            yield OpenResponse(connection, head, started, framing)


@dataclass
class OpenResponse:
    """A response whose headers have arrived, and whose body is still to be read."""

    connection: Connection
    head: Head
    started: float
    framing: str | None
    stop: Stop = Stop.ENOUGH

    def require_success(self) -> None:
        """Raise the library's own error for any other status."""
        if not 200 <= self.head.status < 300:
            raise status_error(self.head, self.connection.excerpt(whole=True))

    def body(self, size: int, *, decode: bool = False) -> bytes:
        """Read at least this many bytes, or all that come."""
        body = b""
        for chunk in self._chunks(decode):
            body += chunk
            if len(body) >= size:
                break
        return body

    def sample(self, count: int) -> Sample:
        """Read at least this many events, or all that come. Then hang up."""
        self.require_success()
        sample = Sample(self.head)
        if self.head.status == 204:
            sample.stop = Stop.MARKER
            return sample
        if not self.framing:
            kind = quote(self.head.content_type or "no type")
            raise ContentTypeError(f"A reconnect was answered with {kind}, not a stream.")
        decoder = DECODERS[self.framing](None)
        for chunk in self._chunks(True):
            sample.add(decoder.feed(chunk), time.monotonic() - self.started)
            if decoder.error:
                raise decoder.error
            if sample.marker or len(sample.events) >= count:
                break
        else:
            if self.stop is Stop.CLOSED:
                sample.add(decoder.finish(self.head.framed), time.monotonic() - self.started)
            if not sample.marker:
                torn = self.stop is Stop.CLOSED and decoder.unfinished
                sample.stop = Stop.CUT if torn else self.stop
        self.connection.close()
        return sample

    def _chunks(self, decode: bool) -> Iterator[bytes]:
        size = 0
        while size < MAX_BYTES:
            try:
                chunk = self.connection.read(decode)
            except TransportError:
                self.stop = Stop.TIME if self.connection.expired else Stop.CUT
                return
            if not chunk:
                self.stop = Stop.CLOSED
                return
            size += len(chunk)
            yield chunk
