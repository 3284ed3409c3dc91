"""Compares a joined text with fresh answers: how much each holds, and how each ends."""

from __future__ import annotations

import re
from collections.abc import Sequence

from resumable.strategies import seams
from resumable.strategies._asked import WORD
from resumable.strategies._flaws import FULL_STOP, ITEM, NUMBER, parts, stops_at_title
from resumable.strategies._wrappers import without_fences

SHARE_OF_PARTS = 0.85
SHARE_OF_LENGTH = 0.7
SLACK = 16
"""Characters. Two short answers differ by a few words, which is a large share of either."""
SHARE_IF_COUNTED = 0.5
"""The length that will do if a list has all its items, or two generations end at the same part."""
SHARE_IF_FIRM = 0.8
"""The share of parts that will do for a firm end."""

_NAME_LINE = r"(?:, *\n|\n\n)[^\W\d][\w ]{0,20}\w"
_SIGN_OFF = re.compile(rf"{_NAME_LINE}\s*\Z")
_SIGNED = re.compile(rf"{_NAME_LINE} *(?:\n+.+){{0,4}}\Z")
"""An address or a postscript may follow the name."""


def is_belied(old: str, rest: str, fresh: Sequence[str]) -> bool:
    """Whether the fresh answers have something that the joined text lacks, whatever its size."""
    text = without_fences(old + rest)
    if stops_at_title(text, fresh):
        return True
    if any(map(_SIGN_OFF.search, fresh)) and len("".join(parts(text)[-1:])) >= SLACK:
        return not _SIGNED.search(text)
    # Tables that agree up to the cut, and with each other, hold data that was given.
    given = _words_by_cell(old)
    tables = {cells for cells in map(_words_by_cell, fresh) if cells.startswith(given)}
    in_table = given and "|" in old.rstrip().rpartition("\n")[2]
    return bool(in_table) and len(tables) == 1 and _words_by_cell(text) not in tables


def words_in(text: str) -> set[str]:
    return set(WORD.findall(without_fences(text).lower()))


def closing_words(text: str) -> list[str]:
    """Those of the last two parts, since one line may close each of many sections."""
    return re.findall(r"\w+", " ".join(parts(without_fences(text))[-2:]))


def _words_by_cell(text: str) -> str:
    """The words of each cell, since the same words in other cells are other data."""
    rows = (line.split("|") for line in text.splitlines() if "|" in line)
    words = ("|".join(" ".join(re.findall(r"\w+", cell)) for cell in row) for row in rows)
    return "\n".join(filter(None, (row.strip("|") for row in words)))


def is_as_full(old: str, rest: str, fresh: str, *, agreed: bool, firm: bool) -> bool:
    """Whether the joined text holds about as much as the fresh answer."""
    adds_words = any(map(str.isalnum, rest))
    old, text, fresh = map(without_fences, (old, old + rest, fresh))
    ours, theirs = parts(text), parts(fresh)
    if not (ours and theirs):
        return False
    if ends_in_item(fresh) and _without_layout(text) == _without_layout(fresh):
        return True
    is_list, agreed = ends_in_item(text), agreed and adds_words
    if (is_list or (ends_in_item(old) and not agreed)) and count_items(text) < count_items(fresh):
        return False
    # With as many parts, one last word in common shows the end. With fewer, it takes several.
    last_words = seams.anchor(text) if len(ours) < len(theirs) else text.split()[-1]
    if any(map(str.isalpha, last_words)) and fresh.endswith(f" {last_words}"):
        return True
    closes_alike = ours[-1] == theirs[-1] not in theirs[:-1] and any(map(str.isalpha, ours[-1]))
    if closes_alike and len(ours) >= SHARE_IF_COUNTED * len(theirs):
        return True
    # A sentence that lacks its full stop, or has only been given one, may have broken off.
    is_label = adds_words and (is_list or len(ours[-1]) < SLACK)  # An item, or a signature.
    if text[-1].isalnum() and FULL_STOP.search(fresh) and not (is_label or _ends_in_address(text)):
        return False
    is_fragment = not (adds_words or FULL_STOP.search(old))
    if is_fragment and len(ours[-1]) < SHARE_OF_LENGTH * len(theirs[-1]):
        return False
    if is_list and adds_words and count_items(fresh):
        return True
    if firm and len(ours) >= SHARE_IF_FIRM * len(theirs):
        return True
    if agreed or (is_list and count_items(fresh)):
        return len(text) >= SHARE_IF_COUNTED * len(fresh)
    length = len(text) + (SLACK if adds_words else 0)
    return len(ours) >= SHARE_OF_PARTS * len(theirs) and length >= SHARE_OF_LENGTH * len(fresh)


def ends_alike(one: str, other: str) -> bool:
    """Whether two texts have as many items, or the same last part after several."""
    ours, theirs = (parts(without_fences(text))[1:] for text in (one, other))
    return count_items(one) == count_items(other) > 1 or (bool(ours) and ours[-1:] == theirs[-1:])


def count_items(text: str) -> int:
    return sum(bool(ITEM.match(line)) for line in text.splitlines())


def _without_layout(text: str) -> list[str]:
    """The words and marks, less those that only set a list's items apart."""
    return re.findall(r"\w+|[^\w\s,.*•-]", NUMBER.sub("", text).lower())


def _ends_in_address(text: str) -> bool:
    """A link or an email address often goes without its full stop."""
    return bool(re.search(r"://\w|\w@\w", text.rsplit(maxsplit=1)[-1]))


def ends_in_item(text: str) -> bool:
    return bool(ITEM.match(text.rpartition("\n")[2]))
