"""One of the SDK's tries at a streaming call.

The rule: until a stream opens, whatever happens goes back to the SDK untouched, and the SDK
decides on retries. After that the SDK sees only a body, and we decide.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx2

from resumable._client import generate
from resumable.dialects.base import Dialect
from resumable.errors import StreamError, UsageError
from resumable.integrations.sdk._body import HealedBody, for_sdk
from resumable.integrations.sdk._transport import Httpx2Response, Httpx2Transport, Send
from resumable.transports.base import Abort, Response
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import STREAM_ID, Head, Request

REPLY = "resumable.reply"
"""The response's extension that holds the `Reply`."""

_OF_THE_WIRE = ("content-encoding", "content-length", "transfer-encoding")


@dataclass(repr=False)
class Tries:
    """What lasts through the SDK's retries, so that a relay takes them for one stream."""

    fingerprint: int
    stream_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: float = field(default_factory=time.monotonic)
    seeded_body: bytes | None = None


class _NotAStream(Exception):
    """Carries a response out through the reconnect loop."""

    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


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
    timed = bool(total or options.get("progress_timeout"))
    transport = _CallTransport(send, request, call, timed=timed)
    options |= {"headers": headers, "dialect": dialect, "transport": transport}
    try:
        reply = generate(str(request.url), data=call.seeded_body or request.content, **options)
    except UsageError:
        return send(request)  # The server can say better what is wrong with the request.
    try:
        reply.open()
    except _NotAStream as other:
        return other.response
    except StreamError as error:
        raise for_sdk(error) from error.__cause__
    first = transport.take_first()
    healed = httpx2.Response(
        first.status_code,
        headers=[field for field in first.headers.raw if not _describes_wire(field[0])],
        stream=HealedBody(reply, started),
        request=first.request,
        extensions={**first.extensions, REPLY: reply},
        history=first.history,
    )
    healed.extensions.pop("network_stream", None)
    return healed


def _describes_wire(name: bytes) -> bool:
    return name.lower().decode("latin-1") in _OF_THE_WIRE


class _CallTransport(Httpx2Transport):
    """Sends every request of one reply with the options of the SDK's own."""

    def __init__(self, send: Send, original: httpx2.Request, call: Tries, *, timed: bool) -> None:
        super().__init__(send)
        self._original = original
        self._call = call
        self._timed = timed
        self._opened = False
        self._type: str | None = None
        self._first: httpx2.Response | None = None

    def take_first(self) -> httpx2.Response:
        """The response that opened the stream."""
        first, self._first = self._first, None
        assert first
        return first

    def build(self, request: Request) -> httpx2.Request:
        outgoing = super().build(request)
        # The timeouts stay one shared dict: Anthropic's SDK changes it once the stream is open.
        outgoing.extensions |= self._original.extensions
        return outgoing

    def send(self, request: Request, abort: Abort) -> Response:
        if not self._opened:
            return self._open(request, abort)
        response = super().send(request, abort)
        if 300 <= response.status < 400:  # httpx2 has followed all that the caller allows.
            response.headers = response.headers.merge({"Location": None})
        return self._as_sse(response)

    def _open(self, request: Request, abort: Abort) -> Response:
        if request.body != self._original.content:
            self._call.seeded_body = request.body
        outgoing = self.build(request)
        # Only a deadline can abort this, so without one the SDK's hooks keep their thread.
        first = self.exchange(outgoing, abort) if self._timed else self._send(outgoing)
        response = Httpx2Response(first, abort)
        head = Head(response.status, response.headers, request)
        if (
            not first.is_success
            or head.status == 204
            or FRAMINGS.get(head.content_type) == "ndjson"
        ):
            abort.on_fire(None)
            raise _NotAStream(first)
        self._opened, self._first = True, first
        self._type = response.headers.get("Content-Type")
        return self._as_sse(response)

    def _as_sse(self, response: Response) -> Response:
        """The SDKs read a stream under any type, so whichever opened it stands for SSE."""
        if response.headers.get("Content-Type") == self._type and 200 <= response.status < 300:
            response.headers = response.headers.merge({"Content-Type": "text/event-stream"})
        return response
