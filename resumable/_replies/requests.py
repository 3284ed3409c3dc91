"""The rules for a request that a strategy has made, whichever strategy that is."""

from __future__ import annotations

from dataclasses import replace

from resumable._replies.setup import Route
from resumable.transports._redirects import confine
from resumable.wire.messages import Headers, Request

_IDEMPOTENCY_KEYS = ("Idempotency-Key", "X-Idempotency-Key")


class _Inherited(str):
    """A header's value that came from the caller, and was not set by the strategy."""


def own_request(request: Request) -> Request:
    """The request to show a strategy, such that the headers that it sets can be told apart."""
    headers = Headers((name, _Inherited(value)) for name, value in request.headers.items())
    headers.removed = request.headers.removed
    return replace(request, headers=headers)


def send_as_asked(request: Request, route: Route) -> Request:
    """The strategy's request, without what must not go with it."""
    own = {k: v for k, v in request.headers.items() if not isinstance(v, _Inherited)}
    if (confined := confine(request, route.request.url)) is not request:
        defaults = {"Content-Type": "application/json", **route.dialect.headers}
        request = replace(
            confined.with_headers(defaults).with_headers(own),
            auth=None if request.auth is route.request.auth else request.auth,
        )
    if request.body == route.request.body:
        return request
    # Servers reject a key that comes again with another body.
    theirs = {name.lower() for name in own}
    return request.with_headers({k: None for k in _IDEMPOTENCY_KEYS if k.lower() not in theirs})


def with_current_headers(route: Route, request: Request) -> Request:
    """The request, with what a fallback's function for headers gives now."""
    if route.headers and confine(request, route.request.url) is request:
        return request.under_headers(route.headers())
    return request
