"""The gateway's WSGI application: which requests are relayed, and which pass through."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from resumable import dialects
from resumable._core.endpoint import Endpoint
from resumable._core.options import ReplyOptions, check
from resumable._replies import previous_ids
from resumable._replies.handover import Handover, dialect_of
from resumable._replies.plain import PlainHandover, plain_dialect_of
from resumable._replies.reply import Reply
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.server._ending import Ending
from resumable.server._http import Incoming, Refusal, Response, StreamedBody
from resumable.server._production import Source
from resumable.server._records import EventId
from resumable.server._relay import Relay
from resumable.server._resets import reset_if_cut
from resumable.server._slots import shutting_down
from resumable.server.gateway._leg import Answered, Leg, as_lines, forward, kept_headers, reads_of
from resumable.server.gateway._load import Load
from resumable.server.gateway._upstream import App, Upstream, owner_of, read_body
from resumable.server.stores import Store, StoreError
from resumable.strategies.base import Strategy
from resumable.transports.urllib3 import Urllib3Transport
from resumable.wire.framing import DECODERS
from resumable.wire.messages import CANCEL, RESUME_ONLY, STREAM_ID, Headers, Request

if TYPE_CHECKING:
    from redis import Redis

PREFIX = "/_resumable/"
_CANCEL = re.compile(rf"{PREFIX}streams/(.+)/cancel")
_CANCEL_KEY = f"HTTP_{CANCEL.upper().replace('-', '_')}"
_RELAY_DEFAULTS: dict[str, Any] = {
    "max_bytes": 64 * 1024 * 1024,  # A provider's event is some 300 bytes a token.
    "max_response_time": math.inf,  # A stock SDK takes a response's end for the reply's.
    "batch_time": 0.05,  # A reader sees 20 updates a second as smooth.
}
MAX_READERS = 500
LAST_WORDS_SECONDS = 1.0
"""How long `close` lets responses tell their readers that their streams have failed."""

_Route = Callable[[Incoming, str | None, Mapping[str, Any]], App]


class Gateway:
    """Relays the model streams of one upstream with ids, and passes all else through.

    Args:
        upstream: Each request's path is appended to it.
        store: As for `Relay`, which also takes the other options.
        strategy, live_reasoning, live_tools, progress_timeout, first_token_timeout, on_finish: As
            for `generate`, on the upstream leg.
        fallbacks: As for `generate`. One that has credentials serves only callers whose own the
            upstream has accepted within the hour, or a stranger could spend them during an outage.
        always_stream: As for `http_client`.
        max_readers: Responses that may be open at once in one process. One more gets 503, unless
            it is a health check or a cancel. Keep it below the server's number of threads.

    Raises:
        UsageError: If the upstream's URL, the store's or an option is wrong.

    Example:
        app = Gateway("https://api.openai.com", "sqlite:///streams.db")
    """

    def __init__(
        self,
        upstream: str,
        store: str | Store | Redis = "memory://",
        *,
        strategy: Strategy | None = None,
        live_reasoning: bool = False,
        live_tools: bool = False,
        fallbacks: Sequence[Endpoint] = (),
        progress_timeout: float | None = None,
        first_token_timeout: float | None = None,
        on_finish: Callable[[Reply], object] | None = None,
        always_stream: bool = False,
        max_readers: int = MAX_READERS,
        **relay_options: Any,
    ) -> None:
        self._options: dict[str, Any] = {"strategy": strategy, "fallbacks": fallbacks}
        self._options |= {"live_reasoning": live_reasoning, "live_tools": live_tools}
        self._options |= {"progress_timeout": progress_timeout, "on_finish": on_finish}
        self._options |= {"first_token_timeout": first_token_timeout}
        check("Gateway", self._options, ReplyOptions)
        self._upstream = Upstream(upstream)
        self._always_stream = always_stream
        self._load = Load(max_readers)
        self._closing = False
        self._id_header = relay_options.get("id_header", STREAM_ID)
        self._relay = Relay(store, **_RELAY_DEFAULTS | relay_options)
        # Not requests, which would lend this machine's .netrc to callers that have no key.
        self._transport = Urllib3Transport()

    def __call__(self, environ: Mapping[str, Any], start: Callable[..., object]) -> Iterable[bytes]:
        incoming = Incoming.from_environ(environ)
        owner = owner_of(incoming.headers, environ.get("QUERY_STRING", ""))

        def answer(route: _Route) -> Iterable[bytes]:
            try:
                app = route(incoming, owner, environ)
            except Answered as answered:
                app = answered.answer
            except UsageError as error:
                app = Refusal(400, "bad_request", str(error)).response
            return app(environ, start)

        try:
            if environ.get("PATH_INFO", "").startswith(PREFIX) or _CANCEL_KEY in environ:
                return answer(self._control)
            body = self._load.count(lambda: answer(self._route))
        except (Refusal, StoreError) as error:
            return Refusal.response_for(error)(environ, start)
        if incoming.connection and isinstance(body, StreamedBody):
            return reset_if_cut(body, incoming.connection)
        return body

    def close(self, wait: float = 0.0) -> None:
        """Refuse new requests, give running ones and their readers `wait` seconds, fail the rest.

        Meanwhile, streams can still be resumed and cancelled, and the health check answers 503.
        """
        self._closing, deadline = True, time.monotonic() + wait
        self._load.wait_until_idle(wait)
        self._relay.close(max(0, deadline - time.monotonic()))
        self._load.wait_until_idle(max(LAST_WORDS_SECONDS, deadline - time.monotonic()))
        self._transport.close()

    def _route(self, incoming: Incoming, owner: str | None, environ: Mapping[str, Any]) -> App:
        # `__call__` looks after the connection, for relayed bodies as for all others.
        incoming = replace(incoming, body=read_body(environ), connection=None)
        request = self._upstream.request(incoming, environ)
        dialect, headers = dialects.detect(request.url), Headers(incoming.headers)
        if dialect and request.body:
            request = replace(request, body=previous_ids.replaced(request.url, request.body))
        if request.method == "POST" and (plain := plain_dialect_of(request.url, request.body, {})):
            return self._leg(request, plain, PlainHandover).answer(request)
        # A plain feed may have a model's path. Its reader resumes with the feed's own ids.
        last_id = headers.get("Last-Event-ID")
        named = EventId.parse(last_id) if last_id else self._id_header in headers
        reads = request.method == "GET" and bool(named)
        # A relay holds text, so a binary stream passes through.
        if (
            not dialect
            or dialect.framing not in DECODERS
            or not (reads or dialect_of(request, self._options))
        ):
            return self._forward(request)
        if dialect.framing == "ndjson" and "text/event-stream" not in headers.get("Accept", ""):
            return as_lines(self._leg(request, dialect).open())

        def produce() -> Source:
            leg = self._leg(request, dialect)
            # A caller that has left may still be polling its background job.
            return Source(
                reads_of(leg.reply),
                lambda: kept_headers(leg.open().response) | {CANCEL: "1"},
                close=leg.close,
                cancel=leg.cancel,
            )

        ending = Ending(end=None, failure=lambda code, message: dialect.failure(message))
        answer = self._relay.respond(
            incoming, None if reads else produce, owner=owner, ending=ending
        )
        # A name that we do not hold, and that no relay has confirmed, is a feed's first request.
        if reads and answer.status == 410 and not (last_id or RESUME_ONLY in headers):
            return self._forward(request)
        return answer

    def _leg(self, request: Request, dialect: Dialect, kind: type[Handover] = Handover) -> Leg:
        self._refuse_if_closing()
        ours = ("Accept", "Accept-Encoding", "Last-Event-ID", self._id_header)
        bare = request.with_headers(dict.fromkeys(ours))
        options = self._options | {"transport": self._transport}
        options |= {"always_stream": self._always_stream} if kind.plain else {}
        if not (handover := kind.of(bare, dialect, options, guards_fallbacks=True)):
            raise Answered(self._forward(request))
        return Leg(handover, self._transport)

    def _forward(self, request: Request) -> App:
        self._refuse_if_closing()
        return forward(self._transport, request)

    def _refuse_if_closing(self) -> None:
        if self._closing:
            raise shutting_down()

    def _control(self, incoming: Incoming, owner: str | None, environ: Mapping[str, Any]) -> App:
        method, path = incoming.method, environ.get("PATH_INFO", "")
        stream_id = Headers(incoming.headers).get(self._id_header)
        if path == f"{PREFIX}health" and method in ("GET", "HEAD"):
            self._refuse_if_closing()
            return _json({"status": "ok"})
        if (match := _CANCEL.fullmatch(path)) and method == "POST":
            if self._relay.cancel(match[1], owner=owner):
                return _json({"cancelled": True})
            raise Refusal(404, "not_running", "No such stream of yours is running.")
        # Our client cancels at the reply's own URL, since a proxy may have put us under a prefix.
        if _CANCEL_KEY in environ and stream_id and method == "DELETE":
            return _json({"cancelled": self._relay.cancel(stream_id, owner=owner)})
        routes = f"GET {PREFIX}health and POST {PREFIX}streams/ID/cancel"
        raise Refusal(404, "unknown_path", f"The gateway's own paths are {routes}.")


def _json(value: object) -> Response:
    headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
    return Response(200, headers, json.dumps(value).encode())
