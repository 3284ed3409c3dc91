"""The adapter. It sends each request as requests would, and takes over the bodies that it knows."""

from __future__ import annotations

import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.exceptions import ChunkedEncodingError
from urllib3.exceptions import ConnectTimeoutError, ReadTimeoutError

from resumable._core.call import Call
from resumable._core.connection import Opened
from resumable._core.loop import Loop
from resumable._core.options import EventOptions, check
from resumable._core.reader import Reader
from resumable._replies import plain, previous_ids
from resumable._replies.forwarding import without_wire_headers
from resumable._replies.handover import Handover, dialect_of
from resumable._replies.route import READ_TIMEOUT
from resumable.dialects.base import Dialect
from resumable.errors import StreamError, TransportError, UsageError
from resumable.integrations import _forwarding as forwarding
from resumable.integrations.requests._body import HealedRaw, for_requests
from resumable.integrations.requests._feed import FeedReader
from resumable.integrations.requests._file import StreamedFile, is_file
from resumable.transports._attempt import current_attempt
from resumable.transports._internals import was_read
from resumable.transports.base import Abort, Response, Transport
from resumable.transports.requests import RequestsTransport
from resumable.wire.messages import STREAM_ID, Head, Headers, Request

_OTHER_OPTIONS = ("until", "pool_connections", "pool_maxsize", "max_retries", "pool_block")
_NETWORK_ERRORS = (requests.ConnectionError, requests.Timeout, ChunkedEncodingError)
_SSE = "text/event-stream"


