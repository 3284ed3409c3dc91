"""Writes a reply's frames as one valid stream of the provider's own events."""

from __future__ import annotations

from resumable._replies.holdback import FRAME_COST
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects._parser import TextRun
from resumable.dialects.base import ANSWER, Dialect, Frame, Splicer
from resumable.errors import LimitError
from resumable.wire.event import Event

MAX_KEPT_BYTES = 256 * 1024 * 1024
"""The events that were written are kept, since a splicer has to go on from them."""


class EventWriter:
    """Passes events on as they are until a seam, and through the dialect's splicer after it."""

    def __init__(self, dialect: Dialect) -> None:
        self.answered = 0
        """The characters of the answer that were written."""
        self._dialect = dialect
        self._written: list[Event] = []
        self._splicer: Splicer | None = None
        self._joins = False
        self._size = 0

    def write(self, frame: Frame) -> list[Event]:
        """The events that stand for this frame."""
        self._joins = self._joins or frame.joins
        if frame.opaque:
            return [frame.event]
        if type(frame) is not TextRun:
            events = self._splice(frame) if self._joins or self._splicer else [frame.event]
        elif self._splicer:
            events = [event for one in frame.frames() for event in self._splice(one)]
        else:
            events = frame.events
        self._written += events
        self._size += (len(frame.event.data) + FRAME_COST // 2) * len(events)
        if self._size > MAX_KEPT_BYTES:
            raise LimitError(f"The reply's events pass {MAX_KEPT_BYTES:,} bytes.")
        self.answered += len(frame.texts.get(ANSWER, ""))
        return events

    def _splice(self, frame: Frame) -> list[Event]:
        try:
            if self._joins or not self._splicer:
                self._splicer, self._joins = self._dialect.splicer(self._written), False
                frame.follow_seam(frame.skipped)
            return self._splicer.rewrite(frame)
        except MALFORMED as error:
            raise malformed(self._dialect, frame.event.data) from error
