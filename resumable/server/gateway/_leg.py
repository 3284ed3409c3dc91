"""The upstream leg of a model stream: how it opens, and what of it reaches the caller."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from resumable._core.connection import MAX_ERROR_BODY
from resumable._core.secrets import CREDENTIAL_NAME, Secrets
from resumable._replies import handover
from resumable._replies.forwarding import event_batches
from resumable._replies.reply import Reply
from resumable.errors import ProviderError, StreamError, TransportError
from resumable.server._ending import Failed
from resumable.server._http import Refusal
from resumable.server._production import CAUGHT_UP, JOIN
from resumable.server.gateway._upstream import Forwarded, sendable
from resumable.transports import base as transports
from resumable.wire.event import Event
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Head, Request

log = logging.getLogger("resumable.server")

App = Callable[[Mapping[str, Any], Callable[..., object]], Iterable[bytes]]

_SSE_START = re.compile(rb"(\xef\xbb\xbf)?\s*(data|event|id|retry|):")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|null|\[DONE)")
_KEPT_HEADERS = ("x-", "request-id", "openai-", "anthropic-", "access-control-")


class Answered(Exception):
    """Carries an answer for the caller out through the relay."""

    def __init__(self, answer: App) -> None:
        self.answer = answer


class Leg:
    """Opens a reply at the upstream. An answer that is no stream goes to the caller as it is."""

    def __init__(self, reply: Reply, transport: transports.Transport) -> None:
        self.reply = reply
        self._transport = transport
        self._abort = transports.Abort()

    def open(self) -> Reply:
        """Return the reply once its stream has opened, or raise `Answered`."""
        reply, abort = self.reply, self._abort
        try:
            request = handover.first_request(reply)
            response = _Peekable(self._transport.send(request, abort))
            if response.is_stream(reply.dialect.framing):
                return handover.take_over(reply, response, abort)
            if response.status >= 400 and handover.has_fallbacks(reply):
                response.peek(MAX_ERROR_BODY)
                if handover.fail_over(reply, response.copy()):
                    response.close()
                    return reply
            raise Answered(Forwarded(response, request))
        except TransportError as error:
            if abort.fired or (handover.has_fallbacks(reply) and handover.fail_over(reply, error)):
                return reply
            raise _unreachable(error) from None

    def close(self) -> None:
        """From any thread."""
        self.reply.close()
        self._abort.fire()

    def cancel(self) -> None:
        """Close the reply, and stop its background job if it has one."""
        self.close()
        self.reply.cancel()


class _Peekable(transports.Response):
    """A response whose first bytes can be looked at, and are still read afterwards."""

    def __init__(self, response: transports.Response | None) -> None:
        self._response, self._start = response, b""
        if response:
            self.status, self.headers, self.sent = response.status, response.headers, response.sent

    def is_stream(self, framing: str) -> bool:
        media_type = self.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if self.status != 200 or media_type in FRAMINGS:
            return self.status == 200
        start = self.peek(len("retry:"))
        if len(start) < len("retry:") and "Content-Encoding" not in self.headers:
            return True  # It ended at once, and an SDK would take it for an empty reply.
        return bool(_SSE_START.match(start) or (framing == "ndjson" and _JSON_START.match(start)))

    def peek(self, size: int) -> bytes:
        """At least so many bytes, if there are as many. A compressed body is left alone."""
        while self._response and len(self._start) < size and "Content-Encoding" not in self.headers:
            if not (chunk := self._response.read()):
                break
            self._start += chunk
        return self._start

    def copy(self) -> _Peekable:
        """A response with only the bytes that were looked at."""
        twin = _Peekable(None)
        twin.status, twin.headers, twin._start = self.status, self.headers, self._start
        return twin

    def read(self, decode: bool = True) -> bytes:
        start, self._start = self._start, b""
        return start or (self._response.read(decode) if self._response else b"")

    def close(self) -> None:
        if self._response:
            self._response.close()

    def finish(self) -> None:
        if self._response:
            self._response.finish()


class Lines:
    """For a caller that reads only NDJSON, which has no place for ids: healed, but not relayed."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self.close = reply.close

    def __call__(self, environ: Mapping[str, Any], start: Callable[..., object]) -> Lines:
        start("200 OK", [("Content-Type", "application/x-ndjson"), ("X-Accel-Buffering", "no")])
        return self

    def __iter__(self) -> Iterator[bytes]:
        with closing(self._reply):
            try:
                for event in events_of(self._reply):
                    if event.data:  # The marks for a relay have none.
                        yield f"{event.data}\n".encode()
            except Failed as failed:
                yield f"{failed.event.data}\n".encode()


def forward(transport: transports.Transport, request: Request) -> Forwarded:
    """Send a request that only passes through."""
    try:
        return Forwarded(transport.send(request, transports.Abort()), request)
    except TransportError as error:
        raise _unreachable(error) from None


def _unreachable(error: TransportError) -> Answered:
    log.warning("The upstream did not answer: %s", error)
    # 503 tells a client that nothing ran, so that even a job is safe to ask for again.
    status = 503 if error.refused and error.transient else 504 if error.timed_out else 502
    return Answered(
        Refusal(status, "upstream_unreachable", "The upstream did not answer.").response
    )


def events_of(reply: Reply) -> Iterator[Event]:
    """The reply's events, with the marks `JOIN` and `CAUGHT_UP` among them."""
    spliced = False
    try:
        for events in event_batches(reply):
            if not spliced and (spliced := reply.spliced):
                yield JOIN
            yield from events
            yield CAUGHT_UP
    except StreamError as error:
        said = error if isinstance(error, ProviderError) else error.__cause__
        reason = f" {said}" if isinstance(said, ProviderError) else ""
        message = f"The upstream reply could not be completed ({type(error).__name__}).{reason}"
        log.warning("An upstream reply failed: %s", error)
        if isinstance(error, ProviderError) and error.error and not error.transient:
            raise Failed(reply.dialect.error_event(error.error)) from None
        # A transient error would send our client off to pay for generations of its own.
        raise Failed(reply.dialect.failure(message)) from None


def kept_headers(head: Head | None) -> dict[str, str]:
    """Request ids, rate limits and the like: no credential, and within what a relay stores."""
    if head is None:  # It was cancelled first.
        return {}
    secrets = Secrets()
    secrets.learn(head.request)
    kept = [
        (name, value)
        for name, value in sendable(head.headers)
        if name.lower().startswith(_KEPT_HEADERS) and len(name + value) <= 200
        if not CREDENTIAL_NAME.search(name) or name.lower().startswith("access-control-")
        if secrets.hide(value) == value
    ]
    return dict(kept[:39])
