"""The default strategy: the cheapest recovery that keeps the promise."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from resumable.dialects._malformed import body_checked
from resumable.dialects.base import ANSWER, Dialect, Prefill, Traits
from resumable.errors import Advice, DivergedError, NotResumableError, UsageError
from resumable.strategies import seams
from resumable.strategies._continuation import (
    GUIDES,
    PROMPT,
    by_asking_again,
    by_fresh_answer,
    by_guide,
    by_prefill,
    by_prompt,
    by_sample,
)
from resumable.strategies._endings import Evidence, wants_fresh_answer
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

_UNSIGNED = Advice(
    "the model does not repeat itself",
    "a Bedrock API key in place of AWS keys, or use boto3 with protect()",
)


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
        body = request.json() if self.seed and not _is_signed(request) else None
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
        if _is_signed(draft.request):
            raise NotResumableError("A signed request cannot be changed.").advise(_UNSIGNED)
        raise NotResumableError("No other way to go on fits this request.")

    def _steps(self, draft: Draft) -> Iterator[Callable[[], Regeneration]]:
        """The table. Each step comes only if it fits, and has not failed already."""
        traits, restart = draft.traits, partial(Restart().regenerate, draft)
        failed = [*draft.failed_before, *(tried.form for tried in draft.tried)]
        rejected = {t.form for t in draft.tried if not isinstance(t.error, DivergedError)}
        changeable = draft.continuable and not _is_signed(draft.request)
        is_text, can_ask = changeable and not traits.structured, changeable and traits.promptable

        may_restart = "" not in failed
        ambiguous = any(isinstance(t.error, seams.AmbiguousError) for t in draft.tried)
        if may_restart and (ambiguous or (traits.deterministic and draft.same_model)):
            yield restart

        if wants_fresh_answer(draft):
            yield partial(by_fresh_answer, draft)

        # A model that did not see the whitespace at the cut may have gone on without it.
        prefills, ends_in_space = failed.count("prefill"), draft.text[-1:].isspace()
        spaced = prefills == 1 and ends_in_space and "prefill" not in rejected
        support = self._prefill_support(draft) if is_text and (spaced or not prefills) else None
        if support and (not spaced or draft.keeps_space()):
            yield partial(by_prefill, draft, echoes=support is Prefill.ECHOED, spaced=spaced)

        # After a few words, a prompt saves nothing, and leads a small model astray most often.
        is_short = seams.anchor(draft.text) == draft.text.strip() and "guided" not in failed
        if is_text and can_ask and "prompt" not in failed and not is_short:
            yield partial(by_prompt, draft, PROMPT)

        if can_ask and "guided" not in rejected:
            yield from _guided(draft, failed.count("guided"))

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


def _guided(draft: Draft, failures: int) -> Iterator[Callable[[], Regeneration]]:
    """The next guided restart. A model fails alike when it is asked alike, so each try differs."""
    if draft.traits.structured:
        tries = [partial(by_guide, draft, guide) for guide in GUIDES] * 2
    else:
        fresh = Evidence.of(draft).fresh
        if failures == 2 and not (fresh or draft.calling) and draft.tried[-1].form:
            yield partial(by_fresh_answer, draft)
        tries = [
            partial(by_asking_again, draft),
            partial(by_asking_again, draft, "\ufffd"),
            *(partial(by_sample, draft, number) for number in range(3)),
            partial(by_asking_again, draft),
        ]
    yield from tries[failures : failures + 1]


def _is_signed(request: Request) -> bool:
    """The signature covers the body. boto3 signs each request after we have made it."""
    return request.headers.get("Authorization", "").startswith("AWS4-")
