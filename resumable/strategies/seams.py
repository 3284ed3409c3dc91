"""Where a new generation's text joins what was delivered.

Real models mostly start over or reword, so nothing is joined on trust. Each function takes the
delivered text and the new generation's so far, and returns how much of the new to skip, or `None`
while that is undecided.
"""

from __future__ import annotations

import re

from resumable.errors import DivergedError
from resumable.strategies.base import Ending
from resumable.wire._status import quote

RESTART_CHARS = 24
"""A new text that opens with this much of the old one has started over."""
ANCHOR_WORDS = 5
MIN_OVERLAP = 12
MIN_ALNUM = 6
MAX_OVERLAP = 256

# Scripts without spaces count a character as a word: Thai, Lao, Myanmar, Khmer, Chinese, Japanese.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef\U00020000-\U0003ffff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_MID_SENTENCE = re.compile(r"[\w,;、，]")
_LEAD_IN = re.compile(r"[\s.…]*")


def exact(old: str, new: str, ending: Ending) -> int | None:
    """A restart: the new text repeats all of the old."""
    if new.startswith(old):
        return len(old)
    if not old.startswith(new):
        at = _shared(old, new)
        raise DivergedError(
            f"The new generation differs at character {at} of the {len(old)} delivered: "
            f"{quote(new[at:], 30)} in place of {quote(old[at:], 30)}."
        )
    if ending != "open":
        raise DivergedError(
            f"The new generation finished after {len(new)} of the {len(old)} delivered characters."
        )
    return None


def after_prefill(old: str, new: str, ending: Ending, *, echoes: bool = False) -> int | None:
    """A prefill: the new text follows the old, unless the server echoes it or starts over."""
    opening, start = old.strip()[:RESTART_CHARS], new.lstrip()
    # A shorter opening proves nothing: `#` continued by `# Title` is `## Title`.
    if opening and (len(old) >= RESTART_CHARS or echoes):
        if start.startswith(opening):
            at = _after_restart(old, new, ending)
            if at is None or echoes:
                return at
            if _indent(new) not in ("", _indent(old)):  # As if it went on, with the same words.
                raise _ambiguous()
            if ending == "truncated" and not new[at:].strip():
                raise _nothing_added()
            return _unless_repetitive(old.strip(), new, at, ending)
        if opening.startswith(start):
            if ending == "open":
                return None
            if start and (echoes or ending == "truncated"):
                return _after_restart(old, new, ending)
    return _skip_space(old, new, 0, ending)


def after_prompt(old: str, new: str, ending: Ending) -> int | None:
    """A prompt: the new text opens with the end of the old, or with all of it."""
    kept, start = old.strip(), new.lstrip()
    opening = kept[:RESTART_CHARS]
    if start.startswith(opening):
        overlap, at = kept, _after_restart(old, new, ending)
    else:
        lead = _lead_in(new)
        text = new[lead:]
        tails = [kept[-size:] for size in range(min(len(kept), MAX_OVERLAP), MIN_OVERLAP - 1, -1)]
        longer = (tail for tail in tails if len(tail) > len(text) and tail.startswith(text))
        if ending == "open" and (opening.startswith(start) or any(map(_is_distinct, longer))):
            return None
        overlap = next((tail for tail in tails if text.startswith(tail)), "")
        if not _is_distinct(overlap):
            raise DivergedError(
                f"The continuation does not repeat the end of the delivered text, "
                f"{quote(anchor(old), 80)}, so they cannot be joined. It begins {quote(new, 80)}."
            )
        at = _skip_space(old, new, lead + len(overlap), ending)
    if at is None:
        return None
    if not new[at:].strip():
        if ending == "open":
            return None
        # Small models do just the first half of what the prompt asks, and then stop.
        if ending == "truncated" or _MID_SENTENCE.match(kept[-1:]):
            raise _nothing_added()
    return at if overlap == anchor(old) else _unless_repetitive(overlap, new, at, ending)


def anchor(text: str) -> str:
    """The end of the text that a model is asked to repeat: enough for `after_prompt` to accept."""
    text = text.strip()
    tail = text[-MAX_OVERLAP:]
    starts = [word.start() for word in _WORD.finditer(tail)]
    for start in reversed(starts[: -ANCHOR_WORDS + 1]):
        if not _lead_in(tail[start:]) and _is_distinct(tail[start:]):
            return tail[start:]
    return tail if tail == text else tail[_lead_in(tail) :]


def _after_restart(old: str, new: str, ending: Ending) -> int | None:
    start = new.lstrip()
    matched = exact(old.strip(), start, ending)
    if matched is None:
        return None
    return _skip_space(old, new, len(new) - len(start) + matched, ending)


def _unless_repetitive(overlap: str, new: str, at: int, ending: Ending) -> int | None:
    """An overlap that nobody asked for may be a refrain's next round, which must not be dropped."""
    opening, rest = overlap[:RESTART_CHARS], new[at:].lstrip()
    again = re.finditer(f"(?={re.escape(overlap[:MIN_OVERLAP])})", overlap[1:])
    periodic = any(overlap.startswith(overlap[match.start() + 1 :]) for match in again)
    if periodic or rest.startswith(opening):
        raise _ambiguous()
    return None if ending == "open" and opening.startswith(rest) else at


def _nothing_added() -> DivergedError:
    return DivergedError(
        "The continuation added nothing to an unfinished text: it only repeated it, and then "
        "stopped or ran into the token limit."
    )


def _ambiguous() -> DivergedError:
    return DivergedError("The text repeats itself at the cut, so the seam is ambiguous.")


def _skip_space(old: str, new: str, at: int, ending: Ending) -> int | None:
    """The old text's trailing whitespace was not sent to the model. Drop it as it comes back."""
    space, rest = old[len(old.rstrip()) :], new[at:]
    if rest.startswith(space):
        return at + len(space)
    returned, shared = _indent(rest), _shared(space, rest)
    if returned == rest:
        return None if ending == "open" else at + shared
    # `in ` must not be joined to the `to` of `into`, nor a line of code moved to another block.
    if old.strip() and _layout(space + returned[shared:]) != _layout(returned):
        raise DivergedError(
            f"The delivered text ends with {space[-20:]!r}, but the new generation goes on with "
            f"{rest[:20]!r}, so joining them would split a word or change an indent."
        )
    return at + shared


def _layout(space: str) -> tuple[bool, str | None]:
    """Whether this whitespace parts two words, and its indent if it starts a line."""
    _, newline, indent = space.rpartition("\n")
    return bool(space), indent if newline else None


def _shared(one: str, other: str) -> int:
    """The length of the start that two texts share."""
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _indent(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _lead_in(text: str) -> int:
    match = _LEAD_IN.match(text)
    return match.end() if match else 0


def _is_distinct(tail: str) -> bool:
    """Shorter or plainer overlaps occur by chance, in code and tables above all."""
    return len(tail) >= MIN_OVERLAP and sum(map(str.isalnum, tail)) >= MIN_ALNUM
