"""The rules for a request that a strategy has made, whichever strategy that is."""

from __future__ import annotations

from resumable._replies.route import Route
from resumable._replies.steps import Standing
from resumable.dialects._translation import portable
from resumable.errors import UsageError
from resumable.strategies._requests import confined, own_headers
from resumable.transports._redirects import confine
from resumable.wire.messages import Request

_IDEMPOTENCY_KEYS = ("Idempotency-Key", "X-Idempotency-Key")


def send_as_asked(request: Request, route: Route) -> Request:
    """The strategy's request, without what must not go with it."""
    own = own_headers(request)
    defaults = {"Content-Type": "application/json", **route.dialect.headers}
    request = confined(request, route.request, defaults)
    if request.body == route.request.body:
        return request
    # Servers reject a key that comes again with another body.
    theirs = {name.lower() for name in own}
    return request.with_headers({k: None for k in _IDEMPOTENCY_KEYS if k.lower() not in theirs})


def without_idempotency_keys(request: Request) -> Request:
    """For a body that is no longer the one that the keys were sent with."""
    return request.with_headers(dict.fromkeys(_IDEMPOTENCY_KEYS))


def ready_to_send(request: Request, endpoint: Standing) -> Request:
    """The request, with the changes that a fallback needs, its `edit`, and its current headers."""
    route = endpoint.route
    if request.body and (endpoint.changes or route.edit):
        body = portable.changed(request.json(), endpoint.changes)
        if route.edit and not isinstance(body := route.edit(body), dict):
            raise UsageError("The function in edit= must return the request's body, a dict.")
        request = request.with_json(body)
    return with_current_headers(route, request)


def with_current_headers(route: Route, request: Request) -> Request:
    """The request, with what a fallback's function for headers gives now."""
    if route.headers and route.request.foreign and confine(request, route.request.url) is request:
        return request.under_headers(route.headers())
    return request
