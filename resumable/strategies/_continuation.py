"""Asking a model to go on from the text that was delivered."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from resumable.dialects._json import dig
from resumable.dialects._malformed import body_checked
from resumable.dialects.base import Json, Prefill, Traits
from resumable.errors import Advice, NotResumableError, UsageError
from resumable.strategies import seams
from resumable.strategies._endings import (
    RETRIES_IF_UNLIKE,
    Evidence,
    UnlikeError,
    wants_fresh_answer,
)
from resumable.strategies._sequel import Sequel
from resumable.strategies._wrappers import in_fence
from resumable.strategies.base import (
    Draft,
    NoResume,
    Regeneration,
    Resume,
    Seam,
    State,
    Strategy,
    StreamSpec,
)
from resumable.wire.messages import Request

# Small models obey a short order that ends in a quotation far more often than a careful one.
PROMPT = 'Your answer was cut off. Complete it, with no preamble, starting with "{tail}"'
GUIDES = (
    'Your answer was cut off. Write the complete answer again, starting with "{text}"',
    'Your answer was cut off. Start the complete answer again with "{text}" and finish it.',
)
ASK_AGAIN = "Again, in full. "
MAX_QUESTION = 2000
"""A longer message is not sent twice, since the conversation might no longer fit."""
CALL_REMINDER = "After the text, make the tool call that you had begun. "
_STOPS_AT_A_FENCE = re.compile(rb'"stop\w*":\s*(?:\[[^\]]*|"[^"]*)```')

Build = Callable[[dict[str, Any], str], dict[str, Any]]
Turns = list[tuple[str, str]]
"""What to add to the conversation: each text of the model's, and the message that follows it."""


@dataclass(frozen=True)
class Continuation(Strategy):
    """Send the delivered text back to the model, and join what follows to it.

    After a prompt, the text is checked as under `Auto`, which may take a fresh answer or two.

    Args:
        prefill: Send the text as the start of the model's own turn. Use it only on servers that
            honour that, since a reworded new answer cannot be told from a continuation.
        prompt: Otherwise, the message that asks for the rest. `{tail}` stands for the words that
            the model is to repeat.
        build: Makes a prefill your own way, from a copy of the first body and the delivered text.

    Example:
        resumable.generate(url, json=body, strategy=resumable.Continuation(prefill=True))
    """

    prefill: bool = False
    prompt: str = PROMPT
    build: Build | None = None

    def start(self, source: StreamSpec) -> State:
        if source.traits is None:
            raise UsageError("Continuation() asks a model to go on, so it is for generate().")
        return NoResume()

    def can_regenerate(self, traits: Traits) -> bool:
        return True

    def recover(self, draft: Draft) -> Resume | Regeneration:
        prompts = [tried.form for tried in draft.tried].count("prompt")
        if prompts and wants_fresh_answer(draft):
            return by_fresh_answer(draft)
        # What the fresh answers have shown may let a second try pass.
        unlike = sum(isinstance(tried.error, UnlikeError) for tried in draft.tried)
        if prompts - min(unlike, RETRIES_IF_UNLIKE) <= 1 and Evidence.of(draft).fresh:
            return self.regenerate(draft)
        return super().recover(draft)

    def regenerate(self, draft: Draft) -> Regeneration:
        if not draft.continuable:
            problem = "More than an answer's text was half delivered, so it cannot be continued."
            raise NotResumableError(problem).advise(
                Advice("the model repeats itself", "strategy=Restart()")
            )
        if self.prefill or self.build:
            support = draft.dialect.prefill_support(draft.request.json(), draft.server)
            return by_prefill(draft, echoes=support is Prefill.ECHOED, build=self.build)
        return by_prompt(draft, self.prompt)


def by_prefill(
    draft: Draft, *, echoes: bool, build: Build | None = None, spaced: bool = False
) -> Regeneration:
    """Send the text as the start of the model's own turn.

    Its trailing whitespace goes too only if `spaced`, since servers may trim or reject that.
    """
    if not (text := draft.text if spaced else draft.text.rstrip()):
        return _from_the_start(draft)
    body = _pinned_body(draft)
    draft.dialect.lower_limit(body, draft.tokens, least=1)
    if build:
        built = build(body, text)
        if not isinstance(built, dict):
            raise UsageError("The function in build= must return the request's body, a dict.")
        request = draft.request.with_json(built)
    else:
        with _body_checked(draft):
            request = draft.dialect.prefill(draft.request.with_json(body), text, draft.server)
    seam = partial(seams.after_spaced_prefill if spaced else seams.after_prefill, echoes=echoes)
    return Regeneration("Continuation", request, seam, "prefill")


def by_prompt(draft: Draft, prompt: str) -> Regeneration:
    """Ask the model to repeat the text's last words, and to go on from them."""
    if not (text := draft.text.rstrip()):
        return _from_the_start(draft)
    body, tail = _pinned_body(draft), seams.anchor(text)
    # The repeated tail is dropped, so it must not use up what the caller has left.
    repeated = math.ceil(draft.tokens * len(tail) / len(text))
    least = len(tail.encode(errors="replace")) // 3 + 1
    spent = 0 if draft.keep_limit else draft.tokens - repeated
    allowed = len(tail) if draft.dialect.lower_limit(body, spent, least) else None
    seam = partial(seams.after_prompt, tail=tail)
    request, seam_ = _asking(draft, body, [(text, prompt.replace("{tail}", tail))], seam)
    return Regeneration("Continuation", request, seam_, "prompt", allowed)


