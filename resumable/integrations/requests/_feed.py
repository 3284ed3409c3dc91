"""An SSE feed as bytes, for code that parses it itself and takes a tidy close for its end.

The first connection's bytes go on as they came. Once a feed has shown an id, an unfinished event is
held back, so that a reconnect can bring it whole. Of a later connection, the blocks that are new go
on, also as they came: a parser that was written by hand may count on a server's spelling.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import replace
from typing import Any

from resumable._core.call import Call
from resumable._core.feed import End, Until, is_end
from resumable._events.reader import EventReader
from resumable._events.subscription import Subscription
from resumable.errors import LimitError, NotResumableError, StreamError, TransportError, UsageError
from resumable.strategies._auto import Auto
from resumable.strategies.base import StreamSpec
from resumable.wire.decoder import MAX_EVENT_BYTES
from resumable.wire.event import SILENT, Event
from resumable.wire.messages import STREAM_ID, Head, Request
from resumable.wire.sse import encode_event

ASK_SECONDS = 2.0
"""How long a feed that was closed tidily gets to show that it has more."""

_RECENT = 16
"""How many events with no id may stand between two that have one."""
_HALF_AN_EVENT = "The body ended in the middle of an event."
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_BLOCK_END = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_FIELD_LINE = re.compile(rb"(?:(?<=[\r\n])|\A)(?!retry:)[^:\r\n][^\r\n]*(?:\r\n?|\n)?")
_LAST_WORD = re.compile(r"\[?(end|done|eof|close[d]?|complete[d]?|finish(ed)?|stop|bye)\]?", re.I)
_COUNTED = re.compile(r"(.*[^0-9]|)([0-9]{1,18})")


class FeedReader(EventReader):
    """Its items are pieces of the body."""

    def __init__(self, call: Call, until: End) -> None:
        header, last_id = call.options.get("stream_id_header", STREAM_ID), "Last-Event-ID"
        request = call.request.with_headers({last_id: None})
        after = call.request.headers.get(last_id)
        spec = StreamSpec(request, last_id=after or None, stream_id_header=header)
        strategy = call.options.get("strategy") or Auto()
        try:
            subscription = Subscription(strategy, spec, None)
        except UsageError:  # The adapter's strategy is one for replies.
            subscription = Subscription(strategy := Auto(), spec, None)
        super().__init__(subscription, until or Until.EOF, request.headers.get(header))
        self._judges_end = until is None
        self._holds = not isinstance(strategy, Auto)
        """Whether a reconnect could bring an unfinished event whole, so that it is held back."""
        self._held = bytearray()
        self._verbatim = True
        self._mid_line = False
        self._mid_event = False
        """The caller has been given the start of an event, and not its end."""
        self._last: Event | None = None
        self._ids: list[str] = []
        """The last two."""
        self._asking = False
        """The feed has ended tidily, and this request only asks whether it has more."""
        self._waiting: list[tuple[list[Event], bytes]] = []
        """What has come since the asking, such as a greeting, before an id that answers it."""
        self._begun = b""
        """The lines of an unfinished event that the caller was given before the asking."""
        self._broken = b""
        """What was left over when the body last ended tidily in the middle of an event."""

    def request(self) -> Request:
        request = super().request()
        return replace(request, timeout=(ASK_SECONDS, ASK_SECONDS)) if self._asking else request

    def accept(self, head: Head, out: list[Any]) -> None:
        self._verbatim = not self.subscription.opened
        self._held, self._waiting = bytearray(), []
        super().accept(head, out)
        self._holds = self._holds or self.subscription.state.confirmed

    def feed(self, chunk: bytes, out: list[Any]) -> None:
        self._mid_line = chunk[-1:] not in b"\r\n"
        if len(self._held) > 2 * MAX_EVENT_BYTES:  # The decoder counts no comments.
            raise LimitError("The server sent an event that never ends.")
        if not self._verbatim:
            return self._feed_blocks(chunk, out)
        events: list[Event] = []
        try:
            return super().feed(chunk, events)
        finally:
            self._note(events)
            self._pass_on(chunk, out)

    def end(self, out: list[Any]) -> None:
        subscription, events = self.subscription, list[Event]()
        if self._judges_end and subscription.decoder.unfinished:
            return self._end_in_an_event(out)
        if self._judges_end and not (self._saw_marker() or self._asking):
            if subscription.state.confirmed:
                raise TransportError("The relay ended its response before the stream.")
            if self._counts_up() and self._ask_for_more():
                return None
        super().end(events)
        if not self._asking:
            self._note(events)
            out.append(b"".join(map(encode_event, events)) + self._held)
        return None

    def salvage(self, error: StreamError, out: list[Any]) -> None:
        broke = isinstance(error, TransportError)
        if self._asking:
            # Silence or a refusal says that there is no more. An outage says nothing.
            silent, crashed = (
                getattr(error, "timed_out", False),
                getattr(error, "status_code", 0) == 500,
            )
            self.done = self.done or silent or crashed or not error.transient
        elif broke and self._judges_end and self._saw_marker():
            self.done = True

    def recover(self, error: StreamError, transient: bool) -> Any:
        not_sse = not self._holds and self.subscription.decoder.stray()
        if self._verbatim and (self._mid_event or not_sse):
            raise NotResumableError(
                "The stream was cut inside text that has no id, so it cannot be asked for the rest."
            ) from error
        return super().recover(error, transient)

    def _note(self, delivered: list[Event]) -> None:
        self.subscription.advance(delivered)
        for event in delivered[-_RECENT:]:
            if event.event not in SILENT:
                self._last = event
                if event.id and not event.inherited:
                    self._ids = [*self._ids[-1:], event.id]

    def _feed_blocks(self, chunk: bytes, out: list[Any]) -> None:
        """Decode one block at a time, to know the bytes of each event that is new."""
        held, fed, start = self._held, len(self._held), 0
        held += chunk
        for end in [match.end() for match in _BLOCK_END.finditer(held, max(0, fed - 3))]:
            events: list[Event] = []
            super().feed(bytes(held[fed:end]), events)
            self._deliver(events, bytes(held[start:end]).removeprefix(BOM_UTF8), out)
            fed = start = end
            if self.done:
                return
        super().feed(bytes(held[fed:]), [])
        del held[:start]
        if held and not (self.subscription.decoder.unfinished or self._mid_line):
            self._deliver([], bytes(held), out)  # The caller's loop may count on heartbeats to run.
            held.clear()

    def _deliver(self, events: list[Event], block: bytes, out: list[Any]) -> None:
        """`events` end with the block's own. Any before it were held back as possible repeats."""
        events = [*events, self.end_event] if self.end_event else events
        if not events and (self._asking or _fields(block)):
            return
        self._waiting.append((events, block))
        if self._asking and not self._takes_answer(events[-1], block):
            return
        for events, block in self._waiting:
            self._note(events)
            out.append(b"".join(map(encode_event, events[:-1])) + block)
        self._waiting = []

    def _takes_answer(self, event: Event, block: bytes) -> bool:
        """Whether this block shows that the feed goes on. It may also show that it does not."""
        fields, named = _fields(block), event.event not in SILENT
        if self._begun and fields.startswith(self._begun):
            line_end = b"\r\n" if fields.endswith(b"\r\n") else fields[-1:]
            self._waiting = [([event], fields[len(self._begun) :] + line_end)]
        elif self._begun or not (named and (self._is_next(event) or _is_last_word(event))):
            # With an id that does not follow, the server has begun another stream.
            other = named and event.id and not event.inherited
            self.done = self.done or bool(other) or len(self._waiting) > _RECENT
            return False
        self._asking, self._begun, self.max_linger = False, b"", None
        return True

    def _pass_on(self, chunk: bytes, out: list[Any]) -> None:
        held, decoder = self._held, self.subscription.decoder
        new = max(0, len(held) - 3)
        held += chunk
        self._holds = self._holds or held.startswith(b"id:") or held.find(b"\nid:", new) >= 0
        if not (decoder.unfinished or self._mid_line):
            end, self._mid_event = len(held), False
        elif self._holds:
            end = _after_last(held, _BLANK_LINES, new)
            self._mid_event = self._mid_event and not end
        else:  # Some servers send no blank lines, and some send text that is not SSE at all.
            end = len(held) if decoder.stray() else _after_last(held, (b"\n", b"\r"), new)
            self._mid_event = end > _after_last(held, _BLANK_LINES, new) if end else self._mid_event
        out.append(bytes(held[:end]))
        del held[:end]

    def _end_in_an_event(self, out: list[Any]) -> None:
        """Many servers leave out the last blank line. But a proxy may close between any two bytes.

        It will hardly do so twice at the same one.
        """
        rest, fields = bytes(self._held), _fields(self._held)
        event = next(iter(self.subscription.decoder.feed(b"\n\n")), Event("", ""))
        if self._asking:
            alike = fields.startswith(self._begun) or self._begun.startswith(fields)
            if fields != self._begun and (alike or not self._seems_whole(event)):
                raise TransportError(_HALF_AN_EVENT)
            self.done = True
            return
        again, self._broken = bool(fields) and fields == self._broken, fields
        if not (again or self._seems_whole(event)) or (
            self.subscription.state.confirmed and not _is_last_word(event)
        ):
            raise TransportError(_HALF_AN_EVENT)
        # More lines may have been due: of its data, or its id.
        doubted = self._holds and not (again or _is_last_word(event))
        if doubted and fields and self._ask_for_more():
            self._begun = fields
        elif doubted and fields and not event.data:
            raise TransportError(_HALF_AN_EVENT)
        else:
            self.done = True
        out.append(rest)

    def _seems_whole(self, event: Event) -> bool:
        if not self._mid_line or event.data == "[DONE]":
            return True
        if not event.data.startswith(("{", "[")):
            return not self._holds
        with suppress(ValueError):
            return event.json() is not None
        return False

    def _saw_marker(self) -> bool:
        return bool(self._last and is_end(None, self._last))

    def _counts_up(self) -> bool:
        """Whether the next id would show that a proxy has closed the feed."""
        ids = self._ids
        if not (ids and self._last) or _is_last_word(self._last):
            return False
        return _follows(*ids) if ids[1:] else bool(_COUNTED.fullmatch(ids[0]))

    def _is_next(self, event: Event) -> bool:
        return _follows(self._ids[-1], event.id or "")

    def _ask_for_more(self) -> bool:
        """Have the next request ask whether the feed goes on, and say whether that can be asked."""
        subscription = self.subscription
        if subscription.next.method != "GET":
            return False
        subscription.fail(closed := TransportError("The feed was closed with no end marker."))
        try:
            subscription.resume(closed)
        except NotResumableError:
            return False
        self._asking, self.pause, self.max_linger = True, 0, ASK_SECONDS
        return True


def _fields(block: bytes | bytearray) -> bytes:
    """The lines that make up the block's event."""
    return b"".join(_FIELD_LINE.findall(block))


def _is_last_word(event: Event) -> bool:
    return bool(_LAST_WORD.fullmatch(event.event) or _LAST_WORD.fullmatch(event.data))


def _follows(earlier: str, later: str) -> bool:
    one, other = map(_COUNTED.fullmatch, (earlier, later))
    return bool(one and other and one[1] == other[1] and int(other[2]) == int(one[2]) + 1)


def _after_last(data: bytearray, marks: tuple[bytes, ...], start: int) -> int:
    """Where the last of these marks from `start` on ends, or 0."""
    ends = [at + len(mark) for mark in marks if (at := data.rfind(mark, start)) >= 0]
    return max(ends, default=0)
