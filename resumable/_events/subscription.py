"""One stream of events that a server holds, over any number of connections."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import convert

from resumable._core.reader import Plan
from resumable._events.delivered import Delivered
from resumable._events.duplicates import ReplayFilter
from resumable._events.history import History
from resumable._events.overlap import Overlap
from resumable._events.restart import RestartFilter
from resumable.errors import (
    Advice,
    CheckpointError,
    ContentTypeError,
    ExpiredError,
    StreamError,
    UsageError,
)
from resumable.strategies._requests import confined, own_request
from resumable.strategies.base import Cut, State, Strategy, StreamSpec
from resumable.wire._status import quote, status_error
from resumable.wire.decoder import Decoder
from resumable.wire.event import Event
from resumable.wire.framing import DecoderFactory, decoder_for
from resumable.wire.messages import Head, Request, public_url
from resumable.wire.sse import SSEDecoder

_Filter = ReplayFilter | RestartFilter


class Subscription:
    """Holds what outlives a connection: the strategy's state, and the duplicate and gap check.

    The state says what to request after a cut. If it sets `deduplicate`, the subscription keeps a
    history of the delivered events, and filters each new connection against that history.
    """

    def __init__(
        self,
        strategy: Strategy,
        spec: StreamSpec,
        framing: str | DecoderFactory | None,
        screen: Callable[[Iterable[Event]], Iterable[Event]] | None = None,
    ) -> None:
        self.state = strategy.start(replace(spec, request=own_request(spec.request)))
        self.decoder: Decoder = SSEDecoder()
        self.next = spec.request
        """The request to send."""
        self.home = spec.request
        """The first request."""
        self.taken = _delivered_before(self.state, spec)
        self.opened = False
        """Whether a response was ever accepted."""
        self.resuming = False
        """Whether the next request asks for a stream that has already begun."""
        self.floor = 0.0
        """The least wait before a reconnect, as the server set it with `retry:`."""
        self.framed = False
        """Whether HTTP framing shows where the current response ends."""
        self._name = type(strategy).__name__
        self.decoder_for = framing if callable(framing) else partial(decoder_for, framing)
        self.screen = screen
        """Takes out what is not data, once the state has given each event its position."""
        self._sent = self._in_flight = self._stepped_back = False
        self._deduplicate = self.state.deduplicate
        exclusive = self._deduplicate == "by_id" and not self.state.inclusive
        self._may_step_back = exclusive and spec.traits is None
        self._filter: _Filter | None = None
        self._dropped_before = 0
        # These two hooks run for every read, so they are called only if the state overrides them.
        self._feeds = getattr(self.state.feed, "__func__", None) is not State.feed
        advances = getattr(self.state.advance, "__func__", None) is not State.advance
        self.advance_state = self.state.advance if advances else None
        self.sifts = bool(self._feeds or screen)
        """Whether `sift` may give anything but the events that it is given."""

    @property
    def sent(self) -> bool:
        """Whether the server may have acted on the request."""
        return self._sent or self._in_flight

    @sent.setter
    def sent(self, sent: bool) -> None:
        self._sent = sent

    @property
    def last_id(self) -> str | None:
        """The id of the last event that was delivered, if the state sets `deduplicate`."""
        return self.taken.last_id

    @property
    def delivered(self) -> int:
        """How many events the caller has taken."""
        return self.taken.count

    @delivered.setter
    def delivered(self, count: int) -> None:
        self.taken = Delivered(count, self.last_id, self.taken.history)

    @property
    def replayed(self) -> int:
        """How many events were dropped as repeats."""
        return self._dropped_before + (self._filter.dropped if self._filter else 0)

    @property
    def awaits_repeat(self) -> bool:
        """Whether the last delivered event must come again, and has not yet."""
        return isinstance(self._filter, Overlap) and not self._filter.met

    @property
    def may_lack_room(self) -> bool:
        """Whether the response holds only what was asked for again, and so may be a full page."""
        replays = self._filter
        return self._stepped_back and isinstance(replays, ReplayFilter) and replays.only_repeated

    def sift(self, events: list[Event]) -> Iterable[Event]:
        """The events of one read that are new. Iterating may raise after the good ones."""
        new = self.state.feed(events) if self._feeds else events
        if self.screen:
            new = self.screen(new)
        if self._filter is None:
            return new
        return self._filter.feed(events) if new is events else _filtered(new, self._filter)

    def request(self) -> Request:
        """Return the request to send. From now on it counts as sent, unless it is refused."""
        self._in_flight = True
        return self.next

    def wants(self, head: Head) -> bool:
        """Whether this response is a stream that can be decoded, or a 204."""
        return head.status == 204 or (200 <= head.status < 300 and bool(self.decoder_for(head)))

    def reject(self, head: Head, body: str, *, reconnect: bool) -> StreamError:
        """Say why a response is not the stream."""
        if not 200 <= head.status < 300:
            refusal = status_error(head, body)
            if not (self.resuming and head.status in (404, 410)):
                return refusal
            expired = ExpiredError(
                f"The server answered {head.status} to a resume after event {self.delivered}, so "
                "it no longer has that position."
            )
            expired.__cause__ = refusal
            return expired
        error = _not_a_stream(head, body)
        # If this URL has served the stream before, a login or proxy page is likely to go away.
        error.transient = reconnect
        return error

    def accept(self, head: Head) -> None:
        """Begin to read a response that `wants` approved."""
        self._sent = self.opened = True
        self.framed = head.framed
        if head.status != 204 and (decoder := self.decoder_for(head)):
            self.state.accept(head)
            self.decoder = decoder(self.last_id)
        elif self.awaits_repeat:  # A 204 repeats nothing.
            self.expect(None)

    def expect(self, filter_: _Filter | None) -> None:
        """Check what comes next with this filter."""
        self._dropped_before, self._filter = self.replayed, filter_
        self.sifts = bool(self._feeds or self.screen or filter_)

    def advance(self, taken: list[Event]) -> None:
        """Record that these events went to the caller."""
        self.taken = self.taken.plus(taken)
        if self.advance_state:
            self.advance_state(taken)

    def release(self) -> list[Event]:
        """At an end with no marker, return the events that were held back as possible repeats."""
        return self._filter.release() if isinstance(self._filter, ReplayFilter) else []

    def finish(self) -> None:
        """Raise if the stream cannot be over, although the server says that it is."""
        if self._filter:
            self._filter.finish()
        self.state.finish()

    def checkpoint(self, taken: Delivered, own: dict[str, Any]) -> dict[str, Any]:
        """The history of what was taken and the state's own position, as JSON values."""
        if not (history := taken.history):
            return own
        saved = {"last_id": taken.last_id, **history.save()}
        ours = {"positions": self.state.id_kind, "history": saved}
        if clash := sorted(ours.keys() & own.keys()):
            raise UsageError(f"A state that sets deduplicate cannot save the key {clash[0]!r}.")
        return ours | own

    def fail(self, error: StreamError) -> None:
        """Record that the request in flight has failed."""
        self._sent, self._in_flight = self._sent or not error.refused, False
        if self.decoder.retry is not None:
            self.floor = self.decoder.retry

    def forget_id(self) -> bool:
        """Give up an id that has expired, but no cursor, if the state is lenient. Say if it did."""
        if self._deduplicate != "lenient" or self.last_id is None or self.state.id_kind == "cursor":
            return False
        self.taken = Delivered(self.delivered, None, self.taken.history)
        return True

    def resume(self, error: StreamError, *, compare: bool = False, tidy: bool = False) -> Plan:
        """Set the next request, or raise `NotResumableError`.

        With `compare`, it asks from one id earlier, so that the last event must come again. `tidy`
        says that the server ended the last response.
        """
        if not self.sent:
            return Plan("Resend")
        state, history = self.state, self.taken.history
        last, earlier = history.last_with_id() if history else (None, None)
        at_last = last is not None and last.id == self.last_id
        # The cut may have come among events that share the last id, so they are asked for again.
        shared = bool(at_last and self._may_step_back and history and history.shares_ids())
        self._stepped_back = compare or (shared and not (tidy and self.may_lack_room))
        cut = Cut(error, self.delivered, earlier if self._stepped_back else self.last_id, earlier)
        lacks_id = self._deduplicate == "by_id" and self.last_id is None and cut.delivered
        if history and lacks_id and state.needs_id and not history.only_heartbeats():
            raise state.no_id_error(cut)
        self.next = confined(state.next_request(cut), self.home)
        if history and self._deduplicate == "by_content":
            self.expect(RestartFilter(history.whole, history.head))
        elif history and last and (compare or (state.inclusive and at_last)):
            self.expect(Overlap(history, self.last_id, last, state, compare))
        elif history and history.ids:
            self.expect(ReplayFilter(history, self.last_id, state, asked=shared))
        else:
            self.expect(None)
        self.resuming = self.opened and state.name != "Resend"
        return Plan(state.name or self._name, cut.last_id or "")


