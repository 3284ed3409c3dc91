"""Resuming by a position that the user describes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, urljoin, urlsplit

from resumable.errors import LimitError, NotResumableError, TransportError, UsageError
from resumable.strategies.base import Cut, Draft, Regeneration, Resume, State, Strategy, StreamSpec
from resumable.wire._shape import require
from resumable.wire.decoder import MAX_EVENT_BYTES, MAX_ID_BYTES
from resumable.wire.event import HEARTBEATS, Event
from resumable.wire.messages import Head, Request, origin

Finder = str | Callable[[Event], object]
"""A dotted path into an event's JSON, or a function that returns the value or `None`."""

_EVENT_COST = 100
"""About the bytes that an event takes beside its data."""
_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Cursor(Strategy):
    """Resume any API: say where the position is, and how to ask for what follows it.

    Each event's `id` becomes its position. With no `query`, `header`, `build` or `{position}` in
    the `url`, the position is sent as `Last-Event-ID`. For a reply, a bare `Cursor()` also uses
    the cursor that the dialect knows.

    Args:
        position: A dotted path into an event's JSON, or a function of an event that returns its
            position or `None`. By default, the position is the SSE id.
        query: The query parameter that takes the position.
        header: The header that takes the position.
        method: The method of a resume. By default it is the first request's, or GET if there is a
            `url`. A GET has no body.
        url: Where to resume, relative to the first URL. It may hold `{position}`, and `{name}` for
            each name in `capture`.
        capture: Paths or functions, by name. Each value comes from the first event that has it.
        echo: Response headers to send back, such as a session id. They are never saved.
        build: A function of the request as made so far and the position. It returns the request
            to send.
        allow_gaps: Accept a jump in positions that had always risen by one.
        trailing: A position follows the events that it covers, which wait until it has come.
        inclusive: The server sends the position's own events again. If a later event comes before
            the last delivered one, the position has expired. This implies `allow_gaps`.

    Raises:
        UsageError: If `url` has a name that `capture` does not.
        NotResumableError: While reading, if the stream is cut before any event had a position.
        ExpiredError: While reading, if an `inclusive` server no longer has the position.

    Example:
        resumable.events(url, strategy=resumable.Cursor(position="seq", query="after"))
    """

    position: Finder | None = None
    query: str | None = None
    header: str | None = None
    method: str | None = None
    url: str | None = None
    capture: Mapping[str, Finder] = field(default_factory=dict)
    echo: Sequence[str] = ()
    build: Callable[[Request, str], Request] | None = None
    allow_gaps: bool = False
    trailing: bool = False
    inclusive: bool = False

    def __post_init__(self) -> None:
        if unknown := set(_FIELD.findall(self.url or "")) - {"position", *self.capture}:
            raise UsageError(f"Cursor's url names {sorted(unknown)}, which capture= does not.")
        if isinstance(self.echo, str):
            object.__setattr__(self, "echo", (self.echo,))

    def recover(self, draft: Draft) -> Resume | Regeneration:
        # Only a bare cursor leaves it to the dialect where the position is.
        if self == Cursor() and draft.can_resume:
            return draft.can_resume[0]
        return super().recover(draft)

    def start(self, source: StreamSpec) -> State:
        return CursorState(self, source)

    def unpositioned(self, request: Request) -> Request:
        """The request without its first position, which a checkpoint takes the place of."""
        return request.with_query({self.query: None}) if self.query else request


