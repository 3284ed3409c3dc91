"""The hooks that we add to a client, and what the caller's own hooks raise."""

from __future__ import annotations

import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from resumable._replies.forwarding import without_wire_headers
from resumable.dialects._json import posted_object
from resumable.dialects._malformed import MALFORMED
from resumable.dialects._sdks import NO_RETRY
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.transports._redirects import HARMLESS_HEADERS, is_same_origin
from resumable.wire.messages import Headers, Request

if TYPE_CHECKING:
    import httpx2

_HOME = "resumable.origin"
"""The extension that names a request's first URL. Redirects keep extensions."""
_MODEL_CALL = "resumable.model_call"
_MAY_LEAVE = HARMLESS_HEADERS | {
    *("host", "connection", "transfer-encoding"),
    *("content-type", "content-length", "content-encoding"),
    *("anthropic-version", "anthropic-beta", "openai-beta"),
}


def guard(client: Any, request: httpx2.Request, *, is_model_call: bool = False) -> None:
    """Add our hooks for this request. That is done each time, since the caller may replace them."""
    request.extensions.setdefault(_HOME, request.url)  # A transport is given each hop anew.
    before, after = client.event_hooks["request"], client.event_hooks["response"]
    if _strip not in before and _strip_async not in before:
        before.append(_strip_async if inspect.iscoroutinefunction(client.send) else _strip)
    if after and is_model_call:
        request.extensions[_MODEL_CALL] = True
        if _read not in after and _read_async not in after:
            after.insert(0, _read_async if _strip_async in before else _read)


def _strip(request: httpx2.Request) -> None:
    """Keep keys at their origin. httpx drops `Authorization` alone, and sends `x-api-key` on."""
    home = request.extensions.get(_HOME, request.url)
    if home is not request.url and not is_same_origin(str(request.url), str(home)):
        for name in set(request.headers) - _MAY_LEAVE:
            del request.headers[name]


async def _strip_async(request: httpx2.Request) -> None:
    _strip(request)


def _read(response: httpx2.Response) -> None:
    """A hook that raises would discard the body, and only that tells whose fault a 4xx is."""
    if response.is_client_error and _MODEL_CALL in response.request.extensions:
        response.read()


async def _read_async(response: httpx2.Response) -> None:
    if response.is_client_error and _MODEL_CALL in response.request.extensions:
        await response.aread()


@dataclass(repr=False)
class HookErrors:
    """A hook that calls `raise_for_status` prevents no recovery, and still has its say."""

    httpx: Any
    request: httpx2.Request
    dialect: Dialect
    _raised: list[httpx2.HTTPStatusError] | None = field(default_factory=list)
    """`None` once the caller has a response."""

    def as_response(self, error: httpx2.HTTPStatusError) -> Any:
        """The response at which a hook raised, since a retry or a fallback may do better."""
        theirs = error.response
        # It may come from a login at another server. And only the body, which the hook may have
        # let go unread, would tell whether a side effect has run.
        is_ours = error.request.url.netloc == self.request.url.netloc
        if theirs.status_code < 400 or not is_ours or self._may_have_side_effects():
            raise error
        if self._raised is not None:
            self._raised.append(error)
        body = b""
        with suppress(self.httpx.ResponseNotRead):
            body = theirs.content
        kept = without_wire_headers(Headers(theirs.headers.multi_items()))
        headers = [field for field in theirs.headers.raw if field[0].decode() in kept]
        parts = {"headers": headers, "content": body, "request": theirs.request}
        return self.httpx.Response(theirs.status_code, **parts)

    def raise_if_still_refused(self, response: httpx2.Response) -> None:
        """The caller is about to get this response. If nothing did better, it gets the error."""
        raised, self._raised = self._raised, None
        if raised and response.status_code >= 400:
            advice = response.headers.get(*NO_RETRY)
            # The error would hide our word that the SDK must not retry.
            if advice in (None, raised[-1].response.headers.get(*NO_RETRY)):
                raise raised[-1]

    def _may_have_side_effects(self) -> bool:
        with suppress(UsageError, *MALFORMED):
            body = posted_object(Request("POST", "", body=self.request.content))
            return bool(self.dialect.for_body(body).traits(body).side_effects)
        return True