class Adapter(HTTPAdapter):
    """An `HTTPAdapter` under which SSE feeds, model replies and files survive cuts.

    Any other response is left as it is. A body that cannot be completed raises requests'
    `ChunkedEncodingError`, or its `ConnectionError` after a timeout, with our error as the cause.

    Args:
        options: Those of `HTTPAdapter`, such as `max_retries`, which apply until a response opens.
            Those of `generate` that `http_client` takes, and `until` as in `events`.

    Raises:
        UsageError: If an option is unknown, or its value cannot work.

    Example:
        session.mount("https://", Adapter())
        for line in session.get(url, stream=True).iter_lines():
            print(line)
    """

    __attrs__ = [*HTTPAdapter.__attrs__, "_options", "_until"]  # noqa: RUF012 (as in requests)

    def __init__(self, **options: Any) -> None:
        self._options = forwarding.take_options("Adapter", options, _OTHER_OPTIONS)
        self._until = options.pop("until", None)
        check("Adapter", {"until": self._until}, EventOptions)
        super().__init__(**options)

    def send(
        self,
        request: requests.PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: Any = True,
        cert: Any = None,
        proxies: Any = None,
    ) -> requests.Response:
        """Send a request. It is requests that calls this."""

        def send(changed: requests.PreparedRequest, timeout: Any = timeout) -> requests.Response:
            return super(Adapter, self).send(changed, stream, timeout, verify, cert, proxies)

        # Our own transport is healed from above, and an upload could not be sent again.
        if current_attempt.get(None) or not isinstance(request.body, str | bytes | None):
            return send(request)
        asked, transport = _as_asked(request, timeout), _Reconnects(self, verify, cert, proxies)
        options = self._options | {"transport": transport}
        header = self._options.get("stream_id_header", STREAM_ID)
        body = asked.body if asked.method == "POST" else None
        if body and (dialect := plain.plain_dialect_of(asked.url, body, options)):
            first = _prepared(request, asked, header)
            return self._call_plainly(first, asked, dialect, options, send, stream)
        dialect = dialect_of(asked, options)
        if handover := dialect and Handover.of(asked, dialect, options):
            first = _prepared(request, handover.request, header)
            timeouts = self._capped(asked, handover.patience)
            response = self._hand_over(handover, request, partial(send, first, timeouts), transport)
            if isinstance(response.raw, HealedRaw):
                return response
        elif _SSE in asked.headers.get("Accept", ""):
            if header not in asked.headers:
                asked = asked.with_headers({header: uuid.uuid4().hex})
            timeouts = self._capped(asked, self._options.get("progress_timeout"))
            response = send(_prepared(request, asked, header), timeouts)
        else:
            response = send(_prepared(request, asked, header))
        head = Head(response.status_code, Headers(response.headers), asked)
        if head.status == 200 and head.content_type == _SSE and asked.method != "HEAD":
            _heal(response, asked, options, lambda call: FeedReader(call, self._until))
            if isinstance(response.raw, HealedRaw):
                _keep_headers(response, without_wire_headers(head.headers))
        elif is_file(head):
            _heal(response, asked, options, StreamedFile, as_file=True)
        return response

    def _capped(self, request: Request, patience: float | None) -> tuple[float | None, ...]:
        """The timeouts for a request that asks for a stream. Our limits hold before it opens."""
        limits = [n for n in (self._options.get("total_timeout"), patience) if n != math.inf]
        return tuple(min(filter(None, [own, *limits]), default=None) for own in request.timeout)

    def _call_plainly(
        self,
        request: requests.PreparedRequest,
        asked: Request,
        dialect: Dialect,
        options: Mapping[str, Any],
        send: Callable[..., requests.Response],
        stream: bool,
    ) -> requests.Response:
        (connect, read), started, sent_ago = asked.timeout, time.monotonic(), None
        first, body = partial(send, request), asked.body or b""
        if not read and (read := plain.default_timeout(dialect, body, options)):
            first = partial(send, request, (connect, read))
        if not (stream or plain.needs_handover(asked.url, body, read, options)):
            outcome = _outcome_of(first, whole=True)
            if isinstance(outcome, requests.Response) and not plain.wants_to_hear(
                outcome.status_code, outcome.content, options
            ):
                return outcome
            first, sent_ago = partial(_result_of, outcome), time.monotonic() - started
        asked = replace(asked, timeout=(connect, read or READ_TIMEOUT))
        if not (handover := plain.PlainHandover.of(asked, dialect, options, sent_ago=sent_ago)):
            return first()
        if not handover.sends_plain:
            ours = _prepared(request, handover.request, options.get("stream_id_header", STREAM_ID))
            ours.url = handover.request.url
            first = partial(send, ours, self._capped(asked, handover.patience))
        elif not read and handover.has_ready_fallback:
            first = partial(send, request, asked.timeout)
        return self._hand_over(handover, request, first, options["transport"])

    def _hand_over(
        self,
        handover: Handover,
        request: requests.PreparedRequest,
        send: Callable[[], requests.Response],
        transport: Transport,
    ) -> requests.Response:
        try:
            if not (answer := handover.detour()):
                outcome = _outcome_of(send)
                if not (answer := handover.receive(self._as_ours(outcome, handover))):
                    return _result_of(outcome)
        except StreamError as error:
            raise for_requests(error) from error
        if answer.from_first:
            response = _result_of(outcome)
        else:
            raw = urllib3.HTTPResponse(headers=dict(answer.headers), status=answer.status)
            response = self.build_response(request, raw)

        def close() -> None:
            answer.close()
            transport.close()

        response.raw = HealedRaw(response.raw, answer.pieces, close)
        _keep_headers(response, answer.headers)
        return response

    def _as_ours(
        self, outcome: requests.Response | Exception, handover: Handover
    ) -> Response | TransportError:
        if isinstance(outcome, requests.Response):
            if not handover.sends_plain:
                forwarding.set_read_timeout(outcome.raw, handover.request.timeout[1])
            body = outcome.content if was_read(outcome) else outcome.raw
            return forwarding.opened(body, outcome.status_code, outcome.headers, handover.abort)
        cause = next(iter(outcome.args), None)
        # A refused connection is of this class too. After retries, an earlier try may have run.
        unsent = isinstance(getattr(cause, "reason", None), ConnectTimeoutError)
        return TransportError(
            f"No response: {type(outcome).__name__}.",
            refused=unsent and not self.max_retries.total,
            timed_out=isinstance(outcome, requests.Timeout) or isinstance(cause, ReadTimeoutError),
        )


