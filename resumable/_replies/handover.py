"""The one door for other clients: the SDKs, the requests adapter, boto3 and the gateway.

The client sends a call's first request itself, and shows us what came of it. Until a stream opens,
that client decides on retries, since ours would multiply its own. So an answer that is no stream
goes back to it as it came, unless a fallback can do better. After that it sees only a body.
"""

from __future__ import annotations

import json
import logging
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from resumable import dialects
from resumable._core.clock import stalled_error
from resumable._core.connection import ERROR_BODY_SECONDS, MAX_ERROR_BODY, Opened
from resumable._core.reader import NO_LIMIT
from resumable._core.watchdog import Alarm
from resumable._replies import decide, recovery
from resumable._replies.forwarding import Peeked, Substitute, healed, without_wire_headers
from resumable._replies.reply import Reply
from resumable._replies.start import start_reply
from resumable.dialects._forms import stream_url
from resumable.dialects._sdks import NO_RETRY, is_retry
from resumable.dialects.base import Dialect
from resumable.errors import HTTPStatusError, StreamError, TransportError, UsageError
from resumable.transports.base import Abort, Response
from resumable.wire import eventstream
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Head, Headers, Request

_LABELS = FRAMINGS | {eventstream.CONTENT_TYPE: "eventstream"}
_STARTS = {
    "sse": re.compile(rb"(\xef\xbb\xbf)?\s*(data|event|id|retry|):"),
    "ndjson": re.compile(rb"(\xef\xbb\xbf)?\s*(\{|null|\[DONE|(data|event|id|retry|):)"),
    "eventstream": re.compile(rb"\0"),
}
_ENOUGH_TO_TELL = len("retry:")
_MAY_HAVE_RUN = "A fallback failed, and may have run this request, which has a side effect."

log = logging.getLogger("resumable")


def dialect_of(request: Request, options: Mapping[str, Any]) -> Dialect | None:
    """The format of the reply, or `None` unless the request asks a model for a stream."""
    if request.method != "POST":
        return None
    given: Dialect | None = options.get("dialect")
    dialect = dialects.detect(request.url, given) or given
    return dialect if dialect and dialect.asks_for_stream(request) else None


