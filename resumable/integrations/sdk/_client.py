"""The clients and the transport that SDKs are given. They pick out the calls that stream a reply.

Each class here is mixed with its namesake in `httpx` or `httpx2`.
"""

from __future__ import annotations

import inspect
import threading
from contextlib import aclosing, closing
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from resumable._core.call import CONNECT_TIMEOUT
from resumable._replies import previous_ids
from resumable._replies.handover import dialect_of
from resumable._replies.start import READ_TIMEOUT
from resumable.dialects._sdks import is_retry
from resumable.dialects.base import Dialect
from resumable.errors import TransportError, UsageError
from resumable.integrations import _forwarding as forwarding
from resumable.integrations.sdk import _redirects as redirects
from resumable.integrations.sdk._async import on_a_thread
from resumable.integrations.sdk._attempt import Tries, attempt
from resumable.integrations.sdk._library import mixed, resolve
from resumable.integrations.sdk._transport import HttpxTransport
from resumable.transports.base import Transport
from resumable.wire.messages import Request

if TYPE_CHECKING:
    import httpx2

_latest: ContextVar[Tries | None] = ContextVar("latest", default=None)
"""The call that the SDK may be about to retry, in this thread or task."""
_OF_THE_REQUEST = ("base_url", "cookies", "headers", "params", "timeout")
"""Options that take effect when a client builds a request."""


def configure(
    caller: str, library: ModuleType | None, options: dict[str, Any]
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The library, our options, and those for its client, which default as in the SDKs."""
    httpx = resolve(library)
    names = tuple(inspect.signature(httpx.Client).parameters)
    ours = forwarding.take_options(caller, options, names)
    if isinstance(options.get("transport"), Transport) or callable(options.get("headers")):
        raise UsageError(
            f"{caller}() hands transport= and headers= to {httpx.__name__}, so use its kinds."
        )
    if inspect.iscoroutinefunction(ours.get("on_recovery")):
        raise UsageError("on_recovery= is never awaited, so define it with def, not async def.")
    # There is no timeout here: an SDK applies its own to a client that has the library's default.
    limits = httpx.Limits(max_connections=1000, max_keepalive_connections=100)
    return httpx, ours, {"follow_redirects": True, "limits": limits} | options


class _Healing:
    """Its subclasses override `send`, since a client with a transport ignores proxy variables."""

    is_closed: bool
    timeout: Any
    auth: Any
    event_hooks: Any

    def __init__(self, httpx: Any, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
        super().__init__(**theirs)
        self._httpx = httpx
        self._ours = ours
        self._unset_timeout = None if "timeout" in theirs else self.timeout

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        """Some SDKs leave timeouts to a client that they are given. Five seconds are too few."""
        unset = self._httpx.USE_CLIENT_DEFAULT
        if options.get("timeout", unset) is unset and self.timeout is self._unset_timeout:
            options["timeout"] = self._httpx.Timeout(READ_TIMEOUT, connect=CONNECT_TIMEOUT)
        return super().build_request(*arguments, **options)  # type: ignore[misc]

    def _inspect(self, request: httpx2.Request) -> tuple[httpx2.Request, Dialect | None]:
        """The request to send, and its dialect if it streams a reply."""
        redirects.guard(self, request)
        if not isinstance(request.stream, self._httpx.ByteStream):  # An upload.
            return request, None
        if (body := previous_ids.replaced(str(request.url), request.read())) != request.content:
            headers = [f for f in request.headers.raw if f[0].lower() != b"content-length"]
            parts = {"headers": headers, "content": body, "extensions": request.extensions}
            request = self._httpx.Request(request.method, request.url, **parts)
        if self.is_closed:
            return request, None
        plain = Request(request.method, str(request.url), body=body)
        return request, dialect_of(plain, self._ours)

    def _tries_of(self, request: httpx2.Request, options: dict[str, Any]) -> Tries:
        fingerprint, last = hash((request.url, request.content)), _latest.get()
        if not (is_retry(request.headers) and last and last.fingerprint == fingerprint):
            signers = (options.get("auth"), self.auth, *self.event_hooks["request"])
            _latest.set(last := Tries(fingerprint, tuple(filter(None, signers))))
        return last

    def _send_stream(self, options: dict[str, Any], outgoing: httpx2.Request) -> Any:
        if self.is_closed:
            raise TransportError("The SDK's client was closed.", transient=False)
        redirects.guard(self, outgoing)
        return super().send(outgoing, stream=True, **options)  # type: ignore[misc]


class HealingClient(_Healing):
    """A client whose streamed replies survive cuts."""

    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> Any:
        request, dialect = self._inspect(request)
        if dialect is None:
            return super().send(request, stream=stream, **options)  # type: ignore[misc]
        send = partial(self._send_stream, options)
        transport = HttpxTransport(self._httpx, send, request.extensions)
        response = attempt(
            request, self._tries_of(request, options), dialect, self._ours, stream, transport
        )
        if not stream:
            with closing(response):
                response.read()
        return response


class AsyncHealingClient(_Healing):
    """An async client whose streamed replies survive cuts."""

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> Any:
        request, dialect = self._inspect(request)
        if dialect is None:
            return await super().send(request, stream=stream, **options)  # type: ignore[misc]
        call = partial(
            attempt, request, self._tries_of(request, options), dialect, self._ours, stream
        )
        send = partial(self._send_stream, options)
        response = await on_a_thread(call, self._httpx, send, request.extensions)
        if not stream:
            async with aclosing(response):
                await response.aread()
        return response


class ClientTransport:
    """Sends through a client of ours, made on first use. Redirects are left to the SDK's client."""

    def __init__(self, httpx: Any, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
        if ignored := [name for name in _OF_THE_REQUEST if name in theirs]:
            raise UsageError(f"A transport cannot apply {ignored[0]}=. Give it to the client.")
        self._httpx = httpx
        self._arguments = httpx, ours, theirs | {"follow_redirects": False}
        self._clients: dict[type, Any] = {}
        self._lock = threading.Lock()

    def handle_request(self, request: httpx2.Request) -> Any:
        return self._client(HealingClient, request).send(request, stream=True)

    async def handle_async_request(self, request: httpx2.Request) -> Any:
        return await self._client(AsyncHealingClient, request).send(request, stream=True)

    def close(self) -> None:
        if client := self._clients.pop(HealingClient, None):
            client.close()

    async def aclose(self) -> None:
        if client := self._clients.pop(AsyncHealingClient, None):
            await client.aclose()

    def _client(self, kind: type, request: httpx2.Request) -> Any:
        if not isinstance(request, self._httpx.Request):
            library = type(request).__module__.partition(".")[0]
            raise UsageError(f"This client is built on {library}: use http_transport({library}).")
        with self._lock:
            if kind not in self._clients:
                theirs = self._httpx.Client if kind is HealingClient else self._httpx.AsyncClient
                self._clients[kind] = mixed(kind, theirs)(*self._arguments)
            return self._clients[kind]
