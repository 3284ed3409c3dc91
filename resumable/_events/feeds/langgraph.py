"""A run of a LangGraph server.

Its stream has no end marker, and a replay lacks the run's error. So at each tidy close we ask for
the run's status. If the run is over, we ask for the rest until no more comes, since it may have
been a proxy that closed. A replay that has expired is merely empty, so a resume asks for the last
event again. Where a replay meets the live events, the server may send some twice. Its ids
count milliseconds, so anywhere else two equal events under one id are both real.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from resumable._core.feed import Until
from resumable._events.feeds.watch import Watch
from resumable.errors import NotResumableError, ProviderError, TransportError, UsageError
from resumable.strategies.base import Cut
from resumable.wire._status import provider_error, quote
from resumable.wire.event import Event
from resumable.wire.messages import Head, Request

_RUN = re.compile(r"/runs/([\w-]+)")
_PATH = re.compile(r"(.*?(/threads/[^/]+)?/runs)(?:/([\w-]+))?/stream/?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FROM_THE_START = "-1"
_MOST_RECENT = 256


class LangGraph(Watch):
    server = "LangGraph"
    sign = "/runs"
    parameter = ""
    sends_lines = needs_id = False

    @classmethod
    def recognizes(cls, request: Request) -> bool:
        if not (path := _PATH.fullmatch(urlsplit(request.url).path)):
            return False
        if request.method == "GET":
            return bool(path[2] and _UUID.fullmatch(path[3] or ""))
        return not path[3] and b'"assistant_id"' in (request.body or b"")

    @classmethod
    def end_of(cls, request: Request) -> Until:
        if not _PATH.fullmatch(urlsplit(request.url).path):
            raise UsageError("A LangGraph run's path ends in /runs/stream or /runs/ID/stream.")
        return Until.EOF

    def begin(self, saved: Mapping[str, Any]) -> None:
        path = _PATH.fullmatch(urlsplit(self._request.url).path)
        assert path
        self._runs, self._has_thread = path[1], bool(path[2])
        self._run = path[3] or _run_in(saved.get("location"))
        self.over = bool(saved.get("over"))
        self._status: str | None = None
        """How the run has ended, once that is known."""
        self._error: Any = None
        self._asks_after = _FROM_THE_START if _is_resumable(self._request) else None
        self._brought_events = False
        self._recent: deque[tuple[str, int]] = deque(maxlen=_MOST_RECENT)
        """The ids and hashes of this response's last events."""
        self._overlap_due = self._in_overlap = False

    def request_after(self, position: str | None) -> Request:
        return self._request

    def accept(self, head: Head) -> None:
        self._run = self._run or _run_in(head.headers.get("Content-Location"))
        self._run = self._run or _run_in(head.headers.get("Location"))
        self._brought_events = False
        self._recent.clear()
        self._overlap_due, self._in_overlap = "Last-Event-ID" in head.request.headers, False

    def read_line(self, event: Event) -> Iterator[Event]:
        if self.preparing:
            if (status := event.json()["status"]) in ("pending", "running"):
                self.preparing = False
                raise TransportError(f"The stream was closed while its run was {status}.")
            self._status = str(status)
        elif event.event != "end":  # Older servers send this, even after a failure.
            if event.id is not None and not event.inherited:
                if self._came_twice((event.id, hash(event))):
                    return
                self._brought_events = True
            self._asks_after, self.inclusive = event.id, False
            self._error = event.json() if event.event == "error" else self._error
            yield event

    def follow_up(self, *, answered: bool) -> Request | None:
        if self._error is not None:
            raise provider_error(self._error, transient=False)
        if self._has_thread and self._run and not self._status:
            if self.preparing:
                raise TransportError("The answer about the run's status was empty.")
            self.preparing = True
            return self._at_run("")
        if self._asks_after and self._status and (self.preparing or self._brought_events):
            self.preparing = False
            return self._join()
        if self._status not in (None, "success"):
            problem = f"The run has ended with the status {quote(self._status)}."
            raise ProviderError(problem, error={"status": self._status})
        self.over = True
        return None

    def next_request(self, cut: Cut) -> Request:
        self.name = "LastEventId"
        if self.over:
            raise NotResumableError("The run has ended.")
        if self.preparing and not self._status:
            return self._at_run("")
        self.preparing = False
        if cut.last_id is None and not cut.delivered and self._request.method == "GET":
            return self._request
        kept = cut.last_id or (not cut.delivered and _is_resumable(self._request))
        if not (self._run and kept):
            raise NotResumableError(
                f"Cut after {cut.events} of a run that cannot be joined again, and a second "
                'request would start another. A run needs "stream_resumable": true.'
            )
        # A stream that joined its run late has no id before its first.
        self.inclusive = bool(cut.earlier_id) or self._request.method != "GET"
        self._asks_after = (cut.earlier_id or _FROM_THE_START) if self.inclusive else cut.last_id
        return self._join()

    def checkpoint(self) -> dict[str, Any]:
        return {"location": self._run and f"/runs/{self._run}", "over": self.over}

    def _came_twice(self, mark: tuple[str, int]) -> bool:
        """Whether this event is of the overlap. An id that goes back is a sure sign of that."""
        goes_back = mark[0] != self._asks_after
        if (self._overlap_due or goes_back) and mark in self._recent:
            self._recent.remove(mark)
            self._overlap_due = self._in_overlap = True
            return True
        self._recent.append(mark)
        if self._in_overlap:
            self._overlap_due = self._in_overlap = False
        return False

    def _join(self) -> Request:
        return self._at_run("/stream").with_headers({"Last-Event-ID": self._asks_after})

    def _at_run(self, rest: str) -> Request:
        """The server's own `Location` would lack the prefix that a proxy adds."""
        url = urlsplit(self._request.url)._replace(path=f"{self._runs}/{self._run}{rest}")
        request = self._request.as_get(url.geturl())
        return request if rest else request.with_headers({"Accept": "application/json"})


def _run_in(location: str | None) -> str | None:
    return next(reversed(_RUN.findall(location or "")), None)


def _is_resumable(request: Request) -> bool:
    return bool(re.search(rb'"stream_resumable"\s*:\s*true', request.body or b""))