class _Reconnects(Transport):
    """Sends through the adapter with one call's settings. Most calls never need it."""

    def __init__(self, adapter: Adapter, verify: Any, cert: Any, proxies: Any) -> None:
        self._adapter = adapter
        self._settings = {"verify": verify, "cert": cert, "proxies": proxies or {}}
        self._transport: Transport | None = None

    def send(self, request: Request, abort: Abort) -> Response:
        if self._transport is None:
            # The caller's session has already put all that it adds into the request.
            session = requests.Session()
            vars(session).update(self._settings, trust_env=False)
            session.headers.clear()
            session.mount("http://", self._adapter)
            session.mount("https://", self._adapter)
            self._transport = RequestsTransport(session)
        return self._transport.send(request, abort)

    def close(self) -> None:
        if self._transport:
            self._transport.close()


def _outcome_of(
    send: Callable[[], requests.Response], *, whole: bool = False
) -> requests.Response | Exception:
    try:
        response = send()
        _ = whole and response.content
    except _NETWORK_ERRORS as error:
        return error
    return response


def _result_of(outcome: requests.Response | Exception) -> requests.Response:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _as_asked(request: requests.PreparedRequest, timeout: Any) -> Request:
    """The request as one of ours, going on from the generation that finished if it names one."""
    if isinstance(timeout, urllib3.Timeout):
        timeout = timeout.clone().connect_timeout, timeout.clone().read_timeout
    pair = timeout if isinstance(timeout, tuple) and len(timeout) == 2 else (timeout, timeout)
    connect, read = (part if isinstance(part, int | float) else None for part in pair)
    fields: Mapping[Any, Any] = request.headers
    headers = Headers((_text(name), _text(value)) for name, value in fields.items())
    body: Any = request.body.encode() if isinstance(request.body, str) else request.body
    body = body and previous_ids.replaced(request.url or "", body)
    return Request(request.method or "", request.url or "", headers, body, (connect, read))


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _prepared(
    request: requests.PreparedRequest, ours: Request, id_header: str
) -> requests.PreparedRequest:
    """The caller's request, with only the body and the stream's name taken from ours."""
    body = request.body.encode() if isinstance(request.body, str) else request.body
    if id_header not in ours.headers and ours.body == body:
        return request
    prepared = request.copy()
    if id_header in ours.headers:
        prepared.headers[id_header] = ours.headers[id_header]
    if ours.body:
        prepared.body, prepared.headers["Content-Length"] = ours.body, str(len(ours.body))
    return prepared


def _heal(
    response: requests.Response,
    request: Request,
    options: Mapping[str, Any],
    make_reader: Callable[[Call], Reader[Any]],
    *,
    as_file: bool = False,
) -> None:
    """Have the rest of a feed or a file read by the loop."""
    given = {"method": request.method, "headers": dict(request.headers), "data": request.body}
    try:
        call = Call(
            request.url, given | {"timeout": request.timeout}, options, headers={}, read_timeout=0
        )
    except UsageError:  # requests has sent something that we could not send again.
        return
    loop, abort = Loop(make_reader(call), replace(call.settings(), private=True)), Abort()
    first = forwarding.opened(response.raw, response.status_code, response.headers, abort)
    loop.settings.cookies.learn(request, first)  # One may pin us to the server that has the rest.
    loop.start_from(Opened(first, abort))
    pieces: Iterator[bytes] = chain.from_iterable(loop.batches())
    response.raw = HealedRaw(response.raw, pieces, loop.close, as_file=as_file)


def _keep_headers(response: requests.Response, kept: Headers) -> None:
    for name in [name for name in response.headers if name not in kept]:
        del response.headers[name]
