"""Keeps keys at their origin. httpx2 drops `Authorization` alone, and sends `x-api-key` on."""

from __future__ import annotations

import httpx2

from resumable.transports._redirects import HARMLESS_HEADERS, is_same_origin

HOME = "resumable.origin"
"""The extension that names a request's first URL. Redirects keep extensions."""

_MAY_LEAVE = HARMLESS_HEADERS | {
    *("host", "connection", "transfer-encoding"),
    *("content-type", "content-length", "content-encoding"),
    *("anthropic-version", "anthropic-beta", "openai-beta"),
}


def guard(client: httpx2.Client, request: httpx2.Request) -> None:
    """Strip this request's credentials if it is redirected to another origin."""
    request.extensions[HOME] = request.url
    hooks = client.event_hooks["request"]
    if _strip not in hooks:  # The caller may have replaced the hooks.
        hooks.append(_strip)


def _strip(request: httpx2.Request) -> None:
    home = request.extensions.get(HOME, request.url)
    if home is not request.url and not is_same_origin(str(request.url), str(home)):
        for name in set(request.headers) - _MAY_LEAVE:
            del request.headers[name]
