"""Writes a reply's frames as one valid stream of the provider's own events.

The first generation's events pass as they are. Those of a later one, or of another server's, go
through up to three steps: the dialect's unsigner, its splicer, and a correction of the counts.
The frames of a translated fallback are first transcribed into the caller's format.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from msgspec.structs import replace

from resumable._replies.holdback import FRAME_COST
from resumable._replies.state import ReplyState
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects._parser import Origin, TextRun
from resumable.dialects._translation.base import Transcriber, TranslatedParser
from resumable.dialects._usage import recounted
from resumable.dialects.base import ANSWER, Frame, Splicer, Unsigner
from resumable.errors import LimitError
from resumable.wire.event import Event

HEARTBEAT_SECONDS = 5.0
"""The silence after which a forwarded stream gets an empty event, if there is work behind it."""
MAX_KEPT_BYTES = 256 * 1024 * 1024
"""The events that were written are kept, since a splicer has to go on from them."""


class EventWriter:
    """Turns the frames that the hold-back buffer has released into events."""

    def __init__(self, state: ReplyState) -> None:
        self.answered = 0
        """The characters of the answer that were written."""
        self._state = state
        self._dialect = state.routes[0].dialect
        self._written: list[Event] = []
        self._splicer: Splicer | None = None
        self._unsigner: Unsigner | None = None
        self._transcriber: Transcriber | None = None
        self._track: str | None = None
        """That of the latest text that was written."""
        self._has_begun = self._joins = False
        self._size = 0
        self._uncounted = 0
        """The output tokens that were written, and that the current generation will not count."""
        self._first: Event | None = None
        """The first event of the generation that heartbeats speak for."""

    @property
    def renamed(self) -> Mapping[str, str]:
        """The ids that were written, and that the next turn must not have. See `Splicer`."""
        return self._splicer.renamed if self._splicer else {}

    def write(self, frame: Frame) -> list[Event]:
        """The events that stand for this frame."""
        if frame.joins or not self._has_begun:
            if frame.origin and (frame.joins or not frame.opaque):
                self._meet(frame, frame.origin)
            if self._written and frame.event is self._written[0]:
                return []  # It went ahead, as a heartbeat.
        if not (parser := frame.translator):
            return self._add(frame)
        assert isinstance(parser, TranslatedParser)
        if not self._transcriber or self._transcriber.parser is not parser:
            self._transcriber = parser.transcriber(opened=bool(self._written), goes_on=self._track)
        return [event for own in self._transcriber.write(frame) for event in self._add(own)]

    def ending(self) -> list[Event]:
        """The events that are still missing once the reply is whole."""
        if self._transcriber and self._state.current.route.translated:
            return [event for own in self._transcriber.finish() for event in self._add(own)]
        return [self._dialect.ending] if self._state.needs_marker and self._dialect.ending else []

    def heartbeat(self, silent_since: float) -> list[Event]:
        """An empty event, if one is due and the format has one."""
        if not self._written:
            current = self._state.current
            self._first = current.first_event or self._first
            if current.first_event and isinstance(current.parser, TranslatedParser):
                self._first = current.parser.transcriber().open()[0]
        first = self._written[0] if self._written else self._first
        if not first or time.monotonic() - silent_since < HEARTBEAT_SECONDS:
            return []
        try:
            event = self._dialect.heartbeat(first, self._written[-1] if self._written else None)
        except MALFORMED:
            return []
        if event and not self._written:  # The caller now knows the stream by this one's id.
            self._written.append(event)
            return [event]
        return [replace(event, id=None)] if event else []

    def _add(self, frame: Frame) -> list[Event]:
        if frame.opaque:
            return [frame.event]
        if self._joins or self._splicer or self._unsigner:
            frames = frame.frames() if type(frame) is TextRun else (frame,)
            events = [event for one in frames for event in self._rewrite(one)]
        else:
            events = frame.events if type(frame) is TextRun else [frame.event]
        self._written += events
        self._size += (len(frame.event.data) + FRAME_COST // 2) * len(events)
        if self._size > MAX_KEPT_BYTES:
            raise LimitError(f"The reply's events pass {MAX_KEPT_BYTES:,} bytes.")
        for track in frame.texts:
            self._track = track
            if track == ANSWER:
                self.answered += len(frame.texts[ANSWER])
        return events

    def _meet(self, frame: Frame, origin: Origin) -> None:
        """From this frame on, another generation is written."""
        home = self._state.routes[0]
        # If a heartbeat has opened the stream for a generation that was replaced, that is a seam.
        self._joins = frame.joins or bool(self._written and frame.event is not self._first)
        self._has_begun = True
        unpaired = frame.joins and self._dialect.pairs_items and not origin.is_replay
        altered = origin.form or unpaired or not origin.shares_signatures
        self._unsigner = (
            self._dialect.unsigner(home.body) if altered and not frame.translator else None
        )
        # A generation counts the text that it repeats, unless that is the echo of a prefill.
        repeated = 0 if origin.form == "prefill" else frame.skipped
        share = max(0.0, 1 - repeated / self.answered) if self.answered else 0
        self._uncounted = math.ceil(self._state.tokens_before_seam * share)

    def _rewrite(self, frame: Frame) -> list[Event]:
        try:
            if self._unsigner:
                if not self._unsigner.keeps(frame, data := frame.event.json()):
                    return []
                frame.restate(data)
            if self._joins:
                self._splicer, self._joins = self._dialect.splicer(self._written), False
                frame.follow_seam(frame.skipped)
            events = self._splicer.rewrite(frame) if self._splicer else [frame.event]
            return [recounted(e, self._uncounted) for e in events] if self._uncounted else events
        except MALFORMED as error:
            raise malformed(self._dialect, frame.event.data) from error
