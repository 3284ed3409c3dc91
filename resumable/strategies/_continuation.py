"""Asking a model for the rest of its reply."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from resumable.dialects._malformed import body_checked
from resumable.dialects.base import Prefill, Traits
from resumable.errors import NotResumableError, UsageError
from resumable.strategies import seams
from resumable.strategies.base import Draft, NoResume, Regeneration, State, Strategy, StreamSpec

PROMPT = (
    "Your last message was cut off. Write the rest of it, with no preamble, and do not start over. "
    "Begin by repeating its last words exactly, which were: {tail}"
)


@dataclass(frozen=True)
class Continuation(Strategy):
    """Send the delivered text back, and join what follows to it."""

    prefill: bool = False
    """Send the text as the start of the model's own turn. Only for servers that honour that: a
    reworded new answer cannot be told from a continuation."""
    prompt: str = PROMPT
    """Otherwise, the message that asks for the rest. `{tail}` stands for the words to repeat."""
    build: Callable[[dict[str, Any], str], dict[str, Any]] | None = None
    """Makes a prefill your own way, from a copy of the first body and the delivered text."""

    def start(self, source: StreamSpec) -> State:
        if source.traits is None:
            raise UsageError("Continuation() asks a model to go on, so it is for generate().")
        return NoResume()

    def can_regenerate(self, traits: Traits) -> bool:
        return True

    def regenerate(self, draft: Draft) -> Regeneration:
        if not draft.continuable:
            raise NotResumableError(
                f"Cut after {len(draft.text)} characters, with more than an answer's text half "
                "delivered, which only strategy=Restart() can go on with."
            )
        # Models are thrown by trailing whitespace, and some servers reject it.
        text = draft.text.rstrip()
        if not text:
            return Regeneration("Continuation", draft.request, seams.after_prefill)
        if self.prefill or self.build:
            return self._by_prefill(draft, text)
        return self._by_prompt(draft, text)

    def _by_prefill(self, draft: Draft, text: str) -> Regeneration:
        dialect, body = draft.dialect, draft.request.json()
        dialect.pin(body, draft.server)
        dialect.lower_limit(body, draft.tokens, least=1)
        if self.build:
            built = self.build(body, text)
            if not isinstance(built, dict):
                raise UsageError("The function in build= must return the request's body, a dict.")
            request = draft.request.with_json(built)
        else:
            with _body_checked(draft):
                request = dialect.prefill(draft.request.with_json(body), text, draft.server)
        echoes = dialect.prefill_support(draft.request.json(), draft.server) is Prefill.ECHOED
        seam = partial(seams.after_prefill, echoes=echoes)
        return Regeneration("Continuation", request, seam, "prefill")

    def _by_prompt(self, draft: Draft, text: str) -> Regeneration:
        dialect, body, tail = draft.dialect, draft.request.json(), seams.anchor(text)
        dialect.pin(body, draft.server)
        # The repeated tail is dropped, so it must not use up what the caller has left.
        repeated = math.ceil(draft.tokens * len(tail) / len(text))
        least = len(tail.encode(errors="replace")) // 3 + 1
        dialect.lower_limit(body, draft.tokens - repeated, least)
        with _body_checked(draft):
            dialect.prompt(body, text, self.prompt.replace("{tail}", tail))
            request = draft.request.with_json(body)
        return Regeneration("Continuation", request, seams.after_prompt, "prompt")


def _body_checked(draft: Draft) -> AbstractContextManager[None]:
    """A lenient server may have answered a request that has no place for the text."""
    so = f", so the reply cannot be continued after {len(draft.text)} characters"
    return body_checked(draft.dialect, NotResumableError, so)
