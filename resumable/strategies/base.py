"""The interface that a strategy implements.

There are two ways back into a stream. The server may still hold it: a `State` says how to ask for
the rest. Or, for a model's reply, a new generation can be joined to the old one. After each failure
of a reply, `Strategy.recover` chooses between them, and is told what was already tried.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from resumable.dialects.base import Dialect, Prefill, Server, Traits
from resumable.errors import Advice, NotResumableError, StreamError
from resumable.strategies._state import Cut, NoResume, State, StreamSpec
from resumable.wire.messages import Request

__all__ = [
    "Cut",
    "Draft",
    "Ending",
    "NoResume",
    "Regeneration",
    "Resume",
    "Seam",
    "Skip",
    "State",
    "Strategy",
    "StreamSpec",
    "Tried",
    "replacement",
]

Ending = Literal["open", "stopped", "called", "truncated"]
"""Whether a generation's text goes on, or was ended by the model, by a tool call or by a limit."""

Form = Literal["", "guided", "prefill", "prompt"]
"""How a generation is asked for. The first two write the whole answer, the others its rest."""


class Skip(NamedTuple):
    """A seam's answer that drops more than the new text's start."""

    start: int
    hole: range
    """Later characters to leave out, such as a closing quote mark."""

    def apply(self, new: str) -> str:
        """What is kept of the new text."""
        if not self.hole:
            return new[self.start :]
        return new[self.start : self.hole.start] + new[self.hole.stop :]


Seam = Callable[[str, str, Ending], "int | Skip | None"]
"""Given the delivered text and a new generation's, how many characters of the new to skip.
`None` asks for more text. Raises `DivergedError` if the two cannot be joined."""


@dataclass(frozen=True)
class Resume:
    """Go on with the same generation, which costs nothing: by its `State`, or by its job."""

    by: Literal["id", "job"]


@dataclass(frozen=True)
class Regeneration:
    """A request for a new generation, and how its text joins the old.

    A request to another origin keeps only harmless headers and those that the strategy has set.
    """

    strategy: str
    """The name under which the recovery is reported."""
    request: Request
    seam: Seam
    form: Form = ""
    allowed_repeat: int | None = None
    """If the token limit was lowered, how many repeated characters that left room for."""

    @property
    def changes_request(self) -> bool:
        """Whether the delivered text goes back to the model."""
        return bool(self.form)

    @property
    def continues(self) -> bool:
        """Whether the new generation writes only the rest, so that the text will join two."""
        return self.form in ("prefill", "prompt")


class Tried(NamedTuple):
    """A new generation that was rejected, or could not be joined."""

    strategy: str
    form: Form
    error: StreamError

    def __str__(self) -> str:
        return f"{self.strategy} {self.form}".strip()


@dataclass(frozen=True)
class Draft:
    """A reply that has failed, as it stands at the endpoint that is to be asked next."""

    request: Request
    """The caller's own, not that of an earlier continuation."""
    dialect: Dialect
    traits: Traits
    server: Server
    error: StreamError
    text: str
    """The answer that was released."""
    tokens: int
    """About how many tokens that took. Never more than it did."""
    released: frozenset[str]
    """The tracks, such as `text`, `reasoning` and `refusal`, of which something was released."""
    continuable: bool
    """Nothing is half released but the answer's text."""
    calling: bool
    """A tool call had begun after the text, so a new generation must end in one."""
    same_model: bool
    """The text came from the model that is to be asked."""
    keep_limit: bool
    """A model has spent a lowered token limit on starting over, so it must not be lowered."""
    can_resume: tuple[Resume, ...]
    """The ways into the same generation that are still open."""
    tried: tuple[Tried, ...]
    """What has failed at this endpoint, oldest first. A cut alone does not count."""
    prefill_support: Callable[[], Prefill]
    """What the endpoint does with a prefill. If that is unknown, `recover` is left at this call,
    and is asked again after a few tiny requests."""
    keeps_space: Callable[[], bool]
    """Whether its model sees whitespace at a prefill's end. That is found out in the same way."""
    failed_before: tuple[Form, ...] = ()
    """The forms that failed at this endpoint in an earlier run, which left a checkpoint."""


class Strategy(ABC):
    """Says how a stream goes on after a cut. It is only configuration, so threads can share it.

    Only `start` is required. For replies, either add `can_regenerate` and `regenerate`, which is
    asked until one of its generations fails, or override `recover` to choose every step yourself.

    Example:
        class Twice(resumable.Restart):
            def recover(self, draft):
                if len(draft.tried) == 1:
                    return self.regenerate(draft)
                return super().recover(draft)
    """

    @abstractmethod
    def start(self, source: StreamSpec) -> State:
        """The state for one stream, or for one generation of a reply."""

    def prepare(self, request: Request, dialect: Dialect, seed: int) -> Request:
        """Adjust a reply's request before it is first sent. `seed` is random, and one a reply."""
        return request

    def holds_back(self, redraws: bool) -> bool:
        """Whether to release nothing of a reply until it has finished, so that it can be replaced.

        `redraws` says that the caller would not mind, as with `read()` and `snapshots()`.
        """
        return False

    def recover(self, draft: Draft) -> Resume | Regeneration:
        """Choose the next step of a reply that has failed, or raise `NotResumableError`."""
        if Resume("id") in draft.can_resume:
            return Resume("id")
        if draft.tried and draft.released:
            raise NotResumableError("The strategy has no other way to go on.")
        if not self.can_regenerate(draft.traits):
            raise self._refusal(draft)
        return self.regenerate(draft) if draft.released else replacement(draft)

    def can_regenerate(self, traits: Traits) -> bool:
        """Whether a request like this may be sent a second time."""
        return False

    def regenerate(self, draft: Draft) -> Regeneration:
        """Ask for a new generation, once something was released. Or raise `NotResumableError`."""
        raise NotResumableError(f"{type(self).__name__} does not start a new generation.")

    def _refusal(self, draft: Draft) -> NotResumableError:
        if effect := draft.traits.side_effects:
            why = f"the request has {effect}, which a second one would run again"
            ways = [
                Advice("that is safe", "strategy=Restart()"),
                Advice(
                    "that is safe and the model does not repeat itself", "strategy=Continuation()"
                ),
            ]
        else:
            why = f"{type(self).__name__} starts no new generation"
            ways = [Advice("one may be paid for", "strategy=Auto()")]
        problem = f"The server cannot resume, and {why}. The failure: {draft.error.problem}"
        return NotResumableError(problem).advise(*ways)


def replacement(draft: Draft) -> Regeneration:
    """The same request again, for a reply of which nothing was released."""
    return Regeneration("Replace", draft.request, lambda old, new, ending: 0)
