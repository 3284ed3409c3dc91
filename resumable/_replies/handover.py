"""The one door for other clients: the SDKs, the requests adapter, boto3 and the gateway.

The client sends a call's first request itself, and shows us what came of it. Until a stream opens,
that client decides on retries, since ours would multiply its own. So an answer that is no stream
goes back to it as it came, unless a fallback can do better. After that it sees only a body.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Mapping
from typing import Any

from resumable import dialects
from resumable._core.connection import MAX_ERROR_BODY, Opened
from resumable._replies.forwarding import Peeked, Substitute, healed
from resumable._replies.reply import Reply
from resumable._replies.start import start_reply
from resumable.dialects._sdks import NO_RETRY, is_retry
from resumable.dialects.base import Dialect
from resumable.errors import StreamError, TransportError, UsageError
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
    named = given and request.url.partition("?")[0].rstrip("/").endswith(given.paths)
    dialect = given if named else dialects.detect(request.url) or given
    return dialect if dialect and dialect.asks_for_stream(request) else None


class Handover:
    """One of another client's tries at a model call."""

    def __init__(self, reply: Reply, *, retried: bool) -> None:
        self.reply = reply
        self.request = reply._loop.first_request()
        """What the client is to send. It names the stream, and has any seed that was added."""
        self.abort = Abort()
        """What the client is to open the response with."""
        self._retried = retried

    @classmethod
    def of(
        cls,
        request: Request,
        dialect: Dialect,
        options: Mapping[str, Any],
        *,
        retried: bool = False,
        guards_fallbacks: bool = False,
    ) -> Handover | None:
        """The handover for a request, or `None` if the server can say better what is wrong with it.

        `options` are those of `generate`, with the transport for reconnects.
        """
        given: dict[str, Any] = {
            "headers": request.headers,
            "data": request.body,
            "timeout": request.timeout,
        }
        given = {**options, **given, "dialect": dialect}
        try:
            reply = start_reply(
                request.url, given, {}, forwards=True, guards_fallbacks=guards_fallbacks
            )
        except UsageError:
            return None
        return cls(reply, retried=retried or is_retry(request.headers))

    @property
    def has_fallbacks(self) -> bool:
        """Whether a first request that fails has anywhere to go."""
        state = self.reply._state
        # An earlier try may have run a side effect at the first endpoint.
        return len(state.endpoints) > 1 and (state.replaceable or not self._retried)

    def receive(
        self, first: Response | TransportError, *, reads_only_streams: bool = False
    ) -> Substitute | None:
        """The answer for the client, or `None` if it is to keep its own response or exception.

        A client that `reads_only_streams` would take any other body for an empty reply. So the
        reply reads such a body, and raises.
        """
        if isinstance(first, TransportError):
            return self._fail_over(first) if self.has_fallbacks else None
        if first.status >= 400 and self.has_fallbacks:
            refusal = Peeked(first, MAX_ERROR_BODY)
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
        peeked = Peeked(first, _ENOUGH_TO_TELL)
        # A body that ends at once would pass for an empty reply.
        if not peeked.start.strip() or peeked.broken or _STARTS[framing].match(peeked.start):
            return self._take_over(peeked)
        return peeked.as_it_came()

    def close(self) -> None:
        """From any thread."""
        self.reply.close()
        self.abort.fire()

    def _take_over(self, stream: Response) -> Substitute | None:
        self.reply._loop.start_from(Opened(stream, self.abort))
        return healed(self.reply, from_first=True) if self.reply.open().response else None

    def _fail_over(self, failure: Response | StreamError) -> Substitute | None:
        """Try each fallback once."""
        reply, state = self.reply, self.reply._state
        reply._loop.start_from(Opened(failure, Abort()))
        try:
            return healed(reply, from_first=False) if reply.open().response else None
        except StreamError as error:
            ran = state.current.feed.sent and state.at > 0
            if ran and not state.setup.strategy.can_regenerate(state.current.route.traits):
                log.warning("A fallback failed, and may have run the request: %s", error)
                return _not_to_be_retried()
            if reply.recoveries:
                log.warning("No fallback answered either: %s", error)
            return None


def _not_to_be_retried() -> Substitute:
    """The first endpoint's failure would invite the client to run the side effect again."""
    body = json.dumps({"error": {"type": "fallback_failed", "message": _MAY_HAVE_RUN}}).encode()
    return Substitute(502, Headers({"Content-Type": "application/json", **NO_RETRY}), iter([body]))
