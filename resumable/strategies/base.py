"""The interface that a strategy implements.

There are two ways back into a stream. The server may still hold it: a `State` says how to ask for
the rest, and drops what is repeated. Or, for a model's reply, a new generation can be joined to
the old one: `Strategy.regenerate` says how.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from resumable.dialects.base import Dialect, Server, Traits
from resumable.errors import NotResumableError, StreamError
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID, Head, Request

Ending = Literal["open", "stopped", "truncated"]
"""Whether a generation goes on, ended by itself, or ran into its token limit."""

Seam = Callable[[str, str, Ending], "int | None"]
"""Given the delivered text and a new generation's, how many characters of the new to skip.
`None` asks for more text. Raises `DivergedError` if the two cannot be joined."""


@dataclass(frozen=True)
class Source:
    """The stream that a state is for."""

    request: Request
    traits: Traits | None = None
    """What a model was asked for. `None` for plain events."""
    saved: dict[str, Any] | None = None
    """What `State.checkpoint` gave, if the stream resumes from a checkpoint."""
    last_id: str | None = None
    """The id to start after, if the caller gave one."""
    stream_id_header: str = STREAM_ID


@dataclass(frozen=True)
class Cut:
    """A failure, after the request may have reached the server."""

    error: StreamError
    delivered: int
    """The events that the caller has taken."""

    @property
    def events(self) -> str:
        """That count, in words."""
        return f"{self.delivered} event{'s' * (self.delivered != 1)}"


class State(ABC):
    """One stream's position. Only `next_request` is required."""

    name = ""
    """Names the latest recovery. The strategy's class name, if empty."""
    confirmed = False
    """The server has said that it holds this stream."""

    @property
    def last_id(self) -> str | None:
        """The position, which events on the next connection inherit as their id."""
        return None

    @property
    def replayed(self) -> int:
        """The events that `feed` has dropped as repeats."""
        return 0

    @abstractmethod
    def next_request(self, cut: Cut) -> Request:
        """Ask for what follows, or raise `NotResumableError`."""

    def accept(self, head: Head) -> None:  # noqa: B027 (optional)
        """A response begins."""

    def feed(self, events: list[Event]) -> Iterable[Event]:
        """The events of one read that are new. A generator may raise after its good ones."""
        return events

    def advance(self, taken: list[Event]) -> None:  # noqa: B027 (optional)
        """The caller took these. All of a batch is taken before the next is fed."""

    def finish(self) -> None:  # noqa: B027 (optional)
        """The server says that the stream is over. Raise if it cannot be."""

    def give_up_position(self) -> bool:
        """The server no longer has the position. Return `True` to go on without it."""
        return False

    def checkpoint(self) -> dict[str, Any]:
        """The position after the last `advance`, as JSON values."""
        return {}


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
    def start(self, source: Source) -> State:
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


class NoResume(State):
    """For a generation that is never resumed, only replaced."""

    def next_request(self, cut: Cut) -> Request:
        raise NotResumableError("This strategy does not resume a generation.")
