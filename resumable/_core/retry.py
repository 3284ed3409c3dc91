"""How long to wait, and when to give up.

A `tenacity.Retrying` is only a holder of policies here. Run as tenacity runs it, one budget would
cover a whole stream; ours starts at a failure, and progress renews it.
"""

from __future__ import annotations

import random
import threading
import time

import tenacity

from resumable.errors import (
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
_jitter = random.SystemRandom()  # Differs between forked workers, and leaves `random.seed` alone.


class Budget:
    """The retry state of one stream."""

    def __init__(
        self, policy: tenacity.Retrying | None, *, forever: bool = False, advice: str = ""
    ) -> None:
        """`advice` says what to do about a server that only replays."""
        self._advice = advice
        self._policy = policy or _UNSET
        self._limit = float("inf") if forever else GIVE_UP_AFTER
        self._state: tenacity.RetryCallState | None = None
        self._progressed = False
        self._replays = 0
        self.accepted = False
        """A response was accepted at some time."""

    @property
    def attempt(self) -> int:
        """The failures since the last progress."""
        return self._state.attempt_number if self._state else 0

    def renew(self) -> None:
        """The stream made progress."""
        self._state, self._progressed, self._replays = None, True, 0

    def fail(self, error: StreamError, *, only_replayed: bool) -> bool:
        """Count a failure, and say whether it is of a kind to try again."""
        if self._state:
            self._state.prepare_for_next_attempt()
        else:
            self._state = tenacity.RetryCallState(self._policy, None, (), {})
        self._state.set_exception((type(error), error, None))
        self._replays = self._replays + 1 if only_replayed else 0
        # The others say that going on would be wrong, which no policy can overrule.
        judged = isinstance(error, TransportError | HTTPStatusError | ProviderError)
        if (judged or error.transient) and self._policy.retry is not _UNSET.retry:
            return bool(self._policy.retry(self._state))
        return error.transient

    def delay(self, error: StreamError, floor: float) -> float:
        """The wait before the next try, at least `floor`. Raises if there is to be none."""
        state = self._state
        assert state
        own = self._policy.wait is _UNSET.wait
        wait = self._default_wait(state) if own else self._policy.wait(state)
        state.upcoming_sleep = wait
        reason = self._reason_to_stop(state)
        state.upcoming_sleep = max(wait, floor)
        if not reason and floor > wait and self._outlasts_budget(state, floor):
            reason = f"because the server asked for a wait of {floor:g} s, which is too long"
        if reason:
            exhausted = RetriesExhaustedError(f"Gave up {reason}. The last failure: {error}")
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
            closed.wait(delay)
            return
        started = time.monotonic()
        self._policy.sleep(delay)
        # A sleep that returns early, as in tests, still spends the budget.
        state.start_time -= max(0.0, delay - (time.monotonic() - started))

    def _default_wait(self, state: tenacity.RetryCallState) -> float:
        step = state.attempt_number - (2 if self._progressed else 1)
        if step < 0:
            return _jitter.uniform(0, FIRST_WAIT)
        wait = min(MAX_WAIT, BASE_WAIT * 2.0 ** min(step, 16)) * _jitter.uniform(0.75, 1)
        if self._policy.stop is _UNSET.stop:
            # The last try comes at the end of the budget, not half a minute past it.
            wait = min(wait, max(0.0, self._limit - (state.seconds_since_start or 0)))
        return wait

    def _reason_to_stop(self, state: tenacity.RetryCallState) -> str | None:
        tries = state.attempt_number
        if self._policy.stop is not _UNSET.stop:
            stop = self._policy.stop(state)
            return f"as the retry policy says, at failure {tries} in a row" if stop else None
        if self._replays >= MAX_REPLAYS:
            reason = f"after {MAX_REPLAYS} reconnects in a row that only repeated what had arrived"
            return f"{reason}. {self._advice}" if self._advice else reason
        if not self.accepted and tries >= MAX_FIRST_TRIES:
            return f"after {tries} tries"
        if (state.seconds_since_start or 0) >= self._limit:
            return f"after {self._limit:g} s without progress"
        return None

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
