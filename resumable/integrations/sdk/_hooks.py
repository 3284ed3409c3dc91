"""A response hook that calls `raise_for_status` prevents no recovery, and still has its say."""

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
from resumable.wire.messages import Headers, Request

if TYPE_CHECKING:
    import httpx2

_MODEL_CALL = "resumable.model_call"
"""The extension that marks the requests whose refusals we read."""


@dataclass(repr=False)
class HookErrors:
    """What the client's hooks have raised at the refusals of one call."""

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


def read_refusals_first(client: Any, request: httpx2.Request) -> None:
    """A hook that raises would discard the body, and only that tells whose fault a 4xx is."""
    if hooks := client.event_hooks["response"]:
        request.extensions[_MODEL_CALL] = True
        if _read not in hooks and _read_async not in hooks:
            hooks.insert(0, _read_async if inspect.iscoroutinefunction(client.send) else _read)


def _read(response: httpx2.Response) -> None:
    if response.is_client_error and _MODEL_CALL in response.request.extensions:
        response.read()


async def _read_async(response: httpx2.Response) -> None:
    if response.is_client_error and _MODEL_CALL in response.request.extensions:
        await response.aread()