def by_guide(draft: Draft, guide: str) -> Regeneration:
    """Ask for the whole answer again, beginning with the text. Any schema stays in force."""
    text = draft.text.rstrip()
    return _guided(draft, _pinned_body(draft), [(text, guide.replace("{text}", text))])


def by_asking_again(draft: Draft, trail: str = "...") -> Regeneration:
    """Show the text as one that trails off, and put the user's question again.

    A small model copies its own turn, and then answers the question to its end.
    """
    body = _pinned_body(draft)
    turn = draft.text.rstrip() + trail, (ASK_AGAIN + _question(body)).strip()
    return _guided(draft, body, [turn], trail)


def by_sample(draft: Draft, number: int) -> Regeneration:
    """Show a whole answer as the model's turn, so that it has no early end to copy.

    The best is a table that begins with the text. Any other is a fresh answer, and the text
    follows it.
    """
    body, text = _pinned_body(draft), draft.text.rstrip()
    evidence, question = _evidence(draft, body), _question(body)
    again, guide = (ASK_AGAIN + question).strip(), GUIDES[0].replace("{text}", text)
    if samples := evidence.samples(draft.text):
        turns = [(samples[-1 - number % len(samples)], guide if number == 1 else again)]
    elif number == 1:
        turns = [(answer, question or again) for answer in evidence.fresh[:1] if answer]
        turns.append((text, again))
    else:
        fresh = evidence.fresh[-1 if number else 0] if evidence.fresh else ""
        turns = [(fresh or text, guide)]
    return _guided(draft, body, turns)


def by_fresh_answer(draft: Draft) -> Regeneration:
    """Send the caller's own request, to see what a whole answer is like."""
    body = draft.request.json()
    seam = _judged(draft, body, _evidence(draft, body).fresh_answer, is_fresh=True)
    return Regeneration("Restart", draft.request, seam)


def last_turn(body: Json, *roles: str | None) -> str:
    """The text of the last message, if it has one of these roles. A bare text has `None`.

    The body is the caller's, so it may have any shape.
    """
    turns = body.get("messages") or body.get("contents") or body.get("input")
    if isinstance(turns, str):
        return turns if None in roles else ""
    turn = turns[-1] if turns and isinstance(turns, list) else turns
    said = dig(turn, "role") in roles and (dig(turn, "content") or dig(turn, "parts") or turn)
    blocks = said if isinstance(said, list) else [said]
    texts = [block if isinstance(block, str) else dig(block, "text") for block in blocks]
    return "\n".join(text for text in texts if isinstance(text, str))


def _question(body: Json) -> str:
    question = last_turn(body, "user", None)
    return question if len(question) <= MAX_QUESTION else ""


def _guided(draft: Draft, body: Json, turns: Turns, trail: str = "") -> Regeneration:
    if not draft.text.strip():
        return _from_the_start(draft)
    request, seam = _asking(draft, body, turns, seams.after_guide, trail)
    return Regeneration("Restart", request, seam, "guided")


def _asking(
    draft: Draft, body: Json, turns: Turns, seam: Seam, trail: str = ""
) -> tuple[Request, Seam]:
    seam = seams.before_call(seam) if draft.calling else _judged(draft, body, seam, trail=trail)
    with _body_checked(draft):
        for shown, message in turns:
            draft.dialect.prompt(body, shown, CALL_REMINDER * draft.calling + message)
        return draft.request.with_json(body), seam


def _judged(
    draft: Draft, body: Json, seam: Seam, *, trail: str = "", is_fresh: bool = False
) -> Seam:
    """A model that is asked to repeat some words may then stop, or begin again."""
    if draft.calling or not draft.text.strip():
        return seam
    ends_freely = not (draft.traits.structured or draft.traits.call_required)
    prefill = last_turn(body, "assistant", "model")
    return Sequel(
        seam,
        whole=is_fresh or seam is seams.after_guide,
        evidence=_evidence(draft, body) if ends_freely else None,
        closes_fences=not (
            in_fence(prefill) or _STOPS_AT_A_FENCE.search(draft.request.body or b"")
        ),
        trail=trail,
        wary=any(t.form in ("prompt", "guided") for t in draft.tried),
        is_fresh=is_fresh,
    )


def _evidence(draft: Draft, body: Json) -> Evidence:
    return Evidence.of(draft, _question(body))


def _from_the_start(draft: Draft) -> Regeneration:
    """Only whitespace was delivered."""
    return Regeneration("Continuation", draft.request, seams.after_prefill)


def _pinned_body(draft: Draft) -> Json:
    body: Json = draft.request.json()
    draft.dialect.pin(body, draft.server)
    return body


def _body_checked(draft: Draft) -> AbstractContextManager[None]:
    """A lenient server may have answered a request that has no place for the text."""
    return body_checked(draft.dialect, NotResumableError, ", so the reply cannot be continued")
