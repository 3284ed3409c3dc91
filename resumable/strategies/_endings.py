"""Tells a true end that comes soon after a seam from a model that gave up.

Nothing in the text shows which it is, and a model that is asked says that it has finished. So the
caller's request is sent once more, and the fresh answer shows how much a whole one holds. The
doubted ending stands if the joined text is about as large, and lacks nothing that plainly belongs.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from resumable.errors import DivergedError, StreamError
from resumable.strategies import seams
from resumable.strategies._asked import (
    bears_out,
    count_of,
    counts_in,
    lacks_last_topic,
    lacks_name,
    leaves_out,
    seems_short,
    skips_topic,
)
from resumable.strategies._demands import unmet
from resumable.strategies._flaws import (
    FULL_STOP,
    ITEM,
    TABLE,
    flaw,
    items_twice,
    loop,
    parts,
    says_twice,
)
from resumable.strategies._likeness import (
    SHARE_IF_COUNTED,
    SLACK,
    closing_words,
    count_items,
    ends_alike,
    ends_in_item,
    is_as_full,
    is_belied,
    words_in,
)
from resumable.strategies._samples import pieced_together
from resumable.strategies._wrappers import in_fence
from resumable.strategies.base import Draft, Ending

FRESH_ANSWERS = 2
"""How many may be bought to settle doubts."""
FIRM_ENDS = 4
"""If so many generations end at one part, however they were asked, that end is firm."""
MAX_SURPLUS = 2000
"""A fresh answer is read no further than this many characters past twice the delivered text."""
SHORT_QUESTION = 300
"""Characters. In a longer one, most words are material, and need not come in the answer."""
FAR_SHORT = 0.75
"""No text with this share of a count stands, once two fresh answers have gone further."""
OPENING_PARTS = 3
"""So many may come before a table, such as a fence and a heading."""
RETRIES_IF_UNLIKE = 2
"""After so many generations were unlike the fresh answers, that is put down to chance."""
RUNS_ON = 1.5
"""A text has run on if it has no end at so many times the length of the fresh answers."""

_INTRODUCTION = re.compile(r"\A.*[:：]\n")
"""It says the question's words again, which the answer itself need not."""


class DoubtedError(DivergedError):
    """The new text is wrong unless a fresh answer is like it."""

    ending = ""
    """All that it added, if the doubt is whether the answer ends there."""
    is_long = False
    """It added so much that its end needs no witness."""


class UnlikeError(DoubtedError):
    """The new text is unlike the question or the fresh answers, as a good one may be too."""


class FreshAnswerError(DivergedError):
    """A fresh answer has other words than those delivered, and vouches for no ending."""

    answer = ""
    is_whole = False
    """It came to its own end."""


class FlawedAnswerError(FreshAnswerError, DoubtedError):
    """A fresh answer repeats the delivered text, but what follows is in doubt."""


class VouchedError(FreshAnswerError):
    """A fresh answer shows that the generation which failed with `doubt` was right to end."""

    doubt: StreamError


