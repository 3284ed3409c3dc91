"""The tiny requests that prove a prefill.

A model's name or a URL's path does not show whether a server leaves the model's turn open. The
size of its prompt does: the open turn `Yes` adds a token or two, and a closed one adds several.
"""

from __future__ import annotations

from collections.abc import Callable

from resumable._replies import endpoints, keys
from resumable._replies.requests import ready_to_send, without_idempotency_keys
from resumable._replies.route import Setup
from resumable._replies.steps import Standing
from resumable.dialects._malformed import MALFORMED
from resumable.dialects._probes import begins_with, is_router, models_in, prompt_size
from resumable.dialects.base import Prefill
from resumable.errors import StreamError
from resumable.wire.messages import PROBE, Request

MAX_PROBES = 3
"""For one reply at one endpoint. A probe that met an outage is not remembered."""
MAX_BARE_PROMPT = 3
"""The tokens of a one-word prompt that no template has wrapped."""

Ask = Callable[[Request], str]
"""Sends a request and returns its answer's body. Raises `StreamError` if that is no success."""


def prefill(endpoint: Standing, setup: Setup, ask: Ask) -> tuple[Prefill, bool]:
    """What the endpoint does with a prefill, and whether it took requests to find that out."""
    route = endpoint.route
    support = route.dialect.prefill_support(route.body, endpoint.server)
    # A router may pick another backend for the next request than it did for the probe.
    if support is not Prefill.UNKNOWN or is_router(endpoint.server):
        return support, False
    key = keys.backend_key(route)
    if (known := endpoints.prefills.get(key)) or endpoint.probes >= MAX_PROBES:
        return known or support, False
    try:
        support = _probe(endpoint, _unnamed(ask, endpoint, setup))
    except StreamError as error:
        if error.transient or getattr(error, "status_code", 0) in (0, 401, 403):
            return support, True
    except MALFORMED:
        pass
    endpoints.prefills.set(key, support)
    return support, True


def keeps_space(endpoint: Standing, setup: Setup, ask: Ask) -> bool:
    """Whether the whitespace at a prefill's end reaches the model. Many templates trim it."""
    if not (plain := _plain_request(endpoint)):
        return False
    dialect, ask = endpoint.route.dialect, _unnamed(ask, endpoint, setup)
    requests = (dialect.prefill(plain, text, endpoint.server) for text in ("Yes", "Yes\n"))
    try:
        bare, spaced = (prompt_size(ask(request)) for request in requests)
    except StreamError:
        return False
    return spaced == bare + 1


def _unnamed(ask: Ask, endpoint: Standing, setup: Setup) -> Ask:
    """A probe goes without the names by which a server would take it for the caller's request."""
    nameless = {setup.stream_id_header: None}
    return lambda request: ask(
        ready_to_send(without_idempotency_keys(request).with_headers(nameless), endpoint)
    )


def _plain_request(endpoint: Standing) -> Request | None:
    route = endpoint.route
    body, headers = route.dialect.probe(route.body), {"Accept": "application/json", PROBE: "1"}
    return None if body is None else route.request.with_json(body).with_headers(headers)


def _probe(endpoint: Standing, ask: Ask) -> Prefill:
    if not (plain := _plain_request(endpoint)):
        return Prefill.UNKNOWN
    first = ask(plain)
    if not (size := prompt_size(first)):
        return Prefill.UNKNOWN
    if "prompt" in plain.json():  # A plain completion, which has no turn to leave open.
        return Prefill.HONOURED if size <= MAX_BARE_PROMPT else Prefill.UNKNOWN
    second = ask(request := endpoint.route.dialect.prefill(plain, "Yes", endpoint.server))
    if prompt_size(second) - size not in (1, 2) or models_in(first) != models_in(second):
        return Prefill.UNKNOWN
    # Some servers repeat a prefill in a whole answer, but not in a stream.
    streamed = request.with_json(request.json() | {"stream": True}).with_headers({"Accept": "*/*"})
    echoes = begins_with(second, "Yes") and begins_with(ask(streamed), "Yes")
    return Prefill.ECHOED if echoes else Prefill.HONOURED
