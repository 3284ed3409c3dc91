"""Turns a call of `generate` into a reply that has not been sent yet."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from resumable import dialects
from resumable._core.call import Call, split_url
from resumable._core.checkpoint import damage_reported
from resumable._core.checkpoint_file import Checkpoints
from resumable._core.endpoint import Endpoint
from resumable._core.options import ReplyOptions, check
from resumable._replies.endpoints import needs_streams
from resumable._replies.keys import account_key
from resumable._replies.reply import Reply
from resumable._replies.route import Route, Setup
from resumable._replies.saved import Saved
from resumable._replies.state import ReplyState
from resumable.dialects._bodies import stored_context
from resumable.dialects._forms import stream_url
from resumable.dialects._malformed import body_checked
from resumable.dialects._signed import for_another_server
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.strategies._auto import Auto
from resumable.transports._redirects import is_same_origin
from resumable.wire.messages import STREAM_ID, Request, public_url

READ_TIMEOUT = 600.0

_HEADERS = {
    "Accept": "text/event-stream",
    "Cache-Control": "no-cache",
    "Content-Type": "application/json",
}

log = logging.getLogger("resumable")


def start_reply(
    url: str,
    given: Mapping[str, Any],
    shared: Mapping[str, Any],
    *,
    forwards: bool = False,
    guards_fallbacks: bool = False,
    retried: bool = False,
    signers: tuple[object, ...] | None = None,
    plain: bool = False,
    always_stream: bool = False,
    sent_ago: float | None = None,
) -> Reply:
    """`shared` are a client's options. `retried` says that another client has tried this before.

    `Setup` and `Route` explain the other arguments.
    """
    check("generate", given, ReplyOptions)
    url = stream_url(url) if plain else url
    dialect = dialects.choose(split_url(url, None)[0], given.get("dialect"))
    call = _call(url, given, shared, dialect)
    request, options = call.request, call.options
    with body_checked(dialect, UsageError):
        _require_object(request)
        signers = _signers(given, shared) if signers is None else signers
        routes = [Route(dialect.prepare(request), dialect, call.headers, signers=signers)]
    left_out, strategy = [], options.get("strategy") or Auto()
    may_have_run = retried and not strategy.can_regenerate(routes[0].traits)
    for endpoint in options.get("fallbacks") or ():
        why = "an earlier try may have run the request" if may_have_run else ""
        if why := why or _why_unfit(endpoint, routes[0], forwards=forwards):
            left_out.append(f"{public_url(str(endpoint.url))} was left out, since {why}.")
            log.info("%s", left_out[-1])
        else:
            routes.append(_fallback(endpoint, request, dialect))
    for at, route in enumerate(routes if plain else ()):
        wanted = always_stream or needs_streams.get(account_key(route))
        is_sent = at == 0 and sent_ago is not None
        routes[at] = route.in_form(plain=is_sent or not (wanted and route.can_fold))

    checkpoints = Checkpoints("reply", request, options)
    loaded = checkpoints.load()
    if isinstance(loaded, str):
        raise UsageError("A reply resumes from what checkpoint() gave, since that holds its text.")
    with damage_reported():
        saved = None if loaded is None else msgspec.convert(loaded, Saved)
    header = options.get("stream_id_header", STREAM_ID)
    setup = Setup(
        strategy=strategy,
        framing=options.get("framing"),
        stream_id=options.get("stream_id") or request.headers.get(header),
        stream_id_header=header,
        live_reasoning=bool(options.get("live_reasoning")),
        live_tools=bool(options.get("live_tools")),
        max_generations=options.get("max_generations"),
        forwards=forwards,
        guards_fallbacks=guards_fallbacks,
        progress_timeout=options.get("progress_timeout"),
        first_token_timeout=options.get("first_token_timeout"),
        on_finish=options.get("on_finish"),
        left_out=tuple(left_out),
        plain=plain,
        sent_ago=sent_ago,
    )
    state, taken = ReplyState(setup, routes, saved), saved.position if saved else None
    return Reply(state, taken, call.settings(), checkpoints, public_url(request.url))


def _call(url: str, given: Mapping[str, Any], shared: Mapping[str, Any], dialect: Dialect) -> Call:
    headers = {**_HEADERS, **dialect.headers}
    return Call(url, given, shared, headers=headers, read_timeout=READ_TIMEOUT)


def _require_object(request: Request) -> None:
    try:
        body = request.json()
    except json.JSONDecodeError as error:
        raise UsageError(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise UsageError("generate() needs the provider's request body as a dict, in json=.")


def _signers(*layers: Mapping[str, Any]) -> tuple[object, ...]:
    """What in these options may add credentials to a request as it is sent."""
    functions = [options.get(name) for options in layers for name in ("headers", "auth")]
    transports = [options.get("transport") for options in layers]
    return (*filter(callable, functions), *filter(None, transports))


def _why_unfit(endpoint: Endpoint, first: Route, *, forwards: bool) -> str:
    """Why a fallback cannot serve this call, if it cannot."""
    request, dialect = first.request, first.dialect
    # One SDK client or gateway serves several APIs, and a fallback is for only one of them.
    if forwards and endpoint.dialect_beside(dialect).name != dialect.name:
        return f"this call is in the {dialect.name} format"
    if _is_elsewhere(endpoint, request) and (stored := stored_context(first.body)):
        return f"only the first endpoint knows {stored}"
    if not is_same_origin(str(endpoint.url).strip(), request.url) and dialect.job(request, "id"):
        return "a background job would be looked for at the first endpoint"
    return ""


def _fallback(endpoint: Endpoint, first: Request, first_dialect: Dialect) -> Route:
    dialect, body = endpoint.dialect_beside(first_dialect), endpoint.json
    if body is None:
        if dialect.name != first_dialect.name:
            raise UsageError(
                f"{endpoint!r} speaks {dialect.name}, not {first_dialect.name}, and requests are "
                "not translated. Give it a body of its own, in json=."
            )
        body = first.json()
    own = {"headers": endpoint.headers, "auth": endpoint.auth, "json": body}
    call = _call(
        stream_url(str(endpoint.url).strip()), own | {"timeout": first.timeout}, {}, dialect
    )
    request = replace(call.request, foreign=True)
    with body_checked(dialect, UsageError):
        request = dialect.with_model(request, endpoint.model) if endpoint.model else request
        if _is_elsewhere(endpoint, first):
            request = for_another_server(request)
        secret = endpoint.headers or endpoint.auth or {"?", "@"} & set(str(endpoint.url))
        request, signers = dialect.prepare(request), _signers(own)
        return Route(request, dialect, call.headers, has_credentials=bool(secret), signers=signers)


def _is_elsewhere(endpoint: Endpoint, first: Request) -> bool:
    """Whether the caller's body would go to another provider than it was written for."""
    return endpoint.json is None and not is_same_origin(str(endpoint.url).strip(), first.url)
