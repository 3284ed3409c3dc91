"""The gateway's WSGI application: which requests are relayed, and which pass through."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from resumable import dialects
from resumable.client import generate
from resumable.core.channel import FRAMINGS
from resumable.dialects.base import Dialect
from resumable.errors import ProviderError, StreamError, TransportError, UsageError
from resumable.options import ReplyOptions, check
from resumable.reply import Reply
from resumable.server.ending import Ending, Failed
from resumable.server.gateway.upstream import Forwarded, Upstream, owner_of, read_body, sendable
from resumable.server.http import Incoming, Refusal, Response
from resumable.server.production import Source
from resumable.server.relay import Relay
from resumable.server.stores import Store, StoreError
from resumable.strategies.base import Strategy
from resumable.transports import base as transports
from resumable.transports.urllib3 import Urllib3Transport
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID, Head, Headers, Request

log = logging.getLogger("resumable.server")

App = Callable[[Mapping[str, Any], Callable[..., object]], Iterable[bytes]]

PREFIX = "/_resumable/"
_CANCEL = re.compile(rf"{PREFIX}streams/(.+)/cancel")
_KEPT_HEADERS = ("x-", "request-id", "openai-", "anthropic-", "access-control-")
_RELAY_DEFAULTS: dict[str, Any] = {
    "max_bytes": 64 * 1024 * 1024,  # A provider's event is some 300 bytes a token.
    "max_response_time": math.inf,  # A stock SDK takes a response's end for the reply's.
}


class Gateway:
    """Relays the model streams of one upstream with ids, and passes all else through.

    Args:
        upstream: Each request's path is appended to it.
        store: As for `Relay`, which also takes the other options.
        strategy: How the upstream leg is healed.
    """

    def __init__(
        self,
        upstream: str,
        store: str | Store = "memory://",
        *,
        strategy: Strategy | None = None,
        **relay_options: Any,
    ) -> None:
        check("Gateway", {"strategy": strategy}, ReplyOptions)
        self._upstream = Upstream(upstream)
        self._strategy = strategy
        self._id_header = relay_options.get("id_header", STREAM_ID)
        self._relay = Relay(store, **_RELAY_DEFAULTS | relay_options)
        # Not requests, which would lend this machine's .netrc to callers that have no key.
        self._transport = Urllib3Transport()

    def __call__(self, environ: Mapping[str, Any], start: Callable[..., object]) -> Iterable[bytes]:
        try:
            answer = self._route(environ)
        except Refusal as refusal:
            answer = refusal.response
        except _Answered as answered:
            answer = answered.answer
        except UsageError as error:
            answer = Refusal(400, "bad_request", str(error)).response
        except StoreError as error:
            log.warning("A request was refused: %s", error)
            answer = Refusal(503, "store_unavailable", "Streams are unavailable.").response
        return answer(environ, start)

    def close(self, wait: float = 0.0) -> None:
        """Give running replies `wait` seconds, and fail the rest."""
        self._relay.close(wait)
        self._transport.close()

    def _route(self, environ: Mapping[str, Any]) -> App:
        incoming = Incoming.from_environ(environ, read_body(environ))
        path, owner = environ.get("PATH_INFO", ""), owner_of(incoming)
        if path.startswith(PREFIX):
            return self._control(incoming.method, path, owner)
        request = self._upstream.request(incoming, environ)
        dialect, headers = dialects.detect(request.url), Headers(incoming.headers)
        named = "Last-Event-ID" in headers or self._id_header in headers
        reads = request.method == "GET" and named
        if not dialect or not (reads or dialect.asks_for_stream(request)):
            return Forwarded(_send(self._transport, request, transports.Abort()))
        if dialect.name == "ollama" and "text/event-stream" not in headers.get("Accept", ""):
            return _Lines(self._open(request, dialect))

        def produce() -> Source:
            reply = self._open(request, dialect)
            return Source(_events(reply), _kept_headers(reply), reply.cancel)

        ending = Ending(end=None, failure=lambda code, message: dialect.failure(message))
        return self._relay.respond(incoming, None if reads else produce, owner=owner, ending=ending)

    def _open(self, request: Request, dialect: Dialect) -> Reply:
        ours = ("Accept", "Accept-Encoding", "Last-Event-ID", self._id_header)
        return generate(
            request.url,
            data=request.body,
            headers=request.headers.merge(dict.fromkeys(ours)),
            dialect=dialect,
            strategy=self._strategy,
            transport=_FirstAnswerPasses(self._transport),
        ).open()

    def _control(self, method: str, path: str, owner: str | None) -> Response:
        if path == f"{PREFIX}health" and method in ("GET", "HEAD"):
            return _json({"status": "ok"})
        if (match := _CANCEL.fullmatch(path)) and method == "POST":
            if self._relay.cancel(match[1], owner=owner):
                return _json({"cancelled": True})
            raise Refusal(404, "not_running", "No such stream of yours is running.")
        routes = f"GET {PREFIX}health and POST {PREFIX}streams/ID/cancel"
        raise Refusal(404, "unknown_path", f"The gateway's own paths are {routes}.")


class _Answered(Exception):
    """Carries an answer for the caller out through the reconnect loop and the relay."""

    def __init__(self, answer: App) -> None:
        self.answer = answer


class _FirstAnswerPasses(transports.Transport):
    """Until a stream opens, the caller decides on retries. Ours would multiply its own."""

    def __init__(self, transport: transports.Transport) -> None:
        self._transport = transport
        self._opened = False

    def send(self, request: Request, abort: transports.Abort) -> transports.Response:
        if self._opened:
            return self._transport.send(request, abort)
        response = _send(self._transport, request, abort)
        head = Head(response.status, response.headers, request)
        if head.status != 200 or head.content_type not in FRAMINGS:
            raise _Answered(Forwarded(response))
        self._opened = True
        return response


class _Lines:
    """For a caller that reads only NDJSON, which has no place for ids: healed, but not relayed."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self.close = reply.close

    def __call__(self, environ: Mapping[str, Any], start: Callable[..., object]) -> _Lines:
        start("200 OK", [("Content-Type", "application/x-ndjson"), ("X-Accel-Buffering", "no")])
        return self

    def __iter__(self) -> Iterator[bytes]:
        with closing(self._reply):
            try:
                for event in _events(self._reply):
                    yield f"{event.data}\n".encode()
            except Failed as failed:
                yield f"{failed.event.data}\n".encode()


