"""An etcd watch, through its JSON gateway.

A resume asks for the last revision again, and drops its changes. A watch from the revision after it
would be accepted even if that one was compacted, and would then silently lack its deletes.

A backlog is asked for in fragments, since it could be too large for one line. A fragment may end
inside a revision, whose changes then wait for the next.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from resumable._core.feed import Until
from resumable._events.feeds.watch import Watch
from resumable.errors import ExpiredError, LimitError, UsageError
from resumable.wire._status import TRANSIENT, provider_error
from resumable.wire.decoder import MAX_EVENT_BYTES
from resumable.wire.event import Event
from resumable.wire.messages import Head, Request

_PATH = re.compile(r"/v3(alpha|beta)?/watch$")
_UNAVAILABLE = 14
_BAD_TOKEN = re.compile("Unauthenticated|PermissionDenied|auth token|permission denied")
"""etcd 3.4 calls an expired token a lack of permission."""
_TRIES_BEHIND = 5
"""A member that lags may be behind the position for a while. A restored cluster stays so."""


class Etcd(Watch):
    server = "etcd"
    sign = "/watch"
    parameter = "start_revision"
    # Only a heartbeat keeps a quiet watch ahead of compaction, and the first may take 22 minutes.
    read_timeout = 1500.0

    @classmethod
    def recognizes(cls, request: Request) -> bool:
        return bool(_PATH.search(urlsplit(request.url).path)) and _creation(request) is not None

    @classmethod
    def end_of(cls, request: Request) -> Until:
        if _creation(request) is None:
            raise UsageError('An etcd watch needs json={"create_request": {"key": BASE64}}.')
        return Until.FOREVER

    @staticmethod
    def is_heartbeat(event: Event) -> bool:
        return '"events"' not in event.data

    @staticmethod
    def is_expiry(event: Event) -> bool:
        return '"compact_revision"' in event.data

    def begin(self, saved: Mapping[str, Any]) -> None:
        self._fields = _creation(self._request) or {}
        self._first = _revision(self._fields.pop(self.parameter, 0) or 0)
        self.starts_now = not self._first
        self._fields["fragment"] = True
        self._split: list[Any] = []
        """The changes of the revision in which the last fragment ended."""
        self._split_size = self._tries_behind = 0
        self._was_refused = False

    def accept(self, head: Head) -> None:
        self._split, self._split_size = [], 0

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
        if result.get("events"):
            if new := self._whole_revisions(result, reached, len(event.data)):
                if new != result["events"] or "fragment" in result:
                    result = {key: value for key, value in result.items() if key != "fragment"}
                    line["result"] = result | {"events": new}
                    event = Event(json.dumps(line, separators=(",", ":")))
                yield self._at(str(_revision_of(new[-1])), event)
        elif int(result.get("compact_revision", 0)):
            yield event
        elif result.get("canceled"):
            reason = result.get("cancel_reason") or "The watch was canceled."
            # One more try lets a function for `headers` give a new token.
            again = bool(_BAD_TOKEN.search(reason)) and not self._was_refused
            self._was_refused = True
            raise provider_error({"message": reason}, transient=again)
        elif result.get("created") and not self.lacks_position:
            # A greeting names the newest revision, though a backlog may still lie before it.
            self._check_greeting(int(result["header"]["revision"]), reached)
        elif not self._split:
            self._was_refused, revision = False, int(result["header"]["revision"])
            if revision > reached and revision >= self._first - 1:
                yield self._at(str(revision), event)

    def _whole_revisions(self, result: dict[str, Any], reached: int, size: int) -> list[Any]:
        """The new changes of the revisions that this line completes."""
        new = self._split + [each for each in result["events"] if _revision_of(each) > reached]
        whole = new
        if new and result.get("fragment"):
            whole = [each for each in new if _revision_of(each) < _revision_of(new[-1])]
        self._split = new[len(whole) :]
        self._split_size = 0 if whole or not new else self._split_size + size
        if self._split_size > MAX_EVENT_BYTES:
            raise LimitError(f"One revision is larger than the limit of {MAX_EVENT_BYTES:,} bytes.")
        return whole

    def _check_greeting(self, newest: int, reached: int) -> None:
        self._was_refused = False
        self._tries_behind = self._tries_behind + 1 if newest < reached else 0
        problem = f"etcd is at revision {newest}, and the position is {reached}."
        if self._tries_behind >= _TRIES_BEHIND:
            raise ExpiredError(f"{problem} If it was restored, start again without the checkpoint.")
        if self._tries_behind:
            raise provider_error({"message": problem}, transient=True)


def _revision_of(change: dict[str, Any]) -> int:
    return int(change["kv"]["mod_revision"])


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
