"""Tells a true end that comes soon after a seam from a model that gave up.

Nothing in the text shows which it is, and a model that is asked says that it has finished. So the
caller's request is sent once more, and the fresh answer shows how much a whole one holds. Its words
are not used. The doubted ending stands if the joined text is about as large.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from resumable.errors import DivergedError, StreamError
from resumable.strategies import seams
from resumable.strategies._wrappers import in_fence, without_fences
from resumable.strategies.base import Draft, Ending

SHARE_OF_PARTS = 0.85
SHARE_OF_LENGTH = 0.7
SLACK = 16
"""Characters. Two short answers differ by a few words, which is a large share of either."""
SHARE_IF_COUNTED = 0.5
"""The length that will do if a list has all its items, or two generations end at the same part."""
MAX_SURPLUS = 2000
"""A fresh answer is read no further than this many characters past twice the delivered text."""

_ITEM = re.compile(r"\s*(?:(?:\d+[.)]|[-*•])(?:\s|$)|[^|]*\|(?!\|))")
"""A line of a list or of a table."""
_FULL_STOP = re.compile(r"(?:(?<!\d)\.|[!?。！？।])[\"”」)*]*\Z")
_PART = re.compile(r"(?:^[ \t]*)?\S.*?(?:(?<!\d\.)(?<=[.!?]) |(?<=[。！？।])|$)", re.MULTILINE)


class DoubtedError(DivergedError):
    """The new text is wrong unless a fresh answer is like it."""

    ending = ""
    """All that it added, if the doubt is whether the answer ends there."""


class FreshAnswerError(DivergedError):
    """A fresh answer has other words than those delivered, and vouches for no ending."""

    answer = ""


class VouchedError(FreshAnswerError):
    """A fresh answer shows that the generation which failed with `doubt` was right to end."""

    doubt: StreamError


def parts(text: str) -> list[str]:
    """The text's sentences, and those of its lines that are none."""
    return _PART.findall(text)


def repeated(earlier: list[str], new: list[str]) -> str:
    """A part that has come once and comes again. What has come twice is the text's pattern."""
    said = [_unnumbered(part) for part in earlier]
    counts, last = Counter(said), "".join(said[-1:])
    for part in map(_unnumbered, new):
        telling = seams.is_distinct(part) or (_ITEM.match(part) and any(map(str.isalnum, part)))
        # Indented lines of code, such as `return None`, often recur, and so do fences.
        usual = (part[:1].isspace() and part != last) or in_fence(part)
        if counts[part] == 1 and telling and not usual:
            return part
        counts[last := part] += 1
    return ""


def _unnumbered(part: str) -> str:
    """An item is the same under another number, unless it is as short as `Yes`."""
    words = re.sub(r"^\d+[.)] ", "", part := part.rstrip())
    return words if seams.is_distinct(words) else part


@dataclass(frozen=True)
class Evidence:
    """What the steps that failed have shown of the whole answer."""

    fresh: tuple[str, ...]
    endings: dict[StreamError, str]
    """What each generation that was doubted had added."""

    @classmethod
    def of(cls, draft: Draft) -> Evidence:
        """Gather it from the errors of the steps that were tried."""
        errors = [step.error for step in draft.tried]
        fresh = [error.answer for error in errors if isinstance(error, FreshAnswerError)]
        endings: dict[StreamError, str] = {}
        for error in errors:
            if isinstance(error, DoubtedError) and error.ending:
                endings[error] = error.ending
            elif isinstance(error, seams.NothingAddedError) and not in_fence(draft.text):
                endings[error] = ""
        return cls(tuple(fresh), endings)

    @property
    def has_refrain(self) -> bool:
        """Whether a fresh answer says something twice, which shows that this one may."""
        return any(repeated([], parts(answer)) for answer in self.fresh)

    def check_end(self, old: str, rest: str) -> None:
        """Raise unless the reply may end with this rest."""
        if not _vouches(old, rest, self.fresh, [*self.endings.values(), rest]):
            error = DoubtedError("The new generation stopped soon, and may have left out the rest.")
            error.ending = rest
            raise error

    def fresh_answer(self, old: str, new: str, ending: Ending) -> int | None:
        """The seam of a restart, which in other words can still vouch for an ending."""
        if new.startswith(old):
            return len(old)
        if ending == "open" and len(new) < 2 * len(old) + MAX_SURPLUS:
            return None
        problem = "A fresh answer has other words, and does not show that the reply was at its end."
        error, endings = FreshAnswerError(problem), list(self.endings.values())
        for doubt, rest in sorted(self.endings.items(), key=lambda item: len(item[1])):
            if ending == "stopped" and _vouches(old, rest, [*self.fresh, new], endings):
                error = VouchedError(problem)
                error.doubt = doubt
        # Beside an answer that goes on to a tool call, no text that stops is whole.
        error.answer = "" if ending == "called" else new
        raise error


def _vouches(old: str, rest: str, fresh: Sequence[str], endings: Sequence[str]) -> bool:
    """Whether a fresh answer vouches for this one of the endings."""
    sizes = {end: len(parts(old + end)) for end in endings if any(map(str.isalnum, end))}
    size = len(parts(old + rest))
    if size < max(sizes.values(), default=0):  # Another generation had more to say.
        return False
    # A lazy model too stops at the same place twice. But it does so in the same words, and its
    # fresh answers are all of one size.
    alike = [ending for ending in endings if sizes.get(ending) == size]
    is_free = len({len(parts(answer)) for answer in fresh}) > 1
    agreed = (is_free and len(alike) > 1) or len(set(alike)) > 2
    # An answer that is much smaller than another has gone wrong itself.
    least = SHARE_IF_COUNTED * max(map(len, [old + rest, *fresh]))
    return any(_is_as_full(old, rest, a, agreed=agreed) for a in fresh if len(a) + SLACK >= least)


def _is_as_full(old: str, rest: str, fresh: str, *, agreed: bool) -> bool:
    """Whether the joined text holds about as much as the fresh answer."""
    adds_words = any(map(str.isalnum, rest))
    old, text, fresh = map(without_fences, (old, old + rest, fresh))
    ours, theirs = parts(text), parts(fresh)
    if not (ours and theirs):
        return False
    is_list, agreed = _ends_in_item(text), agreed and adds_words
    if (is_list or (_ends_in_item(old) and not agreed)) and _items(text) < _items(fresh):
        return False
    # With as many parts, one last word in common shows the end. With fewer, it takes several.
    last_words = seams.anchor(text) if len(ours) < len(theirs) else text.split()[-1]
    if any(map(str.isalpha, last_words)) and fresh.endswith(f" {last_words}"):
        return True
    # A sentence that lacks its full stop, or has only been given one, may have broken off.
    is_label = adds_words and (is_list or len(ours[-1]) < SLACK)  # An item, or a signature.
    if text[-1].isalnum() and _FULL_STOP.search(fresh) and not is_label:
        return False
    is_fragment = not (adds_words or _FULL_STOP.search(old))
    if is_fragment and len(ours[-1]) < SHARE_OF_LENGTH * len(theirs[-1]):
        return False
    if agreed or (is_list and _items(fresh)):
        return len(text) >= SHARE_IF_COUNTED * len(fresh)
    length = len(text) + (SLACK if adds_words else 0)
    return len(ours) >= SHARE_OF_PARTS * len(theirs) and length >= SHARE_OF_LENGTH * len(fresh)


def _items(text: str) -> int:
    return sum(bool(_ITEM.match(line)) for line in text.splitlines())


def _ends_in_item(text: str) -> bool:
    return bool(_ITEM.match(text.rpartition("\n")[2]))
