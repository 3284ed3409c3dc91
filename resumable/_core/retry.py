"""How long to wait, and when to give up.

Every wait and every rule for giving up is a tenacity strategy: the caller's where they set one, and
otherwise ours. We call the strategies ourselves, because tenacity's own loop would give a whole
stream one budget. Here the budget starts at a failure, and progress renews it.
"""

from __future__ import annotations

import math
import random
import threading
import time

import tenacity

from resumable import _windows as windows
from resumable.errors import (
    Advice,
    HTTPStatusError,
    ProviderError,
    RetriesExhaustedError,
    StreamError,
    TransportError,
)

FIRST_WAIT = 0.05
BASE_WAIT = 0.5
MAX_WAIT = 30.0
GIVE_UP_AFTER = 120.0
MAX_REPLAYS = 3
MAX_FIRST_TRIES = 3
MAX_SERVER_WAIT = 24 * 3600.0
"""No policy waits longer than this because a server said so."""

_UNSET = tenacity.Retrying()
# `Retrying(stop=stop_never)` is the very same policy as one that leaves `stop` out.
_NEVER_STOP = Advice(
    "you mean never to give up (tenacity's stop_never counts as unset)",
    "retry=Retrying(stop=lambda state: False)",
)


class _Jittered(tenacity.wait.wait_base):
    """Takes a random part, up to `share`, off another strategy's waits."""

    # tenacity's own jitter draws on the global generator, whose seed and sequence are the user's.
    _dice = random.SystemRandom()

    def __init__(self, wait: tenacity.wait.wait_base, share: float) -> None:
        self._wait = wait
        self._share = share

    def __call__(self, retry_state: tenacity.RetryCallState) -> float:
        return self._wait(retry_state) * (1 - self._share * self._dice.random())


def _doubling_from(first: float) -> tenacity.wait.wait_base:
    return _Jittered(tenacity.wait_exponential(multiplier=first, max=MAX_WAIT), 0.25)


_WAIT = _doubling_from(BASE_WAIT)
# The second strategy starts at the second failure, by when it has doubled once.
_WAIT_AFTER_PROGRESS = tenacity.wait_chain(
    _Jittered(tenacity.wait_fixed(FIRST_WAIT), 1), _doubling_from(BASE_WAIT / 2)
)


class Budget:
    """The retry state of one stream."""

    def __init__(
        self,
        policy: tenacity.Retrying | None,
        *,
        forever: bool = False,
        accepted: bool = False,
        advice: tuple[Advice, ...] = (),
    ) -> None:
        """`advice` says what to do about a server that only replays."""
        self._advice = advice
        self._policy = policy or _UNSET
        self._limit = math.inf if forever else GIVE_UP_AFTER
        self._state: tenacity.RetryCallState | None = None
        self._default_wait = _WAIT
        self._replays = 0
        self._long: tenacity.RetryCallState | None = None
        self.accepted = accepted
        """A response was accepted at some time."""
        self._rate_limited = False
        """A 429 has come, which shows as well as an accepted response that the address is right."""

    @property
    def attempt(self) -> int:
        """The failures since the last progress."""
        return self._state.attempt_number if self._state else 0

    def renew(self) -> None:
        """The stream made progress."""
        self._state, self._replays, self._default_wait = None, 0, _WAIT_AFTER_PROGRESS

    def fail(self, error: StreamError, *, only_replayed: bool) -> bool:
        """Count a failure, and say whether it is of a kind to try again."""
        if self._state:
            self._state.prepare_for_next_attempt()
        else:
            self._state = tenacity.RetryCallState(self._policy, None, (), {})
        self._state.set_exception((type(error), error, None))
        self._replays = self._replays + 1 if only_replayed else 0
        self._rate_limited |= isinstance(error, HTTPStatusError) and error.status_code == 429
        # Any other error says that going on would be wrong, which no policy can overrule.
        judged = isinstance(error, TransportError | HTTPStatusError | ProviderError)
        if (judged or error.transient) and self._policy.retry is not _UNSET.retry:
            return bool(self._policy.retry(self._state))
        return error.transient

    def has_become_long(self) -> bool:
        """True once in an outage: when a stream that has an end would have been given up."""
        state = self._state
        if not state or state is self._long or (state.seconds_since_start or 0) < GIVE_UP_AFTER:
            return False
        self._long = state
        return True

    def forgive(self) -> None:
        """Take back the last failure, since the next request goes to another server."""
        assert self._state
        self._state.attempt_number -= 1

    def delay(self, error: StreamError, floor: float) -> float:
        """The wait before the next try, at least `floor`. Raises if there is to be none."""
        state = self._state
        assert state
        wait = state.upcoming_sleep = self._wait(state)
        reason = self._reason_to_stop(state)
        state.upcoming_sleep = max(wait, floor)
        if not reason and floor > wait and self._outlasts_budget(state, floor):
            reason = f"because the server asked for a wait of {floor:g} s, which is too long"
        if reason:
            exhausted = RetriesExhaustedError(
                f"Gave up {reason}. The last failure: {error.problem}"
            )
            exhausted.advise(*error.advice, *(self._advice if self._replays else ()))
            if self._policy is not _UNSET and self._policy.stop is _UNSET.stop:
                exhausted.advise(_NEVER_STOP)
            exhausted.retry_after = floor or None
            exhausted.refused = error.refused and not self.accepted
            raise exhausted from error
        return state.upcoming_sleep

    def sleep(self, closed: threading.Event) -> None:
        """Wait as `delay` said, or until the stream is closed."""
        state = self._state
        assert state
        delay = state.upcoming_sleep
        state.next_action = tenacity.RetryAction(delay)
        state.idle_for += delay
        if self._policy.before_sleep:
            self._policy.before_sleep(state)
        if self._policy.sleep is _UNSET.sleep:
            windows.wait(closed, delay)
            return
        started = time.monotonic()
        self._policy.sleep(delay)
        # A sleep that returns early, as in tests, still spends the budget.
        state.start_time -= max(0.0, delay - (time.monotonic() - started))

    def _wait(self, state: tenacity.RetryCallState) -> float:
        if self._policy.wait is not _UNSET.wait:
            return self._policy.wait(state)
        # Our last try comes at the end of our budget, not half a minute past it.
        limit = self._limit if self._policy.stop is _UNSET.stop else math.inf
        return min(self._default_wait(state), max(0.0, limit - (state.seconds_since_start or 0)))

    def _reason_to_stop(self, state: tenacity.RetryCallState) -> str | None:
        if self._policy.stop is not _UNSET.stop:
            reason = f"as the retry policy says, at failure {self.attempt} in a row"
            return reason if self._policy.stop(state) else None
        if self._replays >= MAX_REPLAYS:
            return (
                f"after {MAX_REPLAYS} reconnects in a row that only repeated what had arrived. "
                "The server does not resume, or it has no end marker"
            )
        if not (self.accepted or self._rate_limited) and self.attempt >= MAX_FIRST_TRIES:
            return f"after {self.attempt} tries"
        late = tenacity.stop_after_delay(self._limit)(state)
        return f"after {self._limit:g} s without progress" if late else None

    def _outlasts_budget(self, state: tenacity.RetryCallState, wait: float) -> bool:
        """Whether the policy would have stopped by the end of this wait."""
        if wait > MAX_SERVER_WAIT:
            return True
        start, upcoming = state.start_time, state.upcoming_sleep
        state.start_time, state.upcoming_sleep = start - wait, 0.0
        try:
            return self._reason_to_stop(state) is not None
        finally:
            state.start_time, state.upcoming_sleep = start, upcoming
