"""Wikimedia's EventStreams.

An id holds each Kafka partition's last timestamp plus 1 ms, and the server goes on from the first
event that is no older. Events share timestamps and come out of order, so that loses some and
repeats others. We ask from before the newest time that was delivered, and drop what comes again.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from time import time as clock
from typing import Any, NamedTuple

from resumable._events.feeds.watch import Watch
from resumable.errors import ExpiredError, UsageError
from resumable.wire._shape import require
from resumable.wire._status import provider_error, timestamp
from resumable.wire.event import Event
from resumable.wire.messages import Head, Request

OVERLAP_MS = 2000
KEPT_MS = 7 * 24 * 3600 * 1000
"""The least time for which a stream keeps its events."""
MOST_RECENT = 5000

# `/v2/stream/` could be anyone's path, so at another host only Wikimedia's own names count.
_URL = re.compile(
    r"^https?://stream\.wikimedia\.org/v2/stream/"
    r"|^[^?]*/v2/stream/(recentchange|mediawiki\.|(page|revision)-)"
)


class _Partition(NamedTuple):
    since: int
    """The time to resume from."""
    recent: dict[str, int]
    """The time of each delivered event that would then come again, by its `meta.id`."""
    forgotten: int = -1
    """The offset up to which events have left `recent` only because it was full."""

    def plus(self, meta: dict[str, Any], time: int) -> _Partition:
        since, forgotten = max(self.since, time - OVERLAP_MS), self.forgotten
        recent = self.recent | {meta["id"]: time}
        while next(iter(recent.values())) < since:
            del recent[next(iter(recent))]
        if len(recent) > MOST_RECENT:  # A time in the far future holds all that follows it.
            recent, forgotten = {meta["id"]: max(recent.values())}, int(meta["offset"])
        return _Partition(since, recent, forgotten)


class Wikimedia(Watch):
    server = "EventStreams"
    sign = "/v2/stream/"
    parameter = "since"
    sends_lines = False
    deduplicate = "lenient"  # A new event may have the id of an old one.

    @classmethod
    def recognizes(cls, request: Request) -> bool:
        wants_ids = "json" not in request.headers.get("Accept", "")
        return request.method == "GET" and wants_ids and bool(_URL.search(request.url))

    def begin(self, saved: Mapping[str, Any]) -> None:
        saved = {"start": 0, "partitions": {}, **saved}
        self._partitions = {key: _Partition(*each) for key, each in saved["partitions"].items()}
        for since, recent, forgotten in self._partitions.values():
            require([saved["start"], since, forgotten + 1, *recent.values()], [int])
        self._start: int = saved["start"] or _milliseconds(self._query.get("since") or "0")
        """Where a partition begins that has had no event yet."""
        self._untaken: set[str] = set()
        self._may_have_expired = False

    def request_after(self, position: str | None) -> Request:
        if position is None:
            return self._request.with_query({"since": str(self._start)} if self._start else {})
        try:
            places = [self._moved_back(place) for place in json.loads(position)]
        except (ValueError, LookupError, TypeError):
            raise UsageError("An id of EventStreams is a JSON list of partitions.") from None
        return self._request.with_headers({"Last-Event-ID": json.dumps(places)})

    def accept(self, head: Head) -> None:
        now = int((timestamp(head.headers.get("Date", "")) or clock()) * 1000)
        self._start = self._start or now
        newest = max((each.since for each in self._partitions.values()), default=now)
        self._may_have_expired = now - newest > KEPT_MS

    def read_line(self, event: Event) -> Iterator[Event]:
        if event.event == "error":  # The server closes after it.
            raise provider_error(event.json(), transient=True)
        meta, key, _ = _origin(event)
        known = self._partitions.get(key)
        again = known and (meta["id"] in known.recent or meta.get("offset", 0) <= known.forgotten)
        if known and self._may_have_expired:
            if not again:
                raise ExpiredError(
                    "EventStreams no longer has the last event, so later ones may be lost too. To "
                    "go on from now, start without the checkpoint."
                )
            self._may_have_expired = False
        if not (again or meta["id"] in self._untaken):
            self._untaken.add(meta["id"])
            yield event

    def advance(self, taken: list[Event]) -> None:
        for meta, key, time in (_origin(event) for event in taken if event.event):
            self._untaken.discard(meta["id"])
            if time is not None:
                partition = self._partitions.get(key) or _Partition(time, {})
                self._partitions = self._partitions | {key: partition.plus(meta, time)}
                self._start = min(self._start, time)

    def checkpoint(self) -> dict[str, Any]:
        partitions = {key: list(each) for key, each in self._partitions.items()}
        return {"start": self._start, "partitions": partitions}

    def _moved_back(self, place: dict[str, Any]) -> dict[str, Any]:
        name = {"topic": place["topic"], "partition": place["partition"]}
        if known := self._partitions.get(_key(place)):
            return name | {"timestamp": known.since}
        # This offset means the end, which would be another place at each reconnect.
        at_the_end = place.get("offset") == -1 and self._start
        return name | {"timestamp": self._start} if at_the_end else place


def _origin(event: Event) -> tuple[dict[str, Any], str, int | None]:
    """The event's `meta`, its partition, and its time unless the id holds an exact offset."""
    meta = event.json()["meta"]
    place = {_key(each): each for each in json.loads(event.id or "")}[key := _key(meta)]
    return meta, key, int(place["timestamp"]) - 1 if "timestamp" in place else None


def _key(place: dict[str, Any]) -> str:
    return f"{place['topic']}/{place['partition']}"


def _milliseconds(since: str) -> int:
    try:
        if since.isdecimal():
            return int(since)
        time = datetime.fromisoformat(since.upper().replace("Z", "+00:00"))
    except ValueError:
        return 0  # The server takes more spellings. The first event then gives the time.
    return int(time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp() * 1000)
