"""Judges the text that follows a seam, when the model was only asked in words to go on.

Such a model often repeats the right words and then stops early, starts over, or copies a mark from
our message. So the rest of the cut part, and two more, are held and read before anything goes out.
`_flaws` looks for signs that the model has lost its way. An end that comes within them needs
evidence, which `_endings` weighs.
"""

from __future__ import annotations

from dataclasses import dataclass

from resumable.dialects._usage import size_of
from resumable.errors import DivergedError
from resumable.strategies import seams
from resumable.strategies._asked import seems_short
from resumable.strategies._demands import unmet
from resumable.strategies._endings import DoubtedError, Evidence, FlawedAnswerError
from resumable.strategies._flaws import (
    ELLIPSIS,
    copied,
    flaw,
    parts,
    stops_at_title,
    without_last_part,
)
from resumable.strategies._wrappers import in_fence, without_stray_quotes
from resumable.strategies.base import Ending, Seam, Skip
from resumable.wire._status import quote

HELD_PARTS = 3
MIN_HELD, MAX_HELD = 120, 1000
"""The bytes after a seam that are held at least and at most. Bytes weigh all scripts alike."""
SECOND_START = 200
"""This much of an answer's opening does not come twice by design."""


@dataclass(frozen=True)
class Sequel:
    """A seam, after which the model must go on: neither stop, nor start once more.

    Args:
        seam: Finds the end of the repeat.
        whole: The model was asked to repeat all of the text, and not just the last words.
        evidence: What earlier generations have shown. `None` if a schema or a demanded tool call
            shows where the reply ends, so that nothing need be held.
        closes_fences: False if the request may leave the reply with only one mark of a fence.
        trail: What the text was shown with at its end.
        wary: The model has failed a step before, so `MAX_HELD` bytes are held.
        is_fresh: It was not asked to go on, so its end needs no evidence.
        holds: False once the generation was cut, so that what it brought is not lost.
    """

    seam: Seam
    whole: bool
    evidence: Evidence | None
    closes_fences: bool = True
    trail: str = ""
    wary: bool = False
    is_fresh: bool = False
    holds: bool = True

    def __call__(self, old: str, new: str, ending: Ending) -> int | Skip | None:
        if (at := self.seam(old, new, ending)) is None:
            return None
        rest = at.apply(new) if isinstance(at, Skip) else new[at:]
        if self.is_fresh and not rest.strip():
            return None if ending == "open" else at
        added = ELLIPSIS.sub("", without_stray_quotes(old, rest))
        if added.replace(self.trail, "").strip() or self._is_attested(old, rest):
            if seams.may_begin_again(old, new, rest, whole=self.whole) and ending == "open":
                return None
            passes = not self.evidence or self._passes(old, rest, ending, self.evidence)
            return at if passes else None
        if ending == "open":
            return None
        if seams.is_whole_json(old) or (ending == "called" and not seams.is_mid_sentence(old)):
            return at
        raise seams.nothing_added()

    def check_whole(self, text: str, unjoined: int, *, calls: bool = False) -> None:
        """Raise if the finished reply shows a fault that came too late to be held.

        Its first `unjoined` characters lie before a seam, so a repeat among them is by design.
        `calls` says that a tool call follows it.
        """
        if not self.evidence:
            return
        if self.closes_fences and in_fence(text):
            raise DivergedError("The new generation stopped inside a code fence.")
        if not (calls or self.is_fresh) and stops_at_title(text, self.evidence.fresh):
            raise DoubtedError("The new generation stopped after the title of its last item.")
        opening = text.strip()[: seams.RESTART_CHARS]
        before, *after = text.strip().split(f"\n{opening}")
        is_new = len(before) + 1 >= len(text[:unjoined].lstrip())
        if len(after) == 1 and is_new:  # With more, it is the text's pattern.
            size = max(len(opening) + 1, min(SECOND_START, len(before) * 2 // 3))
            if (opening + after[0]).startswith(before[:size]):
                raise DivergedError("The new generation went on, and then began the answer again.")

    def _is_attested(self, old: str, rest: str) -> bool:
        """Whether a fresh answer ends in the same marks."""
        end = old.split()[-1] + rest.rstrip()
        fresh = self.evidence.fresh if self.evidence and rest.strip() else ()
        return any(answer.rstrip().endswith(end) for answer in fresh)

    def _passes(self, old: str, rest: str, ending: Ending, evidence: Evidence) -> bool:
        """Whether the text may go out now. Raises if it never may."""
        text, size = old + rest, size_of(rest)
        may_wait = ending == "open" and self.holds and size <= MAX_HELD
        # A fence shows by itself where it ends, so it is worth waiting for.
        if may_wait and (self.wary or size < MIN_HELD or (in_fence(old) and in_fence(text))):
            return False
        if may_wait and unmet(evidence.question, text):
            return False
        line = old.rpartition("\n")[2]
        first = len(parts(line + rest[0])) - 1
        whole_parts = len(parts(line + rest)) - first - (ending == "open" or text[-1].isalnum())
        is_long = size > MAX_HELD or (whole_parts >= HELD_PARTS and size >= MIN_HELD)
        # The last of what was asked for is waited for to its end, since it may be a repeat.
        if may_wait and (not is_long or seems_short(evidence.question, without_last_part(text))):
            return False
        if not self.is_fresh and (words := copied(old, rest, self.trail, evidence.fresh)):
            raise DoubtedError(f"The new generation copies from the prompt: {quote(words, 40)}")
        judged = text if ending in ("stopped", "called") else without_last_part(text)
        try:
            if len(judged) > len(old) and (problem := flaw(old, judged, evidence.fresh)):
                raise DoubtedError(f"The new generation {problem}.")
            if ending == "stopped":
                self.check_whole(text, len(old))
                if self.is_fresh:
                    evidence.check_fresh(old, text)
        except DivergedError as error:
            if not self.is_fresh:
                raise
            flawed = FlawedAnswerError(error.problem)
            flawed.answer, flawed.is_whole = text, ending == "stopped"
            raise flawed from None
        if self.is_fresh or seams.is_whole_json(text):
            return True
        if ending == "stopped":
            evidence.check_end(old, rest, is_long=is_long)
        elif ending != "called":
            evidence.check_unfinished(old, text)
        return True
