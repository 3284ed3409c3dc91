"""What the known feeds share beyond a cursor: each chooses its own first request."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from resumable._core.feed import Until
from resumable.errors import ContentTypeError
from resumable.strategies._cursor import Cursor, CursorState
from resumable.strategies.base import Cut, State, StreamSpec
from resumable.wire._status import quote
from resumable.wire.decoder import MAX_EVENT_BYTES, Decoder
from resumable.wire.event import Event
from resumable.wire.framing import DecoderFactory
from resumable.wire.messages import Head, Request
from resumable.wire.ndjson import StrictNDJSONDecoder


class Watch(CursorState):
    """The state of a known feed. It gets a position before anything can be missed."""

    server: ClassVar[str]
    """The server's name, for errors."""
    sign: ClassVar[str] = ""
    """Only a URL that holds this text is worth a look by `recognizes`."""
    parameter: ClassVar[str]
    """The query parameter or field that takes the position."""
    read_timeout: ClassVar[float | None] = None
    """Replaces the default, for a server whose heartbeats are rarer than that."""
    sends_lines: ClassVar[bool] = True
    """It is asked for JSON, and not for SSE."""

    over = False
    """The feed has sent all that the request asked for."""
    preparing = False
    """The current request is not the watch itself. If its answer is JSON, that is one document."""
    starts_now = False
    """The first request names no position, so nothing is safe until there is one."""

    def __init__(self, cursor: Cursor, source: StreamSpec) -> None:
        super().__init__(cursor, source)
        self._query, self._given = source.request.query(), source.last_id
        self.begin(source.saved or {})

    @abstractmethod
    def begin(self, saved: Mapping[str, Any]) -> None:
        """Set the state up, for the request and what `checkpoint` gave in an earlier run."""

    @classmethod
    def recognizes(cls, request: Request) -> bool:
        """Whether this request is surely for such a feed."""
        return False

    @classmethod
    def end_of(cls, request: Request) -> Until:
        """Where this request's feed ends. Raises `UsageError` if it could not be resumed."""
        return Until.FOREVER

    @staticmethod
    def is_heartbeat(event: Event) -> bool:
        return False

    @staticmethod
    def is_expiry(event: Event) -> bool:
        return False

    @classmethod
    def unpositioned(cls, request: Request) -> Request:
        return request.with_query({cls.parameter: None})

    @abstractmethod
    def request_after(self, position: str | None) -> Request:
        """The request for what follows a position, or for the start."""

    @abstractmethod
    def read_line(self, event: Event) -> Iterator[Event]:
        """What one line comes to, with positions as ids. It raises if the line is a failure."""

    @property
    def lacks_position(self) -> bool:
        """Whether a cut now could lose a change."""
        return self.starts_now and self._position is None

    def follow_up(self, *, answered: bool) -> Request | None:
        """A body has ended tidily, and was `answered` unless empty. The next request, if due."""
        return self.request_after(self._position) if self.preparing and answered else None

    def next_request(self, cut: Cut) -> Request:
        self._position = cut.last_id
        self.name = "Resend" if cut.last_id is None else "Cursor"
        return self.request_after(cut.last_id)

    def opens(self, id_kind: object) -> bool:
        return id_kind in ("ids", "cursor")

    def decoder_for(self, otherwise: DecoderFactory, head: Head) -> type[Decoder] | None:
        """These servers send lines of JSON as `application/json`."""
        if head.content_type == "application/json":
            return _DocumentDecoder if self.preparing else StrictNDJSONDecoder
        return otherwise(head)

    def feed(self, events: list[Event]) -> Iterator[Event]:
        for event in events:
            try:
                yield from self.read_line(event) if event.event and event.data else ()
            except (ValueError, LookupError, TypeError, AttributeError):
                raise ContentTypeError(
                    f"The server sent what {self.server} does not: {quote(event.data)}. To read it "
                    "as plain events, pass a strategy and no feed."
                ) from None


@dataclass(frozen=True)
class WatchCursor(Cursor):
    """The strategy of a known feed."""

    watch: type[Watch] = field(kw_only=True)

    def start(self, source: StreamSpec) -> State:
        return self.watch(self, source)

    def unpositioned(self, request: Request) -> Request:
        return self.watch.unpositioned(request)


class _DocumentDecoder(Decoder):
    """Gives a whole JSON body as one event, however it is broken into lines."""

    @property
    def unfinished(self) -> bool:
        return bool(self._line)

    def feed(self, chunk: bytes) -> list[Event]:
        self._line += chunk
        if len(self._line) > MAX_EVENT_BYTES:
            self._exceed("an answer", MAX_EVENT_BYTES)
        return []

    def finish(self, framed: bool) -> list[Event]:
        text = self._line.decode(errors="replace")
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return []
        self._line.clear()
        return [Event(text)]


def is_true(value: str | None) -> bool:
    """Whether a query parameter is switched on, in any of the usual spellings."""
    return (value or "").lower() in ("1", "true", "yes")
