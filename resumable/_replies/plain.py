"""The handover of a plain call: one that asks a model for a whole answer, and not for a stream.

A healthy call is only looked at. One that meets a fault becomes a reply like any other, under the
same rules, but all of it is held. Each endpoint is asked in one of two forms. In the plain form its
answer is passed on as it came. In the other, its stream is folded into the answer.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import msgspec

from resumable import dialects
from resumable._core.connection import ERROR_BODY_SECONDS, Opened
from resumable._replies import keys
from resumable._replies.decide import NeverRanError
from resumable._replies.endpoints import health, needs_streams
from resumable._replies.forwarding import (
    Substitute,
    providers_error,
    timed_out,
    without_wire_headers,
)
from resumable._replies.handover import Handover, log
from resumable._replies.route import READ_TIMEOUT, Route
from resumable.dialects import _forms as forms
from resumable.dialects._answers import may_have_failed
from resumable.dialects._bodies import stored_context
from resumable.dialects._folding import fold
from resumable.dialects._malformed import MALFORMED
from resumable.dialects._sdks import NO_RETRY, is_retry
from resumable.dialects.base import Dialect, Frame
from resumable.errors import HTTPStatusError, StreamError, TransportError
from resumable.transports.base import Abort, Response
from resumable.wire._status import status_of
from resumable.wire.decoder import MAX_EVENT_BYTES
from resumable.wire.event import Event
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Head, Headers

_JSON = {"Content-Type": "application/json"}


def plain_dialect_of(url: str, body: bytes | None, options: Mapping[str, Any]) -> Dialect | None:
    """The format of a POST, or `None` unless it is a plain call."""
    dialect = _dialect_at(url, options)
    return dialect if dialect and body and forms.is_plain_body(dialect.name, body) else None


def default_timeout(dialect: Dialect, body: bytes, options: Mapping[str, Any]) -> float | None:
    """The read timeout for a call that has none, if it is plain to see that it has a fallback.

    This spares the usual call a handover, which knows better for all others.
    """
    fallbacks = options.get("fallbacks", ())
    spares = [spare for spare in fallbacks if spare.dialect_beside(dialect).name == dialect.name]
    if not spares or health.outages.known():
        return None
    with suppress(*MALFORMED):
        asked = msgspec.json.decode(body)
        fits = any(spare.model_for(asked.get("model", "")) is not None for spare in spares)
        if fits and not (dialect.traits(asked).side_effects or stored_context(asked)):
            return READ_TIMEOUT
    return None


def needs_handover(
    url: str, body: bytes, read_timeout: float | None, options: Mapping[str, Any]
) -> bool:
    """Whether we may have a say in a plain call's first request.

    If not, the client can send it as it is, and come back only if `wants_to_hear` says so.
    """
    if options.get("always_stream") or (options.get("fallbacks") and not read_timeout):
        return True
    if not (health.outages or needs_streams):
        return False
    dialect = _dialect_at(url, options)
    assert dialect
    model = forms.model_in(body) or dialect.model_in_url(forms.stream_url(url))
    known = health.outages.known() | needs_streams.known()
    return keys.place_of(url, model) in [key[0] for key in known]


def wants_to_hear(status: int, body: bytes, options: Mapping[str, Any]) -> bool:
    """Whether the whole response to such a request must still go through a handover."""
    if _has_no_answer(status):
        return False
    return status >= 400 or "on_finish" in options or may_have_failed(body)


class PlainHandover(Handover):
    """Its `receive` reads the reply to its end, so what it returns never fails."""

    plain = True

    def detour(self) -> Substitute | None:
        return self._read(None, asked_first=False) if self.reply._state.at else None

    def receive(
        self, first: Response | TransportError, *, reads_only_streams: bool = False
    ) -> Substitute | None:
        own = None
        if isinstance(first, Response):
            streams = Head(first.status, first.headers, self.request).content_type in FRAMINGS
            if _has_no_answer(first.status) or (
                self.sends_plain and streams and first.status < 400
            ):
                self.reply.close()
                return None
            if self.sends_plain or first.status >= 400:
                seconds = ERROR_BODY_SECONDS if first.status >= 400 else math.inf
                whole = self._peek(first, MAX_EVENT_BYTES + 1, seconds)
                own, first = whole.as_it_came(), whole.copy()
                first = whole.broken if whole.broken and whole.status < 400 else first
        else:
            first = self._stall() or first
        # A limit may have fired `abort`, which a failure has no need of.
        abort = Abort() if own or isinstance(first, TransportError) else self.abort
        self.reply._loop.start_from(Opened(first, abort))
        answer = self._read(own, asked_first=True)
        if own and not (answer and answer.pieces is own.pieces):
            own.close()
        return answer

    def _read(self, own: Substitute | None, *, asked_first: bool) -> Substitute | None:
        """`own` is the response to the client's request, if it got one that was no stream."""
        reply, state = self.reply, self.reply._state
        try:
            events = [event for batch in reply._event_batches() for event in batch]
        except StreamError as error:
            if reply.recoveries or (state.spares.owes_warning and error.transient):
                log.warning("No endpoint answered: %s", error)
            return self._after_failure(error, own, asked_first=asked_first)
        if not reply.finished or (own and not reply.recoveries):
            return own
        endpoint = state.endpoints[state.at]
        if 0 < endpoint.silence < state.current.seconds:
            needs_streams.set(keys.account_key(endpoint.route), True)
        return self._answer(events)

    def _answer(self, events: list[Event]) -> Substitute:
        state, head = self.reply._state, self.reply.response
        assert head
        name, body, route = state.routes[0].dialect.name, state.answer, state.current.route
        if body is None or route.translated:
            try:
                body = json.dumps(fold(name, events)).encode()
            except MALFORMED as error:
                problem = f"The reply's events do not add up to an answer: {error!r}."
                return self._error(StreamError(problem), NO_RETRY)
        elif not route.shares_signatures:
            body = _unsigned(body, state.routes[0])
        # The client's jar must not take a fallback's cookies for its endpoint's.
        headers = head.headers.merge({"Set-Cookie": None, **_JSON})
        return self._whole(200, headers, body)

    def _after_failure(
        self, error: StreamError, own: Substitute | None, *, asked_first: bool
    ) -> Substitute | None:
        """The first endpoint's failure stands, with the client's retries, unless they do harm."""
        state, first = self.reply._state, self.reply._state.endpoints[0]
        has_run = state.records and first.route.traits.side_effects and not state.replaceable
        # We have retried a stream that opened. And a rescue doubles each of the SDK's own tries.
        rescued = any(endpoint.silence and endpoint.usable for endpoint in state.endpoints)
        opened = any(endpoint.opened for endpoint in state.endpoints)
        if has_run or opened or (rescued and is_retry(first.route.request.headers)):
            is_cut = isinstance(first.last_failure, TransportError)
            if own and not (is_cut or self.reply.recoveries):
                return Substitute(own.status, own.headers.merge(NO_RETRY), own.pieces, own)
            return self._error(error, NO_RETRY)
        refused_stream = first.route.plain and not self.sends_plain
        # An empty answer would pass for a whole one, where a 502 is asked for again.
        if asked_first and not (refused_stream or isinstance(first.last_failure, NeverRanError)):
            return own
        return self._error(first.last_failure or error)

    def _error(self, error: StreamError, more: Mapping[str, str] = Headers()) -> Substitute:
        """The status and body that a plain call would have had. SDKs retry after any exception."""
        dialect, headers = self.reply._state.routes[0].dialect, Headers(_JSON)
        refusal = error if isinstance(error, HTTPStatusError) else error.__cause__
        if isinstance(refusal, HTTPStatusError):
            status, body = refusal.status_code, refusal.body
            headers = Headers(refusal.headers)
        elif (said := providers_error(error)) and said.error:
            status, body = status_of(said), dialect.error_event(said.error).data
        else:
            status, body = 504 if timed_out(error) else 502, dialect.failure(str(error)).data
        return self._whole(status, headers.merge(more), body.encode())

    def _whole(self, status: int, headers: Headers, body: bytes) -> Substitute:
        headers = without_wire_headers(headers).merge({"Content-Length": str(len(body))})
        return Substitute(status, headers, iter([body]), self.reply)


def _unsigned(body: bytes, home: Route) -> bytes:
    """Another server's answer, as the first endpoint will take it in the next turn."""
    if unsigner := home.dialect.unsigner(home.body):
        with suppress(*MALFORMED):
            answer = json.loads(body)
            unsigner.keeps(Frame(Event(""), {}), home.dialect.unfold(answer)[0])
            return body if answer == json.loads(body) else json.dumps(answer).encode()
    return body


def _has_no_answer(status: int) -> bool:
    return status == 204 or 300 <= status < 400


def _dialect_at(url: str, options: Mapping[str, Any]) -> Dialect | None:
    url = url.partition("?")[0]
    dialect = dialects.detect(forms.stream_url(url), options.get("dialect"))
    if not dialect or forms.plain_url(url) != url:
        return None
    return dialect if dialect.framing != "eventstream" or find_spec("botocore") else None
