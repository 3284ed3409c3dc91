"""The clients and the transport that SDKs are given.

Each class here is mixed with its namesake in `httpx` or `httpx2`.
"""

from __future__ import annotations

import inspect
import threading
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from resumable._core.call import CONNECT_TIMEOUT
from resumable._replies.route import READ_TIMEOUT
from resumable.errors import UsageError
from resumable.integrations import _forwarding as forwarding
from resumable.integrations.sdk._hooks import guard
from resumable.integrations.sdk._library import mixed, resolve
from resumable.integrations.sdk._sending import ModelCall, with_finished_ids
from resumable.transports.base import Transport

if TYPE_CHECKING:
    import httpx2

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
    if proxy := options.get("proxy"):
        ours["proxy"] = proxy if isinstance(proxy, httpx.Proxy) else httpx.Proxy(proxy)
    # There is no timeout here: an SDK applies its own to a client that has the library's default.
    limits = httpx.Limits(max_connections=1000, max_keepalive_connections=100)
    return httpx, ours, {"follow_redirects": True, "limits": limits} | options


class Healing:
    """Its subclasses override `send`, since a client with a transport ignores proxy variables."""

    timeout: Any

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


class HealingClient(Healing):
    """A client whose model calls survive cuts and outages."""

    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> Any:
        usual = partial(super().send, **options)  # type: ignore[misc]
        if (call := ModelCall(self._httpx, self, usual, request, stream, self._ours)).dialect:
            return call.send()
        guard(self, request := with_finished_ids(self._httpx, request))
        return usual(request, stream=stream)


class AsyncHealingClient(Healing):
    """An async client whose model calls survive cuts and outages."""

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> Any:
        usual = partial(super().send, **options)  # type: ignore[misc]
        if (call := ModelCall(self._httpx, self, usual, request, stream, self._ours)).dialect:
            return await call.send_async()
        guard(self, request := with_finished_ids(self._httpx, request))
        return await usual(request, stream=stream)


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
