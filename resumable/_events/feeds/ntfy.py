"""A subscription to ntfy, as lines or as SSE.

ntfy never says that a position has expired: for an id that it has pruned, it sends all that it
still has. So a position is `ID@TIME+SECONDS`: the last message, the server's time up to which all
has arrived, and how long it keeps a message. A greeting later than their sum means expiry.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from resumable._core.feed import Feed, Until
from resumable._events.feeds.watch import Watch, is_true, query_of
from resumable.errors import ExpiredError
from resumable.strategies._cursor import Cursor
from resumable.strategies.base import StreamSpec
from resumable.wire.event import Event
from resumable.wire.messages import Request

DEFAULT_CACHE_SECONDS = 12 * 3600

_POSITION = re.compile(r"(.*?)(?:@([0-9]{1,18})\+([0-9]{1,18}))?", re.DOTALL)
_SINCE, _POLL = ("since", "si", "x-since"), ("poll", "po", "x-poll")


def recognizes(request: Request) -> bool:
    return False  # `/TOPIC/json` could be anyone's path.


def feed(request: Request) -> Feed:
    return _Ntfy.entry(
        heartbeat=lambda event: event.json()["event"] in ("open", "keepalive"),
        until=Until.EOF if is_true(_setting(request, _POLL)) else Until.FOREVER,
    )


class _Ntfy(Watch):
    server = "ntfy"
    parameter = "since"

    def __init__(self, cursor: Cursor, source: StreamSpec) -> None:
        super().__init__(cursor, source)
        polls = is_true(_setting(source.request, _POLL))
        self.starts_now = not polls and _setting(source.request, _SINCE) in (None, "none")

    @classmethod
    def unpositioned(cls, request: Request) -> Request:
        return request.with_query(dict.fromkeys(_SINCE)).with_headers(dict.fromkeys(_SINCE))

    def request_after(self, position: str | None) -> Request:
        if position is None:
            return self._request
        message, time, _ = _parts(position)
        return self.unpositioned(self._request).with_query({"since": message or str(time)})

    def read_line(self, event: Event) -> Iterator[Event]:
        line = event.json()
        message, time, kept = _parts(self._position or "")
        if line["event"] == "open":
            if time and line["time"] - time > kept:
                raise ExpiredError(
                    f"ntfy keeps a message for {kept} s, and the position is "
                    f"{line['time'] - time} s old, so messages may be lost. To go on from now, "
                    "start without the checkpoint."
                )
            if not self.lacks_position:
                return  # A backlog may follow, so its time is no position.
        elif line.get("expires"):  # ntfy knows no id of a message that it does not keep.
            message, kept = line["id"], max(0, line["expires"] - line["time"])
        yield self._at(f"{message}@{max(time, line['time'])}+{kept}", event)


def _parts(position: str) -> tuple[str, int, int]:
    """A bare id, as `resume_from` may give, has no time."""
    match = _POSITION.fullmatch(position)
    assert match
    return match[1], int(match[2] or 0), int(match[3] or DEFAULT_CACHE_SECONDS)


def _setting(request: Request, names: tuple[str, ...]) -> str | None:
    """ntfy takes each setting under several names, in a header or in the query."""
    places = (request.headers, query_of(request))
    return next((place[name] for place in places for name in names if place.get(name)), None)
