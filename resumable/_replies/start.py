"""Turns a call of `generate` into a reply that has not been sent yet."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Mapping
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
from resumable.dialects._malformed import MALFORMED, body_checked
from resumable.dialects._signed import for_another_server
from resumable.dialects._translation import TRANSLATIONS
from resumable.dialects._translation.base import TranslatedChat
from resumable.dialects._translation.chat import UncarriedError
from resumable.dialects.base import Dialect, Json
from resumable.dialects.openai_chat import OpenAIChat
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


class _LeftOutError(Exception):
    """A fallback cannot take this call. The message says why."""

    def __init__(self, why: str, level: int = logging.INFO) -> None:
        super().__init__(why)
        self.level = level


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
    for_this_call = not forwards and bool(given.get("fallbacks"))
    for endpoint in _in_order(options.get("fallbacks") or (), dialect):
        try:
            if may_have_run:
                raise _LeftOutError("an earlier try may have run the request")
            routes.append(_fallback(endpoint, request, routes[0], for_this_call))
        except _LeftOutError as why:
            left_out.append(f"{public_url(str(endpoint.url))} was left out, since {why}.")
            log.log(why.level, "%s", left_out[-1])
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


def _in_order(fallbacks: Iterable[Endpoint], dialect: Dialect) -> list[Endpoint]:
    """Those that need no translation come first, since they lose nothing of the call."""
    return sorted(fallbacks, key=lambda endpoint: _needs_translation(endpoint, dialect))


def _needs_translation(endpoint: Endpoint, dialect: Dialect) -> bool:
    return endpoint.json is None and endpoint.dialect_beside(dialect).name != dialect.name


def _fallback(endpoint: Endpoint, asked: Request, first: Route, for_this_call: bool) -> Route:
    """The route to a fallback, or `_LeftOutError`. `asked` is the caller's own request."""
    url, dialect = str(endpoint.url).strip(), endpoint.dialect_beside(first.dialect)
    translated = _needs_translation(endpoint, first.dialect)
    elsewhere = not is_same_origin(url, asked.url)
    if (model := endpoint.model_for(first.model)) is None:
        raise _LeftOutError(f"no pattern in its model= fits {first.model!r}")
    body = asked.json() if endpoint.json is None else endpoint.json
    if translated:
        dialect, body = _translated(endpoint, body, first.dialect, for_this_call)
    elif elsewhere and endpoint.json is None and (stored := stored_context(body)):
        raise _LeftOutError(f"only the first endpoint knows {stored}")
    elif elsewhere and first.dialect.job(first.request, "id"):
        raise _LeftOutError("a background job would be looked for at the first endpoint")
    own = {"headers": endpoint.headers, "auth": endpoint.auth, "json": body}
    call = _call(stream_url(url), own | {"timeout": asked.timeout}, {}, dialect)
    request = replace(call.request, foreign=True)
    with body_checked(dialect, UsageError):
        request = dialect.with_model(request, model) if model else request
        if translated or (elsewhere and endpoint.json is None):
            request = for_another_server(request)
        secret = endpoint.headers or endpoint.auth or {"?", "@"} & set(url)
        return Route(
            dialect.prepare(request),
            dialect,
            call.headers,
            has_credentials=bool(secret),
            signers=_signers(own),
            edit=endpoint.edit,
        )


def _translated(
    endpoint: Endpoint, body: Json, first: Dialect, for_this_call: bool
) -> tuple[Dialect, Json]:
    """The dialect and the body for an endpoint of another format than the call's."""
    speaks, translation = endpoint.dialect_beside(first).name, TRANSLATIONS.get(first.name)
    if speaks != OpenAIChat.name or not translation:
        why, level = f"{first.name} is not translated to the {speaks} format", logging.INFO
        remedy = "Give it a body of its own, in json=."
    elif not endpoint.model:
        why, level = f"it needs model= for a call in the {first.name} format", logging.WARNING
        remedy = "Name one of its models."
    else:
        try:
            return TranslatedChat(translation, first, body), translation.request(body)
        except UncarriedError as what:
            raise _LeftOutError(f"a chat has no place for {what}", logging.WARNING) from None
        except MALFORMED:
            why = f"the body is not a valid {first.name} request"
            raise _LeftOutError(why, logging.WARNING) from None
    # A list that serves many calls may well have an endpoint for each format.
    if for_this_call:
        raise UsageError(f"{endpoint!r} cannot be used, since {why}. {remedy}")
    raise _LeftOutError(why, level)
