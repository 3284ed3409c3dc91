"""Resuming by `Last-Event-ID`."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

from resumable.errors import (
    Advice,
    CheckpointError,
    DivergedError,
    GapError,
    NotResumableError,
    UsageError,
)
from resumable.strategies.base import Cut, State, Strategy, StreamSpec
from resumable.wire._shape import require
from resumable.wire.messages import RESUME_ONLY, Head, Request, origin

_MCP_SESSION = "MCP-Session-Id"
_BY_GET = Advice(
    "this is an MCP request, whose stream resumes by GET",
    f'strategy=Cursor(method="GET", echo=["{_MCP_SESSION}"], allow_gaps=True)',
)


@dataclass(frozen=True)
class LastEventId(Strategy):
    """Resume by sending the last id in the `Last-Event-ID` header.

    Unlike `Auto`, this also sends a POST again, so use it only if the server resumes the stream
    and does not run the request twice. Events that the server repeats are dropped.

    Args:
        allow_gaps: Accept a jump in ids that had always risen by one.

    Raises:
        NotResumableError: While reading, if the stream is cut after events that had no id.
        GapError: While reading, if the server skips events after a reconnect.
        DivergedError: While reading, if the server sends an old id with other content.

    Example:
        resumable.events(url, json={"job": 7}, strategy=resumable.LastEventId())
    """

    allow_gaps: bool = False

    def start(self, source: StreamSpec) -> State:
        return IdState(source, resend=True, allow_gaps=self.allow_gaps)


@dataclass(frozen=True)
class Rejoin(Strategy):
    """Reconnect to a live feed, with or without ids, and accept that events may be missed.

    The last id is sent if there is one, and events that the server repeats under it are dropped.

    Raises:
        UsageError: If it is given to `generate`, since a reply must have no holes.

    Example:
        resumable.events(url, strategy=resumable.Rejoin(), until=resumable.Until.FOREVER)
    """

    def start(self, source: StreamSpec) -> State:
        if source.traits:
            raise UsageError("Rejoin() would leave holes in a reply. It is for events().")
        return _RejoinState(source.request)


class IdState(State):
    """Sends the last id to a URL that continues the stream without running the request twice."""

    deduplicate = "by_id"

    def __init__(self, source: StreamSpec, *, resend: bool, allow_gaps: bool = False) -> None:
        """`resend` says that the request itself is safe to send again with an id."""
        self.allow_gaps = allow_gaps
        self._spec = source
        self._asked_after: str | None = None
        saved = source.saved or {}
        self._resend = resend
        self._location: str | None = saved.get("location")
        self._redirected = False
        self._is_rpc = source.traits is None and b'"jsonrpc"' in (source.request.body or b"")
        self.confirmed = saved.get("confirmed", RESUME_ONLY in source.request.headers)
        require((self._location, self.confirmed), (str | None, bool))
        # A resume sends the request's credentials to this location, so it must be the same server.
        if self._location and origin(self._location) != origin(source.request.url):
            raise CheckpointError("The checkpoint names another server to resume at.")

    def accept(self, head: Head) -> None:
        request, header = self._spec.request, self._spec.stream_id_header
        echoed = header in request.headers and head.headers.get(header) == request.headers[header]
        if self.confirmed and not echoed:
            raise DivergedError("The server that held this stream answered with another one.")
        self.confirmed = echoed
        if request.method != "GET" and not echoed and not self._location:
            self._note_location(head)
        before = _mercure_resumed_after(head)
        if self._asked_after and before not in (None, self._asked_after) and not self.allow_gaps:
            raise GapError("The hub no longer has the last id, so events may be missing.")

    def next_request(self, cut: Cut) -> Request:
        request = self._spec.request
        self.name, self._asked_after = "LastEventId", cut.last_id
        if self.confirmed:
            request = request.with_headers({RESUME_ONLY: "1"})
        elif self._location and (cut.last_id is not None or self._redirected):
            request = request.as_get(self._location)
        elif cut.last_id is None and (request.method == "GET" or self._resends_unstarted):
            self.name = "Resend"
        elif cut.last_id is None or not (request.method == "GET" or self._resend):
            refusal = NotResumableError(
                f"Cut after {cut.events} of a {request.method}, which may have started "
                "a job that a second one would start again."
            )
            if self._is_rpc:
                raise refusal.advise(_BY_GET) if cut.last_id else self.no_id_error(cut)
            raise refusal.advise(
                Advice("the server resumes from an id", "strategy=LastEventId()"),
                Advice("the request is safe to repeat", "strategy=Restart()"),
                Advice("it takes a position of its own", "strategy=Cursor(...)"),
            )
        return request.with_headers({"Last-Event-ID": cut.last_id})

    def no_id_error(self, cut: Cut) -> NotResumableError:
        if not self._is_rpc:
            return super().no_id_error(cut)
        return NotResumableError(
            f"Cut after {cut.events} with no id, and a JSON-RPC call that is sent again runs "
            "again. Under A2A, call SubscribeToTask for the task so far and the rest, or GetTask "
            "once it has ended."
        )

    def checkpoint(self) -> dict[str, Any]:
        # A location with a query is not saved, since the query may hold a credential.
        plain = self._location and not urlsplit(self._location).query
        location = self._location if plain else None
        return {"confirmed": self.confirmed, "location": location}

    @property
    def _resends_unstarted(self) -> bool:
        # A reply is not resent here: that starts a new generation, which has to be counted.
        return self._resend and self._spec.traits is None

    def _note_location(self, head: Head) -> None:
        redirected = head.request.method == "GET"
        if not redirected and "Location" not in head.headers:
            return
        with contextlib.suppress(ValueError):
            url = urljoin(head.request.url, "" if redirected else head.headers["Location"])
            if origin(url) == origin(self._spec.request.url) and "@" not in urlsplit(url).netloc:
                self._location, self._redirected = url, redirected


def _mercure_resumed_after(head: Head) -> str | None:
    """The id that a Mercure hub says it went on from. Older hubs use the header's plain name."""
    plain = head.headers.get("Last-Event-ID")
    from_a_hub = plain == "earliest" or "/.well-known/mercure" in head.request.url
    return head.headers.get("Mercure-Last-Event-ID", plain if from_a_hub else None)


class _RejoinState(State):
    deduplicate = "lenient"

    def __init__(self, request: Request) -> None:
        self._request = request

    def next_request(self, cut: Cut) -> Request:
        return self._request.with_headers({"Last-Event-ID": cut.last_id})
