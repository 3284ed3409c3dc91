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
from resumable.integrations.requests._tidy_close import (
    RECENT,
    Question,
    Trail,
    has_id,
    is_last_word,
)
from resumable.strategies._auto import Auto
from resumable.strategies.base import Cut, StreamSpec
from resumable.wire.decoder import MAX_EVENT_BYTES
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID, Head, Request
from resumable.wire.sse import encode_event

ASK_SECONDS = 30.0
"""The timeout for asking whether a feed has more, if the caller has set none."""
QUIET_SECONDS = 2.0
"""How long the stream that answers gets to show an event."""

_CLOSED = "The feed was closed with no end marker."
_HALF_AN_EVENT = "The body ended in the middle of an event."
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_BLOCK_END = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_FIELD_LINE = re.compile(rb"(?:(?<=[\r\n])|\A)(?!retry:)[^:\r\n][^\r\n]*(?:\r\n?|\n)?")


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
        self._after, self._is_get = spec.last_id, request.method == "GET"
        self._trail = Trail()
        self._question: Question | None = None
        self._fresh_before = 0
        self._broken = b""
        """What was left over when the body last ended tidily in the middle of an event."""

    def request(self) -> Request:
        subscription, question = self.subscription, self._question
        if not question:
            return super().request()
        question.opened, question.met, question.waiting = False, False, []
        if question.overlaps:
            earlier = self._trail.earlier_id or self._after
            cut = Cut(TransportError(_CLOSED), subscription.delivered, earlier)
            subscription.next = subscription.state.next_request(cut)
        request = super().request()
        connect, read = (seconds or ASK_SECONDS for seconds in request.timeout)
        return replace(request, timeout=(connect, read))

    def reject(self, head: Head, body: str) -> StreamError:
        error = super().reject(head, body)
        if self._question and head.status < 300 and head.content_type.endswith("json"):
            error.transient = False  # This is the application's answer, and no proxy's page.
        return error

    def accept(self, head: Head, out: list[Any]) -> None:
        self._verbatim, self._held = not self.subscription.opened, bytearray()
        self._fresh_before, self._trail.ids_in_response = self.fresh, 0
        if self._question:
            self._question.opened = True
            self.alive += 1  # The wait for the headers must not count as quiet.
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
        if self._judges_end and not (self._saw_marker() or self._question):
            if subscription.state.confirmed:
                raise TransportError("The relay ended its response before the stream.")
            # A POST's stream was resumed at a URL of its own, and may have no earlier id.
            overlaps = self._is_get or bool(self._trail.earlier_id)
            if self._trail.may_go_on and self._ask_for_more(overlaps=overlaps):
                return None
        question = self._question
        if question and question.met and question.one_a_response and self._ask_for_more():
            return None
        super().end(events)
        if not self._question:
            self._note(events)
            out.append(b"".join(map(encode_event, events)) + self._held)
        return None

    def salvage(self, error: StreamError, out: list[Any]) -> None:
        if self._question:
            mid_event = self.subscription.decoder.unfinished
            self.done = self.done or self._question.is_denied_by(error, mid_event=mid_event)
        elif isinstance(error, TransportError) and self._judges_end and self._saw_marker():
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
        self._trail.note(delivered)

    def _take(self, events: list[Event], out: list[Event]) -> None:
        if self._question:
            self._question.see(events, by_cursor=self.subscription.state.id_kind == "cursor")
        super()._take(events, out)

    def _feed_blocks(self, chunk: bytes, out: list[Any]) -> None:
        """Decode one block at a time, to know the bytes of each event that is new."""
        held, fed, start = self._held, len(self._held), 0
        held += chunk
        for end in [match.end() for match in _BLOCK_END.finditer(held, max(0, fed - 3))]:
            events: list[Event] = []
            super().feed(bytes(held[fed:end]), events)
            self._deliver(events, bytes(held[start:end]).removeprefix(BOM_UTF8), out)
            fed = start = end
            if self.done or self.pause is not None:
                return
        super().feed(bytes(held[fed:]), [])
        del held[:start]
        if held and not (self.subscription.decoder.unfinished or self._mid_line):
            self._deliver([], bytes(held), out)  # The caller's loop may count on heartbeats to run.
            held.clear()

    def _deliver(self, events: list[Event], block: bytes, out: list[Any]) -> None:
        """`events` end with the block's own. Any before it were held back as possible repeats."""
        events = [*events, self.end_event] if self.end_event else events
        if not events and (self._question or _fields(block)):
            return
        blocks = (
            self._answer(self._question, events, block) if self._question else [(events, block)]
        )
        for events, block in blocks:
            self._note(events)
            out.append(b"".join(map(encode_event, events[:-1])) + block)

    def _answer(
        self, question: Question, events: list[Event], block: bytes
    ) -> list[tuple[list[Event], bytes]]:
        """The blocks to deliver, if this one shows that the feed goes on."""
        event, fields, begun = events[-1], _fields(block), question.begun
        question.waiting.append((events, block))
        if begun and fields.startswith(begun):
            line_end = b"\r\n" if fields.endswith(b"\r\n") else fields[-1:]
            question.waiting = [([event], fields[len(begun) :] + line_end)]
        elif begun or not question.goes_on_with(event):
            self.done = self.done or has_id(event) or len(question.waiting) > RECENT
            return []
        self._question = self.max_linger = None
        return question.waiting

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
        if self._question:
            begun = self._question.begun
            alike = fields.startswith(begun) or begun.startswith(fields)
            if fields != begun and (alike or not self._seems_whole(event)):
                raise TransportError(_HALF_AN_EVENT)
            self.done = True
            return
        again, self._broken = bool(fields) and fields == self._broken, fields
        if not (again or self._seems_whole(event)) or (
            self.subscription.state.confirmed and not is_last_word(event)
        ):
            raise TransportError(_HALF_AN_EVENT)
        if not (self._verbatim or is_last_word(event) or self._is_new(event, again=again)):
            raise TransportError(_HALF_AN_EVENT)
        # More lines may have been due: of its data, or its id.
        doubted = self._holds and not (again or is_last_word(event))
        if not (doubted and fields and self._ask_for_more(begun=fields)):
            if doubted and fields and not event.data:
                raise TransportError(_HALF_AN_EVENT)
            self.done = True
        out.append(rest)

    def _is_new(self, event: Event, *, again: bool) -> bool:
        """Whether the unfinished event of a later connection is surely no part of a replay."""
        if self.fresh > self._fresh_before:
            return True
        # A close may have taken its id, or some of its data, by which a repeat would be known.
        if again or (has_id(event) and event.id != self.subscription.last_id):
            with suppress(NotResumableError):
                return any(self.subscription.sift([event]))
        return False

    def _seems_whole(self, event: Event) -> bool:
        if not self._mid_line or event.data == "[DONE]":
            return True
        if not event.data.startswith(("{", "[")):
            return not self._holds
        with suppress(ValueError):
            return event.json() is not None
        return False

    def _saw_marker(self) -> bool:
        return bool(self._trail.last and is_end(None, self._trail.last))

    def _ask_for_more(self, *, overlaps: bool = False, begun: bytes = b"") -> bool:
        """Have the next request ask whether the feed goes on, and say whether that can be asked."""
        subscription = self.subscription
        if subscription.next.method != "GET":
            return False
        subscription.fail(closed := TransportError(_CLOSED))
        try:
            subscription.resume(closed)
        except NotResumableError:
            return False
        one_a_response = overlaps and self._trail.ids_in_response == 1
        self._question = Question(self._trail, overlaps, begun, one_a_response)
        self.pause, self.max_linger = 0, QUIET_SECONDS
        return True


def _fields(block: bytes | bytearray) -> bytes:
    """The lines that make up the block's event."""
    return b"".join(_FIELD_LINE.findall(block))


def _after_last(data: bytearray, marks: tuple[bytes, ...], start: int) -> int:
    """Where the last of these marks from `start` on ends, or 0."""
    ends = [at + len(mark) for mark in marks if (at := data.rfind(mark, start)) >= 0]
    return max(ends, default=0)
