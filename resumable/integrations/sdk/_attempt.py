"""One of an SDK's tries at a model call: its side of the handover."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from resumable._core.call import CONNECT_TIMEOUT
from resumable._replies.forwarding import Substitute
from resumable._replies.handover import Handover
from resumable._replies.route import READ_TIMEOUT
from resumable.dialects._sdks import is_retry
from resumable.dialects.base import Dialect
from resumable.errors import StreamError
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
    signers: tuple[object, ...]
    """What in the client may add credentials."""
    stream_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: float = field(default_factory=time.monotonic)
    seeded_body: bytes | None = None


class Sent(NamedTuple):
    """What came of a plain call that the client has already sent as it was."""

    outcome: httpx2.Response | Exception
    seconds: float

    def result(self) -> httpx2.Response:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


_latest: ContextVar[Tries | None] = ContextVar("latest", default=None)
"""The call that the SDK may be about to retry, in this thread or task."""


def tries_of(request: httpx2.Request, signers: tuple[object, ...]) -> Tries:
    """Those of the latest call, if the SDK is retrying that."""
    fingerprint, last = hash((request.url, request.content)), _latest.get()
    if not (is_retry(request.headers) and last and last.fingerprint == fingerprint):
        _latest.set(last := Tries(fingerprint, tuple(filter(None, signers))))
    return last


def attempt(
    kind: type[Handover],
    request: httpx2.Request,
    call: Tries,
    dialect: Dialect,
    options: Mapping[str, Any],
    streams: bool,
    sent: Sent | None,
    transport: HttpxTransport,
    cancel: Abort | None = None,
) -> httpx2.Response:
    """Send the SDK's request. If a stream opens, its body is healed. `cancel` ends the wait.

    `streams` says that the caller will read the body as it comes, and not as a whole.
    """
    started, httpx, options = time.perf_counter(), transport.httpx, dict(options)
    if total := options.get("total_timeout"):
        options["total_timeout"] = max(call.started + total - time.monotonic(), 1e-9)
    headers = dict(request.headers.items())
    if headers.get("host") == request.url.netloc.decode():
        del headers["host"]
    headers.setdefault(options.get("stream_id_header", STREAM_ID).lower(), call.stream_id)
    body, url = call.seeded_body or request.content, str(request.url)
    limits = request.extensions.get("timeout", {})
    timeout = limits.get("connect") or CONNECT_TIMEOUT, limits.get("read") or READ_TIMEOUT
    asked = Request("POST", url, Headers(headers), body, timeout)
    sent_ago = sent.seconds if sent else None
    options["transport"] = transport
    if not (handover := kind.of(asked, dialect, options, signers=call.signers, sent_ago=sent_ago)):
        return sent.result() if sent else transport.exchange(request, cancel or Abort())
    if handover.sends_plain:
        outgoing, options = request, {}  # Our limits are for streams.
        if not limits.get("read") and handover.has_ready_fallback:
            request.extensions["timeout"] = limits | {"read": READ_TIMEOUT}
    elif total and time.monotonic() >= call.started + total:  # The SDK's earlier tries took it all.
        raise transport.timeout(request)
    if cancel:
        cancel.on_fire(handover.close)
    try:
        if answer := handover.detour():
            return _response(httpx, answer, request, None, started)
        ours, abort = handover.request, handover.abort
        if not handover.sends_plain:
            call.seeded_body = None if kind.plain or ours.body == request.content else ours.body
            outgoing = transport.build(ours)
        send = partial(_send_first, transport, outgoing, handover, options, abortable=bool(cancel))
        try:
            first = sent.outcome if sent else send()
        except transport.network_errors as error:
            first = error
        # Not in the `except` block, where the reply's errors would keep this one and its frames.
        if isinstance(first, Exception):
            if not (answer := handover.receive(transport.send_failure(first, outgoing))):
                raise first
            return _response(httpx, answer, request, None, started)
        opened = HttpxResponse(transport, first, abort)
        answer = handover.receive(opened, reads_only_streams=streams)
    except StreamError as error:
        raise for_sdk(httpx, error) from error.__cause__
    if answer:
        return _response(httpx, answer, request, first if answer.from_first else None, started)
    if abort.fired:
        first.close()
        raise transport.timeout(outgoing)
    return first


def _send_first(
    transport: HttpxTransport,
    outgoing: httpx2.Request,
    handover: Handover,
    options: Mapping[str, Any],
    *,
    abortable: bool,
) -> httpx2.Response:
    """Unless the caller has set a limit or may cancel, the SDK's hooks keep their thread."""
    limits = ("total_timeout", "progress_timeout", "first_token_timeout")
    with transport.headers_within(outgoing, handover.patience):
        if not (abortable or any(map(options.get, limits))):
            return transport.send_directly(outgoing)
        with handover.waiting():
            return transport.exchange(outgoing, handover.abort)


def _response(
    httpx: Any,
    answer: Substitute,
    request: httpx2.Request,
    first: httpx2.Response | None,
    started: float,
) -> httpx2.Response:
    """The answer as one of the library's. It has what else `first` had, if it stands for that."""
    if first:
        fields = [field for field in first.headers.raw if field[0].decode() in answer.headers]
        extensions = {k: v for k, v in first.extensions.items() if k != "network_stream"}
    else:
        fields = [(name.encode(), value.encode()) for name, value in answer.headers.items()]
        extensions = {}
    response: httpx2.Response = httpx.Response(
        answer.status,
        headers=fields,
        stream=httpx.SyncByteStream(),
        request=first.request if first else request,
        extensions=extensions | ({REPLY: answer.reply} if answer.reply else {}),
        history=first.history if first else None,
    )
    response.stream = mixed(HealedBody, httpx.SyncByteStream)(httpx, answer, response, started)
    return response
