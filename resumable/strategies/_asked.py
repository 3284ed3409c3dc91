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

_MEMBER = r"(?:\w+ ){0,2}\w+"
_SERIES = re.compile(rf"\b\w+(?:[,;] {_MEMBER})+[,;]? (?:and|or|und|et|en|y|e|и) ({_MEMBER})")
"""Three things or more, of a few words each."""
_LAST_WORD = re.compile(r"\b(\w+)\W*\Z")


def lacks_last_topic(question: str, text: str, fresh: Sequence[str]) -> bool:
    """Whether the question lists topics, and the text comes to an earlier one but not the last.

    Any other word of the question may be missing by chance, as `you` or `explain` often is. With no
    fresh answer to show that the last one belongs, this is only a suspicion.
    """
    earlier, last = _topics(question)
    if not last or _names(text, last) or not _names(text, earlier):
        return False
    return all(_names(answer, last) for answer in fresh)


def left_out(question: str, text: str, fresh: str) -> list[str]:
    """The parts of a fresh answer that the question gave word for word, and the text lacks.

    A row must have a row of its own. A name that ends the fresh answer counts too.
    """
    given, said, theirs = _words(question), _words(text), parts(without_fences(fresh))
    rows = {_words(line) for line in text.splitlines()}
    lacking = [
        part
        for part in theirs
        if (words := _words(part)) in given and words not in (rows if "|" in part else said)
        # One word may be the question's by chance, unless it is a sentence without spaces.
        if (len(words.split()) > 1 or not words.isascii()) and not LABEL.fullmatch(part)
    ]
    last = _LAST_WORD.search("".join(theirs[-1:]))
    if last and last[1].istitle() and _words(last[1]) in given and _words(last[1]) not in said:
        lacking.append(theirs[-1])
    return lacking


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
