"""Whether a feed that was closed tidily, with no end marker, is over. A proxy closes that way too.

The server is asked for more. But one that ignores `Last-Event-ID` starts another stream, so
it is asked from one id earlier, and new events count only if they come after our last one.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from resumable.errors import (
    ContentTypeError,
    GapError,
    HTTPStatusError,
    NotResumableError,
    StreamError,
)
from resumable.wire.event import SILENT, Event

RECENT = 16
"""How many events with no id may stand between two that have one."""

_LAST_WORD = re.compile(r"\[?(end|done|eof|close[d]?|complete[d]?|finish(ed)?|stop|bye)\]?", re.I)


@dataclass
class Trail:
    """The last events that the caller was given."""

    last: Event | None = None
    anchor: Event | None = None
    """The last one that had an id of its own."""
    earlier_id: str | None = None
    """The id before the anchor's."""
    ids_in_response: int = 0

    def note(self, delivered: list[Event]) -> None:
        for event in delivered[-RECENT:]:
            if event.event not in SILENT:
                self.last = event
            if has_id(event):
                if self.anchor and self.anchor.id != event.id:
                    self.earlier_id = self.anchor.id
                self.anchor = event
                self.ids_in_response += 1

    @property
    def may_go_on(self) -> bool:
        """Whether there is an id to ask after, and the last event does not sound final."""
        return bool(self.anchor and self.last and not is_last_word(self.last))


@dataclass
class Question:
    """A request that only asks whether the feed has more, and what has come of it so far."""

    trail: Trail
    overlaps: bool = False
    """It asks from the earlier id, so that the same stream shows itself by the anchor."""
    begun: bytes = b""
    """The lines of an unfinished event that the caller was given before the asking."""
    one_a_response: bool = False
    """The server may send one event a response, so that an overlap leaves no room for more."""
    opened: bool = False
    """The server has answered with a stream."""
    met: bool = False
    """The anchor has come again."""
    waiting: list[tuple[list[Event], bytes]] = field(default_factory=list)
    """What has come, such as a greeting, before an id that answers the question."""

    def see(self, events: list[Event], *, by_cursor: bool) -> None:
        """Look at events before their repeats are dropped, and before a cursor gives them ids."""
        if (anchor := self.trail.anchor) and not self.begun:
            alike = [e for e in events if (e.data, e.event) == (anchor.data, anchor.event)]
            if anchor in alike or (by_cursor and alike):
                self.met, self.waiting = True, []

    def goes_on_with(self, event: Event) -> bool:
        """Whether this new event is of the stream that was closed."""
        if not has_id(event):
            return event.event not in SILENT and is_last_word(event)
        anchor = self.trail.anchor
        follows = (self.met or not self.overlaps) and anchor is not None and event.id != anchor.id
        return follows or is_last_word(event)

    def is_denied_by(self, error: StreamError, *, mid_event: bool) -> bool:
        """Whether this failure is the server's own word that it has no more. An outage is not."""
        if getattr(error, "timed_out", False):
            return self.opened and not mid_event
        refusal = isinstance(error, HTTPStatusError | ContentTypeError | NotResumableError)
        return refusal and not (error.transient or isinstance(error, GapError))


def has_id(event: Event) -> bool:
    """Whether this is more than a heartbeat, and has an id of its own."""
    return event.event not in SILENT and bool(event.id) and not event.inherited


def is_last_word(event: Event) -> bool:
    """Whether the event's name or data is a word with which servers end a feed."""
    return bool(_LAST_WORD.fullmatch(event.event) or _LAST_WORD.fullmatch(event.data))
