"""What stays the same through all the generations of a reply, and the routes that they may take."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from resumable.dialects.base import Dialect, Json, Server
from resumable.strategies.base import Strategy, Tried
from resumable.wire.messages import Headers, Request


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


class Route:
    """One endpoint of a reply: the request for it, and what is known of its server."""

    def __init__(
        self,
        request: Request,
        dialect: Dialect,
        headers: Callable[[], Headers] | None = None,
        *,
        has_credentials: bool = False,
    ) -> None:
        """A fallback's request is `foreign`, so that no transport adds credentials to it."""
        self.dialect = dialect
        self.headers = headers
        """Gives a fallback's headers anew for each connection."""
        self.has_credentials = has_credentials
        host = urlsplit(request.url).hostname or ""
        self.server = Server(host, model=dialect.model_in_url(request.url))
        self.tried: list[Tried] = []
        self.may_pin = self.ids_work = self.usable = True
        self.keep_limit = False
        self.down = False
        """Its latest try failed in a way that may pass, and added nothing."""
        self.probes = 0
        self.not_before = 0.0
        """The `time.monotonic()` until which the server asked to be left alone."""
        self.ask(request)

    def ask(self, request: Request) -> None:
        """Set the request that a first generation here is asked for by."""
        self.request = request
        self.body: Json = request.json()
        self.dialect = self.dialect.for_body(self.body)
        self.traits = self.dialect.traits(self.body)

    @property
    def wait(self) -> float:
        """The seconds that are left of the wait that its server asked for."""
        return max(0.0, self.not_before - time.monotonic())

    @property
    def model(self) -> str:
        """The model that the request names."""
        return str(self.body.get("model") or self.dialect.model_in_url(self.request.url))
