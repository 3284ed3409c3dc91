"""What stays the same through all the generations of a reply: its options and its routes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from resumable._core.call import Call
from resumable.dialects import _forms as forms
from resumable.dialects._json import posted_object
from resumable.dialects._translation.base import TranslatedChat
from resumable.dialects.base import Dialect, Json
from resumable.strategies.base import Strategy
from resumable.wire.messages import STREAM_ID, Headers, Request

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
    framing: str | None = None
    stream_id: str | None = None
    stream_id_header: str = STREAM_ID
    live_reasoning: bool = False
    live_tools: bool = False
    max_generations: int | None = None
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
    always_stream: bool = False
    longest_silence: float = math.inf
    """The other client gives up soon after so many silent seconds, so a fallback cannot wait."""
    retried: bool = False
    """The other client has tried this call before."""
    plain: bool = False
    """The other client has made a plain call, and gets one whole answer in place of the events."""
    sent_ago: float | None = None
    """It has already sent its call to the first endpoint, so many seconds ago."""


@dataclass(eq=False, repr=False)
class Route:
    """How to ask one endpoint for the reply. It never changes."""

    request: Request
    """A fallback's is `foreign`, so that no transport adds credentials to it."""
    dialect: Dialect
    headers: Callable[[], Headers] | None = None
    """Gives the headers anew for each connection."""
    has_credentials: bool = False
    """It is a fallback with a key of its own."""
    signers: tuple[object, ...] = ()
    """What may add credentials that the request does not show: auth, hooks or a transport."""
    plain: bool = False
    """The request asks for a whole answer, and not for a stream."""
    edit: Callable[[Json], Json] | None = None
    shares_signatures: bool = True
    """Reasoning that it signs is good at the first endpoint, and the other way too."""

    def __post_init__(self) -> None:
        self.body = posted_object(self.request)
        self.translated = isinstance(self.dialect, TranslatedChat)
        """It is a chat endpoint, and the caller asked in another format."""
        self.dialect = dialect = self.dialect.for_body(self.body)
        self.traits = dialect.traits(self.body)
        stream_url = forms.stream_url(self.request.url)
        self.model = str(self.body.get("model") or dialect.model_in_url(stream_url))
        """The model that the request names."""

    @property
    def can_fold(self) -> bool:
        """Whether its stream would add up to its plain answer."""
        return forms.can_fold(self.dialect.name, self.body)

    @cached_property
    def has_job(self) -> bool:
        """Whether the request starts a job, which goes on at the server while nobody reads it."""
        return self.dialect.job(self.request, "id") is not None

    def in_form(self, *, plain: bool) -> Route:
        """For a plain call: the route that asks for a whole answer, or for a stream to fold."""
        change = forms.as_plain if plain else forms.as_stream
        return replace(self, request=change(self.dialect.name, self.request), plain=plain)

    def asking(self, request: Request) -> Route:
        """The route to the same endpoint, for this request."""
        return self if request is self.request else replace(self, request=request)
