"""The one buffer between a generation and the caller.

Output is append-only, so whatever might have to be taken back waits here. A frame without text
waits for the next that has some. So what was released always ends in the middle of a text, the
one place where another generation can be joined, and until then a reply can be replaced unseen.
"""

from __future__ import annotations

from collections import defaultdict
from io import StringIO

from resumable.dialects.base import ANSWER, REASONING, Frame
from resumable.errors import LimitError
from resumable.wire.event import Event

MAX_HELD_CHARS = 128 * 1024 * 1024
MAX_TEXT_CHARS = 16 * 1024 * 1024
"""What is released is kept, for seams and checkpoints. This is some four million tokens."""
_FRAME_COST = 400
"""About the bytes that a frame takes beside its data."""


class HoldBack:
    """Decides when frames are released, and remembers the text of those that were."""

    def __init__(self, *, live_reasoning: bool, eager: bool) -> None:
        """`eager` says that no other generation can come, so structure need not wait."""
        self.everything = False
        """Hold all until the generation has finished."""
        self.drafts_shown = False
        """The caller looks at the held text too, knowing that it may be replaced."""
        self.pieces = 0
        """How many pieces of the answer were released."""
        self.started = False
        """A frame was released."""
        self.mid_reasoning = False
        """The last that was released is inside a block of reasoning."""
        self._live_reasoning = live_reasoning
        self._eager = eager
        self._released: dict[str, StringIO] = defaultdict(StringIO)
        self._length = 0
        self._held: list[Frame] = []
        self._held_answer: StringIO | None = None
        self._abandoned = ""
        self._size = 0
        self._blocked = False

    def tracks(self) -> dict[str, str]:
        """What was released, by track."""
        return {track: text.getvalue() for track, text in list(self._released.items())}

    def text(self, track: str) -> str:
        """What was released of a track."""
        return self._released[track].getvalue() if track in self._released else ""

    def draft(self) -> str:
        """The answer so far, released or not."""
        held = self._held_answer
        return self.text(ANSWER) + (held.getvalue() if held else "")

    def fullest(self) -> str:
        """The draft, or that of a replaced generation if it got further."""
        return max(self.draft(), self._abandoned, key=len)

    def extent(self) -> int:
        """How much of the answer the caller can see."""
        return len(self.draft() if self.drafts_shown else self.text(ANSWER))

    def restore(self, tracks: dict[str, str]) -> None:
        """An earlier run released these."""
        for track, text in tracks.items():
            self._released[track].write(text)
        self.started = bool(tracks)

    def push(self, frame: Frame, out: list[Frame]) -> None:
        """Take the next frame, and append to `out` what may now go."""
        self._blocked = self._blocked or frame.blocks
        if not (self._blocked or self.everything) and (ANSWER in frame.texts or self._frees(frame)):
            if self._held:
                self.release(out)
            self._let_go(frame, out)
            return
        self._held.append(frame)
        if ANSWER in frame.texts:
            self._held_answer = self._held_answer or StringIO()
            self._held_answer.write(frame.texts[ANSWER])
        self._size = within_limit(self._size, frame.event)

    def release(self, out: list[Frame]) -> None:
        """Let go of all that is held."""
        held = self._held
        self._clear()
        for frame in held:
            self._let_go(frame, out)

    def discard(self) -> None:
        """Forget what is held: its generation is over."""
        self._abandoned = self.fullest()
        self._clear()

    def _let_go(self, frame: Frame, out: list[Frame]) -> None:
        self.pieces += ANSWER in frame.texts
        for track, text in frame.texts.items():
            self._length += len(text)
            if self._length > MAX_TEXT_CHARS:
                raise LimitError(f"The reply is longer than {MAX_TEXT_CHARS:,} characters.")
            self._released[track].write(text)
        self.started, self.mid_reasoning, self._abandoned = True, frame.thinking, ""
        out.append(frame)

    def _clear(self) -> None:
        self._held, self._held_answer, self._size, self._blocked = [], None, 0, False

    def _frees(self, frame: Frame) -> bool:
        if self._live_reasoning and frame.texts:
            return True
        if frame.thinking:
            return False
        return self._eager or any(track != REASONING for track in frame.texts)


def within_limit(size: int, event: Event) -> int:
    """The size of a buffer once this event is in it."""
    size += len(event.data) + _FRAME_COST
    if size > MAX_HELD_CHARS:
        raise LimitError(f"More than {MAX_HELD_CHARS:,} bytes of the reply had to be held back.")
    return size
