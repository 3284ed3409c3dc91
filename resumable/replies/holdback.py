"""The one buffer between a generation and the caller.

Output is append-only, so whatever might have to be taken back waits here. A frame without text
waits for the next that has some. So what was released always ends in the middle of a text, the
one place where another generation can be joined, and until then a reply can be replaced unseen.
"""

from __future__ import annotations

from collections import defaultdict

from resumable.dialects.base import ANSWER, REASONING, Frame
from resumable.errors import LimitError

MAX_HELD_CHARS = 128 * 1024 * 1024
_FRAME_COST = 400
"""About the bytes that a frame takes beside its data."""


class HoldBack:
    """Decides when frames are released, and remembers the text of those that were."""

    def __init__(self, *, live_reasoning: bool, eager: bool) -> None:
        """`eager` says that no other generation can come, so structure need not wait."""
        self.everything = False
        """Hold all until the generation has finished."""
        self.released: dict[str, list[str]] = defaultdict(list)
        """The pieces of each track."""
        self.started = False
        """A frame was released."""
        self.mid_reasoning = False
        """The last that was released is inside a block of reasoning."""
        self._live_reasoning = live_reasoning
        self._eager = eager
        self._held: list[Frame] = []
        self._held_answer: list[str] = []
        self._size = 0
        self._blocked = False

    def text(self, track: str) -> str:
        """What was released of a track."""
        return "".join(self.released.get(track, ()))

    def draft(self) -> str:
        """The answer so far, released or not."""
        return self.text(ANSWER) + "".join(self._held_answer)

    def push(self, frame: Frame, out: list[Frame]) -> None:
        """Take the next frame, and append to `out` what may now go."""
        self._held.append(frame)
        self._blocked = self._blocked or frame.blocks
        if not (self._blocked or self.everything) and (ANSWER in frame.texts or self._frees(frame)):
            self.release(out)
            return
        if ANSWER in frame.texts:
            self._held_answer.append(frame.texts[ANSWER])
        self._size = within_limit(self._size, frame)

    def release(self, out: list[Frame]) -> None:
        """Let go of all that is held."""
        held = self._held
        if not held:
            return
        for frame in held:
            for track, text in frame.texts.items():
                self.released[track].append(text)
        self.started, self.mid_reasoning = True, held[-1].thinking
        out += held
        self.discard()

    def discard(self) -> None:
        """Forget what is held: its generation is over."""
        self._held, self._held_answer, self._size, self._blocked = [], [], 0, False

    def _frees(self, frame: Frame) -> bool:
        if self._live_reasoning and frame.texts:
            return True
        if frame.thinking:
            return False
        return self._eager or any(track != REASONING for track in frame.texts)


def within_limit(size: int, frame: Frame) -> int:
    """The size of a buffer once this frame is in it."""
    size += len(frame.event.data) + _FRAME_COST
    if size > MAX_HELD_CHARS:
        raise LimitError(f"More than {MAX_HELD_CHARS:,} bytes of the reply had to be held back.")
    return size
