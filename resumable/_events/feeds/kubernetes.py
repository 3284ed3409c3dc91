"""A Kubernetes watch.

With no version to start from, a watch first sends every object, in an order in which no version is
a position. So we list the objects ourselves, and watch from the list's version. During the listing
a position is `VERSION/NAMESPACE/NAME#SUM`, and a rerun lists that same version again, up to that
name. Not every server lists by name, so the sum of the names' checksums must then be the same.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit
from zlib import crc32

from resumable._events.feeds.watch import Watch, is_true
from resumable.errors import ExpiredError, LimitError, StreamError
from resumable.wire._status import provider_error
from resumable.wire.event import Event
from resumable.wire.messages import Request

PAGE = 100
"""Objects in one page of a listing, unless that makes an answer too large."""

# Many APIs live under /api/v1, so there only the names of Kubernetes' own resources count.
_PATH = re.compile(
    r"""/(
        apis/[a-z0-9.-]+/v\d+((alpha|beta)\d+)?/(namespaces/[^/]+/)?[a-z0-9]+
      | api/v1/(namespaces/[^/]+/)?(
            configmaps|endpoints|events|limitranges|namespaces|nodes|persistentvolume(claim)?s
          | pods|podtemplates|replicationcontrollers|resourcequotas|secrets|service(account)?s
        )
    )/?$""",
    re.VERBOSE,
)
_START = dict.fromkeys(("resourceVersion", "resourceVersionMatch", "sendInitialEvents"))
_ONLY_FOR_A_WATCH = dict.fromkeys(("watch", "allowWatchBookmarks", "timeoutSeconds"))


class Kubernetes(Watch):
    server = "Kubernetes"
    sign = "/api"
    parameter = "resourceVersion"

    @classmethod
    def recognizes(cls, request: Request) -> bool:
        watches = request.method == "GET" and is_true(request.query().get("watch"))
        return watches and bool(_PATH.search(urlsplit(request.url).path))

    @staticmethod
    def is_heartbeat(event: Event) -> bool:
        return '"BOOKMARK"' in event.data and event.json()["type"] == "BOOKMARK"

    @staticmethod
    def is_expiry(event: Event) -> bool:
        return '"ERROR"' in event.data and event.json()["type"] == "ERROR"

    def begin(self, saved: Mapping[str, Any]) -> None:
        initial = self._query.get("sendInitialEvents")
        self._first = self._query.get(self.parameter, "")
        self.starts_now = self._first in ("", "0") or is_true(initial)
        self._wants_objects = initial is None or is_true(initial)
        self._next_page: str | None = None
        self._page_size = PAGE
        self._skips_to = ""
        """The last object that an earlier listing delivered, until this one has come to it."""
        self._sum = 0

    def mends(self, error: StreamError) -> bool:
        if not (self.preparing and isinstance(error, LimitError) and self._page_size > 1):
            return False
        self._page_size //= 4
        return True

    def request_after(self, position: str | None) -> Request:
        version, _, listed = (position or "").partition("/")
        self.preparing = bool(listed or self._next_page) or self.lacks_position
        if not self._next_page:
            self._skips_to, self._sum = listed.removesuffix("/"), 0
        request = self._request.with_query(_START)
        if not self.preparing:
            watch = {"watch": "1", "allowWatchBookmarks": "true"}
            return request.with_query({**watch, self.parameter: version or self._first})
        page: dict[str, str | None] = {"limit": str(self._page_size if self._wants_objects else 1)}
        if self._next_page:
            page["continue"] = self._next_page
        elif version:
            page |= {self.parameter: version, "resourceVersionMatch": "Exact"}
        return request.with_query(_ONLY_FOR_A_WATCH | page)

    def read_line(self, event: Event) -> Iterator[Event]:
        line = event.json()
        if self.preparing:
            yield from self._read_page(line)
        elif line["type"] != "ERROR":
            yield self._at(line["object"]["metadata"]["resourceVersion"], event)
        elif line["object"].get("code") == 410:
            yield event
        else:
            raise provider_error(line["object"])

    def _read_page(self, page: dict[str, Any]) -> Iterator[Event]:
        version = (self._position or "").partition("/")[0] or page["metadata"]["resourceVersion"]
        objects = (page["items"] or []) if self._wants_objects else []
        # A watch names each object's kind, and a list only its own.
        kind = {"kind": page.get("kind", "").removesuffix("List")}
        kind["apiVersion"] = page.get("apiVersion")
        if objects and self._position is None:
            # A rerun that listed anew would not show that one of the first objects was deleted.
            yield self._at(f"{version}//", Event("", ""))
        for item in sorted(objects, key=_key):
            self._sum += crc32(ascii(key := _key(item)).encode())
            place = f"{key}#{self._sum:x}"
            if not self._skips_to:
                line = json.dumps({"type": "ADDED", "object": kind | item}, separators=(",", ":"))
                yield self._at(f"{version}/{place}", Event(line))
            elif self._skips_to in (place, key):  # A stored position may have no sum.
                self._skips_to = ""
        self._next_page = page["metadata"].get("continue") if self._wants_objects else None
        if not self._next_page and self._skips_to:
            raise ExpiredError(
                "The server lists other objects than before, or in another order, so the listing "
                "cannot go on where it stopped. Start again without the checkpoint."
            )
        if not self._next_page:
            yield self._at(version, Event("", ""))


def _key(item: dict[str, Any]) -> str:
    return f"{item['metadata'].get('namespace', '')}/{item['metadata']['name']}"
