"""An SSE feed as bytes, for code that parses it itself and takes a tidy close for its end.

The first connection's bytes go on as they came. Once a feed has shown an id, an unfinished event is
held back, so that a reconnect can bring it whole. The events of later connections are written anew.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from resumable._core.call import Call
from resumable._core.feed import End, Until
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

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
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
        self._latest: list[Event] = []
        """The last two events."""
        self._asking = False
        """The feed has ended tidily, and this request only asks whether it has more."""

    def request(self) -> Request:
        request = super().request()
        return replace(request, timeout=(ASK_SECONDS, ASK_SECONDS)) if self._asking else request

    def accept(self, head: Head, out: list[Any]) -> None:
        self._verbatim = not self.subscription.opened
        super().accept(head, out)
        self._holds = self._holds or self.subscription.state.confirmed

    def feed(self, chunk: bytes, out: list[Any]) -> None:
        events: list[Event] = []
        self._mid_line = chunk[-1:] not in b"\r\n"
        try:
            super().feed(chunk, events)
        finally:
            self._deliver(events, out)
            if self._verbatim:
                self._pass_on(chunk, out)
            elif chunk.startswith(b":") and not (events or self._asking):
                out.append(b":\n\n")  # The caller's loop may count on heartbeats to run.

    def end(self, out: list[Any]) -> None:
        events: list[Event] = []
        if self._judges_end and self.subscription.decoder.unfinished:
            self._take_last_event(out)
        if self._judges_end and not (self._saw_marker() or self._asking or self.done):
            if self.subscription.state.confirmed:
                raise TransportError("The relay ended its response before the stream.")
            if self._ask_for_more():
                return
        super().end(events)
        self._deliver(events, out)
        out.append(bytes(self._held) if self._verbatim else b"")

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

    def _deliver(self, events: list[Event], out: list[Any]) -> None:
        if self._asking and (named := [e for e in events if e.event not in SILENT]):
            if not (_follows(self._latest[-1], named[0]) or _is_last_word(named[0])):
                self.done = True  # The server has begun another stream.
                return
            self._asking, self.max_linger = False, None
        elif self._asking:
            return
        self.subscription.advance(events)
        self._latest = [*self._latest, *(e for e in events[-8:] if e.event not in SILENT)][-2:]
        if not self._verbatim:
            gap = b"\n\n" * (self._mid_event and bool(events))
            self._mid_event = self._mid_event and not gap
            marker = [self.end_event] if self.end_event else []
            out.append(gap + b"".join(map(encode_event, events + marker)))

    def _pass_on(self, chunk: bytes, out: list[Any]) -> None:
        held, decoder = self._held, self.subscription.decoder
        new = max(0, len(held) - 3)
        held += chunk
        if len(held) > 2 * MAX_EVENT_BYTES:  # The decoder counts no comments.
            raise LimitError("The server sent an event that never ends.")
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

    def _take_last_event(self, out: list[Any]) -> None:
        """Many servers leave out the last blank line. Raise if more seems to be missing."""
        last, events = self.subscription.decoder.feed(b"\n\n"), list[Event]()
        data = last[-1].data if last else ""
        whole = not self._mid_line or data == "[DONE]"
        if data.startswith(("{", "[")) and not whole:
            with suppress(ValueError):
                whole = last[-1].json() is not None
        elif not self._holds:
            whole = True
        if not whole or (self._holds and not data):
            raise TransportError("The body ended in the middle of an event.")
        self._take(last, events)
        self._deliver(events, out)
        if self._verbatim:
            out.append(bytes(self._held))
            self._held, self._mid_event = bytearray(), True

    def _saw_marker(self) -> bool:
        return any(last.event == "end" or last.data == "[DONE]" for last in self._latest[-1:])

    def _ask_for_more(self) -> bool:
        """A proxy may have closed the feed. If its ids count up, the next one would show that."""
        latest, subscription = self._latest, self.subscription
        if not latest or _is_last_word(latest[-1]) or subscription.next.method != "GET":
            return False
        if not (_follows(*latest) if latest[1:] else _COUNTED.fullmatch(latest[0].id or "")):
            return False
        subscription.fail(closed := TransportError("The feed was closed with no end marker."))
        subscription.resume(closed)
        self._asking, self.pause, self.max_linger = True, 0, ASK_SECONDS
        return True


def _is_last_word(event: Event) -> bool:
    return bool(_LAST_WORD.fullmatch(event.event) or _LAST_WORD.fullmatch(event.data))


def _follows(earlier: Event, later: Event) -> bool:
    one, other = (_COUNTED.fullmatch(event.id or "") for event in (earlier, later))
    return bool(one and other and one[1] == other[1] and int(other[2]) == int(one[2]) + 1)


def _after_last(data: bytearray, marks: tuple[bytes, ...], start: int) -> int:
    """Where the last of these marks from `start` on ends, or 0."""
    ends = [at + len(mark) for mark in marks if (at := data.rfind(mark, start)) >= 0]
    return max(ends, default=0)
