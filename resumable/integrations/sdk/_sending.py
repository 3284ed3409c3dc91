"""One of an SDK's tries at a model call, through a client of ours or one that we patched.

A plain call is first sent just as the client would send it, on the caller's thread or task. It
costs more only if the handover wants to hear what came of that.
"""

from __future__ import annotations

import secrets
import sys
import time
from collections.abc import Mapping
from contextlib import aclosing, closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from zlib_ng.zlib_ng import crc32

from resumable._core.call import CONNECT_TIMEOUT
from resumable._replies import plain, previous_ids
from resumable._replies.handover import Handover, dialect_of
from resumable._replies.route import READ_TIMEOUT
from resumable.dialects._sdks import is_retry
from resumable.dialects.base import Dialect
from resumable.errors import StreamError, TransportError
from resumable.integrations.sdk._async import on_a_thread, under_asyncio
from resumable.integrations.sdk._body import as_response, for_sdk
from resumable.integrations.sdk._hooks import HookErrors, guard
from resumable.integrations.sdk._proxy import ProxiedFallbacks
from resumable.integrations.sdk._transport import HttpxResponse, HttpxTransport
from resumable.transports.base import Abort
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import STREAM_ID, Head, Headers, Request

if TYPE_CHECKING:
    import httpx2

_LIMITS = ("total_timeout", "progress_timeout", "first_token_timeout")
_LANGCHAIN = ("langchain_openai", "langchain_anthropic")
LANGCHAIN_SILENCE = 100.0
"""Its `astream()` raises after 120 silent seconds, and a fallback needs some of those to answer."""


@dataclass(repr=False)
class _Tries:
    """What lasts through the SDK's retries, so that a relay takes them for one stream."""

    fingerprint: object
    signers: tuple[object, ...]
    """What in the client may add credentials."""
    stream_id: str = field(default_factory=partial(secrets.token_hex, 16))
    started: float = field(default_factory=time.monotonic)
    seeded_body: bytes | None = None


_latest: ContextVar[_Tries | None] = ContextVar("latest", default=None)
"""The call that the SDK may be about to retry, in this thread or task."""
_under_way: ContextVar[object] = ContextVar("under_way", default=None)
"""The request that we are sending. Another layer of ours, further down, lets it pass."""


