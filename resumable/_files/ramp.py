"""How many connections a download should have: more, for as long as more raise the rate."""

from __future__ import annotations

TRIAL_SECONDS = 0.4
"""How long each number of connections is measured."""
FIRST_PATIENCE = 4.0
"""After a refusal or no gain, one more connection is tried this much later. The wait doubles."""
GROWTH = 3
BUSY = 1 / GROWTH
"""Python's threads share about one core. At this load it has no room for the next step's."""
WORTHWHILE = 1 / 3
"""New connections must add this share of what as many of the old ones brought."""


class Ramp:
    """Is told the time and the bytes so far, and says in `wanted` how many connections to have."""

    def __init__(self, most: int) -> None:
        self.wanted = 1
        self._most = most
        self._rate_to_beat = 0.0
        self._trial: tuple[float, int] | None = None
        """The time and the bytes at which the wanted number was reached."""
        self._patience = FIRST_PATIENCE
        self._next_try: float | None = None
        self.refused_until = 0.0

    def observe(self, now: float, received: int, connections: int, load: float) -> None:
        """`load` is the share of the time that the busiest connection's thread works."""
        if connections < self.wanted or not self._trial:
            self._trial = (now, received) if connections >= self.wanted else None
            return
        since, before = self._trial
        if now - since < TRIAL_SECONDS:
            return
        rate, self._trial = (received - before) / (now - since), (now, received)
        if load >= BUSY:
            return
        if self._next_try is not None:
            if now >= self._next_try:
                self._grow(self.wanted + 1, rate)
        elif rate >= self._rate_to_beat:
            self._patience = FIRST_PATIENCE
            self._grow(self.wanted * GROWTH, rate)
        else:
            self._hold(now, 0)

    def refuse(self, now: float, connections: int, retry_after: float | None) -> None:
        """The server would not take one more than these."""
        self.wanted = max(1, min(self.wanted, connections))
        self.refused_until = self._hold(now, retry_after or 0)

    def _grow(self, wanted: int, rate: float) -> None:
        wanted = min(wanted, self._most)
        self._rate_to_beat = rate * (1 + WORTHWHILE * (wanted / self.wanted - 1))
        self.wanted, self._trial, self._next_try = wanted, None, None

    def _hold(self, now: float, at_least: float) -> float:
        self._next_try = now + max(self._patience, at_least)
        self._patience *= 2
        return self._next_try
