"""Where a new generation's text joins what was delivered.

Real models mostly start over or reword, so nothing is joined on trust. Each function takes the
delivered text and the new generation's so far. It returns how much of the new to skip, or `None`
while that is undecided, and raises `DivergedError` if the two cannot be joined.
"""

from __future__ import annotations

import json
import re
from itertools import chain

from resumable.errors import DivergedError
from resumable.strategies._wrappers import in_fence, unwrapped
from resumable.strategies.base import Ending, Seam, Skip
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
_OPENING_FENCE = re.compile(r"\A```\w*\n")
_ASSENT = "Sure|Okay|OK|Certainly|好的|当然|はい|もちろん"
_INTRODUCTION = rf"(?:[^\n]*:\n\n|(?:{_ASSENT})[,，、] ?)?(?:```\w*\n)?"
"""A line that ends in a colon, or a word such as `Sure,`, and then a fence."""
_PADDING = re.compile(r"((?<=\S) +(?=\S)|-{3,})")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*(?:"|\\?$)|[^\s"]+', re.DOTALL)


class NothingAddedError(DivergedError):
    """The model only repeated the delivered text. Lazy models do so, which proves no end."""


class AmbiguousError(DivergedError):
    """The new text may be a second start, or a refrain's next round. Only a restart can tell."""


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


def in_other_layout(old: str, new: str) -> int | None:
    """Where a fresh answer has repeated the old text, but for its introduction and its padding."""
    pieces = _PADDING.split(kept := _OPENING_FENCE.sub("", old))
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = (f"{padding[0]}+" for padding in pieces[1::2])
    same = is_distinct(kept) and re.match(_INTRODUCTION + "".join(pieces), new)
    return same.end() if same and in_fence(old) == in_fence(new[: same.end()]) else None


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
                raise nothing_added()
            return _unless_repetitive(old.strip(), new, at, ending)
        if opening.startswith(start):
            if ending == "open":
                return None
            if start and (echoes or ending == "truncated"):
                return _after_restart(old, new, ending)
    return _skip_space(old, new, 0, ending)


def after_spaced_prefill(old: str, new: str, ending: Ending, *, echoes: bool) -> int | None:
    """A prefill whose trailing whitespace the model saw, so that none of that comes back."""
    if echoes:
        return exact(old, new, ending)
    if at := after_prefill(old.rstrip(), new, ending):
        raise _ambiguous()
    return at


def after_prompt(old: str, new: str, ending: Ending, *, tail: str = "") -> int | Skip | None:
    """A prompt: the new text opens with the end of the old, or with all of it.

    `tail` is what the model was asked to repeat. A generation that adds nothing may end the
    reply, if the text ends as a sentence does.
    """
    return unwrapped(old, new, ending, lambda text: _after_tail(old, text, ending, tail))


def after_guide(old: str, new: str, ending: Ending) -> int | Skip | None:
    """A guided restart: the new text repeats all of the old, as the model was told to."""
    if old.lstrip().startswith(("{", "[")):
        return unwrapped(old, new, ending, lambda text: _same_json(old, text, ending))
    return unwrapped(old, new, ending, lambda text: _after_restart(old, text, ending))


def may_begin_again(old: str, new: str, rest: str, *, whole: bool) -> bool:
    """Whether the rest may yet prove a second start, right after the repeat. Raises if it is one.

    `whole` says that the model was asked to repeat all of the text, and not just the last words.
    """
    start = rest[_lead_in(rest) :]
    echoes = _echoes(old.strip(), new[: len(new) - len(start)], whole)
    if start.startswith(echoes):
        if len(set(old.strip().splitlines())) == 1 and not is_mid_sentence(old):
            raise _ambiguous()
        raise DivergedError("The new generation repeated the text, and then began again.")
    return any(echo.startswith(start) for echo in echoes)


def before_call(seam: Seam) -> Seam:
    """The seam, for a text that is known to be whole because a tool call had begun after it.

    The new generation saw that text, so only its call is needed, whatever words lead up to it.
    """

    def check(old: str, new: str, ending: Ending) -> int | Skip | None:
        if ending == "open":
            return None
        return len(new) if ending == "called" else seam(old, new, ending)

    return check


def anchor(text: str) -> str:
    """The end of the text that a model is asked to repeat: enough for `after_prompt` to accept."""
    text = text.strip()
    end = text[-MAX_OVERLAP:]
    starts = [word.start() for word in _WORD.finditer(end)]
    tails = [
        tail
        for tail in (end[start:] for start in reversed(starts[: -ANCHOR_WORDS + 1]))
        # A repeat of words that the text also opens with could not be told from starting over.
        if tail == text or not text.startswith(tail[:RESTART_CHARS])
        if is_distinct(tail) and not _lead_in(tail)
    ]
    # A repeat of words that recur looks like their next round, so those are a last resort.
    unique = (tail for tail in tails if not (tail in text[:-1] or tail[:MIN_OVERLAP] in tail[1:]))
    return next(chain(unique, tails), end if end == text else end[_lead_in(end) :])