def _send(
    transport: transports.Transport, request: Request, abort: transports.Abort
) -> transports.Response:
    try:
        return transport.send(request, abort)
    except TransportError as error:
        log.warning("The upstream did not answer: %s", error)
        # 503 tells a client that nothing ran, so that even a job is safe to ask for again.
        status = 503 if error.refused and error.transient else 504 if error.timed_out else 502
        refusal = Refusal(status, "upstream_unreachable", "The upstream did not answer.")
        raise _Answered(refusal.response) from None


def _events(reply: Reply) -> Iterator[Event]:
    try:
        yield from reply.events()
    except StreamError as error:
        said = error if isinstance(error, ProviderError) else error.__cause__
        reason = f" {said}" if isinstance(said, ProviderError) else ""
        message = f"The upstream reply could not be completed ({type(error).__name__}).{reason}"
        log.warning("An upstream reply failed: %s", error)
        raise Failed(reply.dialect.failure(message)) from None


def _kept_headers(reply: Reply) -> dict[str, str]:
    """Request ids, rate limits and the like, within what a relay stores."""
    assert reply.response
    fields = sendable(reply.response.headers)
    kept = [(k, v) for k, v in fields if k.lower().startswith(_KEPT_HEADERS) and len(k + v) <= 200]
    return dict(kept[:40])


def _json(value: object) -> Response:
    headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
    return Response(200, headers, json.dumps(value).encode())
