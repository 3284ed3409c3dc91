"""An etcd watch, through its JSON gateway.

A resume asks for the last revision again, and drops its changes. A watch from the revision after it
would be accepted even if that one was compacted, and would then silently lack its deletes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from resumable._core.feed import Feed
from resumable._events.feeds.watch import Watch
from resumable.errors import UsageError
from resumable.strategies._cursor import Cursor
from resumable.strategies.base import StreamSpec
from resumable.wire._status import TRANSIENT, provider_error
from resumable.wire.event import Event
from resumable.wire.messages import Request

_PATH = re.compile(r"/v3(alpha|beta)?/watch$")
_UNAVAILABLE = 14


def recognizes(request: Request) -> bool:
    return bool(_PATH.search(urlsplit(request.url).path)) and _creation(request) is not None


def feed(request: Request) -> Feed:
    if _creation(request) is None:
        raise UsageError('An etcd watch needs json={"create_request": {"key": BASE64}}.')
    return _Etcd.entry(
        heartbeat=lambda event: '"events"' not in event.data,
        expired=lambda event: '"compact_revision"' in event.data,
    )


class _Etcd(Watch):
    server = "etcd"
    parameter = "start_revision"
    # Only a heartbeat keeps a quiet watch ahead of compaction, and the first may take 22 minutes.
    read_timeout = 1500.0

    def __init__(self, cursor: Cursor, source: StreamSpec) -> None:
        super().__init__(cursor, source)
        self._fields = _creation(source.request) or {}
        self._first = _revision(self._fields.pop(self.parameter, 0) or 0)
        self.starts_now = not self._first
        # The parts of a split revision would share one position.
        self._fields.pop("fragment", None)

    @classmethod
    def unpositioned(cls, request: Request) -> Request:
        fields = _creation(request) or {}
        fields.pop(cls.parameter, None)
        return request.with_json({"create_request": fields})

    def request_after(self, position: str | None) -> Request:
        start = _revision(position) if position else self._first
        fields = {"progress_notify": True, **self._fields}
        fields |= {self.parameter: start} if start else {}
        return self._request.with_json({"create_request": fields})

    def read_line(self, event: Event) -> Iterator[Event]:
        line = event.json()
        if error := line.get("error"):
            passing = error.get("grpc_code", error.get("code")) == _UNAVAILABLE
            raise provider_error(error, transient=passing or error.get("http_code") in TRANSIENT)
        result, reached = line["result"], int(self._position or 0)
        if changes := result.get("events"):
            new = [change for change in changes if int(change["kv"]["mod_revision"]) > reached]
            if len(new) < len(changes):
                result["events"] = new
                event = Event(json.dumps(line, separators=(",", ":")))
            if new:
                yield self._at(str(new[-1]["kv"]["mod_revision"]), event)
        elif int(result.get("compact_revision", 0)):
            yield event
        elif result.get("canceled"):
            reason = result.get("cancel_reason") or "The watch was canceled."
            raise provider_error({"message": reason}, transient=False)
        # A greeting names the newest revision, though a backlog may still lie before it.
        elif self.lacks_position or not result.get("created"):
            revision = int(result["header"]["revision"])
            if revision > reached and revision >= self._first - 1:
                yield self._at(str(revision), event)


def _creation(request: Request) -> dict[str, Any] | None:
    """The fields of the watch. The gateway also takes their names in camel case."""
    try:
        body = request.json()
        fields = body["create_request"] if "create_request" in body else body["createRequest"]
        return {re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in fields.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _revision(value: object) -> int:
    if not re.fullmatch("[0-9]{1,19}", str(value)):
        raise UsageError(f"An etcd revision is a whole number, not {value!r}.")
    return int(str(value))