@dataclass(repr=False)
class ModelCall:
    """`dialect` is `None` for any other request."""

    httpx: Any
    client: Any
    unprotected: partial[Any]
    """The client's own `send`."""
    request: httpx2.Request
    streams: bool
    """The caller will read the body as it comes, and not as a whole."""
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        self.dialect: Dialect | None = None
        request = self.request
        is_upload = not isinstance(request.stream, self.httpx.ByteStream)
        passes = is_upload or self.client.is_closed or request is _under_way.get()
        if request.method != "POST" or passes:
            return
        self._url, self._started = str(request.url), time.monotonic()
        self._outcome: httpx2.Response | Exception | None = None
        """What came of a plain call that was sent as it was."""
        # Each of these looks reads through the whole conversation, so the likely one is first.
        body, options = request.read(), self.options
        streamed = self._stream_dialect() if self.streams else None
        self._plain = None if streamed else plain.plain_dialect_of(self._url, body, options)
        self.dialect = streamed or self._plain or self._stream_dialect()
        if self.dialect:
            self.request = with_finished_ids(self.httpx, request)
            self._hook_errors = HookErrors(self.httpx, self.request, self.dialect)

    def send(self) -> Any:
        """For a blocking client."""
        if self._goes_as_it_is():
            try:
                response = self._send(self.request, self.streams)
                if _is_unread_answer(response):
                    with closing(response.stream) as body:
                        response.stream = self.httpx.ByteStream(b"".join(body))
                if self._is_healthy(response):
                    return response
                self._keep(response)
            except (self.httpx.RequestError, OSError) as error:
                self._keep(error)
        transport = HttpxTransport(self.httpx, self._send, self.request.extensions)
        response = self._hand_over(self._tries(), transport)
        self._hook_errors.raise_if_still_refused(response)
        if not self.streams:
            with closing(response):
                response.read()
        return response

    async def send_async(self) -> Any:
        """The same, for an async one."""
        if self._plain and not under_asyncio():
            response = await self._send_async(self.request, self.streams)
            self._hook_errors.raise_if_still_refused(response)
            return response
        if self._goes_as_it_is():
            try:
                response = await self._send_async(self.request, self.streams)
                if _is_unread_answer(response):
                    async with aclosing(response.stream) as body:
                        response.stream = self.httpx.ByteStream(b"".join([b async for b in body]))
                if self._is_healthy(response):
                    return response
                self._keep(response)
            except (self.httpx.RequestError, OSError) as error:
                self._keep(error)
        call = partial(self._hand_over, self._tries())
        response = await on_a_thread(call, self.httpx, self._send_async, self.request.extensions)
        self._hook_errors.raise_if_still_refused(response)
        if not self.streams:
            async with aclosing(response):
                await response.aread()
        return response

    def _stream_dialect(self) -> Dialect | None:
        return dialect_of(Request("POST", self._url, body=self.request.content), self.options)

    def _send(self, outgoing: httpx2.Request, stream: bool = True) -> Any:
        token = self._begin(outgoing)
        try:
            return self.unprotected(outgoing, stream=stream)
        except self.httpx.HTTPStatusError as error:
            return self._hook_errors.as_response(error)
        finally:
            _under_way.reset(token)

    async def _send_async(self, outgoing: httpx2.Request, stream: bool = True) -> Any:
        token = self._begin(outgoing)
        try:
            return await self.unprotected(outgoing, stream=stream)
        except self.httpx.HTTPStatusError as error:
            return self._hook_errors.as_response(error)
        finally:
            _under_way.reset(token)

    def _begin(self, outgoing: httpx2.Request) -> Any:
        if self.client.is_closed:
            raise TransportError("The SDK's client was closed.", transient=False)
        guard(self.client, outgoing, is_model_call=True)
        return _under_way.set(outgoing)

    def _goes_as_it_is(self) -> bool:
        if not self._plain:
            return False
        body, extensions = self.request.content, self.request.extensions
        limits = extensions.get("timeout", {})
        if not (read := limits.get("read")):
            read = plain.default_timeout(self._plain, body, self.options)
            extensions["timeout"] = limits | {"read": read}
        return not plain.needs_handover(self._url, body, read, self.options)

    def _is_healthy(self, response: httpx2.Response) -> bool:
        """A caller that asked for the body's stream still gets it unread, and undecoded."""
        if response.is_closed:
            body = response.content
        elif not isinstance(response.stream, self.httpx.ByteStream):
            return True
        else:
            body = b"".join(response.stream)
            if "content-encoding" in response.headers:
                body = self.httpx.Response(200, headers=response.headers, content=body).content
        return not plain.wants_to_hear(response.status_code, body, self.options)

    def _keep(self, outcome: Any) -> None:
        if isinstance(outcome, self.httpx.Response):
            outcome.stream = self.httpx.ByteStream(outcome.read())
        elif isinstance(outcome, self.httpx.RequestError) and not vars(outcome).get("_request"):
            outcome.request = self.request  # As httpx does when it reads a body itself.
        self._outcome = outcome

    def _tries(self) -> _Tries:
        """Those of the latest call, if the SDK is retrying that."""
        client, request, last = self.client, self.request, _latest.get()
        guard(client, request)  # Its hook must be among the signers from the first call.
        fingerprint = hash(self._url), crc32(request.content)
        if not (is_retry(request.headers) and last and last.fingerprint == fingerprint):
            auth = self.unprotected.keywords.get("auth")
            signers = filter(None, (auth, client.auth, *client.event_hooks["request"]))
            _latest.set(last := _Tries(fingerprint, tuple(signers)))
        return last

    def _handover(self, tries: _Tries, transport: HttpxTransport, sent: bool) -> Handover | None:
        request, options = self.request, {**self.options, "transport": transport}
        if proxy := options.pop("proxy", None):
            options["transport"] = ProxiedFallbacks(transport, proxy)
        if total := options.get("total_timeout"):
            options["total_timeout"] = max(tries.started + total - time.monotonic(), 1e-9)
        headers = dict(request.headers.items())
        if headers.get("host") == request.url.netloc.decode():
            del headers["host"]
        headers.setdefault(options.get("stream_id_header", STREAM_ID).lower(), tries.stream_id)
        limits, body = request.extensions.get("timeout", {}), tries.seeded_body or request.content
        timeout = limits.get("connect") or CONNECT_TIMEOUT, limits.get("read") or READ_TIMEOUT
        asked = Request("POST", self._url, Headers(headers), body, timeout)
        kind = plain.PlainHandover if self._plain else Handover
        setup: dict[str, Any] = {"sent_ago": time.monotonic() - self._started if sent else None}
        may_be_astream = not self._plain and isinstance(self.client, self.httpx.AsyncClient)
        if may_be_astream and any(name in sys.modules for name in _LANGCHAIN):
            setup["longest_silence"] = LANGCHAIN_SILENCE
        assert self.dialect
        return kind.of(asked, self.dialect, options, signers=tries.signers, **setup)

    def _hand_over(
        self, tries: _Tries, transport: HttpxTransport, cancel: Abort | None = None
    ) -> httpx2.Response:
        """Send the SDK's request. If a stream opens, its body is healed. `cancel` ends the wait."""
        request, total = self.request, self.options.get("total_timeout")
        respond = partial(as_response, self.httpx, request, time.perf_counter())
        first, self._outcome = self._outcome, None  # The reply keeps us, through its transport.
        if not (handover := self._handover(tries, transport, sent=bool(first))):
            if isinstance(first, Exception):
                raise first
            return first or transport.exchange(request, cancel or Abort())
        outgoing, limits, abort = request, request.extensions.get("timeout", {}), handover.abort
        if handover.sends_plain:
            if not limits.get("read") and handover.has_ready_fallback:
                request.extensions["timeout"] = limits | {"read": READ_TIMEOUT}
        elif total and time.monotonic() >= tries.started + total:  # Earlier tries took it all.
            raise transport.timeout(request)
        if cancel:
            cancel.on_fire(handover.close)
        try:
            if answer := handover.detour():
                return respond(answer)
            if not handover.sends_plain:
                body = handover.request.body
                tries.seeded_body = None if self._plain or body == request.content else body
                outgoing = transport.build(handover.request)
            first = first or self._send_first(transport, outgoing, handover, bool(cancel))
            if isinstance(first, Exception):
                if not (answer := handover.receive(transport.send_failure(first, outgoing))):
                    raise first
                return respond(answer)
            opened = HttpxResponse(transport, first, abort)
            answer = handover.receive(opened, reads_only_streams=self.streams)
        except StreamError as error:
            raise for_sdk(self.httpx, error) from error.__cause__
        if answer:
            return respond(answer, first if answer.from_first else None)
        if abort.fired:
            first.close()
            raise transport.timeout(outgoing)
        return first

    def _send_first(
        self, transport: HttpxTransport, outgoing: Any, handover: Handover, cancels: bool
    ) -> httpx2.Response | Exception:
        """Unless the caller may cancel or has set a limit, the SDK's hooks keep their thread."""
        limited = not handover.sends_plain and any(map(self.options.get, _LIMITS))
        try:
            with transport.headers_within(outgoing, handover.patience):
                if not (cancels or limited):
                    return transport.send_directly(outgoing)
                with handover.waiting():
                    return transport.exchange(outgoing, handover.abort)
        except transport.network_errors as error:
            return error  # Inside this block, the reply's errors would keep it and its frames.


def with_finished_ids(httpx: Any, request: httpx2.Request) -> Any:
    """The request, going on from the generation that finished if it names one that was cut."""
    if not (previous_ids.any_cut() and isinstance(request.stream, httpx.ByteStream)):
        return request
    if (body := previous_ids.replaced(str(request.url), request.read())) == request.content:
        return request
    headers = [field for field in request.headers.raw if field[0].lower() != b"content-length"]
    parts = {"headers": headers, "content": body, "extensions": request.extensions}
    return httpx.Request(request.method, request.url, **parts)


def _is_unread_answer(response: Any) -> bool:
    """Some servers stream whatever is asked, and that is left to the caller."""
    if response.is_closed:
        return False
    head = Head(response.status_code, response.headers, response.request)
    return head.content_type not in FRAMINGS or head.status >= 400
