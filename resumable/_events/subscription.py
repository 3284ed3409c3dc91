"""One stream of events that a server holds, over any number of connections."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import countOf, itemgetter
from typing import Any

from resumable._core.reader import Plan
from resumable._events.duplicates import ReplayFilter, RestartFilter
from resumable._events.history import History
from resumable.errors import (
    Advice,
    CheckpointError,
    ContentTypeError,
    ExpiredError,
    StreamError,
    UsageError,
)
from resumable.strategies.base import Cut, State, Strategy, StreamSpec
from resumable.wire._status import quote, status_error
from resumable.wire.decoder import Decoder
from resumable.wire.event import Event
from resumable.wire.framing import DecoderFactory, decoder_factory
from resumable.wire.messages import Head, Request, public_url
from resumable.wire.sse import SSEDecoder

_TYPE = itemgetter(Event._fields.index("event"))


class Subscription:
    """Holds what outlives a connection: the strategy's state, and the duplicate and gap check.

    The state says what to request after a cut. If it sets `deduplicate`, the subscription keeps a
    history of the delivered events, and filters each new connection against that history.
    """

    def __init__(
        self, strategy: Strategy, spec: StreamSpec, framing: str | DecoderFactory | None
    ) -> None:
        self.state = strategy.start(spec)
        self.decoder: Decoder = SSEDecoder()
        self.next = spec.request
        """The request to send."""
        self.delivered = 0
        self.opened = False
        """Whether a response was ever accepted."""
        self.resuming = False
        """Whether the next request asks for a stream that has already begun."""
        self.floor = 0.0
        """The least wait before a reconnect, as the server set it with `retry:`."""
        self.framed = False
        """Whether HTTP framing shows where the current response ends."""
        self._name = type(strategy).__name__
        self._decoder_for = decoder_factory(framing)
        self._sent = self._in_flight = False
        self._deduplicate = self.state.deduplicate
        self._history = _history_for(self.state, spec)
        self._filter: ReplayFilter | RestartFilter | None = None
        self._dropped_before = 0
        # These two hooks run for every read, so they are called only if the state overrides them.
        self._feeds = getattr(self.state.feed, "__func__", None) is not State.feed
        self._advances = getattr(self.state.advance, "__func__", None) is not State.advance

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
        return self._history.last_id if self._history else None

    @property
    def replayed(self) -> int:
        """How many events were dropped as repeats."""
        return self._dropped_before + (self._filter.dropped if self._filter else 0)

    def sift(self, events: list[Event]) -> Iterable[Event]:
        """The events of one read that are new. Iterating may raise after the good ones."""
        new = self.state.feed(events) if self._feeds else events
        if self._filter is None:
            return new
        return self._filter.feed(events) if new is events else _filtered(new, self._filter)

    def request(self) -> Request:
        """Return the request to send. From now on it counts as sent, unless it is refused."""
        self._in_flight = True
        return self.next

    def wants(self, head: Head) -> bool:
        """Whether this response is a stream that can be decoded, or a 204."""
        return head.status == 204 or (200 <= head.status < 300 and bool(self._decoder_for(head)))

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
        hint = (
            "It answered in one piece, so it may ignore `stream`, or this may be the wrong path."
            if head.content_type.endswith("json")
            else "Check the URL."
        )
        error = ContentTypeError(
            f"{public_url(head.request.url)} answered with {quote(head.content_type or 'no type')}"
            f", not a stream. {hint} The body begins: {quote(body)}"
        ).advise(
            Advice("it is SSE under the wrong type", "framing='sse'"),
            Advice("it is NDJSON", "framing='ndjson'"),
        )
        # If this URL has served the stream before, a login or proxy page is likely to go away.
        error.transient = reconnect
        return error

    def accept(self, head: Head) -> None:
        """Begin to read a response that `wants` approved."""
        self._sent = self.opened = True
        self.framed = head.framed
        if head.status != 204 and (decoder := self._decoder_for(head)):
            self.state.accept(head)
            self.decoder = decoder(self.last_id)

    def advance(self, taken: list[Event]) -> None:
        """Record that these events went to the caller."""
        self.delivered += len(taken) - countOf(map(_TYPE, taken), "")
        if self._history:
            self._history.add(taken)
        if self._advances:
            self.state.advance(taken)

    def release(self) -> list[Event]:
        """At an end with no marker, return the events that were held back as possible repeats."""
        return self._filter.release() if isinstance(self._filter, ReplayFilter) else []

    def finish(self) -> None:
        """Raise if the stream cannot be over, although the server says that it is."""
        if self._filter:
            self._filter.finish()
        self.state.finish()

    def checkpoint(self) -> dict[str, Any]:
        """The state's own position and the history, as JSON values."""
        own = self.state.checkpoint()
        if not self._history:
            return own
        ours = {"positions": self.state.id_kind, "history": self._history.save()}
        if taken := sorted(ours.keys() & own.keys()):
            raise UsageError(f"A state that sets deduplicate cannot save the key {taken[0]!r}.")
        return ours | own

    def fail(self, error: StreamError) -> None:
        """Record that the request in flight has failed."""
        self._sent, self._in_flight = self._sent or not error.refused, False
        if self.decoder.retry is not None:
            self.floor = self.decoder.retry

    def forget_id(self) -> bool:
        """Give up an id that has expired, if the state is lenient. Return whether it did."""
        if not self._history or self._deduplicate != "lenient" or self.last_id is None:
            return False
        self._history.last_id = None
        return True

    def resume(self, error: StreamError) -> Plan:
        """Set the next request, or raise `NotResumableError`."""
        if not self.sent:
            return Plan("Resend")
        state, history, cut = self.state, self._history, Cut(error, self.delivered, self.last_id)
        lacks_id = self._deduplicate == "by_id" and cut.last_id is None and cut.delivered
        if history and lacks_id and not history.only_heartbeats():
            raise state.no_id_error(cut)
        self.next = state.next_request(cut)
        if history:
            self._dropped_before, self._filter = self.replayed, self._new_filter(history)
        self.resuming = self.opened and state.name != "Resend"
        return Plan(state.name or self._name, cut.last_id or "")

    def _new_filter(self, history: History) -> ReplayFilter | RestartFilter | None:
        history.settle()
        if self._deduplicate == "by_content":
            return RestartFilter(history.whole, list(history.head))
        if not history.ids:
            return None
        lenient = self._deduplicate == "lenient"
        return ReplayFilter(history, allow_gaps=self.state.allow_gaps, lenient=lenient)


def _history_for(state: State, spec: StreamSpec) -> History | None:
    if not state.deduplicate:
        return None
    if state.deduplicate not in ("by_id", "lenient", "by_content"):
        raise UsageError("A state's deduplicate is 'by_id', 'lenient', 'by_content' or None.")
    if not spec.saved:
        return History(spec.last_id)
    if spec.saved.get("positions") != state.id_kind:
        raise CheckpointError("This checkpoint was made under another kind of strategy.")
    return History.load(spec.saved["history"])


def _filtered(events: Iterable[Event], filter_: ReplayFilter | RestartFilter) -> Iterator[Event]:
    """Filter what a state's `feed` gave. If that raises, its earlier events still go first."""
    good: list[Event] = []
    try:
        good.extend(events)
    except Exception:
        yield from filter_.feed(good)
        raise
    yield from filter_.feed(good)
