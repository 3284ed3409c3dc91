"""How a stream of events is described: its end, its cursor, and the lines that are not data."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from resumable.errors import UsageError
from resumable.strategies.base import Strategy
from resumable.wire.event import Event


class Until(enum.Enum):
    """Values for `until=`, for a stream that has no end marker.

    With `EOF`, the stream ends when the server ends the body tidily. `FOREVER` is for a live feed:
    only a 204 ends it, and outages of any length are waited out.

    Example:
        resumable.events(url, until=resumable.Until.FOREVER)
    """

    EOF = "eof"
    FOREVER = "forever"


End = Until | str | Callable[[Event], object] | None
Test = Callable[[Event], object]


def is_end(until: End, event: Event) -> bool:
    """Whether this event is the marker that `until` describes."""
    if callable(until):
        return bool(event.event and until(event))
    if until is None:
        return event.event == "end" or event.data == "[DONE]"
    return event.event == until


@dataclass(frozen=True)
class Feed:
    """Describes a change feed, for `feed=`. An option of the call wins over the same one here.

    Args:
        cursor: How to ask for what follows a position, usually a `Cursor`.
        heartbeat: A function that is true for a greeting or heartbeat, which is not yielded.
        expired: A function that is true for the notice that a position has expired.
        framing: `"sse"` or `"ndjson"`. By default, the response's content type decides.
        until: Where the feed ends. By default it never does, and a tidy close is a cut.

    Raises:
        UsageError: If `cursor` is not a strategy.

    Example:
        orders = resumable.Feed(
            resumable.Cursor(position="seq", query="after"),
            heartbeat=lambda event: event.json()["type"] == "tick",
            expired=lambda event: event.json()["type"] == "too_old",
        )
        resumable.events(url, feed=orders)
    """

    cursor: Strategy
    heartbeat: Test | None = None
    expired: Test | None = None
    framing: Literal["sse", "ndjson"] | None = None
    until: End = Until.FOREVER

    def __post_init__(self) -> None:
        if not isinstance(self.cursor, Strategy):
            raise UsageError("A Feed's cursor is a strategy object, such as Cursor(...).")
