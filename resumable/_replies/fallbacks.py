"""Which fallbacks can serve a call, and the request for each."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace

from resumable._core.endpoint import Endpoint
from resumable._replies.route import Route, model_call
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
from resumable.transports._redirects import is_same_origin
from resumable.wire.messages import Request, public_url

log = logging.getLogger("resumable")


class _LeftOutError(Exception):
    """A fallback cannot take this call. The message says why."""

    def __init__(self, why: str, level: int = logging.INFO) -> None:
        super().__init__(why)
        self.level = level


def routes_for(
    fallbacks: Iterable[Endpoint], asked: Request, first: Route, *, barred: str, own_list: bool
) -> tuple[list[Route], list[str]]:
    """The routes, and a sentence on each fallback that is left out.

    `asked` is the caller's own request. `barred` is a reason to leave all of them out, and
    `own_list` says that they were given for this call alone.
    """
    routes, left_out = [], []
    # Those that need no translation come first, since they lose nothing of the call.
    for endpoint in sorted(fallbacks, key=lambda spare: _needs_translation(spare, first.dialect)):
        try:
            if barred:
                raise _LeftOutError(barred)
            routes.append(_fallback(endpoint, asked, first, own_list))
        except _LeftOutError as why:
            left_out.append(f"{public_url(str(endpoint.url))} was left out, since {why}.")
            log.log(why.level, "%s", left_out[-1])
    return routes, left_out


def _needs_translation(endpoint: Endpoint, dialect: Dialect) -> bool:
    return endpoint.json is None and endpoint.dialect_beside(dialect).name != dialect.name


def _fallback(endpoint: Endpoint, asked: Request, first: Route, own_list: bool) -> Route:
    """The route to a fallback, or `_LeftOutError`."""
    url, dialect = str(endpoint.url).strip(), endpoint.dialect_beside(first.dialect)
    translated = _needs_translation(endpoint, first.dialect)
    elsewhere = not is_same_origin(url, asked.url)
    if (model := endpoint.model_for(first.model)) is None:
        raise _LeftOutError(f"no pattern in its model= fits {first.model!r}")
    body: Json = {"data": asked.body} if endpoint.json is None else {"json": endpoint.json}
    if translated:
        dialect, chat = _translated(endpoint, asked.json(), first.dialect, own_list)
        body = {"json": chat}
    elif elsewhere and endpoint.json is None and (stored := stored_context(first.body)):
        raise _LeftOutError(f"only the first endpoint knows {stored}")
    elif elsewhere and first.dialect.job(first.request, "id"):
        raise _LeftOutError("a background job would be looked for at the first endpoint")
    own = {"headers": endpoint.headers, "auth": endpoint.auth, **body}
    call = model_call(stream_url(url), own | {"timeout": asked.timeout}, {}, dialect)
    request = replace(call.request, foreign=True)
    with body_checked(dialect, UsageError):
        request = dialect.with_model(request, model) if model else request
        secret = endpoint.headers or endpoint.auth or {"?", "@"} & set(url)
        route = Route(
            dialect.prepare(request),
            dialect,
            call.headers,
            has_credentials=bool(secret),
            signers=(endpoint.auth,) if callable(endpoint.auth) else (),
            edit=endpoint.edit,
        )
        if translated or not (endpoint.json or first.shares_signatures(url, route.model)):
            return route.asking(for_another_server(route.request, route.body))
        return route


def _translated(
    endpoint: Endpoint, body: Json, first: Dialect, own_list: bool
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
    if own_list:
        raise UsageError(f"{endpoint!r} cannot be used, since {why}. {remedy}")
    raise _LeftOutError(why, level)
