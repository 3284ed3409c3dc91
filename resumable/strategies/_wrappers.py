"""Drops the quote marks or the code fence that a model has put around its continuation."""

from __future__ import annotations

import re
from collections.abc import Callable

from resumable.errors import DivergedError
from resumable.strategies.base import Ending, Skip
from resumable.wire._status import quote

_FENCE = re.compile(r"^[ \t>]*(?:(`{3,})[^`\n]*|(~{3,4})[\w \t\r]*)$", re.MULTILINE)
"""A line that may open or close a fence. More tildes underline a heading, or an error's place."""
_OPENS_LATE = re.compile(r"(?:\s*(?:\d+[.)]|[-*])|.*:) (`{3,})[\w+#-]*")
_CLOSES_LATE = re.compile(r"[^`]*[^`\s](`{3,})")
_QUOTES = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’", "«": "»", "「": "」", "『": "』"}
_WRAPPER = re.compile(rf"\s*(?:(?:```|~~~)[^\n]*\n|[.…]*[{''.join(_QUOTES)}](?!`))")
_WRAPPER_BEGUN = re.compile(r"\s*(?:`{1,2}|~{1,2}|(?:```|~~~)[^\n]*)")


def unwrapped(
    old: str, new: str, ending: Ending, find: Callable[[str], int | None]
) -> int | Skip | None:
    """Find the seam, also behind a quote mark or a code fence that the model put before it."""
    try:
        return find(new)
    except DivergedError:
        if ending == "open" and _WRAPPER_BEGUN.fullmatch(new):
            return None
        if not (wrapper := _WRAPPER.match(new)):
            raise
    lead, mark = wrapper.end(), wrapper[0][-1]
    if mark == "\n" and in_fence(old):  # The fence that it closes is the one that was left open.
        at = find(new[lead:])
        return None if at is None else lead + at
    if ending == "open":  # Only all of the text shows whether it has a closing mark too many.
        if len(new) < 2 * len(old) and not _partners(new, lead, mark):
            find(new[lead:])  # Hang up early if the words differ anyway.
        return None
    problem = DivergedError(f"The continuation opens a quote that it does not close: {quote(new)}")
    for partner in (*_partners(new, lead, mark), range(0)):
        text = Skip(0, partner).apply(new)
        try:
            at = find(text[lead:])
        except DivergedError as error:
            problem = error
            continue
        if at is None or not _is_balanced(old + text[lead + at :], mark):
            continue
        if partner and partner.start <= lead + at:
            return lead + at + len(partner)
        if not (partner and new[partner.stop :].strip()):
            return Skip(lead + at, partner)
    raise problem


def without_stray_quotes(old: str, rest: str) -> str:
    """What follows the old text, less the closing quote marks that it has left nothing open for."""
    for opening, closing in _QUOTES.items():
        if closing in rest and _is_balanced(old, opening):
            rest = rest.replace(closing, "")
    return rest


def has_stray_quote(old: str, rest: str) -> bool:
    """Whether the rest opens with the mark that closed the prompt's quotation."""
    line = rest.partition("\n")[0]
    if not line.startswith(('"', "”")) or '"""' in old[-2:] + line[:3]:
        return False
    mark = '"' if line[0] == '"' else "“"
    return not any(_is_balanced(text + line, mark) for text in (old, old.rpartition("\n")[2]))


def _partners(new: str, lead: int, mark: str) -> list[range]:
    """Where the mark that closes the opening one may be: right after the repeat, or at the end."""
    if mark == "\n":
        first, last = _FENCE.search(new, lead), re.search(r"\n[ \t]*(?:```|~~~)\s*$", new)
        # A bare mark before the last one may have closed it, and an example may follow.
        closed = first and not first[0].strip(" \t`~") and new[first.end() :].strip()
        may_nest = new[:lead].rstrip().lower().endswith(("markdown", "md"))
        return [range(*last.span())] if last and (may_nest or not closed) else []
    found = [range(*m.span()) for m in _marks(_QUOTES[mark]).finditer(new, lead)]
    # A mark after a space opens a quotation of the text's own.
    early = [first for first in found[:-1][:1] if not new[first.start - 1].isspace()]
    return early + found[-1:]


def _marks(mark: str) -> re.Pattern[str]:
    """An apostrophe inside a word is no quote mark."""
    return re.compile(rf"(?<!\w){mark}|{mark}(?!\w)" if mark in "'’" else mark)


def _is_balanced(text: str, mark: str) -> bool:
    if mark == "\n":
        return not in_fence(text)
    opened, closed = (len(_marks(m).findall(text)) for m in (mark, _QUOTES[mark]))
    return opened % 2 == 0 if mark == _QUOTES[mark] else opened == closed


def in_fence(text: str) -> bool:
    """Whether the text has opened a code fence that it has not closed."""
    opened = ""
    for line in (line for line in text.split("\n") if "```" in line or "~~~" in line):
        mark = _fence_in(line, inside=bool(opened))
        if not opened:
            opened = mark
        elif mark.startswith(opened):  # A shorter mark, or one of the other kind, is content.
            opened = ""
    return bool(opened)


def _fence_in(line: str, *, inside: bool) -> str:
    """The line's mark. Models also open a fence after `1. ` or a colon, and close it after code."""
    if whole := _FENCE.match(line):
        return whole[1] or whole[2]
    late = (_CLOSES_LATE if inside else _OPENS_LATE).fullmatch(line.rstrip())
    return late[1] if late else ""


def without_fences(text: str) -> str:
    """The text, less the lines that open or close a fence, and the whitespace around it."""
    return _FENCE.sub("", text).strip()
