"""What a short question asks for, as far as its words and a fresh answer show.

None of this understands the question. It finds the words that the question lists or gives, which a
fresh answer has and a joined text lacks.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from resumable.strategies._flaws import LABEL, NUMBER, parts
from resumable.strategies._wrappers import without_fences

MIN_STEM = 4
"""Letters. Past these, a word may end otherwise, as a plural does."""
WORD = re.compile(r"\w{3,}")

_MEMBER = r"(?:\w+ ){0,2}\w+"
_SERIES = re.compile(rf"\b\w+(?:[,;] {_MEMBER})+[,;]? (?:and|or|und|et|en|y|e|и) ({_MEMBER})")
"""Three things or more, of a few words each."""
_COUNT = re.compile(r"(?<![\w.,])([2-9]|[1-9]\d) [^\W\d]")
"""A number of things."""
_NAME = re.compile(r"(?<=\w )(?=\w{3})[^\W\d]+")


def stops_short(question: str, text: str, fresh: Sequence[str]) -> bool:
    """Whether the text has begun what the question counts or lists, and lacks the last of it.

    Any other word of the question may be missing by chance, as `you` or `explain` often is. With no
    fresh answer to show what belongs, this is only a suspicion.
    """
    if (counts := counts_in(question)) and (count := count_of(text)) and count not in counts:
        theirs = set(map(count_of, fresh)) or {max(counts)}
        if theirs <= counts and count < min(theirs):
            return True
    earlier, last = _topics(question.lower())
    if not last or _names(text, last) or not _names(text, earlier):
        return False
    return all(_names(answer, last) for answer in fresh)


def counts_in(question: str) -> set[int]:
    """The numbers that may say how many items are wanted."""
    return set(map(int, _COUNT.findall(question)))


def count_of(text: str) -> int:
    """How many numbered items it has."""
    return len(NUMBER.findall(text))


def lacks_name(question: str, text: str, fresh: Sequence[str]) -> bool:
    """Whether only the fresh answers use a name in the question, such as one to sign with."""
    names = (word for word in _NAME.findall(question) if word.istitle())
    return any(
        not _names(text, [name.lower()]) and all(name in answer for answer in fresh)
        for name in names
    )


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


def _topics(question: str) -> tuple[list[str], list[str]]:
    """The words of a series before its last member, and the first word of that."""
    if not (series := _SERIES.search(re.sub(r"\([^()]*\)", "", question))):
        return [], []
    before = series[0].removesuffix(series[1]).rsplit(maxsplit=1)[0]
    earlier, last = ([w for w in WORD.findall(t) if w != "the"] for t in (before, series[1]))
    return earlier, last[:1]


def _names(text: str, words: list[str]) -> bool:
    """Whether a word of the text begins as one of these does."""
    text = text.lower()
    stems = (word[: max(MIN_STEM, len(word) - 2)] for word in words)
    return any(stem in text and re.search(rf"\b{stem}", text) for stem in stems)


def _words(text: str) -> str:
    """The words in small letters, each between spaces."""
    return " ".join(["", *re.findall(r"\w+", text.lower()), ""])
