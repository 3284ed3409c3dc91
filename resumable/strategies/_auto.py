"""The default strategy: the cheapest recovery that keeps the promise."""

from __future__ import annotations

from dataclasses import dataclass

from resumable.dialects._malformed import body_checked
from resumable.dialects.base import ANSWER, Dialect, Prefill, Traits
from resumable.errors import UsageError
from resumable.strategies._continuation import Continuation
from resumable.strategies._last_event_id import IdState
from resumable.strategies._restart import Restart
from resumable.strategies.base import Draft, Regeneration, State, Strategy, StreamSpec
from resumable.wire.messages import Request


@dataclass(frozen=True)
class Auto(Strategy):
    """Resume where the server can, and otherwise join a new generation to a reply."""

    prefill: bool | None = None
    """Whether the server honours a prefill. By default, its host, model and headers tell."""
    seed: bool = False
    """Add a random seed to a request that has none, so that a sampled reply restarts exactly."""
    hold: bool = False
    """Release nothing of a reply until it has finished, so that any cut can be recovered."""

    may_hold = True
    follows_jobs = True

    @property
    def holds(self) -> bool:  # type: ignore[override]
        return self.hold

    def start(self, source: StreamSpec) -> State:
        return IdState(source, resend=bool(source.traits and not source.traits.side_effects))

    def prepare(self, request: Request, dialect: Dialect, seed: int) -> Request:
        body = request.json() if self.seed else None
        with body_checked(dialect, UsageError):
            return request.with_json(body) if body and dialect.add_seed(body, seed) else request

    def can_regenerate(self, traits: Traits) -> bool:
        return not traits.side_effects

    def regenerate(self, draft: Draft) -> Regeneration:
        if draft.by_prompt_only and self.can_fall_back(draft):
            return Continuation().regenerate(draft)
        if not draft.by_prompt_only and self._can_prefill(draft):
            return Continuation(prefill=True).regenerate(draft)
        if draft.traits.deterministic or not self.can_fall_back(draft):
            return Restart().regenerate(draft)
        return Continuation().regenerate(draft)

    def can_fall_back(self, draft: Draft) -> bool:
        return draft.continuable and draft.traits.plain and draft.traits.promptable

    def _can_prefill(self, draft: Draft) -> bool:
        if not draft.traits.plain or draft.released != {ANSWER} or self.prefill is False:
            return False
        support = draft.dialect.prefill_support(draft.request.json(), draft.server)
        return support is not Prefill.NEVER and (self.prefill or support is not Prefill.UNKNOWN)
