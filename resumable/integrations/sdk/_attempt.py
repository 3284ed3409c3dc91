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
from typing import TYPE_CHECKING, Any

from resumable._core.call import CONNECT_TIMEOUT
from resumable._replies import handover
from resumable._replies.reply import Reply
from resumable._replies.start import READ_TIMEOUT
from resumable.dialects.base import Dialect
from resumable.errors import NotResumableError, StreamError
from resumable.integrations._forwarding import WIRE_HEADERS, forwarded_reply
from resumable.integrations.sdk._body import HealedBody, for_sdk
from resumable.integrations.sdk._library import mixed
from resumable.integrations.sdk._transport import HttpxResponse, HttpxTransport
from resumable.transports.base import Abort
from resumable.wire.messages import STREAM_ID, Headers, Request

if TYPE_CHECKING:
    import httpx2

REPLY = "resumable.reply"
"""The response's extension that holds the `Reply`."""


@dataclass(repr=False)
class Tries:
    """What lasts through the SDK's retries, so that a relay takes them for one stream."""

    fingerprint: int
    stream_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: float = field(default_factory=time.monotonic)
    seeded_body: bytes | None = None


def attempt(
    request: httpx2.Request,
    call: Tries,
    dialect: Dialect,
    options: Mapping[str, Any],
    transport: HttpxTransport,
    cancel: Abort | None = None,
) -> httpx2.Response:
    """Send the SDK's request. If a stream opens, its body is healed. `cancel` ends the wait."""
    started, httpx, options = time.perf_counter(), transport.httpx, dict(options)
    if total := options.get("total_timeout"):
        options["total_timeout"] = max(call.started + total - time.monotonic(), 1e-9)
    headers = dict(request.headers)
    if headers.get("host") == request.url.netloc.decode():
        del headers["host"]
    headers.setdefault(options.get("stream_id_header", STREAM_ID).lower(), call.stream_id)
    body, url = call.seeded_body or request.content, str(request.url)
    plain = Request("POST", url, Headers(headers), body, (CONNECT_TIMEOUT, READ_TIMEOUT))
    if not (reply := forwarded_reply(plain, dialect, options | {"transport": transport})):
        return transport.exchange(request, cancel or Abort())
    ours, abort = handover.first_request(reply), Abort()
    call.seeded_body = None if ours.body == request.content else ours.body
    outgoing = transport.build(ours)
    if total and time.monotonic() >= call.started + total:  # The SDK's earlier tries took it all.
        raise transport.timeout(outgoing)
    if cancel:
        cancel.on_fire(lambda: (abort.fire(), reply.close()))  # type: ignore[func-returns-value]
    try:
        first = _send_first(transport, outgoing, abort, options, abortable=bool(cancel))
    except transport.network_errors as error:
        failure = transport.send_failure(error, outgoing)
        if handover.has_fallbacks(reply) and (
            answer := _fail_over(httpx, reply, failure, request, started)
        ):
            return answer
        raise
    if not first.is_success and handover.has_fallbacks(reply):
        first.read()
        first.stream = httpx.ByteStream(first.content)
        refusal = HttpxResponse(transport, first, abort)
        if answer := _fail_over(httpx, reply, refusal, request, started):
            return answer
    if not first.is_success or first.status_code == 204:
        return first
    try:
        handover.take_over(reply, HttpxResponse(transport, first, abort), abort)
    except StreamError as error:
        raise for_sdk(httpx, error) from error.__cause__
    if not reply.response:  # It was cancelled.
        raise transport.timeout(outgoing)
    healed = _healed(httpx, reply, first.headers.raw, first.request, started)
    healed.history = first.history
    healed.extensions |= {k: v for k, v in first.extensions.items() if k != "network_stream"}
    return healed


def _send_first(
    transport: HttpxTransport,
    outgoing: httpx2.Request,
    abort: Abort,
    options: Mapping[str, Any],
    *,
    abortable: bool,
) -> httpx2.Response:
    """If nothing can abort the request, the SDK's hooks keep their thread."""
    limits = [options[key] for key in ("total_timeout", "progress_timeout") if options.get(key)]
    if not limits:
        return (
            transport.exchange(outgoing, abort) if abortable else transport.send_directly(outgoing)
        )
    timer = threading.Timer(min(*limits, threading.TIMEOUT_MAX), abort.fire)
    timer.daemon = True
    timer.start()
    try:
        return transport.exchange(outgoing, abort)
    finally:
        timer.cancel()
        abort.on_fire(None)


def _fail_over(
    httpx: Any,
    reply: Reply,
    failure: HttpxResponse | StreamError,
    request: httpx2.Request,
    started: float,
) -> httpx2.Response | None:
    """A fallback's answer, or `None` if the SDK is to have the first endpoint's failure."""
    try:
        if not handover.fail_over(reply, failure):
            return None
    except NotResumableError as error:  # The SDK would try again after any exception.
        said = {"error": {"type": "fallback_failed", "message": error.problem}}
        final: httpx2.Response = httpx.Response(
            502, headers=handover.NO_RETRY, json=said, request=request
        )
        return final
    assert reply.response
    # The SDK's cookie jar must not take a fallback's cookies for those of its own endpoint.
    headers = reply.response.headers.merge({"Set-Cookie": None})
    fields = [(name.encode(), value.encode()) for name, value in headers.items()]
    return _healed(httpx, reply, fields, request, started)


def _healed(
    httpx: Any,
    reply: Reply,
    headers: list[tuple[bytes, bytes]],
    request: httpx2.Request,
    started: float,
) -> httpx2.Response:
    assert reply.response
    response: httpx2.Response = httpx.Response(
        reply.response.status,
        headers=[field for field in headers if field[0].decode().lower() not in WIRE_HEADERS],
        stream=httpx.SyncByteStream(),
        request=request,
        extensions={REPLY: reply},
    )
    response.stream = mixed(HealedBody, httpx.SyncByteStream)(httpx, reply, response, started)
    return response
