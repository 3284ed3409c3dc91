"""One stream of events that a server holds, over any number of connections."""

from __future__ import annotations

from collections.abc import Iterable
from operator import countOf, itemgetter

from resumable._core.reader import Plan
from resumable.errors import ContentTypeError, ExpiredError, StreamError
from resumable.strategies.base import Cut, Strategy, StreamSpec
from resumable.wire._status import quote, status_error
from resumable.wire.decoder import Decoder
from resumable.wire.event import Event
from resumable.wire.framing import DecoderFactory, decoder_factory
from resumable.wire.messages import Head, Request, public_url
from resumable.wire.sse import SSEDecoder

_TYPE = itemgetter(Event._fields.index("event"))


class Subscription:
    """Pairs a strategy's state with the decoder of the current response."""

    def __init__(
        self, strategy: Strategy, source: StreamSpec, framing: str | DecoderFactory | None
    ) -> None:
        self.state = strategy.start(source)
        self.decoder: Decoder = SSEDecoder()
        self.next = source.request
        """The request to send."""
        self.delivered = 0
        self.opened = False
        """A response was accepted."""
        self.resuming = False
        """The next request asks for a stream that has already begun."""
        self.floor = 0.0
        self.framed = False
        self._name = type(strategy).__name__
        self._decoder_for = decoder_factory(framing)
        self._sent = self._in_flight = False

    @property
    def sent(self) -> bool:
        """The server may have acted on the request."""
        return self._sent or self._in_flight

    @sent.setter
    def sent(self, sent: bool) -> None:
        self._sent = sent

    @property
    def last_id(self) -> str | None:
        """The id of the last event that was delivered."""
        return self.state.last_id

    def sift(self, events: list[Event]) -> Iterable[Event]:
        """The events of one read that are new. It may raise after its good ones."""
        return self.state.feed(events)

    def request(self) -> Request:
        """The request, which from now on counts as sent unless it is refused."""
        self._in_flight = True
        return self.next

    def wants(self, head: Head) -> bool:
        """Whether this is a stream, or a 204."""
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
            f", not a stream. {hint} If it is a stream under the wrong type, pass framing='sse' or "
            f"'ndjson'. The body begins: {quote(body)}"
        )
        error.transient = reconnect  # A login page, or a proxy's, where the stream has been.
        return error

    def accept(self, head: Head) -> None:
        """A wanted response begins."""
        self._sent = self.opened = True
        self.framed = head.framed
        if head.status != 204 and (decoder := self._decoder_for(head)):
            self.state.accept(head)
            self.decoder = decoder(self.state.last_id)

    def advance(self, taken: list[Event]) -> None:
        """These events went to the caller."""
        self.delivered += len(taken) - countOf(map(_TYPE, taken), "")
        self.state.advance(taken)

    def fail(self, error: StreamError) -> None:
        """The request in flight has failed."""
        self._sent, self._in_flight = self._sent or not error.refused, False
        if self.decoder.retry is not None:
            self.floor = self.decoder.retry

    def resume(self, error: StreamError) -> Plan:
        """Set the next request, or raise `NotResumableError`."""
        if not self.sent:
            return Plan("Resend")
        state = self.state
        self.next = state.next_request(Cut(error, self.delivered))
        self.resuming = self.opened and state.name != "Resend"
        return Plan(state.name or self._name, state.last_id or "")
