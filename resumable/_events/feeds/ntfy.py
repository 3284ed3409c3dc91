"""A subscription to ntfy, as lines or as SSE.

ntfy sends new messages while it is still sending a backlog, so one may overtake older ones, and may
come twice. Its id is therefore no position. We resume from a time before which all has surely come,
and drop the later messages that were delivered, by their ids.

It also never says that a position has expired. So a position holds the latest time that was seen
and how long a message is kept, and a greeting that is later than their sum means expiry.

If `since=latest` is cut before its message, a poll of the whole cache finds out which that was.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from time import monotonic
from time import time as clock
from typing import Any, NamedTuple

from resumable._core.feed import Until
from resumable._events.feeds.watch import Watch, is_true
from resumable.errors import ExpiredError
from resumable.strategies.base import Cut
from resumable.wire._shape import require
from resumable.wire._status import timestamp
from resumable.wire.event import Event
from resumable.wire.messages import Head, Request

DEFAULT_CACHE_SECONDS = 12 * 3600
SLACK_SECONDS = 15
"""How long after its time a message may be sent. Scheduled ones are sent every 10 seconds."""
QUIET_SECONDS = 5
"""A connection that was quiet for this long had sent its whole backlog."""

_POSITION = re.compile(r"(.*)@([0-9]{1,18})-([0-9]{1,18})\+([0-9]{1,18})")
_SPAN = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|[smh])"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SINCE, _POLL = ("since", "si", "x-since"), ("poll", "po", "x-poll")


class _Position(NamedTuple):
    message: str = ""
    """The id of the last message."""
    since: int = 0
    """The time to resume from, or 0 for where the first request began."""
    latest: int = 0
    kept: int = DEFAULT_CACHE_SECONDS

    @classmethod
    def parse(cls, text: str | None) -> _Position:
        match = _POSITION.fullmatch(text or "")
        return cls(match[1], *map(int, match.groups()[1:])) if match else cls(text or "")

    def __str__(self) -> str:
        return f"{self.message}@{self.since}-{self.latest}+{self.kept}"


class Ntfy(Watch):
    """No URL is taken for it, since `/TOPIC/json` could be anyone's path."""

    server = "ntfy"
    parameter = "since"

    @classmethod
    def end_of(cls, request: Request) -> Until:
        return Until.EOF if is_true(_setting(request, _POLL)) else Until.FOREVER

    @staticmethod
    def is_heartbeat(event: Event) -> bool:
        return event.json()["event"] in ("open", "keepalive")

    def begin(self, saved: Mapping[str, Any]) -> None:
        saved = {"first": None, "recent": {}, "began": 0, **saved}
        require((saved["first"], list(saved["recent"].values())), (str | None, [int]))
        require(saved["began"], int)
        self._first: str | None = saved["first"] or _setting(self._request, _SINCE)
        self._recent: dict[str, int] = dict(saved["recent"])
        """The time of each delivered message that a resume would bring again, by id."""
        self._untaken: set[str] = set()
        self._pruned_at = self._previous = 0
        self._earliest = math.inf
        self._opened_at = 0
        """Messages from well before this time are the backlog, which is in order."""
        self._began: int = saved["began"]
        """Under `since=latest`, the time of the first response."""
        self._older: dict[str, int] = {}
        """What the poll has shown of the last second with a message before that."""
        self._heard, self._caught_up = math.inf, 0
        polls = is_true(_setting(self._request, _POLL))
        self.starts_now = not polls and self._first in (None, "none")

    @classmethod
    def unpositioned(cls, request: Request) -> Request:
        return request.with_query(dict.fromkeys(_SINCE)).with_headers(dict.fromkeys(_SINCE))

    def request_after(self, position: str | None) -> Request:
        at = _Position.parse(position)
        if position and (position == self._given or not at.latest):
            # A bare id does not say which recent messages were delivered.
            self._first, at = at.message or str(at.since), at._replace(since=0)
            self._position = str(at)
        request = self.unpositioned(self._request)
        self.preparing = self._first == "latest" and bool(self._began) and not at.since
        if self.preparing:
            self._older = {}
            request = request.with_headers(dict.fromkeys(_POLL))
            return request.with_query({"since": "all", "poll": "1"})
        return request.with_query({"since": str(at.since) if at.since else self._first})

    def follow_up(self, *, answered: bool) -> Request | None:
        if not self.preparing:
            return None
        _, time = self._older.popitem() if self._older else ("", self._began)
        self._first, self._recent = str(time), self._recent | self._older
        return self.request_after(self._position)

    def next_request(self, cut: Cut) -> Request:
        # Behind a proxy that closes before each keepalive, a quiet topic would seem to expire.
        if monotonic() - self._heard >= QUIET_SECONDS:
            self._caught_up = self._opened_at
        self._heard = math.inf
        return super().next_request(cut)

    def accept(self, head: Head) -> None:
        now = int(timestamp(head.headers.get("Date", "")) or clock())
        self._opened_at, self._previous = now, 0  # A poll has no greeting to say this.
        # These two would mean another moment at each reconnect.
        if self._first == "latest":
            self._began = self._began or now
        elif self._first and re.fullmatch(f"(?:{_SPAN})+", self._first):
            span = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_SPAN, self._first))
            self._first = str(int(max(1, now - span - 1)))

    def read_line(self, event: Event) -> Iterator[Event]:
        line, at = event.json(), _Position.parse(self._position)
        time, self._heard = int(line["time"]), monotonic()
        if self.preparing:
            if time < self._began and not self.is_heartbeat(event):
                same_second = self._older if time in self._older.values() else {}
                self._older = same_second | {line["id"]: time}
            return
        if line["event"] == "open":
            if moved := self._caught_up > at.latest:
                at = at._replace(latest=self._caught_up)
            self._check_age(at, time)
            self._opened_at = time
            if self._first == "latest" and not at.since:
                self._began = time
            if at.since or self._first not in (None, "none"):
                yield from (self._at(str(at), event),) if moved else ()
                return
            at = at._replace(since=time)
        elif line["event"] == "keepalive":  # The first of these follows the backlog.
            if at.since or time - SLACK_SECONDS > self._opened_at:
                at = at._replace(since=max(at.since, time - SLACK_SECONDS))
        else:
            if self._first == "latest" and not at.since:
                at = at._replace(since=min(time, self._opened_at))
            # The first message may share its second with some from before the first position.
            self._earliest = min(self._earliest, time)
            # After an outage a scheduled message is old and yet overtakes, so two must agree.
            previous, self._previous = self._previous, time
            if self._earliest < previous <= time < self._opened_at - SLACK_SECONDS:
                at = at._replace(since=max(at.since, previous))
            if line["id"] in self._recent or line["id"] in self._untaken:
                event = Event("", "")
            else:
                self._untaken.add(line["id"])
                self._heard = math.inf  # The time that the caller spends on it is no quiet.
                kept = max(0, line["expires"] - time) if line.get("expires") else at.kept
                at = at._replace(message=line["id"], kept=kept)
        yield self._at(str(at._replace(latest=max(at.latest, time))), event)

    def advance(self, taken: list[Event]) -> None:
        for event in taken:
            if event.event:
                line = event.json()
                self._recent[line["id"]] = int(line["time"])
                self._untaken.discard(line["id"])
        if taken and (since := _Position.parse(taken[-1].id).since) != self._pruned_at:
            self._recent = {id_: time for id_, time in self._recent.items() if time >= since}
            self._pruned_at = since

    def checkpoint(self) -> dict[str, Any]:
        return {"first": self._first, "recent": self._recent.copy(), "began": self._began}

    def _check_age(self, at: _Position, now: int) -> None:
        if at.latest and now - at.latest >= at.kept:
            raise ExpiredError(
                f"ntfy keeps a message for {at.kept} s, and the position is {now - at.latest} s "
                "old, so messages may be lost. To go on from now, start without the checkpoint."
            )


def _setting(request: Request, names: tuple[str, ...]) -> str | None:
    """ntfy takes each setting under several names, in a header or in the query."""
    places = (request.headers, request.query())
    return next((place[name] for place in places for name in names if place.get(name)), None)
