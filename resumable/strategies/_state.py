"""How to ask for the rest of a stream that the server still holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from resumable.dialects.base import Traits
from resumable.errors import Advice, NotResumableError, StreamError
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID, Head, Request


@dataclass(frozen=True)
class StreamSpec:
    """The stream that a state is for. `Strategy.start` gets one."""

    request: Request
    """The first request."""
    traits: Traits | None = None
    """What a model was asked for. `None` for plain events."""
    saved: dict[str, Any] | None = None
    """What `State.checkpoint` gave, if the stream resumes from a checkpoint."""
    last_id: str | None = None
    """The id to start after, if the caller gave one."""
    stream_id_header: str = STREAM_ID
    """The header with which a client names its stream to a relay."""


@dataclass(frozen=True)
class Cut:
    """A failure that came after the request may have reached the server."""

    error: StreamError
    delivered: int
    """How many events the caller has taken."""
    last_id: str | None = None
    """The id of the last of them. It is known only to a state that sets `deduplicate`."""
    earlier_id: str | None = None
    """The id after which the last event with an id of its own would come again."""

    @property
    def events(self) -> str:
        """The number of delivered events in words, such as `3 events`."""
        return f"{self.delivered} event{'s' * (self.delivered != 1)}"


class State(ABC):
    """Says how to ask for the rest of one stream, and does no I/O.

    Only `next_request` is required. If the events have ids, set `deduplicate`: the library then
    keeps the last id, drops what a reconnect repeats, and raises `GapError` if it skips events.

    Example:
        class After(State):
            deduplicate = "by_id"

            def __init__(self, request):
                self.request = request

            def next_request(self, cut):
                return self.request.with_query({"after": cut.last_id or "0"})
    """

    deduplicate: Literal["by_id", "lenient", "by_content"] | None = None
    """How the library checks the events that follow a reconnect. It reads this once, at the start.

    `by_id` drops a replay, and raises on a gap or on an old id with new content. `lenient` drops a
    replay but never raises, and goes on without the id if the server has lost it. `by_content`
    expects the whole stream again, and raises if that differs from what was delivered.
    """
    allow_gaps = False
    """With `by_id`, accept a jump in ids that had always risen by one."""
    inclusive = False
    """With `by_id`, the next response must repeat the last event, or the position has expired."""
    needs_id = True
    """With `by_id`, a cut after events that had no id raises `no_id_error`."""
    id_kind = "ids"
    """What the ids are. A checkpoint that holds ids of another kind is refused."""
    name = ""
    """The name of the latest recovery. If it is empty, the strategy's class name is used."""
    confirmed = False
    """Whether the server has said that it holds this stream."""

    @abstractmethod
    def next_request(self, cut: Cut) -> Request:
        """Return the request for what follows the cut, or raise `NotResumableError`."""

    def accept(self, head: Head) -> None:  # noqa: B027 (optional)
        """Called when a response begins."""

    def feed(self, events: list[Event]) -> Iterable[Event]:
        """Return the new events of one read. `deduplicate` then applies to what is returned.

        A generator may raise after its good events, which are still delivered.
        """
        return events

    def advance(self, taken: list[Event]) -> None:  # noqa: B027 (optional)
        """Called with events as the caller takes them. It takes all before the next `feed`."""

    def mends(self, error: StreamError) -> bool:
        """Whether `next_request` has a way around this final error. It must run out of ways."""
        return False

    def finish(self) -> None:  # noqa: B027 (optional)
        """Called when the server says that the stream is over. Raise if it cannot be."""

    def checkpoint(self) -> dict[str, Any]:
        """Return the position after the last `advance`, as JSON values.

        Any thread may call this, so it must change nothing, and return values that stay as they
        are. With `deduplicate`, the library adds the keys `positions` and `history`.
        """
        return {}

    def opens(self, id_kind: object) -> bool:
        """Whether this can go on from a checkpoint that holds ids of that kind."""
        return id_kind == self.id_kind

    def no_id_error(self, cut: Cut) -> NotResumableError:
        """The error for a stream that is checked `by_id`, and was cut with no id to go on from."""
        return NotResumableError(
            f"Cut after {cut.events} with no id, so asking again would repeat or miss some."
        ).advise(
            Advice("the server replays the same events", "strategy=Restart()"),
            Advice("it is a live feed", "strategy=Rejoin()"),
            Advice("closing is how this stream ends", "until=Until.EOF"),
        )


class NoResume(State):
    """The state of a reply's generation that is never resumed. After a cut, a new one starts."""

    def next_request(self, cut: Cut) -> Request:
        raise NotResumableError("This strategy does not resume a generation.")
