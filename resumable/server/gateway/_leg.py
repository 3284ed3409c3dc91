"""The upstream leg of a model stream: how it opens, and what of it reaches the caller."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from resumable._core.secrets import CREDENTIAL_NAME, Secrets
from resumable._replies.reply import Reply
from resumable.errors import ProviderError, StreamError, TransportError
from resumable.server._ending import Failed
from resumable.server._http import Refusal
from resumable.server.gateway._upstream import Forwarded, sendable
from resumable.transports import base as transports
from resumable.wire.event import Event
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Head, Request

log = logging.getLogger("resumable.server")

App = Callable[[Mapping[str, Any], Callable[..., object]], Iterable[bytes]]

_KEPT_HEADERS = ("x-", "request-id", "openai-", "anthropic-", "access-control-")


class Answered(Exception):
    """Carries an answer for the caller out through the reconnect loop and the relay."""

    def __init__(self, answer: App) -> None:
        self.answer = answer


class FirstAnswerPasses(transports.Transport):
    """Until a stream opens, the caller decides on retries. Ours would multiply its own."""

    def __init__(self, transport: transports.Transport) -> None:
        self._transport = transport
        self._opened = False

    def send(self, request: Request, abort: transports.Abort) -> transports.Response:
        if self._opened:
            return self._transport.send(request, abort)
        response = send(self._transport, request, abort)
        head = Head(response.status, response.headers, request)
        if head.status != 200 or head.content_type not in FRAMINGS:
            raise Answered(Forwarded(response))
        self._opened = True
        return response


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
                    yield f"{event.data}\n".encode()
            except Failed as failed:
                yield f"{failed.event.data}\n".encode()


def send(
    transport: transports.Transport, request: Request, abort: transports.Abort
) -> transports.Response:
    try:
        return transport.send(request, abort)
    except TransportError as error:
        if abort.fired:
            raise
        log.warning("The upstream did not answer: %s", error)
        # 503 tells a client that nothing ran, so that even a job is safe to ask for again.
        status = 503 if error.refused and error.transient else 504 if error.timed_out else 502
        refusal = Refusal(status, "upstream_unreachable", "The upstream did not answer.")
        raise Answered(refusal.response) from None


def events_of(reply: Reply) -> Iterator[Event]:
    try:
        yield from reply.events()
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
    return dict(kept[:40])
