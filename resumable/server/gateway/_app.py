"""The gateway's WSGI application: which requests are relayed, and which pass through."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from resumable import dialects
from resumable._core.endpoint import Endpoint
from resumable._core.options import ReplyOptions, check
from resumable._replies.start import start_reply
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.server._ending import Ending
from resumable.server._http import Incoming, Refusal, Response, store_unavailable
from resumable.server._production import Source
from resumable.server._relay import Relay
from resumable.server.gateway._caller import owner_of, read_body
from resumable.server.gateway._leg import (
    Answered,
    App,
    Leg,
    Lines,
    events_of,
    kept_headers,
    send,
)
from resumable.server.gateway._upstream import Forwarded, Upstream
from resumable.server.stores import Store, StoreError
from resumable.strategies.base import Strategy
from resumable.transports.urllib3 import Urllib3Transport
from resumable.wire.messages import STREAM_ID, Headers, Request

PREFIX = "/_resumable/"
_CANCEL = re.compile(rf"{PREFIX}streams/(.+)/cancel")
_RELAY_DEFAULTS: dict[str, Any] = {
    "max_bytes": 64 * 1024 * 1024,  # A provider's event is some 300 bytes a token.
    "max_response_time": math.inf,  # A stock SDK takes a response's end for the reply's.
}


class Gateway:
    """Relays the model streams of one upstream with ids, and passes all else through.

    Args:
        upstream: Each request's path is appended to it.
        store: As for `Relay`, which also takes the other options.
        strategy, live_reasoning: As for `generate`, on the upstream leg.
        fallbacks: As for `generate`. One that has credentials is used only after the upstream has
            accepted the caller's request, or a stranger could spend them during an outage.

    Example:
        app = Gateway("https://api.openai.com", "sqlite:///streams.db")
    """

    def __init__(
        self,
        upstream: str,
        store: str | Store = "memory://",
        *,
        strategy: Strategy | None = None,
        live_reasoning: bool = False,
        fallbacks: Sequence[Endpoint] = (),
        **relay_options: Any,
    ) -> None:
        options = {"strategy": strategy, "live_reasoning": live_reasoning, "fallbacks": fallbacks}
        check("Gateway", options, ReplyOptions)
        self._upstream = Upstream(upstream)
        self._options = options
        self._id_header = relay_options.get("id_header", STREAM_ID)
        self._relay = Relay(store, **_RELAY_DEFAULTS | relay_options)
        # Not requests, which would lend this machine's .netrc to callers that have no key.
        self._transport = Urllib3Transport()

    def __call__(self, environ: Mapping[str, Any], start: Callable[..., object]) -> Iterable[bytes]:
        try:
            answer = self._route(environ)
        except Refusal as refusal:
            answer = refusal.response
        except Answered as answered:
            answer = answered.answer
        except UsageError as error:
            answer = Refusal(400, "bad_request", str(error)).response
        except StoreError as error:
            answer = store_unavailable(error)
        return answer(environ, start)

    def close(self, wait: float = 0.0) -> None:
        """Give running replies `wait` seconds, and fail the rest."""
        self._relay.close(wait)
        self._transport.close()

    def _route(self, environ: Mapping[str, Any]) -> App:
        incoming = Incoming.from_environ(environ, read_body(environ))
        path = environ.get("PATH_INFO", "")
        owner = owner_of(incoming.headers, environ.get("QUERY_STRING", ""))
        if path.startswith(PREFIX):
            return self._control(incoming.method, path, owner)
        request = self._upstream.request(incoming, environ)
        dialect, headers = dialects.detect(request.url), Headers(incoming.headers)
        named = "Last-Event-ID" in headers or self._id_header in headers
        reads = request.method == "GET" and named
        if not dialect or not (reads or dialect.asks_for_stream(request)):
            return self._forward(request)
        if dialect.framing == "ndjson" and "text/event-stream" not in headers.get("Accept", ""):
            return Lines(self._leg(request, dialect).open())

        def produce() -> Source:
            leg = self._leg(request, dialect)
            # A caller that has left may still be polling its background job.
            return Source(
                events_of(leg.reply),
                lambda: kept_headers(leg.open().response),
                close=leg.close,
                cancel=leg.cancel,
            )

        ending = Ending(end=None, failure=lambda code, message: dialect.failure(message))
        return self._relay.respond(incoming, None if reads else produce, owner=owner, ending=ending)

    def _leg(self, request: Request, dialect: Dialect) -> Leg:
        ours = ("Accept", "Accept-Encoding", "Last-Event-ID", self._id_header)
        options = {
            **self._options,
            "data": request.body,
            "headers": request.headers.merge(dict.fromkeys(ours)),
            "dialect": dialect,
            "transport": self._transport,
        }
        try:
            reply = start_reply(request.url, options, {}, forwards=True, guards_fallbacks=True)
        except UsageError:  # The upstream can say better what is wrong with the request.
            raise Answered(self._forward(request)) from None
        return Leg(reply, self._transport)

    def _forward(self, request: Request) -> App:
        return Forwarded(send(self._transport, request))

    def _control(self, method: str, path: str, owner: str | None) -> Response:
        if path == f"{PREFIX}health" and method in ("GET", "HEAD"):
            return _json({"status": "ok"})
        if (match := _CANCEL.fullmatch(path)) and method == "POST":
            if self._relay.cancel(match[1], owner=owner):
                return _json({"cancelled": True})
            raise Refusal(404, "not_running", "No such stream of yours is running.")
        routes = f"GET {PREFIX}health and POST {PREFIX}streams/ID/cancel"
        raise Refusal(404, "unknown_path", f"The gateway's own paths are {routes}.")


def _json(value: object) -> Response:
    headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
    return Response(200, headers, json.dumps(value).encode())
