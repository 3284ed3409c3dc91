"""What stays the same through all the generations of a reply."""

from __future__ import annotations

from dataclasses import dataclass

from resumable.dialects.base import Dialect, Traits
from resumable.strategies.base import Strategy
from resumable.wire.messages import Request


@dataclass(frozen=True)
class Setup:
    """A call of `generate`, checked."""

    request: Request
    dialect: Dialect
    traits: Traits
    strategy: Strategy
    framing: str | None
    stream_id: str | None
    stream_id_header: str
    live_reasoning: bool
    max_generations: int
    """The most generations beyond the first."""
