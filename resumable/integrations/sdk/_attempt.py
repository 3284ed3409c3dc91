"""One of the SDK's tries at a streaming call.

The rule: until a stream opens, whatever happens goes back to the SDK untouched, and the SDK
decides on retries. After that the SDK sees only a body, and we decide.
"""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx2

from resumable._replies import handover
from resumable._replies.reply import Reply
from resumable._replies.start import start_reply
from resumable.dialects.base import Dialect
from resumable.errors import StreamError, UsageError
from resumable.integrations.sdk._body import HealedBody, for_sdk
from resumable.integrations.sdk._transport import (
    NETWORK_ERRORS,
    Httpx2Response,
    Httpx2Transport,
    Send,
    send_failure,
)
from resumable.transports.base import Abort
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import STREAM_ID

REPLY = "resumable.reply"
"""The response's extension that holds the `Reply`."""

_OF_THE_WIRE = (b"content-encoding", b"content-length", b"transfer-encoding")


@dataclass(repr=False)
class Tries:
    """What lasts through the SDK's retries, so that a relay takes them for one stream."""

    fingerprint: int
    stream_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: float = field(default_factory=time.monotonic)
    seeded_body: bytes | None = None


def attempt(
    request: httpx2.Request, send: Send, call: Tries, dialect: Dialect, options: Mapping[str, Any]
) -> httpx2.Response:
    """Send the SDK's request. If a stream opens, its body is healed."""
    started, options = time.perf_counter(), dict(options)
    if total := options.get("total_timeout"):
        options["total_timeout"] = max(call.started + total - time.monotonic(), 1e-9)
    headers = dict(request.headers)
    if headers.get("host") == request.url.netloc.decode():
        del headers["host"]
    headers.setdefault(options.get("stream_id_header", STREAM_ID).lower(), call.stream_id)
    transport = Httpx2Transport(send, request.extensions)
    options |= {"headers": headers, "dialect": dialect, "transport": transport}
    options["data"] = call.seeded_body or request.content
    try:
        reply = start_reply(str(request.url), options, {}, forwards=True)
    except UsageError:
        return send(request)  # The server can say better what is wrong with the request.
    ours, abort = handover.first_request(reply), Abort()
    call.seeded_body, outgoing = ours.body, transport.build(ours)
    try:
        first = _send_first(transport, outgoing, abort, options)
    except NETWORK_ERRORS as error:
        if handover.has_fallbacks(reply) and handover.fail_over(
            reply, send_failure(error, outgoing)
        ):
            return _from_fallback(reply, request, started)
        raise
    if not first.is_success and handover.has_fallbacks(reply):
        first.read()
        if handover.fail_over(reply, Httpx2Response(first, abort)):
            return _from_fallback(reply, request, started)
    media_type = first.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if not first.is_success or first.status_code == 204 or FRAMINGS.get(media_type) == "ndjson":
        return first
    try:
        handover.take_over(reply, Httpx2Response(first, abort), abort)
    except StreamError as error:
        raise for_sdk(error) from error.__cause__
    healed = _healed(reply, first.headers.raw, first.request, started)
    healed.history = first.history
    healed.extensions |= {k: v for k, v in first.extensions.items() if k != "network_stream"}
    return healed


def _send_first(
    transport: Httpx2Transport, outgoing: httpx2.Request, abort: Abort, options: Mapping[str, Any]
) -> httpx2.Response:
    """Only a deadline can abort this, so without one the SDK's hooks keep their thread."""
    limits = [options[key] for key in ("total_timeout", "progress_timeout") if options.get(key)]
    if not limits:
        return transport.send_directly(outgoing)
    timer = threading.Timer(min(*limits, threading.TIMEOUT_MAX), abort.fire)
    timer.daemon = True
    timer.start()
    try:
        return transport.exchange(outgoing, abort)
    finally:
        timer.cancel()
        abort.on_fire(None)


def _from_fallback(reply: Reply, request: httpx2.Request, started: float) -> httpx2.Response:
    assert reply.response
    # The SDK's cookie jar must not take a fallback's cookies for those of its own endpoint.
    headers = reply.response.headers.merge({"Set-Cookie": None})
    return _healed(reply, [(k.encode(), v.encode()) for k, v in headers.items()], request, started)


def _healed(
    reply: Reply, headers: list[tuple[bytes, bytes]], request: httpx2.Request, started: float
) -> httpx2.Response:
    assert reply.response
    return httpx2.Response(
        reply.response.status,
        headers=[field for field in headers if field[0].lower() not in _OF_THE_WIRE],
        stream=HealedBody(reply, started),
        request=request,
        extensions={REPLY: reply},
    )
