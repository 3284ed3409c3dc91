"""The upstream leg of a model stream: how it opens, and what of it reaches the caller."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from resumable._core.secrets import CREDENTIAL_NAME, Secrets
from resumable._replies.forwarding import providers_error
from resumable._replies.handover import Handover
from resumable._replies.reply import Reply
from resumable.errors import ProviderError, StreamError, TransportError
from resumable.server._ending import Failed
from resumable.server._http import Refusal, Response, StreamedBody
from resumable.server._production import UpstreamRead
from resumable.server.gateway._upstream import App, forwarded, sendable
from resumable.transports import base as transports
from resumable.wire.messages import Head, Request

log = logging.getLogger("resumable.server")

_KEPT_HEADERS = ("x-", "request-id", "openai-", "anthropic-", "access-control-")


class Answered(Exception):
    """Carries an answer for the caller out through the relay."""

    def __init__(self, answer: App) -> None:
        self.answer = answer


class Leg:
    """Opens a reply at the upstream. An answer that is no stream goes to the caller as it is."""

    def __init__(self, handover: Handover, transport: transports.Transport) -> None:
        self.reply = handover.reply
        self.close = handover.close
        self._handover = handover
        self._transport = transport

    def open(self) -> Reply:
        """Return the reply once its stream has opened, or raise `Answered`."""
        answer = self._exchange(self._handover.request)
        if self.reply._loop.closed or getattr(answer, "reply", None):
            return self.reply
        raise Answered(_as_app(answer, self._handover.request))

    def answer(self, asked: Request) -> App:
        """The whole answer to a plain call."""
        # We have to read it, and the caller may accept codings that we cannot.
        coding = "gzip" if "gzip" in asked.headers["Accept-Encoding"] else "identity"
        asked = asked.with_headers({"Accept-Encoding": coding})
        request = asked if self._handover.sends_plain else self._handover.request
        return _as_app(self._exchange(request), request)

    def cancel(self) -> None:
        """Close the reply, and stop its background job if it has one."""
        self.close()
        self.reply.cancel()

    def _exchange(self, request: Request) -> transports.Response | TransportError:
        handover = self._handover
        request = replace(request, new_connection=not handover.repeatable)
        try:
            if answer := handover.detour():
                return answer
            with handover.waiting():
                first = _send(self._transport, request, handover.abort, handover.repeatable)
            return handover.receive(first) or first
        except StreamError as error:
            return error if isinstance(error, TransportError) else TransportError(error.problem)


def as_lines(reply: Reply) -> App:
    """For a caller that reads only NDJSON, which has no place for ids: healed, but not relayed."""

    def chunks() -> Iterator[bytes]:
        with closing(reply):
            try:
                for events, _ in reads_of(reply):
                    yield "".join([f"{event.data}\n" for event in events if event.data]).encode()
            except Failed as failed:
                yield f"{failed.event.data}\n".encode()

    headers = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
    return Response(200, headers, StreamedBody(chunks(), reply.close))


def forward(transport: transports.Transport, request: Request) -> App:
    """Send a request that only passes through."""
    return _as_app(_send(transport, request, transports.Abort(), request.method == "GET"), request)


def _send(
    transport: transports.Transport, request: Request, abort: transports.Abort, repeatable: bool
) -> transports.Response | TransportError:
    try:
        return transports.send_past_stale(transport, request, abort, repeatable=repeatable)
    except TransportError as error:
        return error


def _as_app(answer: transports.Response | TransportError, request: Request) -> App:
    try:
        if isinstance(answer, TransportError):
            raise answer
        return forwarded(answer, request)
    except TransportError as error:
        log.warning("The upstream did not answer: %s", error)
        # 503 tells a client that nothing ran, so that even a job is safe to ask for again.
        status = 503 if error.refused and error.transient else 504 if error.timed_out else 502
        return Refusal(status, "upstream_unreachable", "The upstream did not answer.").response


def reads_of(reply: Reply) -> Iterator[UpstreamRead]:
    """The reply as a relay's producer."""
    spliced = False
    try:
        for events in reply._event_batches():
            yield UpstreamRead(events, spliced := spliced or reply.spliced)
    except StreamError as error:
        reason = f" {said}" if (said := providers_error(error)) else ""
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
