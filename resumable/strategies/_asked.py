"""What a short question asks for, as far as its words and a fresh answer show, and where that is.

None of this understands the question. It finds the words that the question lists or gives, which a
fresh answer has and a joined text lacks.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from resumable.strategies._flaws import FULL_STOP, ITEM, LABEL, NUMBER, TABLE, parts
from resumable.strategies._wrappers import in_fence, without_fences
from resumable.strategies.seams import MAX_OVERLAP, is_distinct

MIN_STEM = 4
"""Letters. Past these, a word may end otherwise, as a plural does."""
OPENING_PARTS = 3
WORD = re.compile(r"\w{3,}")

_SERIES = re.compile(r"[,;、，][^.!?。\n]*")
"""A sentence from its first comma on."""
_THREE_THINGS = re.compile(r"[,;、，][^.!?。\n]+(?:[,;、，]| and )")
_LAST_WORD = re.compile(r"\b(\w+)\W*\Z")


def lacks_last_topic(question: str, text: str, fresh: Sequence[str]) -> bool:
    """Whether the question lists topics, and the text does not come to the last one.

    Any other word of the question may be missing by chance, as `you` or `explain` often is. With no
    fresh answer to show which words are topics, this is only a suspicion.
    """
    topics = _topics(question, fresh)
    if len(topics) < 2 or topics[-1] in text.lower():
        return False
    if not fresh:
        return bool(_THREE_THINGS.search(question))
    return any(max(topics, key=answer.lower().index) == topics[-1] for answer in fresh)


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


def is_formless(text: str) -> bool:
    """Whether the text is only an opening, such as a fence and a heading, with no item or row."""
    return len(opening := parts(text)) <= OPENING_PARTS and not any(map(ITEM.match, opening))


def pieced_together(question: str, old: str, ending: str, fresh: str) -> str:
    """An answer that begins with the old text and ends as the fresh one does, if they fit together.

    It is only shown to the model. `ending` is what a generation added before it stopped too soon.
    """
    if (rest := _after_cut_part(old, fresh)) is not None:
        start = old.rstrip()
    elif not (ending or old.endswith("\n") or FULL_STOP.search(old.rstrip())):
        return ""  # The sentence that was cut would be left hanging.
    elif (table := TABLE.search(fresh)) and is_formless(old):
        header = fresh.rfind("\n", 0, max(table.start() - 1, 0)) + 1
        start, rest = (old + ending.partition("\n")[0]).rstrip(), f"\n{fresh[header:]}"
    else:
        start = (old + ending).rstrip()
        rest = "" if in_fence(old) else _from_first_gap(question, start, fresh)
        if rest and old.endswith("\n") and not ending:
            start, rest = old, rest.lstrip()
        elif not (rest.startswith("\n") or (rest and FULL_STOP.search(start))):
            return ""
    if not in_fence(start + rest):
        return start + rest
    return f"{start}{rest}\n```" if in_fence(start) else start + rest.partition("\n```")[0]


def _after_cut_part(old: str, fresh: str) -> str | None:
    """What follows the part that was cut, if the fresh answer has that once, however padded."""
    last_parts = parts(old)[-3:]
    for at in reversed(range(len(last_parts))):
        if len(words := " ".join(last_parts[at:])) > MAX_OVERLAP:
            break
        marks = re.findall(r"-+|\S", words)
        pattern = r"\s*".join("-+" if mark[0] == "-" else re.escape(mark) for mark in marks)
        found = list(re.finditer(rf"(?<!\w){pattern}", fresh))
        is_item = words.isdigit() or (ITEM.match(words) and any(map(str.isalnum, words)))
        if len(found) == 1 and (is_item or is_distinct(words)):
            return fresh[found[0].end() :]
    return None


def _from_first_gap(question: str, text: str, fresh: str) -> str:
    """The fresh answer from the next item, or else from the first part that the text lacks."""
    theirs = parts(fresh)
    if count := len(NUMBER.findall(text)):
        gaps = [part for part in theirs if part.startswith((f"{count + 1}.", f"{count + 1})"))]
    elif lacks_last_topic(question, text, [fresh]):
        seen, gaps = set[str](), list[str]()
        for part in theirs:
            new = {topic for topic in _topics(question, [part]) if topic not in seen}
            seen |= new
            if any(topic in text.lower() for topic in new):
                gaps = []  # The text has come this far.
            elif new and not NUMBER.match(part):
                gaps.append(part)
    else:
        gaps = left_out(question, text, fresh)
    before = fresh[: fresh.index(gaps[0])].rstrip() if gaps else ""
    return fresh[len(before) :] if before else ""


def _topics(question: str, fresh: Sequence[str]) -> list[str]:
    listed = WORD.findall(" ".join(_SERIES.findall(question)))
    stems = (word[: max(MIN_STEM, len(word) - 2)] for word in listed)
    return [stem for stem in stems if all(stem in answer.lower() for answer in fresh)]


def _words(text: str) -> str:
    """The words in small letters, each between spaces."""
    return " ".join(["", *re.findall(r"\w+", text.lower()), ""])
