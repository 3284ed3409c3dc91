"""The one buffer between a generation and the caller.

Output is append-only, so whatever might have to be taken back waits here. A frame without text
waits for the next that has some. So what was released always ends in the middle of a text, the
one place where another generation can be joined, and until then a reply can be replaced unseen.
"""

from __future__ import annotations

import re
from collections import defaultdict
from io import SEEK_END, StringIO
from typing import Any

from resumable.dialects._json import paired
from resumable.dialects._parser import TextRun
from resumable.dialects.base import ANSWER, CALLS, REASONING, Frame
from resumable.errors import LimitError

MAX_HELD_CHARS = 128 * 1024 * 1024
MAX_TEXT_CHARS = 16 * 1024 * 1024
"""What is released is kept, for seams and checkpoints. This is some four million tokens."""
FRAME_COST = 400
"""About the bytes that a frame takes beside its data."""


class HoldBack:
    """Decides when frames are released, and remembers the text of those that were.

    What it releases are pieces of the answer, or frames if `keeps_events` is set.
    """

    def __init__(self, *, live_reasoning: bool, eager: bool, everything: bool) -> None:
        self._eager = eager
        """No other generation can come, so a frame without text need not wait."""
        self.everything = everything
        """Hold all until the generation has finished."""
        self.drafts_shown = False
        """The caller looks at the held text too, knowing that it may be replaced."""
        self.keeps_events = False
        self.pieces = 0
        """How many pieces of the answer were released."""
        self.started = False
        """Whether a frame was released."""
        self.mid_reasoning = False
        """Whether the last frame that was released is inside a block of reasoning."""
        self.drafts = 0
        """How many times held text was thrown away."""
        self._live_reasoning = live_reasoning
        self._texts: dict[str, StringIO] = defaultdict(StringIO)
        """Each track, with what is held at its end."""
        self._lengths: dict[str, int] = {}
        self.released: dict[str, int] = {}
        """How much was released, by track. It is replaced and never changed, so it may be kept."""
        self._length = self._size = 0
        self._abandoned = ""
        self._frames: list[Frame] = []
        self._pieces: list[str] = []
        self._blocked = self._thinking = False

    def tracks(self) -> dict[str, str]:
        """What was released, by track."""
        return {track: self.text(track) for track in self.released}

    def text(self, track: str) -> str:
        """What was released of a track."""
        size = self.released.get(track)
        return self._texts[track].getvalue()[:size] if size else ""

    def since(self, track: str, start: int) -> str:
        """A track from this offset on, released or not. Only the reading thread may call this."""
        text = self._texts[track]
        text.seek(start)
        return text.read()

    def draft(self) -> str:
        """The answer so far, released or not."""
        return self._texts[ANSWER].getvalue()

    def fullest(self) -> str:
        """The draft, or that of a replaced generation if it got further."""
        return max(self.draft(), self._abandoned, key=len)

    def extent(self) -> int:
        """How much of the answer the caller can see."""
        return len(self.draft()) if self.drafts_shown else self.released.get(ANSWER, 0)

    def reach(self) -> int:
        """How far the reply has come. A generation that does not raise this adds nothing."""
        held = len(self.fullest()) - self.released.get(ANSWER, 0) if self.everything else 0
        return sum(self.released.values()) + held

    def restore(self, tracks: dict[str, str], pieces: int = 0, mid_reasoning: bool = False) -> None:
        """Take what an earlier run had released, in place of all else."""
        # Half a character at the end was never given to the caller.
        whole = {k: paired(re.sub("[\ud800-\udbff]$", "", text)) for k, text in tracks.items()}
        # Calls were released only as events, which a later run does not give.
        kept = {track: text for track, text in whole.items() if text and track != CALLS}
        self._texts.clear()
        self.released = {track: self._texts[track].write(text) for track, text in kept.items()}
        self._lengths = self.released.copy()
        self._length, self.started = sum(self.released.values()), bool(kept)
        self.pieces, self.mid_reasoning = pieces, mid_reasoning

    def keep_events(self) -> None:
        """The caller wants the provider's events, so release frames."""
        self.keeps_events = True

    def show_drafts(self, *, hold: bool) -> None:
        """The caller can redraw. With `hold`, release nothing until a generation has finished."""
        self.drafts_shown, self.everything = True, self.everything or hold

    def commit_to_draft(self, out: list[Any]) -> None:
        """The held text will be continued, and not replaced."""
        self.everything = False
        self.release(out)

    def expect_no_other(self) -> None:
        """No other generation will follow this one."""
        self._eager = True

    def block(self) -> None:
        """Hold the rest of this generation until it has finished."""
        self._blocked = True

    def push(self, frame: Frame, out: list[Any]) -> None:
        """Take the next frame, and append to `out` what may now go."""
        texts = frame.texts
        for track, text in texts.items():
            self._length += len(text)
            if self._length > MAX_TEXT_CHARS:
                raise LimitError(f"The reply is longer than {MAX_TEXT_CHARS:,} characters.")
            self._lengths[track] = self._lengths.get(track, 0) + self._texts[track].write(text)
        if ANSWER in texts:
            self._pieces += frame.pieces if type(frame) is TextRun else (texts[ANSWER],)
        if self.keeps_events:
            self._frames.append(frame)
        self._thinking = frame.thinking
        if frame.blocks:
            self._blocked = True
        waits = self._blocked or self.everything or frame.waits
        if not waits and (ANSWER in texts or self._frees(frame)):
            self.release(out)
        elif self.keeps_events or frame.blocks or not texts:
            self._size = within_limit(self._size, frame)
        elif not self._blocked:
            self._size = 0  # Only the text is kept, which has a limit of its own.

    def release(self, out: list[Any]) -> None:
        """Let go of all that is held."""
        self.released = self._lengths.copy()
        out += self._frames if self.keeps_events else self._pieces
        self.pieces += len(self._pieces)
        self.started, self.mid_reasoning, self._abandoned = True, self._thinking, ""
        self._frames, self._pieces, self._size, self._blocked = [], [], 0, False

    def discard(self) -> None:
        """Forget what is held, because its generation is over."""
        self._abandoned = self.fullest()
        self.drafts += bool(self._pieces)
        for track in self._lengths:
            self._texts[track].truncate(self.released.get(track, 0))
            self._texts[track].seek(0, SEEK_END)
        self._lengths, self._length = self.released.copy(), sum(self.released.values())
        self._frames, self._pieces, self._size, self._blocked = [], [], 0, False
        self._thinking = self.mid_reasoning

    def _frees(self, frame: Frame) -> bool:
        if self._live_reasoning and frame.texts:
            return True
        if frame.thinking:
            return False
        return self._eager or any(track != REASONING for track in frame.texts)


def within_limit(size: int, frame: Frame) -> int:
    """The size of a buffer once this frame is in it."""
    events = len(frame.events) if type(frame) is TextRun else 1
    size += (len(frame.event.data) + FRAME_COST) * events
    if size > MAX_HELD_CHARS:
        raise LimitError(f"More than {MAX_HELD_CHARS:,} bytes of the reply had to be held back.")
    return size
