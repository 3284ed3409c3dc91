"""The position in a stream that the server still holds, and how to ask for the rest of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from resumable.dialects.base import Traits
from resumable.errors import NotResumableError, StreamError
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID, Head, Request


@dataclass(frozen=True)
class StreamSpec:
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


class NoResume(State):
    """For a generation that is never resumed, only replaced."""

    def next_request(self, cut: Cut) -> Request:
        raise NotResumableError("This strategy does not resume a generation.")
