"""Reads plain events, and knows where they end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec.structs import astuple

from resumable._core.feed import End, Test, Until, is_end
from resumable._core.reader import Plan, Reader
from resumable._events.delivered import Delivered
from resumable._events.feeds.watch import Watch
from resumable._events.subscription import Subscription
from resumable.errors import (
    Advice,
    ExpiredError,
    NotResumableError,
    StreamError,
    TransportError,
)
from resumable.transports._compression import Unpacker
from resumable.wire._shape import require
from resumable.wire._status import error_in, provider_error, quote
from resumable.wire.event import SILENT, Event
from resumable.wire.messages import STREAM_FAILED, Head, Request, public_url
from resumable.wire.ndjson import StrictNDJSONDecoder

HEALTHY_SECONDS = 0.5
"""A feed that keeps a quiet connection this long is rejoined at once: twice a second at most."""
ACCEPT = "text/event-stream"
"""Nothing is added to this, since many servers compare the whole header."""
ACCEPT_ANY = "application/x-ndjson, application/json;q=0.9, */*;q=0.1"

_SAVED = {
    **dict.fromkeys(("finished", "sent", "opened"), bool),
    "position": int,
    "retry": int | float,
    "stream_id?": str,
    "end_event?": (str, str, str | None, bool),
    "state": dict,
}

_HINT = " That is `event: end` with a data line, or `data: [DONE]`."
_ENDS_AT_CLOSE = Advice("closing is how this stream ends", "until=Until.EOF")


class EventReader(Reader[Event]):
    """Turns responses into events. Blocks with only an id are included, to move the position."""

    replay_advice = (_ENDS_AT_CLOSE,)

    def __init__(self, subscription: Subscription, until: End, stream_id: str | None) -> None:
        super().__init__()
        self.subscription = subscription
        self._stream_id = stream_id
        self.end_event: Event | None = None
        self.forever = until is Until.FOREVER
        self._until = until
        self._watch = subscription.state if isinstance(subscription.state, Watch) else None
        self._accept: str | None = None
        """The `Accept` that replaces ours, once the server has refused that."""
        self._refused_accept = self._closed_tidily = self._ended_by_close = False
        self._lines: StrictNDJSONDecoder | None = None
        """The decoder of the current response, if that is NDJSON."""
        self._sized = self._seems_complete = False
        self._bad_line: tuple[int, str] | None = None
        self._alive_before = 0
        self._predicate = until if callable(until) else None
        self._notable = SILENT | {"error", until if isinstance(until, str) else "end"}
        """The event types that need a closer look: heartbeats, errors and the end marker."""

    @property
    def position(self) -> int:
        return self.subscription.delivered

    @property
    def lacks_position(self) -> bool:
        """Whether this is a known feed that starts from now, and does not know yet when that is."""
        return bool(self._watch and self._watch.lacks_position)

    def restore(self, saved: dict[str, Any] | None) -> None:
        """Go on from a checkpoint, or with `None` from the id that the state was given."""
        subscription = self.subscription
        if saved is None:
            subscription.sent = subscription.opened = True
        else:
            require(saved, _SAVED)
            subscription.delivered, subscription.floor = saved["position"], saved["retry"]
            subscription.sent, subscription.opened = saved["sent"], saved["opened"]
            self.done, self.was_answered = saved["finished"], self.forever and saved["opened"]
            self.end_event = saved["end_event"] and Event(*saved["end_event"])
        stopped = TransportError("The stream was stopped in an earlier run.")
        if not self.done:
            subscription.resume(stopped)
        elif saved and saved.get("ended_by_close", not self.end_event):
            # More may have come since. A stream that cannot be asked for it stays finished.
            self._ended_by_close = True
            if subscription.last_id is not None and subscription.state.deduplicate != "by_content":
                with suppress(NotResumableError):
                    subscription.resume(stopped)
                    self.done = self._ended_by_close = False

    def save(self, taken: Delivered, state: dict[str, Any], finished: bool) -> dict[str, Any]:
        """The position after what was taken, at which the strategy's own was `state`."""
        subscription = self.subscription
        retry = subscription.decoder.retry
        return {
            "position": taken.count,
            "finished": finished,
            "end_event": list(astuple(self.end_event)) if finished and self.end_event else None,
            "ended_by_close": finished and self._ended_by_close,
            "stream_id": self._stream_id,
            "sent": subscription.sent,
            "opened": subscription.opened,
            "retry": subscription.floor if retry is None else retry,
            "state": subscription.checkpoint(taken, state),
        }

    def request(self) -> Request:
        self._closed_tidily = self._refused_accept = self._seems_complete = False
        self._lines = None
        request = self.subscription.request()
        return request.with_headers({"Accept": self._accept}) if self._accept else request

    def at_url(self, request: Request, url: str) -> Request:
        """The new URL takes the place of the first, beneath what the strategy has changed."""
        if request.foreign:
            return request
        first, moved = self.subscription.home, replace(request, url=url)
        old, ours, new = first.query(), request.query(), moved.query()
        changed = {name: ours.get(name) for name in old | ours if old.get(name) != ours.get(name)}
        if public_url(request.url) == public_url(first.url):
            return moved.with_query(changed)
        return request.with_query({name: new.get(name) for name in ours if name not in changed})

    def wants(self, head: Head) -> bool:
        return self.subscription.wants(head)

    def reject(self, head: Head, body: str) -> StreamError:
        asked = head.request.method, head.request.headers.get("Accept")
        self._refused_accept = head.status == 406 and asked == ("GET", ACCEPT)
        return self.subscription.reject(head, body, reconnect=self.subscription.opened)

    def accept(self, head: Head, out: list[Event]) -> None:
        self.subscription.accept(head)
        self._alive_before, decoder = self.alive, self.subscription.decoder
        self._lines = decoder if isinstance(decoder, StrictNDJSONDecoder) else None
        self._sized = "Transfer-Encoding" not in head.headers
        self.unpack = Unpacker() if self._lines else None
        if head.status == 204:
            self._finish()

    def feed(self, chunk: bytes, out: list[Event]) -> None:
        decoder = self.subscription.decoder
        if events := decoder.feed(chunk):
            self._take(events, out)
            if self._watch and self._watch.over and not self.done:
                self._finish(by_close=True)
        if decoder.error and not self.done:
            raise decoder.error

    def end(self, out: list[Event]) -> None:
        decoder, framed = self.subscription.decoder, self.subscription.framed
        if events := decoder.finish(framed):
            self._take(events, out)
        if self.done:
            return
        if decoder.error:
            raise decoder.error
        ends = self._until is Until.EOF or bool(self._until is None and framed and self._lines)
        if decoder.unfinished:
            self._seems_complete = framed and ends
            if self._lines and self._seems_complete and self._sized:
                raise self._lines.last_line_error()
            raise TransportError("The body ended in the middle of an event.")
        watch = self._watch
        if watch and (request := watch.follow_up(answered=self.alive > self._alive_before)):
            self.subscription.next, self.pause = request, 0
            self.subscription.resuming = not watch.lacks_position
            return
        if not (watch and watch.over) and (not ends or (watch and watch.preparing)):
            self._closed_tidily = True
            idle = self._until is None and self.alive == self._alive_before
            error = TransportError(f"The body ended before the stream's end marker.{_HINT * idle}")
            raise error.advise(_ENDS_AT_CLOSE) if idle else error
        out += self.subscription.release()
        if not watch and self.subscription.may_lack_room:
            self.subscription.resume(TransportError("Only repeats came."), tidy=True)
            self.pause = 0
            return
        self._finish(by_close=True)

    def healthy_after(self, error: StreamError, replayed: bool) -> float:
        # A stream that should end and only replays may simply have no end marker.
        if self.forever or (self._closed_tidily and not replayed):
            return HEALTHY_SECONDS
        return super().healthy_after(error, replayed)

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        subscription = self.subscription
        subscription.fail(error)
        self.floor = subscription.floor
        if self._refused_accept and not self._accept:
            self._accept = ACCEPT_ANY
            return Plan("Resend", "Accept")
        bad_line = self._last_line_error(error)
        forgets = isinstance(error, ExpiredError) and subscription.forget_id()
        if not (transient or forgets or subscription.state.mends(error)):
            raise error
        try:
            return subscription.resume(error, tidy=self._closed_tidily)
        except NotResumableError as refusal:
            if bad_line:
                raise bad_line from None
            if self._closed_tidily and self._until is None:
                refusal.advise(_ENDS_AT_CLOSE)
            if subscription.opened:
                raise refusal from error
            both = NotResumableError(f"{refusal.problem} The failure: {error.problem}")
            raise both.advise(*refusal.advice, *error.advice) from error

    def _take(self, events: list[Event], out: list[Event]) -> None:
        new = self.subscription.sift(events) if self.subscription.sifts else events
        if new is events and not self._predicate:
            # All that comes before the first notable event needs no closer look.
            notable, usual = self._notable, events
            for event in events:
                if event.event in notable or event.data == "[DONE]":
                    usual = events[: events.index(event)]
                    break
            out += usual
            self.fresh += (count := len(usual))
            self.alive += count
            if usual is events:
                return
            new = events = events[count:]
        # What a screen takes out is known only after it, and a heartbeat must not count.
        screened = self.subscription.screen and not (self._watch and self._watch.preparing)
        before = self.fresh + self.replayed
        if not screened:
            self.alive += sum(event.event not in SILENT for event in events)
        try:
            for event in new:
                if self._is_end(event):
                    self._finish()
                    self.end_event = event
                    return
                self.fresh += event.event not in SILENT
                out.append(event)
        finally:
            self.replayed = self.subscription.replayed
            if screened:
                self.alive += self.fresh + self.replayed - before

    def _is_end(self, event: Event) -> bool:
        if event.event == "error":
            failure = error_in(event.data)
            if isinstance(failure, dict) and failure.get("type") == STREAM_FAILED:
                raise provider_error(failure)
        return is_end(self._until, event)

    def _last_line_error(self, error: StreamError) -> StreamError | None:
        """The error for a line with no end that the server, and not a cut, may have left so.

        A proxy may have ended the body early, but hardly twice at the same byte. So it is raised
        when the line comes back the same.
        """
        lines = self._lines
        if not (lines and lines.unfinished and isinstance(error, TransportError)):
            return None
        if not (self._seems_complete or lines.ends_in_other_text):
            return None
        bad_line = lines.last_line_error()
        before, self._bad_line = self._bad_line, (self.fresh, bad_line.problem)
        if before == self._bad_line:
            raise bad_line from None
        return bad_line

    def _finish(self, *, by_close: bool = False) -> None:
        self.subscription.finish()
        self._ended_by_close, self.done = by_close, True


def screen(
    heartbeat: Test | None, expired: Test | None, events: Iterable[Event]
) -> Iterator[Event]:
    """Raise at a notice of expiry, and leave nothing of a heartbeat but its position."""
    for event in events:
        if event.event and expired and expired(event):
            raise ExpiredError(
                f"The server no longer has the position, and said: {quote(event.data)}. To start "
                "over, read its present state, without the checkpoint."
            )
        if not (event.event and heartbeat and heartbeat(event)):
            yield event
        elif event.id is not None and not event.inherited:
            yield Event("", "", event.id)
