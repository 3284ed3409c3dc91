"""The signs by which a text shows that the model lost its way after a seam.

Any of them may also be meant, as a refrain is. So a flaw is only a doubt, which is dropped if the
fresh answers to the same request have that kind of flaw too.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

from resumable.dialects._usage import size_of
from resumable.strategies import seams
from resumable.strategies._wrappers import has_stray_quote, in_fence
from resumable.wire._status import quote

ITEM = re.compile(r"\s*(?:\d+[.)]|[-*•])(?:\s|$)|[^|]*\|(?!\|)")
"""A line of a list or of a table."""
ELLIPSIS = re.compile(r"\.{2,}|…")
FULL_STOP = re.compile(r"(?:(?<!\d)\.|[!?。！？।])[\"”」)*]*\Z")
LOOP = 240
"""Characters. A shorter run may be a rule or a table's dashes."""

_PART = re.compile(r"(?:^[ \t]*)?\S.*?(?:(?<!\d\.)(?<=[.!?]) |(?<=[。！？।])|$)", re.MULTILINE)
_OF_THE_CUT = re.compile(r"(?:answer|response|message) (?:was|got) cut off", re.IGNORECASE)
TABLE = re.compile(r"^[ |:]*-[ :-]*\|[ |:-]*\n(?:(?!```|~~~|#).+\n?)*", re.MULTILINE)
"""From the dashes under its header to the next blank line, fence or heading."""
_ASIDE = re.compile(r"[| ]*[*_][^|]*\|?\s*")
"""A subheading in a table, or a note under it."""
LABEL = re.compile(r"#+ .*|\*\*.*\*\*|.*[:：]")
NUMBER = re.compile(r"^(\d{1,4})[.)] ", re.MULTILINE)
_TITLE = re.compile(
    r"(?:\d+[.)]|[-*•]) +\*\*[^*]+\*\*[:：]?|\d+[.)] [^:：]+[:：]"
    r"|\*\*\d+[.)] [^*]+\*\*[:：]?|#+ \d+[.)] .+"
)
"""The words that head an item, in bold, before a colon or as a numbered heading."""
_RESULT = re.compile(r"(?i)\b(?:answer|result|total|solution)\** ?[:：][ *]*(?:\w ?= ?)?\W?\d")
_VALUE = re.compile(r"[^\W\d].*(?:\d|[:：] *[^\s*])")
"""A label with its value, such as a total."""


def parts(text: str) -> list[str]:
    """The text's sentences, and those of its lines that are none."""
    return _PART.findall(text)


def without_last_part(text: str) -> str:
    """The text less its last sentence, line or row, which may be half written."""
    line = text.rpartition("\n")[2]
    return text[: text.rindex(line if "|" in line else parts(text)[-1])]


def flaw(old: str, text: str, fresh: Sequence[str]) -> str:
    """What is wrong with a text that goes on from the old one, if anything is."""
    for find in (_repeat, _second_block, _second_opening, _ragged_row, _miscount):
        is_usual = fresh and all(find("", answer) for answer in fresh)
        if not is_usual and (found := find(old, text)):
            return found
    return ""


def stops_at_title(text: str, fresh: Sequence[str]) -> bool:
    """Whether the last item is a bare title, unlike all before it and any fresh answer's."""
    *lines, last = ["", *filter(None, map(str.rstrip, text.splitlines()))]
    if not _TITLE.fullmatch(last) or FULL_STOP.search(last):
        return False
    titles = (title[0] for title in map(_TITLE.match, lines) if title)
    is_heading = last.startswith("#") and not _RESULT.search(last)
    opens = is_heading or last.rstrip("*").endswith((":", "："))
    if not opens and _VALUE.search(last) and not any(map(_VALUE.search, titles)):
        return False
    bare = [
        _TITLE.fullmatch(line) and _TITLE.match(after)
        for line, after in pairwise([*lines, last])
        if _TITLE.match(line)
    ]
    return bool(bare) and not any(bare) and not any(stops_at_title(a, ()) for a in fresh)


def items_twice(text: str) -> set[str]:
    """What two numbered lines both say, however little that is."""
    lines = filter(NUMBER.match, text.lower().splitlines())
    counts = Counter(NUMBER.sub("", line).strip(" .") for line in lines)
    return {item for item, count in counts.items() if count > 1}


def says_twice(text: str, item: str, *, alone: bool = True) -> bool:
    """Whether the item comes twice in any layout, as a label may. It is `alone` between marks."""
    before, after = (
        (r"(?:^|[^\w\s]) *", r"(?= {0,40}(?:[^\w\s]|$))") if alone else (r"(?<!\w)", r"(?!\w)")
    )
    return len(re.findall(before + re.escape(item) + after, text.lower(), re.MULTILINE)) > 1


