"""Resuming by `Last-Event-ID`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

from resumable._events.duplicates import ReplayFilter, RestartFilter
from resumable._events.history import History
from resumable.errors import CheckpointError, DivergedError, GapError, NotResumableError, UsageError
from resumable.strategies.base import Cut, State, Strategy, StreamSpec
from resumable.wire._shape import require
from resumable.wire.event import Event
from resumable.wire.messages import RESUME_ONLY, Head, Request, origin


@dataclass(frozen=True)
class LastEventId(Strategy):
    """Ask for what follows the last id. Unlike `Auto`, this also sends a POST again."""

    allow_gaps: bool = False
    """Accept a jump in ids that had always risen by one."""

    def start(self, source: StreamSpec) -> State:
        return IdState(source, resend=True, allow_gaps=self.allow_gaps)


@dataclass(frozen=True)
class Rejoin(Strategy):
    """Reconnect to a live feed, with or without ids, and accept that events may be missed."""

    def start(self, source: StreamSpec) -> State:
        if source.traits:
            raise UsageError("Rejoin() would leave holes in a reply. It is for events().")
        return _RejoinState(source)


class GuardedState(State):
    """Remembers what was delivered, and drops it if a reconnect brings it again."""

    positions = "ids"
    """What the saved positions are. One kind cannot be read as another."""

    def __init__(self, source: StreamSpec, *, allow_gaps: bool = False) -> None:
        self._source = source
        self._allow_gaps = allow_gaps
        self._guard: ReplayFilter | RestartFilter | None = None
        self._dropped_before = 0
        saved = source.saved
        if saved and saved.get("positions") != self.positions:
            raise CheckpointError("This checkpoint was made under another kind of strategy.")
        self._history = History.load(saved["history"]) if saved else History(source.last_id)

    @property
    def last_id(self) -> str | None:
        return self._history.last_id

    @property
    def replayed(self) -> int:
        return self._dropped_before + (self._guard.dropped if self._guard else 0)

    def feed(self, events: list[Event]) -> Iterable[Event]:
        return self._guard.feed(events) if self._guard else events

    def advance(self, taken: list[Event]) -> None:
        self._history.add(taken)

    def release(self) -> list[Event]:
        """The stream has ended without a marker: the events that were held back as suspects."""
        return self._guard.release() if isinstance(self._guard, ReplayFilter) else []

    def finish(self) -> None:
        if self._guard:
            self._guard.finish()

    def checkpoint(self) -> dict[str, Any]:
        return {"positions": self.positions, "history": self._history.save()}

    def _expect_replay(self, *, lenient: bool = False) -> None:
        self._history.settle()
        self._dropped_before, self._guard = self.replayed, None
        if self._history.ids:
            self._guard = ReplayFilter(self._history, allow_gaps=self._allow_gaps, lenient=lenient)

    def _expect_rerun(self) -> None:
        history = self._history
        history.settle()
        self._dropped_before, self._guard = (
            self.replayed,
            RestartFilter(history.whole, list(history.head)),
        )


class IdState(GuardedState):
    """Sends the last id to wherever the stream can be had again without running it twice."""

    def __init__(self, source: StreamSpec, *, resend: bool, allow_gaps: bool = False) -> None:
        """`resend` says that the request itself is safe to send again with an id."""
        super().__init__(source, allow_gaps=allow_gaps)
        saved = source.saved or {}
        self._resend = resend
        self._location: str | None = saved.get("location")
        self._redirected = False
        self.confirmed = saved.get("confirmed", RESUME_ONLY in source.request.headers)
        require((self._location, self.confirmed), (str | None, bool))
        # The request's credentials go there.
        if self._location and origin(self._location) != origin(source.request.url):
            raise CheckpointError("The checkpoint names another server to resume at.")

    def accept(self, head: Head) -> None:
        request, header = self._source.request, self._source.stream_id_header
        echoed = header in request.headers and head.headers.get(header) == request.headers[header]
        if self.confirmed and not echoed:
            raise DivergedError("The server that held this stream answered with another one.")
        self.confirmed = echoed
        if request.method != "GET" and not echoed and not self._location:
            self._note_location(head)
        before = head.headers.get("Mercure-Last-Event-ID")
        if self.last_id and before not in (None, self.last_id) and not self._allow_gaps:
            raise GapError("The hub no longer has the last id, so events may be missing.")

    def next_request(self, cut: Cut) -> Request:
        request = self._source.request
        self.name = "LastEventId"
        if self.last_id is None and cut.delivered and not self._history.only_heartbeats():
            raise NotResumableError(
                f"Cut after {cut.events} with no id, so asking again would repeat or "
                "miss some. If the server replays the same events, pass strategy=Restart(); if it "
                "is a live feed, strategy=Rejoin(); if closing is how it ends, until=Until.EOF."
            )
        if self.confirmed:
            request = request.with_headers({RESUME_ONLY: "1"})
        elif self._location and (self.last_id is not None or self._redirected):
            request = request.as_get(self._location)
        elif self.last_id is None and (request.method == "GET" or self._resends_unstarted):
            self.name = "Resend"
        elif self.last_id is None or not (request.method == "GET" or self._resend):
            raise NotResumableError(
                f"Cut after {cut.events} of a {request.method}, which may have started "
                "a job that a second one would start again. If the server resumes from an id, "
                "pass strategy=LastEventId(); if the request is safe to repeat, "
                "strategy=Restart(); if it resumes at another URL, strategy=Cursor(...)."
            )
        self._expect_replay()
        return request.with_headers({"Last-Event-ID": self.last_id})

    def checkpoint(self) -> dict[str, Any]:
        # A query may be a credential.
        plain = self._location and not urlsplit(self._location).query
        location = self._location if plain else None
        return {**super().checkpoint(), "confirmed": self.confirmed, "location": location}

    @property
    def _resends_unstarted(self) -> bool:
        # For a reply that is a new generation, which has to be counted as one.
        return self._resend and self._source.traits is None

    def _note_location(self, head: Head) -> None:
        redirected = head.request.method == "GET"
        if not redirected and "Location" not in head.headers:
            return
        with contextlib.suppress(ValueError):
            url = urljoin(head.request.url, "" if redirected else head.headers["Location"])
            if origin(url) == origin(self._source.request.url) and "@" not in urlsplit(url).netloc:
                self._location, self._redirected = url, redirected


class _RejoinState(GuardedState):
    def next_request(self, cut: Cut) -> Request:
        self._expect_replay(lenient=True)
        return self._source.request.with_headers({"Last-Event-ID": self.last_id})

    def give_up_position(self) -> bool:
        had, self._history.last_id = self.last_id is not None, None
        return had
