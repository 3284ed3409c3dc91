"""A background job that lives under the path that it was posted to, as OpenAI's and Google's do."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import quote, urlsplit

from resumable.dialects.base import Job, Json
from resumable.wire.event import Event
from resumable.wire.messages import Request

RUNNING = ("queued", "in_progress")
_AS_JSON = {"Accept": "application/json"}


class BackgroundJob(Job):
    """A format has only to name its cursor, and to turn a result into events."""

    cursor_name: ClassVar[str]

    def __init__(self, request: Request, generation: str) -> None:
        self.request = request
        self._generation = generation

    @abstractmethod
    def events_of(self, result: Json) -> list[Event]:
        """A stream that adds up to this finished result."""

    def resume(self, cursor: Any) -> Request:
        after = {} if cursor in (None, "") else {self.cursor_name: str(cursor)}
        return self.read().with_query({"stream": "true", **after})

    def poll(self) -> Request:
        return self.read().with_headers(_AS_JSON)

    def replay(self, result: Json) -> list[Event] | None:
        return None if result["status"] in RUNNING else self.events_of(result)

    def cancel(self) -> Request:
        return replace(self._get("/cancel").with_headers(_AS_JSON), method="POST")

    def read(self) -> Request:
        """A GET of the job."""
        return self._get("")

    def _get(self, action: str) -> Request:
        url, name = urlsplit(self.request.url), quote(self._generation, safe="", errors="replace")
        path = f"{url.path.rstrip('/')}/{name}{action}"
        return self.request.as_get(url._replace(path=path).geturl())
