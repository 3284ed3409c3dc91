"""Notices a model endpoint that ignores the id of a resume, and begins a new generation.

An event can give that away in three ways: it looks like an opening, it has the id that the first
event had, or it names another generation. Some server shows each of them in mid-stream, so one
sign ends our trust in the connection, and it takes two to read it as a generation from its start.

A server whose generations have no opening may give no sign. Then something must tie the connection
to the last one, and its text must not be the generation's first words again.
"""

from __future__ import annotations

import re

from resumable._replies.generation import Generation
from resumable._replies.holdback import within_limit
from resumable.dialects.base import ANSWER, Frame
from resumable.errors import DivergedError, GapError
from resumable.strategies.base import Strategy
from resumable.strategies.seams import MIN_OVERLAP
from resumable.wire.event import SILENT, Event

_COUNTED = re.compile(r"(.*[^0-9]|)([0-9]{1,18})")
_MAX_STEP = 16
"""Room for numbered pings and for strides, but not for timestamps."""


class ResumeCheck:
    """Holds the start of one resumed connection, until it is seen to go on from the last."""

    def __init__(self, generation: Generation, strategy: Strategy) -> None:
        self.seen: list[Event] = []
        """What the connection has brought, replayed events included."""
        self.passed = False
        self._generation = generation
        self._last_id = generation.subscription.last_id
        self._size = 0
        # A GET starts no generation, and a strategy that only resumes vouches for its server.
        self._would_show_another = (
            generation.had_opening
            or generation.subscription.next.method == "GET"
            or not strategy.can_regenerate(generation.route.traits)
        )
        self._held: list[Event] = []
        self._opening = generation.opening
        self._text: str | None = None
        """The new events' answer, from the first new event on."""

    @property
    def from_start(self) -> bool:
        """What was seen is surely the start of a generation."""
        return bool(self.seen) and self._signs_of_another(self.seen[0]) >= 2

    def vet(self, events: list[Event]) -> list[Event] | None:
        """The new events that may go, or `None` if the connection does not go on from the last."""
        generation = self._generation
        for event in filter(_has_content, events):
            self._size = within_limit(self._size, Frame(event, {}))
            self.seen.append(event)
        try:
            new = list(generation.subscription.sift(events))
        except DivergedError:
            return None
        except GapError:
            # One counter may number all of a server's streams.
            if self.seen and (self._signs_of_another(self.seen[0]) or self._starts_over()):
                return None
            raise
        self._held += new
        for event in filter(_has_content, new):
            if self.passed:
                break
            if self._text is None and self._would_show_another and self._is_blank(event):
                continue  # Such as Azure's first chunk. The opening would come after it.
            if (self._text is None and not self._follows(event)) or self._repeats(event):
                return None
        if self._text and not self.passed:
            return []
        held, self._held = self._held, []
        return held

    def _signs_of_another(self, event: Event) -> int:
        """In how many ways this event looks like another generation's."""
        generation = self._generation
        frame, name, _ = generation.peek(event)
        opens = bool(frame and frame.opens and generation.has_begun)
        own_id = event.id is not None and not event.inherited
        renamed = len({name, generation.parser.generation} - {""}) > 1
        return opens + (own_id and event.id == generation.first_id) + renamed

    def _is_blank(self, event: Event) -> bool:
        """Whether this event has no content, and does not show which generation sent it."""
        frame, name, _ = self._generation.peek(event)
        content = frame and (frame.texts or frame.blocks)
        return not (content or name or self._signs_of_another(event))

    def _answer_in(self, event: Event) -> str:
        frame = self._generation.peek(event)[0]
        return frame.texts.get(ANSWER, "") if frame else ""

    def _follows(self, first: Event) -> bool:
        """Whether a verified replay, an id that counts on or a name ties this to the last one."""
        generation, opening = self._generation, self._opening
        if self._signs_of_another(first):
            return False
        # The same event under the same id twice cannot be two new generations.
        if self._would_show_another or first == generation.doubted:
            self._opening = ""
            return True
        generation.doubted = first
        if first.id != self.seen[0].id or _counts_on(self._last_id, first.id):
            # Words that may well come twice are then no reason for doubt.
            if len(opening) < MIN_OVERLAP or opening[: MIN_OVERLAP // 2] in opening[1:]:
                self._opening = ""
            return True
        return generation.peek(first)[1] == generation.parser.generation != ""

    def _repeats(self, event: Event) -> bool:
        """Add an event's text. Passes once that is not the opening, or the text has paused."""
        text = self._answer_in(event)
        paused = bool(self._text) and not text
        self._text = (self._text or "") + text
        if self._opening and self._text.startswith(self._opening):
            return True
        self.passed = paused or not self._opening or not self._opening.startswith(self._text)
        return False

    def _starts_over(self) -> bool:
        text = "".join(map(self._answer_in, self.seen))
        return bool(text and self._opening) and self._opening.startswith(text[: len(self._opening)])


def _counts_on(last: str | None, new: str | None) -> bool:
    """As `7` to `8`, or `job-a:7` to `job-a:8`. Under the same id the server has not moved."""
    before, after = _COUNTED.fullmatch(last or ""), _COUNTED.fullmatch(new or "")
    if not (before and after):
        return last == new
    return before[1] == after[1] and 0 <= int(after[2]) - int(before[2]) <= _MAX_STEP


def _has_content(event: Event) -> bool:
    return bool(event.data) and event.event not in SILENT
