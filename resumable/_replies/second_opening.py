"""Notices a second generation inside one response, as when a proxy retries its upstream.

There are two signs: an event that looks like an opening, and a new name for the generation. Both
together are sure. Some good server shows each of them alone, so after one sign the frames wait
until their text shows whether it starts over.
"""

from __future__ import annotations

from typing import Literal

from resumable._replies.generation import Generation
from resumable._replies.holdback import within_limit
from resumable.dialects._parser import Parser, Run
from resumable.dialects.base import ANSWER, Frame
from resumable.strategies.seams import MIN_OVERLAP
from resumable.wire.event import Event


class SecondOpening:
    """Holds the frames that follow a sign, until it is clear which generation they belong to."""

    def __init__(self, generation: Generation, sign: Frame, opening: str, calls: int) -> None:
        """`opening` and `calls` are what the generation had before the sign."""
        parser = generation.parser
        self.frames: list[Frame] = []
        self._parser, self._opening, self._calls = parser, opening, calls
        self._text, self._size = "", 0
        self._had_stopped = parser.stopped and not (sign.texts or sign.blocks)
        renamed = sign.renamed == "after_many" or (sign.renamed == "once" and parser.opens_once)
        self._sure = sign.opens and renamed
        self._blank = sign.opens and not sign.texts
        self._restarts = _restarts(parser)
        same_name = bool(sign.name) and sign.name == parser.generation
        self._harmless = not sign.opens or (
            not parser.opens_once and (same_name or not (opening or calls))
        )
        """The sign means nothing, unless the text starts over."""

    @property
    def events(self) -> list[Event]:
        """The events from the sign on."""
        return [e for f in self.frames for e in (f.events if type(f) is Run else [f.event])]

    def judge(self, frame: Frame) -> Literal["same", "new", "unclear"] | None:
        """Which generation the held frames belong to, or `None` if more of them may show that."""
        self.frames.append(frame)
        self._size = within_limit(self._size, frame)
        self._text += frame.texts.get(ANSWER, "")
        opening, text, parser = self._opening, self._text, self._parser
        if self._sure:
            return "new"
        # Words that may well come twice show nothing.
        telling = len(opening) >= MIN_OVERLAP and opening[: MIN_OVERLAP // 2] not in opening[1:]
        if self._harmless and not (telling or self._blank):
            return "same"
        if opening and text.startswith(opening):
            return "new" if telling or not self._harmless else "unclear"
        if self._blank and _restarts(parser) > self._restarts:
            return "unclear"
        # A finish reason from before the sign says nothing of what follows it.
        stopped = (parser.stopped or parser.finished) and (text or not self._had_stopped)
        over = stopped or parser.ended or len(parser.calls) > self._calls
        if (opening or self._calls or not self._harmless) and opening.startswith(text) and not over:
            return None
        if self._harmless or not (text or (self._calls and len(parser.calls) > self._calls)):
            return "same"
        return "unclear"


def _restarts(parser: Parser) -> int:
    return getattr(parser.calls, "restarts", 0)  # A user's parser may keep a plain dict.
