"""Pieces a whole table together from the delivered text and a fresh answer.

It is shown to a model that copies its own turn, and that copy goes to the caller. Two answers that
share some lines may still differ in their names, columns or order. So this is only for a table
whose rows the question gave, and of which the delivered text has nothing but the start.
"""

from __future__ import annotations

import re
from itertools import zip_longest

from resumable.strategies._asked import is_given
from resumable.strategies._flaws import TABLE
from resumable.strategies._wrappers import in_fence

_OPENING = re.compile(r"(?:(?:(?:#|```).*)?\n)*")
"""Headings, fences and blank lines."""
_MARK = re.compile(r":?-+:?|(\S)")
"""All runs of dashes are alike, and padding is none."""


def pieced_together(question: str, old: str, ending: str, fresh: str) -> str:
    """An answer that begins with the old text and ends as the fresh one does, if they fit together.

    `ending` is what a generation added before it stopped too soon. It may finish a heading.
    """
    rows = table[0].splitlines()[1:] if (table := TABLE.search(fresh)) else []
    if not (table and rows and all(is_given(question, row) for row in rows)):
        return ""
    theirs = fresh[fresh.rfind("\n", 0, max(table.start() - 1, 0)) + 1 :]
    opening = old + ending.partition("\n")[0] + "\n" if ending and old[-1] != "\n" else old
    if _OPENING.fullmatch(opening):
        start, rest = opening, theirs
    elif end := _end_of_copy(_OPENING.sub("", old, count=1), theirs):
        start, rest = old.rstrip(), theirs[end:]
    else:
        return ""
    if not in_fence(start + rest):
        return start + rest
    return f"{start}{rest}\n```" if in_fence(start) else start + rest.partition("\n```")[0]


def _end_of_copy(ours: str, theirs: str) -> int:
    """Where their table has said all of ours, or 0 if it begins otherwise."""
    end = 0
    for mark, other in zip_longest(_MARK.finditer(ours), _MARK.finditer(theirs)):
        if not mark:
            break
        if not other or mark[1] != other[1]:
            return 0
        end = other.end()
    goes_on = ours.endswith("\n") and theirs[end:].partition("\n")[0].strip()
    return 0 if goes_on else end