def _not_a_stream(head: Head, body: str) -> ContentTypeError:
    """The error for a success of another content type. `body` is its first read."""
    lines, sized = body.strip().splitlines(), "Content-Length" in head.headers
    advice = [
        Advice("it is SSE under the wrong type", "framing='sse'"),
        Advice("it is NDJSON", "framing='ndjson'"),
    ]
    hint = "" if head.content_type.endswith("json") else " Check the URL."
    if not hint and body.lstrip().startswith(("{", "[")):
        if len(lines) > 1:
            in_one_piece = not lines[0].rstrip().endswith(("}", "]"))
        else:
            in_one_piece = lines[0].endswith("]") or (sized and lines[0].endswith("}"))
        advice = [] if in_one_piece else advice[1:]
    if not advice:
        hint = (
            " It answered in one piece, so it may ignore `stream`, or this may be the wrong path."
            " Pages and long polls are not followed."
        )
    return ContentTypeError(
        f"{public_url(head.request.url)} answered with {quote(head.content_type or 'no type')}, "
        f"which is no stream's type.{hint} The body begins: {quote(body)}"
    ).advise(*advice)


def _delivered_before(state: State, spec: StreamSpec) -> Delivered:
    if not state.deduplicate:
        return Delivered(0, None, None)
    if state.deduplicate not in ("by_id", "lenient", "by_content"):
        raise UsageError("A state's deduplicate is 'by_id', 'lenient', 'by_content' or None.")
    if not spec.saved:
        ids = [spec.last_id] if spec.last_id else []
        return Delivered(0, spec.last_id, History(complete=spec.last_id is None, ids=ids))
    if not state.opens(spec.saved.get("positions")):
        raise CheckpointError("This checkpoint was made under another kind of strategy.")
    saved = spec.saved["history"]
    return Delivered(0, convert(saved["last_id"], str | None), convert(saved, History))


def _filtered(events: Iterable[Event], filter_: _Filter) -> Iterator[Event]:
    """Filter what a state's `feed` gave. If that raises, its earlier events still go first."""
    good: list[Event] = []
    try:
        good.extend(events)
    except Exception:
        yield from filter_.feed(good)
        raise
    yield from filter_.feed(good)
