"""A model call on its way through an SDK's client, whether that is ours or one that we patched.

A plain call is first sent just as the client would send it, on the caller's thread or task. It
costs more only if the handover wants to hear what came of that.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import aclosing, closing
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from resumable._replies import plain
from resumable._replies.handover import Handover, dialect_of
from resumable.dialects.base import Dialect
from resumable.errors import TransportError
from resumable.integrations.sdk import _redirects as redirects
from resumable.integrations.sdk._async import on_a_thread, under_asyncio
from resumable.integrations.sdk._attempt import Sent, attempt, tries_of
from resumable.integrations.sdk._transport import HttpxTransport
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Request

if TYPE_CHECKING:
    import httpx2

_under_way: ContextVar[object] = ContextVar("under_way", default=None)
"""The request that we are sending. Another layer of ours, further down, lets it pass."""


class ModelCall:
    """`send` is the client's own, unprotected. `dialect` is `None` for any other request."""

    def __init__(
        self,
        httpx: Any,
        client: Any,
        send: partial[Any],
        request: httpx2.Request,
        ours: Mapping[str, Any],
    ) -> None:
        self._httpx, self._client, self._unprotected = httpx, client, send
        self._request, self._ours = request, ours
        self.dialect: Dialect | None = None
        is_upload = not isinstance(request.stream, httpx.ByteStream)
        if request.method != "POST" or is_upload or client.is_closed or request is _under_way.get():
            return
        self._url, body = str(request.url), request.read()
        self._plain = plain.plain_dialect_of(self._url, body, ours)
        self.dialect = self._plain or dialect_of(Request("POST", self._url, body=body), ours)

    def send(self, stream: bool) -> Any:
        """For a blocking client."""
        sent, started = None, time.monotonic()
        if self._goes_as_it_is():
            try:
                response = self._send(self._request, stream)
                if _is_unread_answer(response):
                    with closing(response.stream) as body:
                        response.stream = self._httpx.ByteStream(b"".join(body))
                if self._is_healthy(response):
                    return response
                sent = self._sent(response, started)
            except (self._httpx.RequestError, OSError) as error:
                sent = self._sent(error, started)
        transport = HttpxTransport(self._httpx, self._send, self._request.extensions)
        response = self._attempt(stream, sent)(transport)
        if not stream:
            with closing(response):
                response.read()
        return response

    async def send_async(self, stream: bool) -> Any:
        """The same, for an async one."""
        if self._plain and not under_asyncio():
            return await self._send_async(self._request, stream)
        sent, started = None, time.monotonic()
        if self._goes_as_it_is():
            try:
                response = await self._send_async(self._request, stream)
                if _is_unread_answer(response):
                    async with aclosing(response.stream) as body:
                        response.stream = self._httpx.ByteStream(b"".join([b async for b in body]))
                if self._is_healthy(response):
                    return response
                sent = self._sent(response, started)
            except (self._httpx.RequestError, OSError) as error:
                sent = self._sent(error, started)
        call, extensions = self._attempt(stream, sent), self._request.extensions
        response = await on_a_thread(call, self._httpx, self._send_async, extensions)
        if not stream:
            async with aclosing(response):
                await response.aread()
        return response

    def _send(self, outgoing: httpx2.Request, stream: bool = True) -> Any:
        token = self._begin(outgoing)
        try:
            return self._unprotected(outgoing, stream=stream)
        finally:
            _under_way.reset(token)

    async def _send_async(self, outgoing: httpx2.Request, stream: bool = True) -> Any:
        token = self._begin(outgoing)
        try:
            return await self._unprotected(outgoing, stream=stream)
        finally:
            _under_way.reset(token)

    def _begin(self, outgoing: httpx2.Request) -> Any:
        if self._client.is_closed:
            raise TransportError("The SDK's client was closed.", transient=False)
        redirects.guard(self._client, outgoing)
        return _under_way.set(outgoing)

    def _goes_as_it_is(self) -> bool:
        if not self._plain:
            return False
        body, extensions = self._request.content, self._request.extensions
        limits = extensions.get("timeout", {})
        if not (read := limits.get("read")):
            read = plain.default_timeout(self._plain, body, self._ours)
            extensions["timeout"] = limits | {"read": read}
        return not plain.needs_handover(self._url, body, read, self._ours)

    def _is_healthy(self, response: httpx2.Response) -> bool:
        """A caller that asked for the body's stream still gets it unread, and undecoded."""
        if response.is_closed:
            body = response.content
        elif not isinstance(response.stream, self._httpx.ByteStream):
            return True
        else:
            body = b"".join(response.stream)
            if "content-encoding" in response.headers:
                body = self._httpx.Response(200, headers=response.headers, content=body).content
        return not plain.wants_to_hear(response.status_code, body, self._ours)

    def _sent(self, outcome: Any, started: float) -> Sent:
        if isinstance(outcome, self._httpx.Response):
            outcome.stream = self._httpx.ByteStream(outcome.read())
        elif isinstance(outcome, self._httpx.RequestError) and not vars(outcome).get("_request"):
            outcome.request = self._request  # As httpx does when it reads a body itself.
        return Sent(outcome, time.monotonic() - started)

    def _attempt(self, stream: bool, sent: Sent | None) -> Callable[..., Any]:
        assert self.dialect
        kind, request = plain.PlainHandover if self._plain else Handover, self._request
        client, auth = self._client, self._unprotected.keywords.get("auth")
        redirects.guard(client, request)  # Its hook must be among the signers from the first call.
        call = tries_of(request, (auth, client.auth, *client.event_hooks["request"]))
        return partial(attempt, kind, request, call, self.dialect, self._ours, stream, sent)


def _is_unread_answer(response: httpx2.Response) -> bool:
    """Some servers stream whatever is asked, and that is left to the caller."""
    if response.is_closed:
        return False
    label = response.headers.get("content-type", "").partition(";")[0].lower()
    return label not in FRAMINGS or response.status_code >= 400
