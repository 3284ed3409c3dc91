"""What this process has learned about endpoints.

What one caller's replies suggest holds for that caller only, so every key has a hash of who asked.
Each memory is bounded, is shared by all threads, and stays usable in a forked child.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Hashable
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

MAX_FACTS = 4096
HOUR = 3600.0
"""A server may be started again with another template, so little is believed for longer."""
FAILURES_TO_OUTAGE = 3
FIRST_PAUSE, LONGEST_PAUSE = 5.0, 60.0

_lock = threading.RLock()
_memories: list[Facts] = []


class Facts:
    """A bounded memory. Old entries are forgotten."""

    def __init__(self, seconds: float = HOUR, size: int = MAX_FACTS) -> None:
        self._entries: dict[Hashable, tuple[float, Any]] = {}
        self._seconds, self._size = seconds, size
        _memories.append(self)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get(self, key: Hashable) -> Any:
        """The value, or `None`."""
        expires, value = self._entries.get(key, (0.0, None))
        return value if monotonic() < expires else None

    def set(self, key: Hashable, value: Any) -> None:
        """Remember a value, or with `None` forget it."""
        with _lock:
            self._entries.pop(key, None)
            if value is not None:
                self._entries[key] = monotonic() + self._seconds, value
            if len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]

    def known(self) -> dict[Any, Any]:
        """All that is still believed."""
        now = monotonic()
        return {key: value for key, (until, value) in self._entries.copy().items() if now < until}

    def clear(self) -> None:
        self._entries = {}


prefills = Facts()
body_changes = Facts()
"""The changes with which a chat fallback has taken a body. See `portable.lessons`."""
bare_ends = Facts()
"""The endpoints whose replies end with an end marker and no finish reason."""
gives_reasons = Facts(math.inf)
"""The endpoints that have ended a reply with a finish reason."""
accepted = Facts()
"""At a gateway, the credentials that its upstream has accepted."""
needs_streams = Facts()
"""The endpoints at which a plain call died in silence, and a stream then lasted longer."""


class Turn:
    """One call's right to try an endpoint that is down. It ends when the call lets go of it."""


class _Outage(NamedTuple):
    failures: int = 0
    """In a row."""
    pause: float = 0.0
    until: float = 0.0
    """When one call may try it again. It is 0 while the endpoint does not count as down."""
    announced: bool = False


class Health:
    """Which endpoints are down.

    An endpoint is up, or down until a time, or due: its time has come, and the next call to take
    the `Turn` tries it while all others still stay away. Any output ends the outage.
    """

    def __init__(self) -> None:
        self.outages = Facts()
        self.turns: WeakValueDictionary[Hashable, Turn] = WeakValueDictionary()

    def is_down(self, key: Hashable) -> bool:
        """Whether a call that has another endpoint should go there first."""
        outage = self.outages.get(key)
        return bool(outage and outage.until) and (monotonic() < outage.until or key in self.turns)

    def any_down(self) -> bool:
        """Whether some endpoint is down or due."""
        return any(outage.until for outage in self.outages.known().values())

    def take_turn(self, key: Hashable) -> Turn | None:
        """A call is about to ask an endpoint. `None` says that it is down after all."""
        with _lock:
            if self.is_down(key):
                return None
            turn, outage = Turn(), self.outages.get(key)
            if outage and outage.until:
                self.turns[key] = turn
            return turn

    def failed(self, key: Hashable, *, for_sure: bool, wait: float | None) -> None:
        """A request added nothing, by the endpoint's fault. `wait` is what its server asked for."""
        with _lock:
            outage, now = self.outages.get(key) or _Outage(), monotonic()
            outage = outage._replace(failures=outage.failures + 1)
            down = outage.until or for_sure or wait or outage.failures >= FAILURES_TO_OUTAGE
            # The calls that were already under way do not make the pause longer.
            if down and now >= outage.until:
                pause = min(max(FIRST_PAUSE, 2 * outage.pause), LONGEST_PAUSE)
                outage = outage._replace(pause=pause, until=now + (wait or pause))
            self.outages.set(key, outage)

    def answered(self, key: Hashable) -> bool:
        """The endpoint has given output. Returns whether that ends an outage that was announced."""
        with _lock:
            outage = self.outages.get(key)
            self.outages.set(key, None)
            return bool(outage and outage.announced)

    def is_news(self, key: Hashable) -> bool:
        """Whether a call that leaves this endpoint is the first of its outage to say so."""
        with _lock:
            if outage := self.outages.get(key):
                self.outages.set(key, outage._replace(announced=True))
            return not (outage and outage.announced)


health = Health()


def forget() -> None:
    """Forget all that this process has learned about model endpoints, such as which are down.

    Call it between tests whose servers may get the same port.

    Example:
        resumable.testing.forget()
    """
    for memory in _memories:
        memory.clear()


def _after_fork() -> None:
    """The threads that held the lock or a turn are not in the child."""
    global _lock
    _lock = threading.RLock()
    health.turns.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
