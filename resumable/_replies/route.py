"""What stays the same through all the generations of a reply: its options and its routes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from resumable._core.call import Call
from resumable.dialects import _forms as forms
from resumable.dialects._signed import maker_of
from resumable.dialects._translation.base import TranslatedChat
from resumable.dialects.base import Dialect, Json
from resumable.strategies.base import Strategy
from resumable.transports._redirects import is_same_origin
from resumable.wire.messages import Headers, Request

READ_TIMEOUT = 600.0

_HEADERS = {
    "Accept": "text/event-stream",
    "Cache-Control": "no-cache",
    "Content-Type": "application/json",
}


def model_call(
    url: str, given: Mapping[str, Any], shared: Mapping[str, Any], dialect: Dialect
) -> Call:
    """The call of one endpoint, with the defaults for a reply."""
    headers = {**_HEADERS, **dialect.headers}
    return Call(url, given, shared, headers=headers, read_timeout=READ_TIMEOUT)


@dataclass(frozen=True)
class Setup:
    """The options of a call of `generate`, checked."""

    strategy: Strategy
    framing: str | None
    stream_id: str | None
    stream_id_header: str
    live_reasoning: bool
    live_tools: bool
    max_generations: int | None
    """The most generations beyond the first, if the caller set a cap."""
    forwards: bool = False
    """The events are for another client. It gets what we cannot parse, and it decides on retries
    until a stream has opened."""
    guards_fallbacks: bool = False
    """The caller is a stranger, who must get past the first endpoint before any other's key is
    spent."""
    progress_timeout: float | None = None
    first_token_timeout: float | None = None
    on_finish: Callable[[Any], object] | None = None
    left_out: tuple[str, ...] = ()
    """A sentence on each fallback that cannot serve this call."""
    plain: bool = False
    """The other client has made a plain call, and gets one whole answer in place of the events."""
    sent_ago: float | None = None
    """It has already sent its call to the first endpoint, so many seconds ago."""


class Route:
    """How to ask one endpoint for the reply. It never changes."""

    def __init__(
        self,
        request: Request,
        dialect: Dialect,
        headers: Callable[[], Headers] | None = None,
        *,
        has_credentials: bool = False,
        signers: tuple[object, ...] = (),
        plain: bool = False,
        edit: Callable[[Json], Json] | None = None,
    ) -> None:
        """A fallback's request is `foreign`, so that no transport adds credentials to it."""
        self.request = request
        self.body: Json = request.json()
        self.dialect = dialect.for_body(self.body)
        self.traits = self.dialect.traits(self.body)
        stream_url = forms.stream_url(request.url)
        self.model = str(self.body.get("model") or self.dialect.model_in_url(stream_url))
        """The model that the request names."""
        self.headers = headers
        """Gives the headers anew for each connection."""
        self.has_credentials = has_credentials
        self.signers = signers
        """What may add credentials that the request does not show: auth, hooks or a transport."""
        self.plain = plain
        """The request asks for a whole answer, and not for a stream."""
        self.edit = edit
        self.translated = isinstance(dialect, TranslatedChat)
        """It is a chat endpoint, and the caller asked in another format."""
        self.can_fold = forms.can_fold(self.dialect.name, self.body)

    def shares_signatures(self, url: str, model: str) -> bool:
        """Whether reasoning that this endpoint signs is good at that one, and the other way too."""
        return is_same_origin(url, self.request.url) and maker_of(model) == maker_of(self.model)

    def in_form(self, *, plain: bool) -> Route:
        """For a plain call: the route that asks for a whole answer, or for a stream to fold."""
        change = forms.as_plain if plain else forms.as_stream
        return self.asking(change(self.dialect.name, self.request), plain=plain)

    def asking(self, request: Request, *, plain: bool | None = None) -> Route:
        """The route to the same endpoint, for this request."""
        if request is self.request:
            return self
        same: dict[str, Any] = {"has_credentials": self.has_credentials, "signers": self.signers}
        plain = self.plain if plain is None else plain
        return Route(request, self.dialect, self.headers, plain=plain, edit=self.edit, **same)
