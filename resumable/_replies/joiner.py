"""Holds a new generation until its seam is verified, then cuts off what lies before the seam."""

from __future__ import annotations

from resumable._replies.holdback import within_limit
from resumable.dialects.base import REASONING, Frame
from resumable.errors import DivergedError
from resumable.strategies.base import Ending, Seam


class Joiner:
    """One seam, through every track that was delivered."""

    def __init__(self, delivered: dict[str, str], seam: Seam, *, parallel: bool) -> None:
        """`parallel` says that there are several choices, so one may finish before the seam."""
        self._delivered = delivered
        self._seam = seam
        self._parallel = parallel
        self._new = dict.fromkeys(delivered, "")
        self._skips: dict[str, int] = {}
        self._frames: list[Frame] = []
        self._size = 0

    def feed(self, frame: Frame | None, ending: Ending) -> list[Frame] | None:
        """The frames from the seam on, or `None` until it is found. Raises `DivergedError`."""
        texts = frame.texts if frame else {}
        if frame:
            self._frames.append(frame)
            self._size = within_limit(self._size, frame.event)
            if frame.blocks and ending == "open" and not self._parallel:
                ending = "stopped"  # No text that was released came after a tool call.
        for track in self._new.keys() - self._skips.keys():
            if track in texts or ending != "open":
                self._new[track] += texts.get(track, "")
                skip = self._seam(self._delivered[track], self._new[track], ending)
                if skip is not None:
                    self._skips[track] = skip
        if len(self._skips) == len(self._new):
            return self._cut()
        if ending != "open":
            raise DivergedError("The new generation finished before a seam was found.")
        return None

    def _cut(self) -> list[Frame]:
        left, kept = self._skips, list[Frame]()
        for index, frame in enumerate(self._frames):
            texts, ours = {}, False
            for track, text in frame.texts.items():
                skip = min(left.get(track, 0), len(text))
                if track in left:
                    left[track] -= skip
                    ours = True
                # Reasoning before the seam leads to text that the caller already has.
                if text[skip:] and (track in left or track != REASONING or self._parallel):
                    texts[track] = text[skip:]
            frame.texts, frame.trimmed = texts, texts != frame.texts
            last = index == len(self._frames) - 1
            if last or not left or (ours and not any(left.values())):
                kept += self._frames[index:]
                break
            if texts or frame.blocks:
                kept.append(frame)
        if kept:
            kept[0].joins = True
        return kept
