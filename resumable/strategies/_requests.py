"""The rule for a request that a strategy sends to another origin, which is that of a redirect."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from resumable.transports._redirects import confine
from resumable.wire.messages import Headers, Request


class _Inherited(str):
    """A header's value that came from the caller, and was not set by the strategy."""


def own_request(request: Request) -> Request:
    """The request to show a strategy, such that the headers that it sets can be told apart."""
    return _with_values(request, _Inherited)


def _with_values(request: Request, kind: type[str]) -> Request:
    headers = Headers((name, kind(value)) for name, value in request.headers.items())
    headers.removed = request.headers.removed
    return replace(request, headers=headers)


def own_headers(request: Request) -> dict[str, str]:
    """The headers that the strategy has set."""
    return {k: v for k, v in request.headers.items() if not isinstance(v, _Inherited)}


def confined(request: Request, home: Request, defaults: Mapping[str, str] | None = None) -> Request:
    """The strategy's request. To another origin, it goes without the caller's credentials."""
    own = own_headers(request)
    request = _with_values(request, str)  # A recorder such as vcrpy can save only plain strings.
    if (bare := confine(request, home.url)) is request:
        return request
    content_type = {"Content-Type": request.headers.get("Content-Type")}
    return replace(
        bare.with_headers({**content_type, **(defaults or {})}).with_headers(own),
        auth=None if request.auth is home.auth else request.auth,
    )
