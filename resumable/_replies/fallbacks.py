"""Which fallbacks can serve a call, and the request for each.

Whether one can is settled before the call, since the stall limits depend on it, and a warning is of
most use before an outage. Its request, a copy of the whole conversation, waits until it is needed.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from resumable._core.call import snapshot
from resumable._core.endpoint import Endpoint
from resumable._replies import keys
from resumable._replies.route import Route, Setup, model_call
from resumable.dialects._bodies import stored_context
from resumable.dialects._forms import stream_url
from resumable.dialects._malformed import MALFORMED, body_checked
from resumable.dialects._signed import for_another_server, maker_of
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


class Spares:
    """The fallbacks of one call."""

    def __init__(
        self,
        given: Iterable[Endpoint],
        asked: Request,
        first: Route,
        setup: Setup,
        *,
        own_list: bool,
    ) -> None:
        """`asked` is the caller's request. `own_list` says they were given for this call alone."""
        self.waiting: list[Fallback] = []
        """Those that can serve it, and have no route yet."""
        self.left_out: list[str] = []
        """A sentence on each of the others."""
        self.owes_warning = False
        """One was left out with no warning, which is due if the call then meets an outage."""
        # Those that need no translation come first, since they lose nothing of the call.
        for endpoint in sorted(given, key=lambda spare: _needs_translation(spare, first.dialect)):
            with self._unless_left_out(endpoint):
                if setup.retried and not setup.strategy.can_regenerate(first.traits):
                    raise _LeftOutError("an earlier try may have run the request")
                self.waiting.append(Fallback(endpoint, asked, first, own_list))

    def take_routes(self) -> list[Route]:
        """The routes of those that were waiting."""
        routes, waiting, self.waiting = [], self.waiting, []
        for fallback in waiting:
            with self._unless_left_out(fallback.endpoint):
                try:
                    routes.append(fallback.route)
                except UsageError as error:
                    why = f"it cannot be asked: {error.problem.rstrip('.')}"
                    raise _LeftOutError(why, logging.WARNING) from None
        return routes

    @contextmanager
    def _unless_left_out(self, endpoint: Endpoint) -> Iterator[None]:
        try:
            yield
        except _LeftOutError as why:
            self.left_out.append(f"{public_url(str(endpoint.url))} was left out, since {why}.")
            self.owes_warning = self.owes_warning or why.level < logging.WARNING
            log.log(why.level, "%s", self.left_out[-1])


class Fallback:
    """An endpoint that can serve the call. Raises `_LeftOutError` for any other."""

    def __init__(self, endpoint: Endpoint, asked: Request, first: Route, own_list: bool) -> None:
        self.endpoint, self._asked, self._first = endpoint, asked, first
        self._url = url = str(endpoint.url).strip()
        self.dialect, self._json = endpoint.dialect_beside(first.dialect), endpoint.json
        self.translated = _needs_translation(endpoint, first.dialect)
        self.has_credentials = bool(endpoint.headers or endpoint.auth or {"?", "@"} & set(url))
        # The caller may change the endpoint's dicts for its next call, before this one has failed.
        self._own = snapshot({"headers": endpoint.headers, "auth": endpoint.auth})
        self._model = endpoint.model_for(first.model)
        elsewhere = not is_same_origin(url, asked.url)
        if self._model is None:
            raise _LeftOutError(f"no pattern in its model= fits {first.model!r}")
        if self.translated:
            self.dialect, self._json = _translated(endpoint, first.body, first.dialect, own_list)
        elif elsewhere and endpoint.json is None and (stored := stored_context(first.body)):
            raise _LeftOutError(f"only the first endpoint knows {stored}")
        elif elsewhere and first.has_job:
            raise _LeftOutError("a background job would be looked for at the first endpoint")
        # A body of its own is such a dict too, and a fault in it must not wait for an outage.
        self._route = None if endpoint.json is None else self._make_route()

    @property
    def route(self) -> Route:
        """How to ask it. Raises `UsageError` if its dialect trips over the body."""
        return self._route or self._make_route()

    def _make_route(self) -> Route:
        endpoint, dialect, first = self.endpoint, self.dialect, self._first
        body: Json = {"data": self._asked.body} if self._json is None else {"json": self._json}
        own = self._own | {"timeout": self._asked.timeout}
        call = model_call(stream_url(self._url), own | body, {}, dialect)
        request, model = replace(call.request, foreign=True), self._model
        with body_checked(dialect, UsageError):
            route = Route(
                dialect.prepare(dialect.with_model(request, model) if model else request),
                dialect,
                call.headers,
                has_credentials=self.has_credentials,
                signers=(endpoint.auth,) if callable(endpoint.auth) else (),
                edit=endpoint.edit,
            )
            same_maker = maker_of(route.model) == maker_of(first.model)
            if same_maker and not self.translated and keys.is_same_account(first, route):
                return route
            request = route.request if endpoint.json else for_another_server(route.request)
            return replace(route, request=request, shares_signatures=False)


def _needs_translation(endpoint: Endpoint, dialect: Dialect) -> bool:
    return endpoint.json is None and endpoint.dialect_beside(dialect).name != dialect.name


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
