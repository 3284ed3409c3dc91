"""Notices a second generation inside one response, as when a proxy retries its upstream.

There are two signs: an event that looks like an opening, and a new name for the generation. Both
together are sure. Some good server shows each of them alone, so after one sign the frames wait
until they show whether the reply starts over. If that stays unclear, the response counts as cut.
"""

from __future__ import annotations

from typing import Literal

from resumable._replies.generation import Generation
from resumable._replies.holdback import within_limit
from resumable.dialects._parser import Parser, Run
from resumable.dialects.base import ANSWER, Frame
from resumable.strategies.seams import MIN_OVERLAP
from resumable.wire.event import Event

Verdict = Literal["same", "new", "unclear"]


class SecondOpening:
    """Holds the frames that follow a sign, until it is clear which generation they belong to."""

    def __init__(self, generation: Generation, sign: Frame, opening: str, calls: int) -> None:
        """`opening` and `calls` are what the generation had before the sign."""
        parser = generation.parser
        self.frames: list[Frame] = []
        self._parser, self._opening, self._calls = parser, opening, calls
        self._text, self._size, self._restarts = "", 0, _restarts(parser)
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

    @property
    def events(self) -> list[Event]:
        """The events from the sign on."""
        return [e for f in self.frames for e in (f.events if type(f) is Run else [f.event])]

    def judge(self, frame: Frame) -> Verdict | None:
        """Which generation the held frames belong to, or `None` if more of them may show that."""
        self.frames.append(frame)
        self._count += bool(frame.name or frame.texts or frame.blocks)
        self._size = within_limit(self._size, frame)
        self._text += frame.texts.get(ANSWER, "")
        if self._sure or (self._count == 2 and frame.name == self._new_name != ""):
            return "new"
        parser = self._parser
        # A finish reason from before the sign says nothing of what follows it.
        stopped = parser.finished and bool(self._text or not self._had_stopped)
        if self._new_name and self._count == 1 and not (stopped or parser.ended):
            return None
        return self._by_content(over=stopped or parser.ended or len(parser.calls) > self._calls)

    def judge_at_end(self) -> Verdict | None:
        """The verdict once no more frames can come."""
        return self._by_content(over=True)

    def _by_content(self, *, over: bool) -> Verdict | None:
        opening, text, parser = self._opening, self._text, self._parser
        # Words that may well come twice show little.
        telling = len(opening) >= MIN_OVERLAP and opening[: MIN_OVERLAP // 2] not in opening[1:]
        if opening and text.startswith(opening):
            if telling or not self._harmless:
                return "new"
            in_one_event = self._new_name and self._count == 1 and text != opening
            return "unclear" if self._blank or in_one_event else "same"
        if self._blank and _restarts(parser) > self._restarts:
            return "unclear"
        may_tell = telling or not self._harmless or (self._blank and (opening or self._calls))
        if may_tell and opening.startswith(text) and not over:
            return None
        differs = text or (self._calls and len(parser.calls) > self._calls)
        return "unclear" if differs and not self._harmless else "same"


def _restarts(parser: Parser) -> int:
    return getattr(parser.calls, "restarts", 0)  # A user's parser may keep a plain dict.
