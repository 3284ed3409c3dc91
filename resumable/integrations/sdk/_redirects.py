"""Keeps keys at their origin. httpx drops `Authorization` alone, and sends `x-api-key` on."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from resumable.transports._redirects import HARMLESS_HEADERS, is_same_origin

if TYPE_CHECKING:
    import httpx2

HOME = "resumable.origin"
"""The extension that names a request's first URL. Redirects keep extensions."""

_MAY_LEAVE = HARMLESS_HEADERS | {
    *("host", "connection", "transfer-encoding"),
    *("content-type", "content-length", "content-encoding"),
    *("anthropic-version", "anthropic-beta", "openai-beta"),
}


def guard(client: Any, request: httpx2.Request) -> None:
    """Strip this request's credentials if it is redirected to another origin."""
    request.extensions.setdefault(HOME, request.url)  # A transport is given each hop anew.
    hooks = client.event_hooks["request"]
    if _strip not in hooks and _strip_async not in hooks:  # The caller may replace the hooks.
        hooks.append(_strip_async if inspect.iscoroutinefunction(client.send) else _strip)


async def _strip_async(request: httpx2.Request) -> None:
    _strip(request)


def _strip(request: httpx2.Request) -> None:
    home = request.extensions.get(HOME, request.url)
    if home is not request.url and not is_same_origin(str(request.url), str(home)):
        for name in set(request.headers) - _MAY_LEAVE:
            del request.headers[name]
