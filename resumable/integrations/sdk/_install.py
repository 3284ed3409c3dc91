"""Protects the clients that frameworks build for themselves, by wrapping their classes' `send`."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from resumable.errors import UsageError
from resumable.integrations import _forwarding as forwarding
from resumable.integrations.sdk._async import under_asyncio
from resumable.integrations.sdk._client import ClientTransport, Healing
from resumable.integrations.sdk._library import LIBRARIES, resolve
from resumable.integrations.sdk._sending import ModelCall

_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(?::(\d+))?")

_options: dict[tuple[str, int | None] | None, dict[str, Any]] = {}
"""By host and port, and under `None` for all others. Empty while nothing is installed."""
_wrappers: dict[Any, Any] = {}
"""By the client's class."""
_lock = threading.Lock()


def install(**options: Any) -> None:
    """Protect the model calls of every `httpx` and `httpx2` client in the process.

    That includes clients that exist already. Other requests are not touched, and a client from
    `http_client` keeps its own options. A second call replaces the first one's.

    Args:
        options: Our own options of `http_client`. Here `fallbacks` is a dict from a host, or
            `host:port`, to the list for the calls that go there.

    Raises:
        UsageError: If an option is unknown, or its value cannot work.

    Example:
        install(fallbacks={"api.openai.com": [spare]})
    """
    global _options
    fallbacks = options.pop("fallbacks", None)
    if not isinstance(fallbacks, Mapping | None):
        raise UsageError(
            'install() takes fallbacks by host, as in {"api.openai.com": [spare]}. One list for '
            "all would send a private server's prompts elsewhere."
        )
    lists = {None: None} | {_address(host): spares for host, spares in (fallbacks or {}).items()}
    checked = {
        address: forwarding.take_options("install", options | {"fallbacks": spares}, ())
        for address, spares in lists.items()
    }
    with _lock:
        for httpx in map(resolve, list(filter(find_spec, LIBRARIES)) or ["httpx2"]):
            for kind, wrap in ((httpx.Client, _wrap), (httpx.AsyncClient, _wrap_async)):
                if kind not in _wrappers:
                    kind.send = _wrappers[kind] = functools.wraps(kind.send)(wrap(httpx, kind.send))
        _options = checked


def uninstall() -> None:
    """End what `install` began. Calls that are under way stay protected.

    Example:
        uninstall()
    """
    global _options
    with _lock:
        _options = {}
        for kind, wrapper in list(_wrappers.items()):
            if kind.send is wrapper:  # Under someone else's patch it has to stay, and does nothing.
                kind.send = _wrappers.pop(kind).__wrapped__


def _address(host: object) -> tuple[str, int | None]:
    if not (found := _HOST.fullmatch(str(host).strip().lower())):
        raise UsageError(
            'Each key of fallbacks= is a host alone, such as "api.openai.com" or "localhost:8080".'
        )
    return found[1].strip("[]"), int(found[2]) if found[2] else None


def _wrap(httpx: Any, unprotected: Any) -> Any:
    def send(self: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        usual = functools.partial(unprotected, self, **options)
        call = _call(httpx, self, usual, request, stream)
        return call.send() if call else usual(request, stream=stream)

    return send


def _wrap_async(httpx: Any, unprotected: Any) -> Any:
    async def send(self: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        usual = functools.partial(unprotected, self, **options)
        call = _call(httpx, self, usual, request, stream) if under_asyncio() else None
        return await (call.send_async() if call else usual(request, stream=stream))

    return send


def _call(httpx: Any, client: Any, usual: Any, request: Any, stream: bool) -> ModelCall | None:
    options, url = _options, request.url
    is_ours = isinstance(client, Healing) or isinstance(client._transport, ClientTransport)
    if is_ours or not options:
        return None
    port = url.port or (443 if url.scheme == "https" else 80)
    ours = next(options[k] for k in ((url.host, port), (url.host, None), None) if k in options)
    call = ModelCall(httpx, client, usual, request, stream, ours)
    return call if call.dialect else None
