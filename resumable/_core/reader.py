"""The interface between the loop and one kind of stream. A reader does no network I/O."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Literal, NamedTuple, TypeVar

from resumable.errors import Advice, StreamError, TransportError
from resumable.wire._status import status_error
from resumable.wire.messages import Head, Request

Item = TypeVar("Item")

QUIET_RENEWAL = 20.0
"""A connection that lasted this many seconds was healthy, even if it brought nothing. This is below
the 25 s after which a relay on sync workers ends a response, and the 30 s of many proxies."""


@dataclass(frozen=True)
class Recovery:
    """One failure, and what was done about it. `on_recovery` and `.recoveries` give these.

    Attributes:
        cause: The error that cut the stream.
        strategy: How the stream went on, such as `LastEventId`, `Restart` or `ByteRange`.
        position: How much had been delivered: events, characters of a reply, or bytes of a file.
        attempt: The number of failures since the last progress, this one included.
        delay: The seconds waited before the next request.
        detail: The id or cursor that was resumed from, or the form of a continuation.
        url, model: What was being asked. Only a reply has a model.
        next_url, next_model: For a reply, where it goes on. They differ after a failover.

    Example:
        resumable.events(url, on_recovery=lambda recovery: print(recovery.cause))
    """

    cause: StreamError
    strategy: str
    position: int
    attempt: int
    delay: float
    detail: str = ""
    url: str | None = None
    model: str | None = None
    next_url: str | None = None
    next_model: str | None = None

    def __str__(self) -> str:
        how = self.strategy
        if self.detail and self.detail != self.next_url:
            how += f" {self.detail!r}"
        if self.next_url and (self.next_url, self.next_model) != (self.url, self.model):
            how += f" at {self.next_url} with {self.next_model!r}"
        what = f"Cut at {self.position}" if self.position else "Failed at the start"
        return f"{what}; going on by {how}. {self.cause}"


class StallLimit(NamedTuple):
    """How many seconds a response may bring no item."""

    silent: float
    """While no byte comes."""
    pinged: float
    """In all, while heartbeats come."""
    stretch: float = 0.0
    """How far both grow for a stream that has shown itself to be slow."""
    option: str = "progress_timeout"
    """The setting that an error names."""


NO_LIMIT = StallLimit(math.inf, math.inf)


class Plan(NamedTuple):
    """How a reader will go on after a failure. The loop reports it as a `Recovery`."""

    strategy: str
    detail: str = ""
    splices: bool = False
    """The text will join two generations."""
    wait: float | Literal["as_failed"] | None = "as_failed"
    """By default, a transient failure is waited out as its server asked. For a request to another
    server, this is the least wait, or `None` to go at once without spending a retry."""
    source: tuple[str, str] | None = None
    target: tuple[str, str] | None = None
    """For a reply, the URL and the model that have failed, and those that are asked next."""
    is_news: bool = False
    """It changes the endpoint, and no other call has said so in this outage."""


class Reader(ABC, Generic[Item]):
    """Turns responses into items, each once, and says what to ask for next.

    For each connection the loop calls `request`, then `accept` or `reject`, then `feed` for each
    read and `end` after the last. Whatever raises goes to `recover`. Items appended to `out` are
    delivered even if the call then raises.
    """

    forever = False
    """The stream has no end, so outages of any length are waited out."""
    was_answered = False
    """Its server has answered an earlier run, so the address is known to be right."""
    replay_advice: tuple[Advice, ...] = ()
    """The advice to give if the retries run out because each reconnect only replayed."""
    ask: Callable[[Request], str]
    """Set by the loop. Sends a request beside the stream, and returns the start of its answer."""

    def __init__(self) -> None:
        # The loop looks at most of these for each read, which is slower for a class's attributes.
        self.done = False
        """The stream is whole."""
        self.decode = True
        """Undo the current response's `Content-Encoding`."""
        self.unpack: Callable[[Iterator[bytes]], Iterator[bytes]] | None = None
        """Set by `accept`, for a body that may be compressed in a way that no header names."""
        self.pause: float | None = None
        """Set by `end` when all is well but another request is needed: the seconds until then."""
        self.floor = 0.0
        """The least wait after a failure, as the server asked inside the stream."""
        self.max_linger: float | None = None
        """Set while the stream needs no more than metadata: the seconds to wait for that."""
        self.stall_limit: StallLimit | None = None
        """The limit for now, if the reader sets its own in place of `progress_timeout`."""
        self.renews_headers: bool | None = None
        """For a request that does not take the loop's headers: whether a function gives its own."""
        self.notices: tuple[tuple[StreamError, Plan], ...] = ()
        """Recoveries made without a new request. The loop reports and clears them."""

        # The loop only looks at whether these counters moved.
        self.fresh = 0
        """Counts new items. They renew the retry budget."""
        self.replayed = 0
        """Counts items that had arrived before."""
        self.alive = 0
        """Counts all items but heartbeats. They reset `progress_timeout`."""

    @property
    @abstractmethod
    def position(self) -> int:
        """How much was delivered."""

    @abstractmethod
    def request(self) -> Request:
        """The request to send now."""

    def at_url(self, request: Request, url: str) -> Request:
        """The request, at the new URL that the caller's function has given."""
        return replace(request, url=url)

    @abstractmethod
    def wants(self, head: Head) -> bool:
        """Whether this response is for `accept`, not `reject`."""

    def reject(self, head: Head, body: str) -> StreamError:
        """The error for an unwanted response, given the start of its body."""
        return status_error(head, body)

    @abstractmethod
    def accept(self, head: Head, out: list[Item]) -> None:
        """Begin to read a response that `wants` approved."""

    @abstractmethod
    def feed(self, chunk: bytes, out: list[Item]) -> None:
        """Take one read of the body."""

    @property
    def repeatable(self) -> bool:
        """Whether the current request may be sent twice, whatever its method."""
        return False

    def feeder(self) -> Callable[[bytes, list[Item]], None]:
        """What takes the reads of the response that was just accepted."""
        return self.feed

    @abstractmethod
    def end(self, out: list[Item]) -> None:
        """The body ended tidily. Set `done` or `pause`, or raise."""

    def salvage(self, error: StreamError, out: list[Item]) -> None:
        """A response has failed. Set `done` if the stream is whole anyway, or raise its cause."""

    def healthy_after(self, error: StreamError, replayed: bool) -> float:
        """The seconds after which a connection that brought nothing new counts as progress."""
        by_the_server = isinstance(error, TransportError) and not error.timed_out
        return QUIET_RENEWAL if by_the_server else math.inf

    @abstractmethod
    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        """Prepare the next request, or raise if there can be none.

        A plan for an error that is not transient is a fallback: it is tried at once, outside the
        retry budget, so the reader must bound it. `None` says that nothing more is needed, and
        `done` is set.
        """
