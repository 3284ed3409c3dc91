"""Pieces a whole answer together from the delivered text and a fresh answer.

It is shown to a model that copies its own turn, and that copy goes to the caller. So the two are
joined only where the fresh answer's rest is known to belong to the delivered text too. One line or
an item's number in common does not show that: the names, the columns or the order may differ.
"""

from __future__ import annotations

import re
from itertools import takewhile, zip_longest

from resumable.strategies._asked import is_given
from resumable.strategies._flaws import ITEM, TABLE, parts
from resumable.strategies._wrappers import in_fence

OPENING_PARTS = 3

_MARK = re.compile(r":?-+:?|(\S)")
"""All runs of dashes are alike."""


def is_formless(text: str) -> bool:
    """Whether the text is only an opening, such as a fence and a heading, with no item or row."""
    return len(opening := parts(text)) <= OPENING_PARTS and not any(map(ITEM.match, opening))


def pieced_together(question: str, old: str, ending: str, fresh: str) -> str:
    """An answer that begins with the old text and ends as the fresh one does, if they fit together.

    `ending` is what a generation added before it stopped too soon.
    """
    if (rest := _after_same_items(old, fresh)) is not None:
        start = old.rstrip()
    elif is_formless(old) and (ending or old.endswith("\n")) and (table := TABLE.search(fresh)):
        if not all(is_given(question, row) for row in table[0].splitlines()[1:]):
            return ""
        header = fresh.rfind("\n", 0, max(table.start() - 1, 0)) + 1
        start, rest = (old + ending.partition("\n")[0]).rstrip(), f"\n{fresh[header:]}"
    else:
        return ""
    if not in_fence(start + rest):
        return start + rest
    return f"{start}{rest}\n```" if in_fence(start) else start + rest.partition("\n```")[0]


def _after_same_items(old: str, fresh: str) -> str | None:
    """What follows in a fresh answer that has the old text's items or rows, however padded."""
    ours, theirs = map(_from_first_item, (old, fresh))
    end = None
    for mark, other in zip_longest(_MARK.finditer(ours), _MARK.finditer(theirs)):
        if not mark:
            break
        if not other or mark[1] != other[1]:
            return None
        end = other.end()
    if end is None or (old.endswith("\n") and theirs[end:].partition("\n")[0].strip()):
        return None
    return theirs[end:]


def _from_first_item(text: str) -> str:
    """The text less its opening, or nothing if more than that comes before an item or a row."""
    opening = "".join(takewhile(lambda line: not ITEM.match(line), text.splitlines(keepends=True)))
    return text[len(opening) :] if is_formless(opening) else ""
