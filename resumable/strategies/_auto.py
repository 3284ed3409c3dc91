"""The default strategy: the cheapest recovery that keeps the promise."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from resumable.dialects._malformed import body_checked
from resumable.dialects.base import ANSWER, Dialect, Prefill, Traits
from resumable.errors import DivergedError, NotResumableError, UsageError
from resumable.strategies import seams
from resumable.strategies._continuation import GUIDES, PROMPTS, by_guide, by_prefill, by_prompt
from resumable.strategies._last_event_id import IdState
from resumable.strategies._restart import Restart
from resumable.strategies.base import (
    Draft,
    Regeneration,
    Resume,
    State,
    Strategy,
    StreamSpec,
    replacement,
)
from resumable.wire.messages import Request

LONGER_TAIL = 12
"""The words that the second prompt asks for."""
STRUCTURED_TRIES = 4
"""The guided restarts for structured output, which has no other way to go on."""


@dataclass(frozen=True)
class Auto(Strategy):
    """Resume where the server can, and otherwise join a new generation to a reply.

    Args:
        prefill: Whether the server honours a prefill. By default that has to be proven, by the
            provider's own host or by a few requests of one token each.
        seed: Add a random seed to a request that has none, so that a sampled reply restarts
            exactly.
        hold: Release nothing of a reply until it has finished, so that a cut needs no seam.

    Example:
        resumable.generate(url, json=body, strategy=resumable.Auto(hold=True))
    """

    prefill: bool | None = None
    seed: bool = False
    hold: bool = False

    def start(self, source: StreamSpec) -> State:
        return IdState(source, resend=bool(source.traits and not source.traits.side_effects))

    def prepare(self, request: Request, dialect: Dialect, seed: int) -> Request:
        body = request.json() if self.seed else None
        with body_checked(dialect, UsageError):
            return request.with_json(body) if body and dialect.add_seed(body, seed) else request

    def holds_back(self, redraws: bool) -> bool:
        return self.hold or redraws

    def can_regenerate(self, traits: Traits) -> bool:
        return not traits.side_effects

    def recover(self, draft: Draft) -> Resume | Regeneration:
        if draft.can_resume:
            return draft.can_resume[0]
        if not self.can_regenerate(draft.traits):
            raise self._refusal(draft)
        return self.regenerate(draft) if draft.released else replacement(draft)

    def regenerate(self, draft: Draft) -> Regeneration:
        for step in self._steps(draft):
            with contextlib.suppress(NotResumableError):  # The dialect has no such request.
                return step()
        raise NotResumableError("No other way to go on fits this request.")

    def _steps(self, draft: Draft) -> Iterator[Callable[[], Regeneration]]:
        """The table. Each step comes only if it fits, and has not failed already."""
        traits, restart = draft.traits, partial(Restart().regenerate, draft)
        failed = [*draft.failed_before, *(tried.form for tried in draft.tried)]
        rejected = {t.form for t in draft.tried if not isinstance(t.error, DivergedError)}
        is_text = draft.continuable and not traits.structured
        can_ask = draft.continuable and traits.promptable

        may_restart = "" not in failed
        only_repeated = any(isinstance(t.error, seams.NothingAddedError) for t in draft.tried)
        ambiguous = any(isinstance(t.error, seams.AmbiguousError) for t in draft.tried)

        if may_restart and (ambiguous or (traits.deterministic and draft.same_model)):
            yield restart

        # A JSON document shows by itself whether it is whole.
        is_json = traits.structured and draft.text.lstrip().startswith(("{", "["))
        may_be_whole = not is_json and (seams.may_be_whole(draft.text) or "guided" in failed)
        if may_restart and only_repeated and may_be_whole:
            yield lambda: replace(restart(), seam=seams.to_confirm)

        # A model that did not see the whitespace at the cut may have gone on without it.
        prefills, ends_in_space = failed.count("prefill"), draft.text[-1:].isspace()
        spaced = prefills == 1 and ends_in_space and "prefill" not in rejected
        support = self._prefill_support(draft) if is_text and (spaced or not prefills) else None
        if support and (not spaced or draft.keeps_space()):
            yield partial(by_prefill, draft, echoes=support is Prefill.ECHOED, spaced=spaced)

        if is_text and can_ask and "prompt" not in rejected and (n := failed.count("prompt")) < 2:
            words = LONGER_TAIL if n else seams.ANCHOR_WORDS
            yield lambda: _strict(by_prompt(draft, PROMPTS[n], words), draft)

        tries = STRUCTURED_TRIES if traits.structured else len(GUIDES)
        if can_ask and "guided" not in rejected and (m := failed.count("guided")) < tries:
            yield lambda: _strict(by_guide(draft, GUIDES[m % len(GUIDES)]), draft)

        if may_restart and rejected.issuperset(failed):  # Nothing else fits.
            yield restart

    def _prefill_support(self, draft: Draft) -> Prefill | None:
        if draft.released != {ANSWER} or self.prefill is False:
            return None
        if self.prefill:
            support = draft.dialect.prefill_support(draft.request.json(), draft.server)
            return None if support is Prefill.NEVER else support
        support = draft.prefill_support()
        return support if support in (Prefill.HONOURED, Prefill.ECHOED) else None


def _strict(step: Regeneration, draft: Draft) -> Regeneration:
    """A model that is asked to repeat some words may then stop, or begin again."""
    if draft.calling or not draft.text.strip():
        return step
    return replace(step, seam=seams.must_add(step.seam, whole=step.form == "guided"))
