"""The interface that a strategy implements.

There are two ways back into a stream. The server may still hold it: a `State` says how to ask for
the rest, and drops what is repeated. Or, for a model's reply, a new generation can be joined to
the old one: `Strategy.regenerate` says how.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from resumable.dialects.base import Dialect, Server, Traits
from resumable.errors import NotResumableError
from resumable.strategies._state import Cut, NoResume, State, StreamSpec
from resumable.wire.messages import Request

__all__ = [
    "Cut",
    "Draft",
    "Ending",
    "NoResume",
    "Regeneration",
    "Seam",
    "State",
    "Strategy",
    "StreamSpec",
]

Ending = Literal["open", "stopped", "truncated"]
"""Whether a generation goes on, ended by itself, or ran into its token limit."""

Seam = Callable[[str, str, Ending], "int | None"]
"""Given the delivered text and a new generation's, how many characters of the new to skip.
`None` asks for more text. Raises `DivergedError` if the two cannot be joined."""


@dataclass(frozen=True)
class Draft:
    """A reply that was cut, and that the server cannot resume."""

    request: Request
    """The caller's own, not that of an earlier continuation."""
    dialect: Dialect
    traits: Traits
    server: Server
    text: str
    """The answer that was released."""
    tokens: int
    """About how many tokens that took. Never more than it did."""
    released: frozenset[str]
    """The tracks, such as `text`, `reasoning` and `refusal`, of which something was released."""
    continuable: bool
    """Nothing is half released but the answer's text."""
    by_prompt_only: bool = False
    """A prefill was rejected, or a restart diverged."""


@dataclass(frozen=True)
class Regeneration:
    """A request for a new generation, and how its text joins the old."""

    strategy: str
    request: Request
    seam: Seam
    form: Literal["", "prefill", "prompt"] = ""
    """How it continues. Empty if it starts from the beginning."""


class Strategy(ABC):
    """Reusable configuration. Many streams and threads may share one."""

    holds = False
    """Release nothing of a reply until it has finished."""
    may_hold = False
    """`read()` and `snapshots()` hold everything, so that any generation can be replaced."""
    follows_jobs = False
    """Use the cursor that a dialect knows."""

    @abstractmethod
    def start(self, source: StreamSpec) -> State:
        """The state for one stream, or for one generation of a reply."""

    def prepare(self, request: Request, dialect: Dialect, seed: int) -> Request:
        """Adjust a reply's request before it is first sent. `seed` is random, and one a reply."""
        return request

    def can_regenerate(self, traits: Traits) -> bool:
        """Whether `regenerate` may be called for such a request."""
        return False

    def regenerate(self, draft: Draft) -> Regeneration:
        """Ask for a new generation, or raise `NotResumableError`."""
        raise NotResumableError(f"{type(self).__name__} does not start a new generation.")

    def can_fall_back(self, draft: Draft) -> bool:
        """Whether to call `regenerate` again after a rejected prefill or a diverged restart."""
        return False