class CursorState(State):
    """Gives each event its position as its id, so that the check for ids works for cursors."""

    deduplicate: Literal["by_id", "lenient"] = "by_id"
    id_kind = "cursor"
    is_last: Callable[[Event], object] | None = None
    """True for an end marker or a notice of expiry, which no trailing position will follow."""

    def __init__(self, cursor: Cursor, source: StreamSpec) -> None:
        self.inclusive = cursor.inclusive
        self.allow_gaps = cursor.allow_gaps or cursor.inclusive
        self._request = source.request
        self._cursor = cursor
        self._captured: dict[str, str] = dict((source.saved or {}).get("captured", {}))
        require(list(self._captured.values()), [str])
        self._echoed: dict[str, str] = {}
        self._position: str | None = None
        """The latest position, which events without one of their own inherit."""
        self._held: list[Event] = []
        self._held_size = 0

    def accept(self, head: Head) -> None:
        self._held, self._held_size = [], 0
        if not head.request.foreign:
            self._echoed |= {k: head.headers[k] for k in self._cursor.echo if k in head.headers}

    def next_request(self, cut: Cut) -> Request:
        cursor, request, position = self._cursor, self._request, cut.last_id
        self._position = position
        if position is None and request.method == "GET":
            self.name = "Resend"
            return request
        if position is None:
            raise self.no_id_error(cut)
        self.name = "Cursor"
        method = (cursor.method or ("GET" if cursor.url else request.method)).upper()
        request = request.as_get() if method == "GET" else replace(request, method=method)
        if cursor.url:
            request = self._move(request, cursor.url, position)
        if cursor.query:
            request = request.with_query({cursor.query: position})
        told = cursor.query or cursor.build or "{position}" in (cursor.url or "")
        if header := cursor.header or (None if told else "Last-Event-ID"):
            if re.search(r"[\r\n\0]", position):
                raise NotResumableError("The position holds a line break, so no header can.")
            request = request.with_headers({header: position})
        request = request.with_headers(self._echoed)
        return cursor.build(request, position) if cursor.build else request

    def checkpoint(self) -> dict[str, Any]:
        return {"captured": dict(self._captured)}

    def no_id_error(self, cut: Cut) -> NotResumableError:
        return NotResumableError(
            f"Cut after {cut.events}, none of which had a position. "
            "Check what Cursor(position=...) looks for."
        )

    def feed(self, events: list[Event]) -> Iterator[Event]:
        cursor = self._cursor
        for event in events:
            for name in cursor.capture.keys() - self._captured.keys():
                if (value := _find(cursor.capture[name], event)) is not None:
                    self._captured[name] = value
            if cursor.position is None:
                own = None if event.inherited else event.id
                yield from self._in_turn(own, event) if cursor.trailing else (event,)
            elif event.event:
                # A heartbeat's number may count something else, such as its connection's events.
                own = None if event.event in HEARTBEATS else _find(cursor.position, event)
                yield from self._in_turn(own, event) if cursor.trailing else (self._at(own, event),)

    def finish(self) -> None:
        if self._held:
            raise TransportError("The body ended before the position of its last events.")

    def _at(self, own: str | None, event: Event) -> Event:
        """The event with this position as its id, or else with the latest."""
        position = self._position = own or self._position
        return Event(event.data, event.event, position, bool(position and not own))

    def _in_turn(self, own: str | None, event: Event) -> Iterator[Event]:
        """Hold events back until one with a position follows them."""
        releases = own or (self.is_last and self.is_last(event))
        if not releases and event.event not in HEARTBEATS:
            self._held.append(event)
            self._held_size += len(event.data) + _EVENT_COST
            if self._held_size > MAX_EVENT_BYTES:
                raise LimitError(f"More than {MAX_EVENT_BYTES:,} bytes came with no position.")
            return
        if releases and self._held:
            held, self._held, self._held_size = self._held, [], 0
            # A checkpoint among these events resumes from before them, where the URL began.
            query = dict(parse_qsl(urlsplit(self._request.url).query))
            if not self._position and (first := query.get(self._cursor.query or "")):
                yield self._at(first, Event("", ""))
            yield from (self._at(None, earlier) for earlier in held)
        yield self._at(own, event)

    def _move(self, request: Request, template: str, position: str) -> Request:
        values = {**self._captured, "position": position}
        if missing := set(_FIELD.findall(template)) - values.keys():
            raise NotResumableError(f"Cut before any event held {sorted(missing)} for the URL.")
        url = urljoin(request.url, _FIELD.sub(lambda m: quote(values[m[1]], safe=""), template))
        moved = replace(request, url=url)
        if origin(url) != origin(request.url):
            return moved
        # The first URL's query is kept, since it may hold the key or the API's version.
        given = dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))
        kept = {k: v for k, v in parse_qsl(urlsplit(request.url).query) if k not in given}
        return moved.with_query(kept)


def _find(finder: Finder, event: Event) -> str | None:
    if not event.data:
        return None
    if callable(finder):
        value = finder(event)
    else:
        try:
            value = event.json()
            for key in finder.split("."):
                value = value[int(key)] if isinstance(value, list) else value[key]
        except (ValueError, LookupError, TypeError, LimitError):
            return None
    text = "" if value is None else str(value).encode(errors="replace").decode()
    if len(text) > MAX_ID_BYTES:
        raise LimitError(f"The server sent a position longer than the limit of {MAX_ID_BYTES:,}.")
    return text or None
