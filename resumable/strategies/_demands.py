"""What a short question demands in so many words, so that no fresh answer need show it first."""

from __future__ import annotations

import re

from resumable.strategies._flaws import TABLE

_MARKDOWN_TABLE = re.compile(r"\bmarkdown[ -]table\b|\btable in markdown\b", re.IGNORECASE)
_SIGNER = re.compile(
    r"(?i:\bsign(?:ed|(?: it| off)+)(?: as| from| with)?):? [\"'“]?([A-Z][^\W\d]+)"
)
_FUNCTION = re.compile(r"(?<![\w.])([A-Za-z_]\w+)\(")
_DEFINED = re.compile(r"\b(?:def|function|func|fun|fn) (\w+)\(")


def unmet(question: str, text: str) -> str:
    """A table, a signature or a function that the question asks for, and the text lacks."""
    if _MARKDOWN_TABLE.search(question) and not TABLE.search(text):
        return "a table"
    if (signer := _SIGNER.search(question)) and signer[1].lower() not in text.lower():
        return f"the name {signer[1]}"
    # A function that the question defines itself, and what that calls, are material.
    names = [] if _DEFINED.search(question) else _FUNCTION.findall(question)
    is_begun = not set(names).isdisjoint(_DEFINED.findall(text))
    return next((f"{name}()" for name in names if is_begun and name not in text), "")
