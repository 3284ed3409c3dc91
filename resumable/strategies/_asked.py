"""What a short question asks for, as far as its words and a fresh answer show.

None of this understands the question. It finds the words that the question lists or gives, which a
fresh answer has and a joined text lacks.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from resumable.strategies._flaws import LABEL, parts
from resumable.strategies._wrappers import without_fences

MIN_STEM = 4
"""Letters. Past these, a word may end otherwise, as a plural does."""
WORD = re.compile(r"\w{3,}")

_AFTER_COMMA = re.compile(r"[,;、，][^.!?。\n]*")
_CLAUSE = re.compile(r"[,;] *(?:i|you|we|what|how|why|can|could|please|so|but)\b[^,;.!?]*")
"""What follows a comma, and is no topic."""
_MEMBER = r"(?:\w+ ){0,2}\w+"
_SERIES = re.compile(rf"\b(\w+(?:[,;] {_MEMBER})+)[,;]? (?:and|or|&|und|et|en|y|e|и) ({_MEMBER})")
"""Three things or more, of a few words each."""
_AGE = r"(?:year|yr|month|week|day)s?[ -]old\b"
_COUNT = re.compile(rf"(?<![\w.,–-])(?<!to )([2-9]|1\d|20) (?!{_AGE})[^\W\d]")
"""A small number of things, which is not an age or the upper end of a range."""
_NUMBER = re.compile(r"^(?:#+ |\*\*)*(\d{1,3})[.)] ", re.MULTILINE)
_GREETING = re.compile(r"\s*\w[\w .]{1,30}, *\n")
_NAME = re.compile(r"(?<=\w )[^\W\d]{3,}")


def seems_short(question: str, text: str, fresh: Sequence[str] = ()) -> bool:
    """Whether the text has begun what the question counts or lists, and lacks the last of it.

    Any fresh answers must go further. Even then, the text may be whole in other words.
    """
    counts = counts_in(question)
    if counts and (count := count_of(text)) and count not in counts:
        theirs = [count_of(answer) for answer in fresh] or [max(counts)]
        # The items may be spread over several lists.
        has_fewer = all(len(_NUMBER.findall(text)) < len(_NUMBER.findall(a)) for a in fresh)
        if has_fewer and count < min(theirs) and max(theirs) <= max(counts):
            return True
    if not (series := _series(question)):
        return False
    earlier = set(_stems(series[1])) - {"the"}
    last = set(_stems(series[2])) - earlier - {"the"}
    is_begun = bool(last) and _has_any(text, earlier) and not _has_any(text, last)
    return is_begun and all(_has_any(answer, last) for answer in fresh)


def skips_topic(question: str, text: str, fresh: Sequence[str]) -> bool:
    """Whether the text has some of a series, and lacks an earlier one that fresh answers have."""
    members = re.split("[,;]", series[1]) if (series := _series(question)) else []
    topics = [stems for member in members if (stems := set(_stems(member)) - {"the"})]
    lacking = [stems for stems in topics if not _has_any(text, stems)]
    return lacking != topics and any(all(_has_any(a, stems) for a in fresh) for stems in lacking)


def lacks_last_topic(question: str, text: str, fresh: Sequence[str]) -> bool:
    """Whether the question lists topics, and only the fresh answers come to the last one.

    Any other word of the question may be missing by chance, as `you` or `explain` often is.
    """
    answers = [answer.lower() for answer in fresh]
    stems = _stems(" ".join(_AFTER_COMMA.findall(_CLAUSE.sub("", question.lower()))))
    topics = [stem for stem in stems if all(stem in answer for answer in answers)]
    if len(topics) < 2 or topics[-1] in text.lower():
        return False
    return any(max(topics, key=answer.index) == topics[-1] for answer in answers)


def counts_in(question: str) -> set[int]:
    """The numbers that may say how many items are wanted."""
    return set(map(int, _COUNT.findall(question)))


def bears_out(question: str, fresh: Sequence[str]) -> bool:
    """Whether a fresh answer shows that a number in the question counts items. It may lack one."""
    return any(n - count_of(answer) in (0, 1) for n in counts_in(question) for answer in fresh)


def count_of(text: str) -> int:
    """The highest number of an item or a heading."""
    return max(map(int, _NUMBER.findall(text)), default=0)


def lacks_name(question: str, text: str, fresh: Sequence[str]) -> bool:
    """Whether the fresh answers close with a name from the question, which the text lacks.

    A letter needs it wherever they have it. Elsewhere, a capital may only mark a noun or a title.
    """
    names = (word for word in _NAME.findall(question) if word.istitle())
    ends = fresh if _GREETING.match(text) else ["".join(parts(answer)[-2:]) for answer in fresh]
    return any(name.lower() not in text.lower() and all(name in e for e in ends) for name in names)


def leaves_out(question: str, text: str, fresh: str) -> bool:
    """Whether the text lacks a part of a fresh answer that the question gave word for word.

    A row must have a row of its own.
    """
    given, said = _words(question), _words(text)
    rows = {_words(line) for line in text.splitlines()}
    return any(
        (words := _words(part)) in given
        and words not in (rows if "|" in part else said)
        # One word may be the question's by chance, unless it is a sentence without spaces.
        and (len(words.split()) > 1 or not words.isascii())
        and not LABEL.fullmatch(part)
        for part in parts(without_fences(fresh))
    )


def is_given(question: str, part: str) -> bool:
    """Whether the question has this part's words, in their order."""
    return _words(part) in _words(question)


def _series(question: str) -> re.Match[str] | None:
    return _SERIES.search(re.sub(r"\([^()]*\)", "", question.lower()))


def _stems(text: str) -> list[str]:
    return [word[: max(MIN_STEM, len(word) - 2)] for word in WORD.findall(text)]


def _has_any(text: str, stems: set[str]) -> bool:
    text = text.lower()
    return any(stem in text for stem in stems)


def _words(text: str) -> str:
    """The words in small letters, each between spaces."""
    return " ".join(["", *re.findall(r"\w+", text.lower()), ""])