def may_be_whole(text: str) -> bool:
    """Whether an answer might well end here: after a sentence, or after a word or two."""
    return len(text) < RESTART_CHARS or not is_mid_sentence(text)


def _echoes(old: str, repeat: str, whole: bool) -> tuple[str, ...]:
    """The words that would show a second start. Parts that recur in the text are its pattern."""
    if not is_distinct(old):  # `1` may go on as `11`, and `|` as `| |`.
        return (old,) if repeat[-1:].isspace() and any(map(str.isalnum, old)) else ()
    parts = [] if whole else [old[:RESTART_CHARS], repeat[_lead_in(repeat) :].strip()]
    return old, *(p for p in parts if is_distinct(p) and old.count(p[:RESTART_CHARS]) == 1)


def is_mid_sentence(text: str) -> bool:
    """Whether the text stops where no answer is likely to."""
    return bool(_MID_SENTENCE.match(text.rstrip()[-1:])) or in_fence(text)


def _after_tail(old: str, new: str, ending: Ending, asked: str) -> int | None:
    kept, start = old.strip(), new.lstrip()
    asked, opening = asked or anchor(old), kept[:RESTART_CHARS]
    text = new[(lead := _lead_in(new)) :]
    tails = [kept[-size:] for size in range(min(len(kept), MAX_OVERLAP), MIN_OVERLAP - 1, -1)]
    # If the text differs from a restart, it may still be a tail that begins as the text does.
    obeys = any(t.startswith(opening) and text[: len(t)] == t[: len(text)] for t in tails)
    if start.startswith(opening) and (start[: len(kept)] == kept[: len(start)] or not obeys):
        overlap, at = kept, _after_restart(old, new, ending)
    else:
        longer = (tail for tail in tails if len(tail) > len(text) and tail.startswith(text))
        if ending == "open" and (opening.startswith(start) or any(map(is_distinct, longer))):
            return None
        overlap = next((tail for tail in tails if text.startswith(tail)), "")
        if not is_distinct(overlap):
            raise DivergedError(
                f"The continuation does not repeat the end of the delivered text, "
                f"{quote(asked, 80)}, so they cannot be joined. It begins {quote(new, 80)}."
            )
        at = _skip_space(old, new, lead + len(overlap), ending)
    if at is None:
        return None
    if not new[at:].strip():
        if ending == "open":
            return None
        # Small models do just the first half of what the prompt asks, and then stop.
        if ending == "truncated" or is_mid_sentence(kept):
            raise nothing_added()
    return at if overlap == asked else _unless_repetitive(overlap, new, at, ending)


def _same_json(old: str, new: str, ending: Ending) -> int | None:
    """JSON means the same whatever whitespace lies between its tokens."""
    if new.startswith(old):
        return len(old)
    if ending == "open" and old.startswith(new):
        return None
    wanted, tokens = "".join(_JSON_TOKEN.findall(old)), list(_JSON_TOKEN.finditer(new))
    left = exact(wanted, "".join(token[0] for token in tokens), ending)
    for token in tokens if left else ():
        assert left
        if left > len(token[0]):
            left -= len(token[0])
            continue
        at = token.start() + left
        # The delivered `1 ` must not be joined to the `2` of `12`.
        if not wanted[-1].isspace() and old[-1].isspace() and wanted[-1].isalnum():
            if at == len(new) and ending == "open":
                return None
            if re.match(r"[\w.]", new[at:]):
                raise DivergedError("The new generation goes on with a value that had ended.")
        return at
    return None


def is_whole_json(text: str) -> bool:
    """Whether the text is a JSON object or array."""
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _after_restart(old: str, new: str, ending: Ending) -> int | None:
    start = new.lstrip()
    try:
        matched = exact(old.strip(), start, ending)
    except DivergedError:
        # A model that copies a text often leaves out the spaces at the ends of its lines.
        if (tidied := re.sub(r"(?<=\S) +\n", "\n", old.strip())) == old.strip():
            raise
        matched = exact(tidied, start, ending)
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


def nothing_added() -> DivergedError:
    """The error for a generation that stopped at the seam."""
    return NothingAddedError(
        "The continuation added nothing to an unfinished text: it only repeated it, and then "
        "stopped or ran into the token limit."
    )


def _ambiguous() -> DivergedError:
    return AmbiguousError("The text repeats itself at the cut, so the seam is ambiguous.")


def _skip_space(old: str, new: str, at: int, ending: Ending) -> int | None:
    """The old text's trailing whitespace was not sent to the model. Drop it as it comes back."""
    space, rest = old[len(old.rstrip()) :], new[at:]
    if space.startswith("\n") and rest.lstrip(" ").startswith("\n"):  # It pads the line's end.
        at, rest = len(new) - len(rest.lstrip(" ")), rest.lstrip(" ")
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


def is_distinct(tail: str) -> bool:
    """Shorter or plainer overlaps occur by chance, in code and tables above all."""
    return len(tail) >= MIN_OVERLAP and sum(map(str.isalnum, tail)) >= MIN_ALNUM
