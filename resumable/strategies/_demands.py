"""What a short question demands in so many words, so that no fresh answer need show it first."""

from __future__ import annotations

import re

from resumable.strategies._flaws import TABLE

_NO_ORDER = re.compile(
    r"(?i)(?:\b(?:how|why|not?|never|without|instead of)|n['’]t)\b[^.!?\n]*"
    r"|\b(?:what|which|is|are|does|do|(?:can|should) (?!you))\b[^.!?\n]*\?"
)
"""The rest of a sentence that asks about a thing, or forbids it."""
_MARKDOWN_TABLE = re.compile(
    r"(?i)(?:\b(?:as|in|into|make|create|write|generate|give|me) |^)"
    r"(?:(?:an? )?markdown[ -]table|a table in markdown)\b"
)
_SIGNER = re.compile(
    r"(?i:\bsign(?: it| off|ed)+ (?:as|from)|\bsign it(?: off)?|, signed):? [\"'“]?([A-Z][^\W\d]+)"
)
_CALL = r"`?\w+\([^()]*\)`?"
_CALLS = re.compile(rf"(?<![\w.]){_CALL}(?:(?:,|,? and) {_CALL})+")
"""Several functions that are named in one breath."""
_DEFINED = re.compile(r"\b(?:def|function|func|fun|fn) (\w+)\(")


def unmet(question: str, text: str) -> str:
    """A table, a signature or a function that the question asks for, and the text lacks."""
    orders = _NO_ORDER.sub("", question)
    if _MARKDOWN_TABLE.search(orders) and not TABLE.search(text):
        return "a table"
    signer = _SIGNER.search(orders)
    if signer and not re.search(rf"(?i)(?<![a-z]){signer[1]}(?![a-z])", text):
        return f"the name {signer[1]}"
    for calls in _CALLS.findall(orders):
        names = re.findall(r"(\w+)\(", calls)
        lacking = [name for name in names if name not in text]
        if lacking and not set(names).isdisjoint(_DEFINED.findall(text)):
            return f"{lacking[0]}()"
    return ""