@dataclass(frozen=True)
class Evidence:
    """What the steps that failed have shown of the whole answer."""

    fresh: tuple[str, ...]
    whole: tuple[str, ...]
    """Those of the fresh answers that came to their own end."""
    endings: dict[StreamError, str]
    """What each generation that was doubted had added."""
    question: str
    """The user's last message, if it is short."""
    is_picky: bool
    """Whether a text that is unlike the fresh answers is still asked for again."""

    @classmethod
    def of(cls, draft: Draft, question: str = "") -> Evidence:
        """Gather it from the errors of the steps that were tried."""
        errors = [step.error for step in draft.tried]
        others = [error for error in errors if isinstance(error, FreshAnswerError)]
        fresh = tuple(other.answer for other in others)
        whole = tuple(other.answer for other in others if other.is_whole)
        endings: dict[StreamError, str] = {}
        for error in errors:
            if isinstance(error, DoubtedError) and error.ending:
                endings[error] = error.ending
            elif isinstance(error, seams.NothingAddedError) and not in_fence(draft.text):
                endings[error] = ""
        asked = question if len(question) <= SHORT_QUESTION else ""
        unlike = sum(isinstance(error, UnlikeError) for error in errors)
        return cls(fresh, whole, endings, asked, unlike < RETRIES_IF_UNLIKE)

    def samples(self, old: str) -> list[str]:
        """Whole answers that begin with the old text, pieced together from what was written."""
        ending = max(self.endings.values(), key=len, default="")
        texts = [pieced_together(self.question, old, ending, answer) for answer in self.whole]
        old = old.rstrip()
        return [t for t in texts if t and not (flaw(old, t, ()) or self._difference(old, t))]

    def check_unfinished(self, old: str, text: str) -> None:
        """Raise if a text that has not come to its end should have by now."""
        if not self.is_picky:
            return
        if (rounds := loop(text[len(old) :])) and not any(rounds in a for a in self.fresh):
            raise UnlikeError("The new generation says the same over and over.")
        usual = max(map(len, self.fresh), default=0)
        if len(old) < usual < len(text) / RUNS_ON:
            raise UnlikeError("The new generation runs on far past the size of a fresh answer.")

    def check_end(self, old: str, rest: str, *, is_long: bool) -> None:
        """Raise unless the reply may end with this rest. A long one need only not be belied."""
        endings = [*self.endings.values(), rest]
        if fault := self._fault(old, old + rest):
            error: DoubtedError = UnlikeError(f"The new generation {fault}.")
        elif not (self._allows(old, rest) if is_long else self._vouches(old, rest, endings)):
            error = DoubtedError("The new generation stopped soon, and may have left out the rest.")
        elif self.is_picky and (difference := self._difference(old, old + rest)):
            error = UnlikeError(f"The new generation {difference}.")
        else:
            return
        error.ending, error.is_long = rest, is_long
        raise error

    def fresh_answer(self, old: str, new: str, ending: Ending) -> int | None:
        """The seam of a restart, which in other words can still vouch for an ending."""
        if new.startswith(old):
            return len(old)
        if ending == "open" and len(new) < 2 * len(old) + MAX_SURPLUS:
            return None
        if at := seams.in_other_layout(old, new):
            return at
        problem = "A fresh answer has other words, and does not show that the reply was at its end."
        error, endings = FreshAnswerError(problem), list(self.endings.values())
        whole = (*self.whole, new) if ending == "stopped" else self.whole
        known = replace(self, fresh=(*self.fresh, new), whole=whole)
        for doubt, rest in sorted(self.endings.items(), key=lambda item: len(item[1])):
            if isinstance(doubt, DoubtedError) and doubt.is_long:
                stands = ending != "called" and known._allows(old, rest)
            else:
                stands = ending == "stopped" and known._vouches(old, rest, endings)
            stands = stands and not known._fault(old, old + rest)
            if stands and not (self.is_picky and known._difference(old, old + rest)):
                error = VouchedError(problem)
                error.doubt = doubt
        # Beside an answer that goes on to a tool call, no text that stops is whole.
        error.answer, error.is_whole = "" if ending == "called" else new, ending == "stopped"
        raise error

    def check_fresh(self, old: str, answer: str) -> None:
        """Raise if a fresh answer that repeats the old text goes on worse than others may."""
        question, earlier = self.question, self.fresh
        is_near = 0 < FAR_SHORT * min(map(count_of, earlier), default=0) < count_of(answer)
        is_no_count = is_near and counts_in(question) and not bears_out(question, earlier)
        is_short = not is_no_count and seems_short(question, answer, earlier)
        if is_short or replace(self, whole=(*self.whole, answer))._lack(answer):
            raise DoubtedError("A fresh answer may lack some of what was asked for.")
        others = [*earlier, *(old + rest for rest in self.endings.values())]
        if not all(any(says_twice(o, item) for o in others) for item in _new_twins(old, answer)):
            raise DoubtedError("A fresh answer has an item twice.")

    def _fault(self, old: str, text: str) -> str:
        """What keeps a finished text from standing, however often the model writes it."""
        is_open = len(self.fresh) < FRESH_ANSWERS
        is_upheld = is_open or not any(unmet(self.question, answer) for answer in self.fresh)
        if is_upheld and (lack := self._lack(text)):
            return f"lacks {lack}"
        twins = _new_twins(old, text) - items_twice(old)
        if not twins or is_open:
            return ""
        # A label that is meant comes back, where a slip differs from one generation to the next.
        earlier = [old + rest for rest in self.endings.values()]
        is_kept = sum(twins <= items_twice(other) for other in earlier) >= RETRIES_IF_UNLIKE
        is_usual = any(
            items_twice(answer) or any(says_twice(answer, item, alone=False) for item in twins)
            for answer in self.fresh
        )
        return "" if is_kept or is_usual else "has an item twice"

    def _lack(self, text: str) -> str:
        """What the question demands of the text, unless both fresh answers do without it too."""
        lacks = [unmet(self.question, answer) for answer in self.whole]
        return "" if len(lacks) >= FRESH_ANSWERS and all(lacks) else unmet(self.question, text)

    def _allows(self, old: str, rest: str) -> bool:
        """Whether nothing speaks against a long ending."""
        text, fresh = old + rest, self.fresh
        if len(fresh) > 1 and bears_out(self.question, fresh):
            is_far_short = 0 < count_of(text) <= FAR_SHORT * min(map(count_of, fresh))
            if is_far_short and seems_short(self.question, text, fresh):
                return False
        if self.endings and all(isinstance(e, UnlikeError) and e.is_long for e in self.endings):
            return True  # This model has never stopped soon, so it is not refused on a suspicion.
        counts = list(map(count_items, fresh))
        is_counted = len(counts) > 1 and len(set(counts)) == 1 and ends_in_item(old)
        lacks_items = is_counted and count_items(text) < counts[0]
        is_short = lacks_items or lacks_last_topic(self.question, text, fresh)
        return not (is_short or is_belied(old, rest, fresh))

    def _vouches(self, old: str, rest: str, endings: Sequence[str]) -> bool:
        """Whether a fresh answer vouches for this one of the endings."""
        text, fresh = old + rest, self.fresh
        endings = [end for end in endings if end == rest or not self._lack(old + end)]
        endings = [end for end in endings if not is_belied(old, end, fresh)]
        size, sizes = len(parts(text)), {end: len(parts(old + end)) for end in endings}
        worded = [end for end in endings if any(map(str.isalnum, end))]
        longer = (old + end for end in worded if sizes[end] > size)
        if rest not in endings:
            return False
        is_usual_end = len(fresh) > 1 and all(
            closing_words(a) == closing_words(text) for a in fresh
        )
        if not (is_usual_end or all(self._excess(old, other) for other in longer)):
            return False  # Another generation had more to say.
        # A lazy model too stops at the same place twice. But it does so in the same words, and its
        # fresh answers are all of one size.
        alike = [end for end in worded if sizes[end] == size]
        is_free = len({len(parts(answer)) for answer in fresh}) > 1
        agreed = (is_free and len(alike) > 1) or len(set(alike)) > 2
        firm = is_free and sum(sizes[end] == size for end in endings) >= FIRM_ENDS
        # An answer that is much smaller than another has gone wrong itself.
        least = SHARE_IF_COUNTED * max(map(len, fresh if len(fresh) > 1 else [text]))
        sound = [a for a in fresh if len(a) + SLACK >= least or ends_alike(a, text)]
        sound = [answer for answer in sound if not self._lack(answer)]
        if lacks_last_topic(self.question, text, sound):
            return False
        # A smaller text is not whole if it leaves out anything that was asked for.
        bodies = (_INTRODUCTION.sub("", answer) for answer in sound)
        topics = words_in(self.question).intersection(*map(words_in, bodies))
        if any(word not in text.lower() for word in topics):
            sound = [
                a for a in sound if len(parts(a)) <= size or count_items(a) == count_items(text) > 1
            ]
        return any(is_as_full(old, rest, answer, agreed=agreed, firm=firm) for answer in sound)

    def _difference(self, old: str, text: str) -> str:
        """What makes a finished text worth another try, though it may be right."""
        if seems_short(self.question, text, self.fresh):
            return "may lack the last of what was asked for"
        if lack := self._lack(text):
            return f"lacks {lack}"
        twins, lists = _new_twins(old, text), filter(count_of, self.fresh)
        is_usual = len(self.fresh) >= FRESH_ANSWERS and all(map(items_twice, lists))
        are_labels = all(says_twice(a, item) for a in self.fresh or [""] for item in twins)
        if not (is_usual or are_labels):
            return "has an item twice"
        if not self.fresh:
            return ""
        omits = any(leaves_out(self.question, text, answer) for answer in self.fresh)
        skips = skips_topic(self.question, text, self.fresh)
        if omits or skips or lacks_name(self.question, text, self.fresh):
            return "leaves out something that the request gave"
        is_opening = len(begun := parts(old)) <= OPENING_PARTS and not any(map(ITEM.match, begun))
        may_be_table = is_opening or "|" in "".join(begun[-2:])
        if may_be_table and any(map(TABLE.search, self.fresh)) and not TABLE.search(text):
            return "has no table, unlike a fresh answer"
        is_prose = len(parts(text)[-1]) >= SLACK and not ends_in_item(text.rstrip())
        breaks_off = is_prose and seams.is_mid_sentence(text)
        if breaks_off and all(map(FULL_STOP.search, self.fresh)):
            return "ends in the middle of a sentence"
        return self._excess(old, text)

    def _excess(self, old: str, text: str) -> str:
        """What shows that a text has gone on past the answer's end."""
        asked = counts_in(self.question).intersection(map(count_of, self.fresh))
        if (count := count_of(text)) > max(asked, default=count):
            return f"has {count} items"
        return flaw(old, text, self.fresh if len(self.fresh) > 1 else ())  # One may be a slip too.


def wants_fresh_answer(draft: Draft) -> bool:
    """Whether the last step's text may be right after all, which a fresh answer would show."""
    if len(Evidence.of(draft).fresh) >= FRESH_ANSWERS:
        return False
    error = draft.tried[-1].error if draft.tried else None
    if not isinstance(error, seams.NothingAddedError):
        return isinstance(error, DoubtedError)
    if draft.traits.structured and draft.text.lstrip().startswith(("{", "[")):
        return False  # A JSON document shows by itself whether it is whole.
    return seams.may_be_whole(draft.text) or draft.tried[-1].form == "guided"


def _new_twins(old: str, text: str) -> set[str]:
    """The items that come twice, unless the list had such items before the seam."""
    return set() if items_twice(old.rpartition("\n")[0]) else items_twice(text)
