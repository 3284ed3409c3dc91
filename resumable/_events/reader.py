"""Reads plain events, and knows where they end."""

from __future__ import annotations

from typing import Any

from resumable._core.options import End, Until
from resumable._core.reader import Plan, Reader
from resumable._events.subscription import Subscription
from resumable.errors import Advice, ExpiredError, NotResumableError, StreamError, TransportError
from resumable.wire._shape import require
from resumable.wire._status import error_in, provider_error
from resumable.wire.event import SILENT, Event
from resumable.wire.messages import STREAM_FAILED, Head, Request
from resumable.wire.ndjson import NDJSONDecoder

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
        self.subscription = subscription
        self._stream_id = stream_id
        self.end_event: Event | None = None
        self.forever = until is Until.FOREVER
        self._until = until
        self._alive_before = 0
        self._predicate = until if callable(until) else None
        self._notable = SILENT | {"error", until if isinstance(until, str) else "end"}
        """The event types that need a closer look: heartbeats, errors and the end marker."""

    @property
    def position(self) -> int:
        return self.subscription.delivered

    def restore(self, saved: dict[str, Any] | None) -> None:
        """Go on from a checkpoint, or with `None` from the id that the state was given."""
        subscription = self.subscription
        if saved is None:
            subscription.sent = subscription.opened = True
        else:
            require(saved, _SAVED)
            subscription.delivered, subscription.floor = saved["position"], saved["retry"]
            subscription.sent, subscription.opened = saved["sent"], saved["opened"]
            self.done = saved["finished"]
            self.end_event = saved["end_event"] and Event(*saved["end_event"])
        if not self.done:
            subscription.resume(TransportError("The stream was stopped in an earlier run."))

    def save(self, *, drained: bool) -> dict[str, Any]:
        """The position. `drained` says that the caller has taken all that was read."""
        subscription, finished = self.subscription, self.done and drained
        retry = subscription.decoder.retry
        return {
            "position": subscription.delivered,
            "finished": finished,
            "end_event": list(self.end_event) if finished and self.end_event else None,
            "stream_id": self._stream_id,
            "sent": subscription.sent,
            "opened": subscription.opened,
            "retry": subscription.floor if retry is None else retry,
            "state": subscription.checkpoint(),
        }

    def request(self) -> Request:
        return self.subscription.request()

    def wants(self, head: Head) -> bool:
        return self.subscription.wants(head)

    def reject(self, head: Head, body: str) -> StreamError:
        return self.subscription.reject(head, body, reconnect=self.subscription.opened)

    def accept(self, head: Head, out: list[Event]) -> None:
        self.subscription.accept(head)
        self._alive_before = self.alive
        if head.status == 204:
            self._finish()

    def feed(self, chunk: bytes, out: list[Event]) -> None:
        decoder = self.subscription.decoder
        if events := decoder.feed(chunk):
            self._take(events, out)
        if decoder.error and not self.done:
            raise decoder.error

    def end(self, out: list[Event]) -> None:
        decoder, framed = self.subscription.decoder, self.subscription.framed
        if events := decoder.finish(framed):
            self._take(events, out)
        if self.done:
            return
        if decoder.unfinished:
            raise TransportError("The body ended in the middle of an event.")
        proven = self._until is None and framed and isinstance(decoder, NDJSONDecoder)
        if not (proven or self._until is Until.EOF):
            idle = self._until is None and self.alive == self._alive_before
            error = TransportError(f"The body ended before the stream's end marker.{_HINT * idle}")
            raise error.advise(_ENDS_AT_CLOSE) if idle else error
        out += self.subscription.release()
        self._finish()

    def recover(self, error: StreamError, transient: bool) -> Plan:
        subscription = self.subscription
        subscription.fail(error)
        self.floor = subscription.floor
        if not (transient or (isinstance(error, ExpiredError) and subscription.forget_id())):
            raise error
        try:
            return subscription.resume(error)
        except NotResumableError as refusal:
            if subscription.opened:
                raise refusal from error
            both = NotResumableError(f"{refusal.problem} The failure: {error.problem}")
            raise both.advise(*refusal.advice, *error.advice) from error

    def _take(self, events: list[Event], out: list[Event]) -> None:
        new = self.subscription.sift(events)
        if new is events and not self._predicate:
            notable = self._notable
            for event in events:
                if event.event in notable or event.data == "[DONE]":
                    break
            else:
                out += events
                self.fresh += len(events)
                self.alive += len(events)
                return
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

    def _is_end(self, event: Event) -> bool:
        if event.event == "error":
            failure = error_in(event.data)
            if isinstance(failure, dict) and failure.get("type") == STREAM_FAILED:
                raise provider_error(failure)
        if self._predicate:
            return bool(event.event and self._predicate(event))
        if self._until is None:
            return event.event == "end" or event.data == "[DONE]"
        return event.event == self._until

    def _finish(self) -> None:
        self.subscription.finish()
        self.done = True
