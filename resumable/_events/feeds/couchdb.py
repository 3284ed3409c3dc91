"""CouchDB's `_changes`, as lines or as SSE.

`since=now` would mean another moment at each reconnect, so we first ask which sequence that is.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from resumable._core.feed import Until
from resumable._events.feeds.watch import Watch, is_true
from resumable.errors import UsageError
from resumable.wire._status import provider_error
from resumable.wire.event import Event
from resumable.wire.messages import Request

_STREAMS = ("continuous", "live", "eventsource")


class CouchDB(Watch):
    server = "CouchDB"
    sign = "/_changes"
    parameter = "since"

    @classmethod
    def recognizes(cls, request: Request) -> bool:
        query, path = request.query(), urlsplit(request.url).path
        in_order = not is_true(query.get("descending"))
        return path.rstrip("/").endswith("/_changes") and query.get("feed") in _STREAMS and in_order

    @classmethod
    def end_of(cls, request: Request) -> Until:
        if is_true(request.query().get("descending")):
            raise UsageError("CouchDB cannot resume a feed with descending=true.")
        return Until.FOREVER

    @staticmethod
    def is_heartbeat(event: Event) -> bool:
        return '"last_seq"' in event.data and "last_seq" in event.json()

    def begin(self, saved: Mapping[str, Any]) -> None:
        self.starts_now = self._query.get(self.parameter) == "now"
        limit = self._query.get("limit", "")
        self._rows_left = int(limit) if limit.isdecimal() else None

    def request_after(self, position: str | None) -> Request:
        self.preparing = self.lacks_position
        if self.preparing:
            return self._request.with_query(dict.fromkeys(("feed", "heartbeat", "limit")))
        # A row without a sequence could come again with one, and would then pass for new.
        changes: dict[str, str | None] = {"seq_interval": None}
        if self._query.get("feed") not in _STREAMS:
            changes["feed"] = "continuous"
        if position:
            changes[self.parameter] = position.strip('"')  # An SSE id is in quotes.
        if self._rows_left is not None:
            changes["limit"] = str(self._rows_left)
        return self._request.with_query(changes)

    def read_line(self, event: Event) -> Iterator[Event]:
        line = event.json()
        if "error" in line:
            raise provider_error({"type": line["error"], "message": line.get("reason")})
        if self.preparing:
            yield self._at(str(line["last_seq"]), Event("", ""))
        elif "last_seq" in line:
            self.over = self._rows_left is not None
            yield self._at(str(line["last_seq"]), event)
        else:
            if self._rows_left is not None:
                self._rows_left -= 1
                self.over = self._rows_left <= 0
            seq = event.id if event.id and not event.inherited else line["seq"]
            yield self._at(str(seq) if seq else None, event)
