"""A background job that lives under the path that it was posted to, as OpenAI's and Google's do."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urlsplit

from resumable.dialects.base import Job, Json
from resumable.wire.event import Event
from resumable.wire.messages import Request

RUNNING = ("queued", "in_progress")
_AS_JSON = {"Accept": "application/json"}


@dataclass
class BackgroundJob(Job):
    """A format has only to name its cursor, and to turn a result into events."""

    request: Request
    generation: str
    cursor_name: str
    events_of: Callable[[Json], Iterable[Event]]
    """Gives a stream that adds up to a finished result."""
    query: str = ""
    """What each reading of the job has to ask for."""

    def resume(self, cursor: Any) -> Request:
        after = {} if cursor in (None, "") else {self.cursor_name: str(cursor)}
        return self._get("", self.query).with_query({"stream": "true", **after})

    def poll(self) -> Request:
        return self._get("", self.query).with_headers(_AS_JSON)

    def replay(self, result: Json) -> list[Event] | None:
        return None if result["status"] in RUNNING else list(self.events_of(result))

    def cancel(self) -> Request:
        return replace(self._get("/cancel").with_headers(_AS_JSON), method="POST")

    def _get(self, action: str, query: str = "") -> Request:
        url, name = urlsplit(self.request.url), quote(self.generation, safe="", errors="replace")
        path = f"{url.path.rstrip('/')}/{name}{action}"
        query = "&".join(filter(None, [url.query, query]))
        return self.request.as_get(url._replace(path=path, query=query).geturl())
