"""The `httpx2.Client` that the SDKs are given. It picks out the calls that stream a reply."""

from __future__ import annotations

import inspect
import threading
from typing import Any, TypedDict

import httpx2

from resumable import dialects
from resumable._core.options import ReplyOptions, check
from resumable.dialects.base import Dialect
from resumable.errors import TransportError, UsageError
from resumable.integrations.sdk import _previous_ids as previous_ids
from resumable.integrations.sdk import _redirects as redirects
from resumable.integrations.sdk._attempt import REPLY, Tries, attempt
from resumable.transports.base import Transport
from resumable.wire.messages import Request

_OURS = (
    *("strategy", "retry", "total_timeout", "progress_timeout", "on_recovery"),
    *("dialect", "live_reasoning", "max_generations", "stream_id_header", "fallbacks"),
)
_THEIRS = tuple(inspect.signature(httpx2.Client).parameters)
_Options = TypedDict("_Options", dict.fromkeys((*_OURS, *_THEIRS), Any))  # type: ignore[misc]
_SDK_DEFAULTS: dict[str, Any] = {
    "follow_redirects": True,
    "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
}
"""No timeout: an SDK applies its own to a client that has httpx2's default."""


def http_client(**options: Any) -> httpx2.Client:
    """A client for `openai.OpenAI` or `anthropic.Anthropic`, whose streams survive cuts.

    It takes `strategy`, `retry`, `total_timeout`, `progress_timeout`, `on_recovery`, `dialect`,
    `live_reasoning`, `max_generations`, `fallbacks` and `stream_id_header`,
    as `generate` does. Every other
    option, `timeout` and `headers` included, is `httpx2.Client`'s.
    """
    check("http_client", dict.fromkeys(options), _Options)
    given = {name: options.pop(name, None) for name in _OURS}
    ours = {name: value for name, value in given.items() if value is not None}
    check("http_client", ours, ReplyOptions)
    if isinstance(options.get("transport"), Transport) or callable(options.get("headers")):
        raise UsageError("http_client() hands transport= and headers= to httpx2, so use its kinds.")
    if "dialect" in ours:
        ours["dialect"] = dialects.choose("", ours["dialect"])
    return ResumableClient(ours, **_SDK_DEFAULTS | options)


class ResumableClient(httpx2.Client):
    """Overrides `send`, because a client with a `transport=` ignores the proxy variables."""

    def __init__(self, ours: dict[str, Any], **theirs: Any) -> None:
        super().__init__(**theirs)
        self._ours = ours
        self._failed = threading.local()
        """The call that this thread's SDK may be about to retry."""

    def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        request = _after_join(request)
        redirects.guard(self, request)
        dialect = self._dialect_of(request) if stream and not self.is_closed else None
        if dialect is None:
            return super().send(request, stream=stream, **options)

        def send(outgoing: httpx2.Request) -> httpx2.Response:
            if self.is_closed:
                raise TransportError("The SDK's client was closed.", transient=False)
            redirects.guard(self, outgoing)
            return super(ResumableClient, self).send(outgoing, stream=True, **options)

        self._failed.call = call = self._call_of(request)
        response = attempt(request, send, call, dialect, self._ours)
        if REPLY in response.extensions:
            self._failed.call = None
        return response

    def _dialect_of(self, request: httpx2.Request) -> Dialect | None:
        """`None` unless the request asks for a stream. Anthropic's SDK streams every response."""
        given: Dialect | None = self._ours.get("dialect")
        named = given and request.url.path.rstrip("/").endswith(given.paths)
        dialect = given if named else dialects.detect(str(request.url)) or given
        if dialect is None or not isinstance(request.stream, httpx2.ByteStream):  # An upload.
            return None
        plain = Request(request.method, str(request.url), body=request.read())
        return dialect if dialect.asks_for_stream(plain) else None

    def _call_of(self, request: httpx2.Request) -> Tries:
        fingerprint = hash((request.url, request.content))
        last: Tries | None = getattr(self._failed, "call", None)
        retried = request.headers.get("x-stainless-retry-count", "0") != "0"
        return last if retried and last and last.fingerprint == fingerprint else Tries(fingerprint)


def _after_join(request: httpx2.Request) -> httpx2.Request:
    """The request, naming the generation that finished if it goes on from a joined reply."""
    if not isinstance(request.stream, httpx2.ByteStream):
        return request
    if (body := previous_ids.replaced(request.read())) == request.content:
        return request
    headers = [field for field in request.headers.raw if field[0].lower() != b"content-length"]
    return httpx2.Request(
        request.method, request.url, headers=headers, content=body, extensions=request.extensions
    )