class Handover:
    """One of another client's tries at a model call."""

    plain = False

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.request = reply._loop.first_request()
        """What the client is to send. It names the stream, and has any seed that was added."""
        self.sends_plain = reply._state.current.route.plain
        """The client is to send its own plain request, untouched, in place of that."""
        reply._state.current.began_earlier(reply._state.setup.sent_ago or 0)
        self.abort = Abort()
        """What the client is to open the response with."""
        self._started = time.monotonic()
        self._limit = reply._reader.stall_limit or NO_LIMIT

    @classmethod
    def of(
        cls,
        request: Request,
        dialect: Dialect,
        options: Mapping[str, Any],
        *,
        retried: bool = False,
        signers: tuple[object, ...] = (),
        **setup: Any,
    ) -> Handover | None:
        """The handover for a request, or `None` if the server can say better what is wrong with it.

        `options` are those of `generate`, with the transport for reconnects. `Setup` and `Route`
        explain the other arguments.
        """
        given = {**options, "dialect": dialect}
        given |= {"headers": request.headers, "data": request.body, "timeout": request.timeout}
        setup |= {
            "forwards": True,
            "plain": cls.plain,
            "retried": retried or is_retry(request.headers),
        }
        setup["always_stream"] = given.pop("always_stream", False)
        url = stream_url(request.url) if cls.plain else request.url
        try:
            reply = start_reply(url, given, {}, signers, **setup)
        except UsageError:
            return None
        return cls(reply)

    @property
    def minds_failure(self) -> bool:
        """Whether a first request that fails has somewhere to go, or someone to be told to."""
        state = self.reply._state
        return state.has_fallbacks or state.spares.owes_warning or bool(state.setup.on_finish)

    @property
    def repeatable(self) -> bool:
        """Whether the request may be sent twice."""
        return self.reply._loop.reader.repeatable

    @property
    def has_ready_fallback(self) -> bool:
        """Whether the call could go on at once at another endpoint, if the first one hung."""
        return decide.has_ready_fallback(recovery.situation(self.reply._state))

    @property
    def patience(self) -> float:
        """The seconds that the client may wait for the response's headers."""
        return self._limit.silent

    @contextmanager
    def waiting(self, seconds: float = math.inf) -> Iterator[None]:
        """Fire `abort` if the block outlasts these seconds, our patience or `total_timeout`."""
        total = (not self.sends_plain and self.reply._loop.settings.total_timeout) or math.inf
        deadline = min(self._started + min(self.patience, total), time.monotonic() + seconds)
        alarm = Alarm(deadline, self.abort.fire)
        try:
            yield
        finally:
            alarm.stop()

    def detour(self) -> Substitute | None:
        """If the first endpoint is down, the answer from the others. The client then sends nothing.

        If they fail, the first is asked after all, and the client gets its status or our error.
        """
        state = self.reply._state
        if state.at == 0:
            return None
        if answer := self._from_any_endpoint():
            return answer
        failure = state.endpoints[0].last_failure or state.endpoints[state.at].last_failure
        if not isinstance(failure, HTTPStatusError):
            raise failure or TransportError("The call was closed.", transient=False)
        headers = without_wire_headers(Headers(failure.headers))
        return Substitute(failure.status_code, headers, iter([failure.body.encode()]))

    def receive(
        self, first: Response | TransportError, *, reads_only_streams: bool = False
    ) -> Substitute | None:
        """The answer for the client, or `None` if it is to keep its own response or exception.

        A client that `reads_only_streams` would take any other body for an empty reply. So the
        reply reads such a body, and raises.
        """
        if isinstance(first, TransportError):
            if stalled := self._stall():
                return self._fail_over(stalled)
            return self._fail_over(first) if self.minds_failure else None
        if first.status >= 400 and self.minds_failure:
            refusal = self._peek(first, MAX_ERROR_BODY, ERROR_BODY_SECONDS)
            if answer := self._fail_over(refusal.copy()):
                refusal.finish()
            return answer or refusal.as_it_came()
        if not 200 <= first.status < 300 or first.status == 204:
            return None
        framing = self.reply.dialect.framing
        label = _LABELS.get(Head(first.status, first.headers, self.request).content_type)
        if reads_only_streams or label == framing:
            return self._take_over(first)
        if label == "sse":  # It is another app's feed, at a path of the same name.
            return None
        peeked = self._peek(first, _ENOUGH_TO_TELL)
        if self.abort.fired:
            peeked.close()
            failure = self._stall() or TransportError("The body did not come.", timed_out=True)
            return self._fail_over(failure) or peeked.as_it_came()
        # A body that ends at once would pass for an empty reply.
        if not peeked.start.strip() or peeked.broken or _STARTS[framing].match(peeked.start):
            return self._take_over(peeked)
        self.reply._ended()
        return peeked.as_it_came()

    def close(self) -> None:
        """From any thread."""
        self.reply.close()
        self.abort.fire()

    def _peek(self, response: Response, size: int, seconds: float = math.inf) -> Peeked:
        with self.waiting(seconds):
            return Peeked(response, size, self.abort)

    def _stall(self) -> TransportError | None:
        """The error for a first request that has outlasted our patience, if it has."""
        late = time.monotonic() - self._started >= self.patience
        return stalled_error(self.patience, self._limit) if late else None

    def _take_over(self, stream: Response) -> Substitute | None:
        self.reply._loop.start_from(Opened(stream, self.abort, time.monotonic() - self._started))
        return healed(self.reply, from_first=True) if self.reply.open().response else None

    def _fail_over(self, failure: Response | StreamError) -> Substitute | None:
        self.reply._loop.start_from(Opened(failure, Abort()))
        return self._from_any_endpoint()

    def _from_any_endpoint(self) -> Substitute | None:
        """Try each that is left once."""
        reply, state = self.reply, self.reply._state
        try:
            return healed(reply, from_first=False) if reply.open().response else None
        except StreamError as error:
            ran = state.current.feed.sent and state.at > 0
            if ran and not state.setup.strategy.can_regenerate(state.current.route.traits):
                log.warning("A fallback failed, and may have run the request: %s", error)
                return _not_to_be_retried()
            # The client gets only the first endpoint's failure, and the rest may need repair.
            if reply.recoveries or (state.spares.owes_warning and error.transient):
                log.warning("No endpoint answered: %s", error)
            return None


def _not_to_be_retried() -> Substitute:
    """The first endpoint's failure would invite the client to run the side effect again."""
    body = json.dumps({"error": {"type": "fallback_failed", "message": _MAY_HAVE_RUN}}).encode()
    return Substitute(502, Headers({"Content-Type": "application/json", **NO_RETRY}), iter([body]))
