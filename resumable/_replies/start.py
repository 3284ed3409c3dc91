"""Turns a call of `generate` into a reply that has not been sent yet."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from resumable import dialects
from resumable._core.call import split_url
from resumable._core.checkpoint import damage_reported
from resumable._core.checkpoint_file import Checkpoints
from resumable._core.options import ReplyOptions, check
from resumable._replies import fallbacks
from resumable._replies.endpoints import needs_streams
from resumable._replies.keys import account_key
from resumable._replies.reply import Reply
from resumable._replies.route import Route, Setup, model_call
from resumable._replies.saved import Saved
from resumable._replies.state import ReplyState
from resumable.dialects._forms import stream_url
from resumable.dialects._json import posted_fields
from resumable.dialects._malformed import body_checked
from resumable.errors import UsageError
from resumable.strategies._auto import Auto
from resumable.wire.messages import STREAM_ID, Request, public_url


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
    call = model_call(url, given, shared, dialect)
    request, options = call.request, call.options
    with body_checked(dialect, UsageError):
        _require_object(request)
        signers = _signers(options) if signers is None else signers
        routes = [Route(dialect.prepare(request), dialect, call.headers, signers=signers)]
    strategy = options.get("strategy") or Auto()
    repeatable = strategy.can_regenerate(routes[0].traits)
    barred = "an earlier try may have run the request" if retried and not repeatable else ""
    own_list = not forwards and bool(given.get("fallbacks"))
    spares, left_out = fallbacks.routes_for(
        options.get("fallbacks") or (), request, routes[0], barred=barred, own_list=own_list
    )
    routes += spares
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
    settings = call.settings(repeatable=repeatable and setup.max_generations != 0)
    return Reply(state, taken, settings, checkpoints, public_url(request.url))


def _require_object(request: Request) -> None:
    if posted_fields(request) is not None:
        return
    try:
        body = request.json()
    except json.JSONDecodeError as error:
        raise UsageError(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise UsageError("generate() needs the provider's request body as a dict, in json=.")


def _signers(options: Mapping[str, Any]) -> tuple[object, ...]:
    """What in these options may add credentials to a request as it is sent."""
    auth, transport = options.get("auth"), options.get("transport")
    callers = transport and transport is not options.get("own_transport")
    return (*[auth] * callable(auth), *[transport] * bool(callers))