def loop(text: str) -> str:
    """The text's end, if that is three rounds or more of the same characters."""
    end = text[-LOOP:]
    is_loop = len(end) == LOOP and any(end[n:] == end[:-n] for n in range(1, LOOP // 3 + 1))
    return end if is_loop else ""


def copied(old: str, rest: str, trail: str, fresh: Sequence[str]) -> str:
    """What the rest may have taken from our request, which showed the text with this trail."""
    mark = ELLIPSIS.match(rest) or (has_stray_quote(old, rest) and re.match(".", rest))
    suspects = [old.split()[-1] + mark[0]] if mark else []
    if trail and trail in rest and trail not in old:
        suspects.append(trail)
    if _OF_THE_CUT.search(rest):
        suspects.append("cut off")
    return next((words for words in suspects if not any(words in a for a in fresh)), "")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line, with the number of the list, table or code that it is in. Prose has 0."""
    count, block, fenced = 0, 0, False
    for line in text.splitlines(keepends=True):
        if is_fence := in_fence(line):
            fenced = not fenced
        if is_fence or not (fenced or line[0].isspace() or ITEM.match(line)):
            block = 0
        elif not block and line.strip():
            block = count = count + 1
        yield block, line


def _repeat(old: str, text: str) -> str:
    """A part that has come once and comes again. What has come twice is the text's pattern.

    Sections often share a label, a header or a line, so each block is judged by itself.
    """
    said = [(block, _unnumbered(part)) for block, line in _lines(text) for part in parts(line)]
    first = len(parts(text[: len(old) + 1])) - 1 if old else 0
    counts, last = Counter[tuple[int, str]](), ""
    for at, (block, part) in enumerate(said):
        if at >= first and counts[block, part] == 1:
            telling = _is_telling(part) or (ITEM.match(part) and any(map(str.isalnum, part)))
            # Indented lines of code, such as `return None`, often recur, and so do fences.
            usual = (part[:1].isspace() and part != last) or in_fence(part)
            if telling and not usual and (block or not LABEL.fullmatch(part)):
                return f"says {quote(part, 40)} a second time"
        counts[block, part] += 1
        last = part
    return ""


def _second_block(old: str, text: str) -> str:
    """A list, a table or code that is so far a copy of the one before it."""
    blocks = [
        "".join(line for _, line in lines).strip()
        for block, lines in groupby(_lines(text), key=itemgetter(0))
        if block
    ]
    for pair in pairwise(blocks):
        short, long = sorted(pair, key=len)
        if len(short) >= seams.RESTART_CHARS and long.startswith(short) and old.count(short) < 2:
            return f"says {quote(short, 40)} a second time"
    return ""


def _unnumbered(part: str) -> str:
    """An item is the same under another number, unless it is as short as `Yes`."""
    words = NUMBER.sub("", part := part.rstrip())
    return words if sum(map(str.isalpha, words)) >= seams.MIN_ALNUM else part


def _is_telling(part: str) -> bool:
    """A few characters are a whole sentence in Chinese, so their bytes are counted."""
    return size_of(part) >= seams.MIN_OVERLAP and sum(map(str.isalnum, part)) >= seams.MIN_ALNUM


def _second_opening(old: str, text: str) -> str:
    """The answer's first words, at the start of a new line."""
    opening = text.lstrip()[: max(seams.RESTART_CHARS, len("".join(parts(text)[:1]).rstrip()))]
    again = f"\n{opening}" in text[max(len(old) - 1, text.index(opening)) :]
    return f"says {quote(opening, 40)} a second time" if again and old.count(opening) < 2 else ""


def _ragged_row(old: str, text: str) -> str:
    """A row that has as many cells as neither its table's columns nor a row before the seam."""
    for table in TABLE.finditer(text):
        dashes, *rows = table[0].splitlines()
        usual = {_cells(dashes), *(_cells(row) for row in rows if f"{row}\n" in old)}
        for row in rows:
            fits = usual & {_cells(row), _cells(re.sub("`[^`]*`", "code", row))}
            if not (fits or _ASIDE.fullmatch(row)):
                return f"has a row that does not fit its table, {quote(row, 40)}"
    return ""


def _cells(row: str) -> int:
    return len(re.split(r"(?<!\\)\|", row.strip().removeprefix("|").removesuffix("|")))


def _miscount(old: str, text: str) -> str:
    """An item whose number does not follow the last one's. A new list has words before it."""
    items = list(NUMBER.finditer(text))
    if items and int(items[0][1]) > 1:
        return ""  # These may be years, or a countdown.
    for before, item in pairwise(items):
        last, number = int(before[1]), int(item[1])
        is_new_list = number == 1 and (
            last == 1 or "\n" in text[before.end() : item.start()].strip()
        )
        if number != last + 1 and not is_new_list:
            # A list that was out of order before the seam has an order of its own.
            return f"has item {number} after item {last}" if item.end() > len(old) else ""
    return ""
