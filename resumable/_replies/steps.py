"""The values that `decide` takes and gives: a situation and a failure in, a step out."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Literal, NamedTuple

from resumable._replies.fallbacks import Fallback
from resumable._replies.route import Route, Setup
from resumable.dialects._translation.portable import Changes
from resumable.dialects.base import Prefill, Server
from resumable.errors import StreamError, TransportError
from resumable.strategies.base import Form, Regeneration, Tried
from resumable.wire.messages import Request


@dataclass(frozen=True)
class Standing:
    """What a reply has found out about one of its endpoints."""

    route: Route
    server: Server
    opened: bool = False
    """It has accepted a request."""
    last_failure: StreamError | None = None
    in_outage: bool = False
    """Other calls have found it down."""
    stalls: int = 0
    stalls_in_a_row: int = 0
    usable: bool = True
    down: bool = False
    """Its latest try failed in a way that may pass, and added nothing."""
    not_before: float = 0.0
    """The time until which it asked to be left alone."""
    tried: tuple[Tried, ...] = ()
    failed_before: tuple[Form, ...] = ()
    """The forms of request that failed here in an earlier run."""
    may_pin: bool = True
    ids_work: bool = True
    keep_limit: bool = False
    changed_form: bool = False
    """A plain call's route has gone from one form to the other, which it does only once."""
    silence: float = 0.0
    """The seconds after which its plain form died, if that is why."""
    changes: Changes = frozenset()
    """What a chat fallback needs changed in each body."""
    probes: int = 0
    prefill: Prefill | None = None
    keeps_space: bool | None = None
    """The answers to the two probes, or `None` for one that this recovery has not asked for."""


@dataclass(frozen=True)
class Delivery:
    """What the caller has been given. `Draft` describes the fields."""

    text: str = ""
    tokens: int = 0
    released: frozenset[str] = frozenset()
    continuable: bool = False
    calling: bool = False
    model: str = ""
    """The model that was asked for the latest of it."""


@dataclass(frozen=True)
class FailedGeneration:
    """The current generation."""

    request: Request
    step: Regeneration | None = None
    """What the strategy asked for. `None` for a first generation."""
    sent: bool = True
    """A server may have run it."""
    opened: bool = True
    ended: bool = False
    """It can say no more, so it cannot be resumed."""
    unproven: bool = False
    """It had yet to pass its seam, or to make a tool call that it owes."""
    is_replay: bool = False
    has_job: bool = False
    reads_job: bool = False
    polls: bool = False
    held_by_relay: bool = False
    had_output: bool = False
    seconds: float = 0.0
    """How long it had lasted."""


@dataclass(frozen=True)
class Situation:
    """A snapshot of a reply's state, with all that a decision may depend on."""

    setup: Setup
    endpoints: tuple[Standing, ...]
    at: int
    """The index of the current generation's endpoint."""
    generation: FailedGeneration
    delivery: Delivery
    now: float = 0.0
    ran: bool = True
    """Some endpoint may have run a generation."""
    over_budget: str = ""
    """Why no further generation may be asked for, if none may."""
    can_splice: bool = True
    vouched: bool = False
    """At a gateway, the upstream has lately accepted this caller."""
    waiting: tuple[Fallback, ...] = ()
    """The fallbacks, as long as nothing has failed and none is among the `endpoints`."""

    @property
    def here(self) -> Standing:
        """The current generation's endpoint."""
        return self.endpoints[self.at]

    def wait(self, at: int) -> float:
        """The seconds that are left of the wait that an endpoint asked for."""
        return max(0.0, self.endpoints[at].not_before - self.now)


class Blame(enum.Enum):
    """Whose fault a failure is."""

    WEATHER = enum.auto()
    """Nobody's. It may pass."""
    STEP = enum.auto()
    """The last step's: the server rejected it, or its text could not be joined."""
    BODY = enum.auto()
    """A chat fallback rejects the body, and may take a more portable one."""
    IGNORED_LIMIT = enum.auto()
    """A chat fallback knows the token limit only by its older name."""
    LOWERED_LIMIT = enum.auto()
    PINNED_MODEL = enum.auto()
    LOST_COPY = enum.auto()
    """A relay no longer has the stream that a checkpoint names."""
    FORM = enum.auto()
    """A plain call's form: the plain one died in silence, or the stream was refused."""
    ENDPOINT = enum.auto()
    """The endpoint's own, and it will not pass."""
    REQUEST = enum.auto()
    """The caller's request would fail anywhere."""


@dataclass(frozen=True)
class Failure:
    """What went wrong, and what that shows."""

    error: StreamError
    blame: Blame
    grew: bool = False
    """The reply had grown since the failure before."""
    by_id: bool = True
    """A resume by id has not been ruled out."""

    @property
    def stalled(self) -> bool:
        """Whether a server that had the request fell silent."""
        error = self.error
        return isinstance(error, TransportError) and error.timed_out and not error.refused


Wait = float | Literal["as_failed"] | None
"""As in `Plan.wait`."""


class Resend(NamedTuple):
    """Nothing has run, so send the request as it is."""

    at: int
    wait: Wait = "as_failed"


class ChangeBody(NamedTuple):
    """Send the request again at once, with these changes to its body."""

    changes: Changes


class Regenerate(NamedTuple):
    """Pay for a new generation."""

    at: int
    how: Regeneration
    wait: Wait = "as_failed"


class Reattach(NamedTuple):
    """Go on with the same generation, which is free."""

    by: Literal["id", "job", "poll"]
    wait: Wait = "as_failed"


class SendProbe(NamedTuple):
    """Find out what an endpoint does with a prefill, or with its whitespace. Then decide again."""

    at: int
    about: Literal["prefill", "space"]


class LeaveOut(NamedTuple):
    """The strategy has no step left at this endpoint. Decide again without it."""

    at: int


class GiveUp(NamedTuple):
    """Raise this error."""

    error: StreamError
    cause: StreamError | None = None
    out_of_steps: bool = False
    """Every step has failed, so a rerun would only pay to fail again."""


Step = Resend | ChangeBody | Regenerate | Reattach | SendProbe | LeaveOut | GiveUp
