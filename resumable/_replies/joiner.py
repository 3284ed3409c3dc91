"""Holds a new generation until its seam is verified, then cuts off what lies before the seam."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from resumable._replies.holdback import within_limit
from resumable.dialects._calls import OPENS
from resumable.dialects.base import ANSWER, CALLS, REASONING, Frame
from resumable.errors import DivergedError
from resumable.strategies._sequel import Sequel
from resumable.strategies.base import Ending, Seam, Skip


class Joiner:
    """One seam, through every track that was delivered."""

    def __init__(self, delivered: dict[str, str], seam: Seam, *, parallel: bool) -> None:
        """`parallel` says that there are several choices, so one may finish before the seam."""
        self._delivered = delivered
        self._seam = seam
        self._parallel = parallel
        self._new = dict.fromkeys(delivered, "")
        self._skips: dict[str, Skip] = {}
        self._frames: list[Frame] = []
        self._closing: Frame | None = None
        """The first frame that came after all of the generation's text."""
        self._size = 0

    def repeated(self) -> int:
        """How much of an answer that met its limit lies before the seam, and is not just held."""
        new, at = self._new.get(ANSWER, ""), None
        if isinstance(self._seam, Sequel):
            with suppress(DivergedError):
                at = self._seam.seam(self._delivered.get(ANSWER, ""), new, "truncated")
        return len(new) if at is None else at.start if isinstance(at, Skip) else at

    def feed(self, frame: Frame, *, calling: bool, stopped: bool) -> list[Frame] | None:
        """The frames from the seam on, or `None` until it is found. Raises `DivergedError`."""
        self._frames.append(frame)
        self._size = within_limit(self._size, frame)
        for track in self._new.keys() & frame.texts.keys():
            self._new[track] += frame.texts[track]
        # No text that was released came after a tool call, unless calls are released too.
        called = calling and not self._parallel and CALLS not in self._delivered
        if not (called or stopped):
            self._closing = None
        elif self._closing is None or (frame.texts and not called):
            self._closing = frame
        return self._look("called") if called else self._look("open", frame)

    def finish(self, ending: Ending) -> list[Frame]:
        """The frames from the seam on, of a generation that has ended. Raises `DivergedError`."""
        return self._look(ending) or []

    def salvage(self) -> list[Frame]:
        """The frames past the seam that were held to be judged, of a generation that was cut."""
        if not isinstance(self._seam, Sequel):
            return []
        self._seam = replace(self._seam, holds=False)
        try:
            return self._look("open") or []
        except DivergedError:
            return []

    def trust_ending(self) -> None:
        """A fresh answer has vouched for the place where the generation stopped."""
        if isinstance(self._seam, Sequel):
            self._seam = replace(self._seam, evidence=None)

    def skip_all(self) -> list[Frame]:
        """The closing frames of a generation that is known to add nothing."""
        self._skips = {track: Skip(len(text), range(0)) for track, text in self._new.items()}
        return self._cut()

    def _look(self, ending: Ending, only: Frame | None = None) -> list[Frame] | None:
        for track in self._new.keys() - self._skips.keys():
            if only is None or track in only.texts:
                skip = self._seam(self._delivered[track], self._new[track], ending)
                if skip is not None:
                    self._skips[track] = skip if isinstance(skip, Skip) else Skip(skip, range(0))
        if len(self._skips) == len(self._new):
            return self._cut()
        if ending != "open":
            raise DivergedError("The new generation finished before a seam was found.")
        return None

    def _cut(self) -> list[Frame]:
        frames, skips, kept = self._frames, self._skips, list[Frame]()
        offsets, past = dict.fromkeys(skips, 0), not skips
        for frame in frames:
            texts = {}
            for track, text in frame.texts.items():
                if track in skips:
                    at, offsets[track] = offsets[track], offsets[track] + len(text)
                    texts[track] = _kept(text, at, skips[track])
                # Reasoning before the seam leads to text that the caller already has.
                elif past or track != REASONING or self._parallel:
                    texts[track] = text
            reached = all(offsets[track] >= skip.start for track, skip in skips.items())
            reached = reached and not skips.keys().isdisjoint(frame.texts)
            past = past or reached or frame is self._closing or frame is frames[-1]
            frame.trim_to(texts)
            if CALLS in skips and not kept and (frame.texts or past):
                _check_seam_in_calls(frame, past=past)
            if past or frame.texts or frame.blocks:
                kept.append(frame)
        if kept:
            kept[0].follow_seam(skips[ANSWER].start if ANSWER in skips else 0)
        return kept


def _check_seam_in_calls(first: Frame, *, past: bool) -> None:
    """Nothing can be put before calls that were released, and only arguments can be trimmed."""
    if not past:
        raise DivergedError("The new generation says more before its tool call.")
    if OPENS in (first.call_text or ""):
        raise DivergedError("The new generation has the same call, but in other parts.")


def _kept(text: str, at: int, skip: Skip) -> str:
    """What a skip leaves of the piece that begins at this offset of its track."""
    start, begin, end = (max(0, n - at) for n in (skip.start, skip.hole.start, skip.hole.stop))
    return Skip(start, range(begin, end)).apply(text)
