"""Judges the text that follows a seam, when the model was only asked in words to go on.

Such a model often repeats the right words and then stops early, starts over, or copies a mark from
our message. So the rest of the cut part, and two more, are held and read before anything goes out.
An end that comes within them needs evidence, which `_endings` weighs.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from resumable.dialects._usage import size_of
from resumable.errors import DivergedError
from resumable.strategies import seams
from resumable.strategies._endings import DoubtedError, Evidence, parts, repeated
from resumable.strategies._wrappers import has_stray_quote, in_fence, without_stray_quotes
from resumable.strategies.base import Ending, Seam, Skip
from resumable.wire._status import quote

HELD_PARTS = 3
MIN_HELD, MAX_HELD = 120, 1000
"""The bytes after a seam that are held at least and at most. Bytes weigh all scripts alike."""
SECOND_START = 200
"""This much of an answer's opening does not come twice by design."""

_ELLIPSIS = re.compile(r"\.{2,}|…")
_OF_THE_CUT = re.compile(r"(answer|response|message) (was|got) cut off", re.IGNORECASE)


@dataclass(frozen=True)
class Sequel:
    """A seam, after which the model must go on: neither stop, nor start once more.

    Args:
        seam: Finds the end of the repeat.
        whole: The model was asked to repeat all of the text, and not just the last words.
        evidence: What earlier generations have shown. `None` if a schema or a demanded tool call
            shows where the reply ends, so that nothing need be held.
        closes_fences: False if the request may leave the reply with only one mark of a fence.
        holds: False once the generation was cut, so that what it brought is not lost.
    """

    seam: Seam
    whole: bool
    evidence: Evidence | None
    closes_fences: bool = True
    holds: bool = True

    def __call__(self, old: str, new: str, ending: Ending) -> int | Skip | None:
        if (at := self.seam(old, new, ending)) is None:
            return None
        rest = at.apply(new) if isinstance(at, Skip) else new[at:]
        if _ELLIPSIS.sub("", without_stray_quotes(old, rest)).strip():
            if seams.may_begin_again(old, new, rest, whole=self.whole) and ending == "open":
                return None
            passes = not self.evidence or self._passes(old, rest, ending, self.evidence)
            return at if passes else None
        if ending == "open":
            return None
        if seams.is_whole_json(old) or (ending == "called" and not seams.is_mid_sentence(old)):
            return at
        raise seams.nothing_added()

    def check_whole(self, text: str, unjoined: int) -> None:
        """Raise if the finished reply shows a fault that came too late to be held.

        Its first `unjoined` characters lie before a seam, so a repeat among them is by design.
        """
        if not self.evidence:
            return
        if self.closes_fences and in_fence(text):
            raise DivergedError("The new generation stopped inside a code fence.")
        opening = text.strip()[: seams.RESTART_CHARS]
        before, *after = text.strip().split(f"\n{opening}")
        is_new = len(before) + 1 >= len(text[:unjoined].lstrip())
        if len(after) == 1 and is_new:  # With more, it is the text's pattern.
            size = max(len(opening) + 1, min(SECOND_START, len(before) * 2 // 3))
            if (opening + after[0]).startswith(before[:size]):
                raise DivergedError("The new generation went on, and then began the answer again.")

    def _passes(self, old: str, rest: str, ending: Ending, evidence: Evidence) -> bool:
        """Whether the text may go out now. Raises if it never may."""
        text, size = old + rest, size_of(rest)
        may_wait = ending == "open" and self.holds and size <= MAX_HELD
        # A fence shows by itself where it ends, so it is worth waiting for.
        if may_wait and (size < MIN_HELD or (in_fence(old) and in_fence(text))):
            return False
        found, first = parts(text), len(parts(old + rest[0])) - 1
        held = found[first : -1 if ending == "open" else None]
        whole_parts = len(held) - (ending != "open" and text[-1].isalnum())
        is_long = size > MAX_HELD or (whole_parts >= HELD_PARTS and size >= MIN_HELD)
        if may_wait and not is_long:
            return False
        if _ELLIPSIS.match(rest) or has_stray_quote(old, rest) or _OF_THE_CUT.search(rest):
            raise DivergedError(f"The new generation copies from the prompt: {quote(rest, 40)}")
        again = repeated(found[:first], held) or _second_opening(old, rest)
        if again and not evidence.has_refrain:
            raise DoubtedError(f"The new generation says {quote(again, 40)} a second time.")
        if ending == "stopped":
            self.check_whole(text, len(old))
            if not (is_long or seams.is_whole_json(text)):
                evidence.check_end(old, rest)
        return True


def _second_opening(old: str, rest: str) -> str:
    """The answer's first words, if they are at the start of a new line."""
    text = (old + rest).lstrip()
    opening = text[: max(seams.RESTART_CHARS, len(parts(text)[0].rstrip()))]
    return opening if f"\n{opening}" in old[-1:] + rest and old.count(opening) < 2 else ""
