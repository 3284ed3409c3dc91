"""Notices a generation that a server has begun unasked.

A proxy that retries its upstream begins one inside a response, and a server that ignores the id of
a resume begins one in the next. The signs are the same: an event looks like an opening, names
another generation, or has the id that the first event had. Some good server shows each of them
alone, so it takes two to be sure. Short of that, the words decide: a new generation says the first
words of the old one again. What comes meanwhile is held.
"""

from __future__ import annotations

import enum
import re

from resumable._replies.generation import Generation
from resumable._replies.holdback import within_limit
from resumable.dialects._parser import Parser
from resumable.dialects.base import ANSWER, Frame
from resumable.errors import DivergedError, GapError
from resumable.strategies.base import Strategy
from resumable.strategies.seams import MIN_OVERLAP
from resumable.wire.event import SILENT, Event

_COUNTED = re.compile(r"(.*[^0-9]|)([0-9]{1,18})")
_MAX_STEP = 16
"""Room for numbered pings and for strides, but not for timestamps."""


class Whose(enum.Enum):
    """Which generation the held events belong to."""

    SAME = enum.auto()
    NEW = enum.auto()
    """Another, and they are its start."""
    UNCLEAR = enum.auto()
    """That cannot be told, so the response counts as cut."""


class _Suspect:
    """The events that are in doubt, and how their text compares with the generation's first."""

    def __init__(self, opening: str) -> None:
        self.events: list[Event] = []
        self._opening, self._text, self._size = opening, "", 0

    def _hold(self, frame: Frame) -> None:
        self._size = within_limit(self._size, frame)
        self.events.append(frame.event)

    @property
    def _telling(self) -> bool:
        """Words that may well come twice show little."""
        opening = self._opening
        return len(opening) >= MIN_OVERLAP and opening[: MIN_OVERLAP // 2] not in opening[1:]

    @property
    def _starts_over(self) -> bool:
        return bool(self._opening) and self._text.startswith(self._opening)

    @property
    def _may_start_over(self) -> bool:
        return self._opening.startswith(self._text)


class SecondOpening(_Suspect):
    """Holds the frames that follow a sign inside one response."""

    def __init__(self, parser: Parser, sign: Frame, opening: str, calls: int) -> None:
        """`opening` and `calls` are what the generation had before the sign."""
        super().__init__(opening)
        self.frames: list[Frame] = []
        self._parser, self._calls, self._restarts = parser, calls, _restarts(parser)
        self._had_stopped = parser.stopped and not (sign.texts or sign.blocks)
        renamed = sign.renamed == "after_many" or (sign.renamed != "no" and parser.opens_once)
        self._sure = sign.opens and renamed
        same_name = bool(sign.name) and sign.name == parser.generation
        self._harmless = not sign.opens or (
            not parser.opens_once and (same_name or not (opening or calls))
        )
        """The sign means nothing, unless the reply starts over."""
        self._blank = sign.opens and not sign.texts
        self._new_name = sign.name if sign.renamed == "once" and not parser.has_openings else ""
        """If the next event keeps this name, the server is not one that changes it each time."""
        self._count = 0
        """The frames from the sign on, without nulls and the like, which show nothing."""

    def judge(self, frame: Frame) -> Whose | None:
        """Which generation the held frames belong to, or `None` if more of them may show that."""
        self._hold(frame)
        self.frames.append(frame)
        self._count += bool(frame.name or frame.texts or frame.blocks)
        self._text += frame.texts.get(ANSWER, "")
        if self._sure or (self._count == 2 and frame.name == self._new_name != ""):
            return Whose.NEW
        parser = self._parser
        # A finish reason from before the sign says nothing of what follows it.
        stopped = parser.finished and bool(self._text or not self._had_stopped)
        if self._new_name and self._count == 1 and not (stopped or parser.ended):
            return None
        return self._by_content(over=stopped or parser.ended or len(parser.calls) > self._calls)

    def judge_at_end(self) -> Whose | None:
        """The verdict once no more frames can come."""
        return self._by_content(over=True)

    def _by_content(self, *, over: bool) -> Whose | None:
        opening, text, parser = self._opening, self._text, self._parser
        suspicious = self._telling or not self._harmless
        if self._starts_over:
            if suspicious:
                return Whose.NEW
            in_one_event = self._new_name and self._count == 1 and text != opening
            return Whose.UNCLEAR if self._blank or in_one_event else Whose.SAME
        if self._blank and _restarts(parser) > self._restarts:
            return Whose.UNCLEAR
        may_tell = suspicious or (self._blank and (opening or self._calls))
        if may_tell and self._may_start_over and not over:
            return None
        differs = text or (self._calls and len(parser.calls) > self._calls)
        return Whose.UNCLEAR if differs and not self._harmless else Whose.SAME


class ResumeCheck(_Suspect):
    """Holds the start of a resumed connection, until it is seen to go on from the last.

    A server whose generations have no opening may give no sign. So something must tie the
    connection to the last one: a verified replay, an id that counts on, or a name.
    """

    def __init__(self, generation: Generation, strategy: Strategy) -> None:
        super().__init__(generation.opening)
        self.verdict: Whose | None = None
        self._generation = generation
        self._last_id = generation.feed.last_id
        # A GET starts no generation, and a strategy that only resumes vouches for its server.
        self._would_show_another = (
            generation.had_opening
            or generation.feed.next.method == "GET"
            or not strategy.can_regenerate(generation.route.traits)
        )
        self._new: list[Event] = []
        self._tied = False

    def vet(self, events: list[Event]) -> list[Event]:
        """The new events that may go. There are none if the verdict is against them."""
        for event in filter(_has_content, events):
            self._hold(Frame(event, {}))
        try:
            new = list(self._generation.feed.sift(events))
        except DivergedError:
            return self._fail()
        except GapError:
            # One counter may number all of a server's streams.
            self._text = "".join(map(self._answer_in, self.events))
            same_words = (
                self._text and self._opening and (self._starts_over or self._may_start_over)
            )
            if self.events and (self._signs(self.events[0]) or same_words):
                return self._fail()
            raise
        self._new += new
        for event in filter(_has_content, new):
            if self.verdict:
                break
            if not self._tied and self._would_show_another and self._is_blank(event):
                continue  # Some servers send an empty chunk before the opening.
            self._tied = self._tied or self._follows(event)
            if not self._tied or self._repeats(event):
                return self._fail()
        if self._text and not self.verdict:
            return []
        held, self._new = self._new, []
        return held

    def _fail(self) -> list[Event]:
        sure = self.events and self._signs(self.events[0]) >= 2
        self.verdict = Whose.NEW if sure else Whose.UNCLEAR
        return []

    def _signs(self, event: Event) -> int:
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
        return not (content or name or self._signs(event))

    def _answer_in(self, event: Event) -> str:
        frame = self._generation.peek(event)[0]
        return frame.texts.get(ANSWER, "") if frame else ""

    def _follows(self, first: Event) -> bool:
        generation = self._generation
        if self._signs(first):
            return False
        # The same event under the same id twice cannot be two new generations.
        if self._would_show_another or generation.resumed_twice_with(first):
            self._opening = ""
            return True
        if first.id != self.events[0].id or _counts_on(self._last_id, first.id):
            self._opening = self._opening if self._telling else ""
            return True
        return generation.peek(first)[1] == generation.parser.generation != ""

    def _repeats(self, event: Event) -> bool:
        """Add an event's text. It passes once that is not the opening, or the text has paused."""
        text = self._answer_in(event)
        paused = bool(self._text) and not text
        self._text += text
        if self._starts_over:
            return True
        if paused or not self._opening or not self._may_start_over:
            self.verdict = Whose.SAME
        return False


def _counts_on(last: str | None, new: str | None) -> bool:
    """As `7` to `8`, or `job-a:7` to `job-a:8`. Under the same id the server has not moved."""
    before, after = _COUNTED.fullmatch(last or ""), _COUNTED.fullmatch(new or "")
    if not (before and after):
        return last == new
    return before[1] == after[1] and 0 <= int(after[2]) - int(before[2]) <= _MAX_STEP


def _has_content(event: Event) -> bool:
    return bool(event.data) and event.event not in SILENT


def _restarts(parser: Parser) -> int:
    return getattr(parser.calls, "restarts", 0)  # A user's parser may keep a plain dict.
