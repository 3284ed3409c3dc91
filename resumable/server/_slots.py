"""The limit on a process's producers, and who gives way when it is reached."""

from __future__ import annotations

import math
import threading
import time

from resumable.server._http import Refusal
from resumable.server._limits import Limits
from resumable.server._production import Production

UNREAD_TICKS = 3
"""After this long with no reader, a stream gives way. A reader that was cut is back sooner."""
WAITING_TICKS = 7
"""Long enough for a stream whose reader has just left to be found unread."""


class Slots:
    """Each producer that `respond` runs holds a slot. An unread one yields it to a new caller."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._changed = threading.Condition()
        self._holders: dict[object, Production | None] = {}
        self._closed = False

    def take(self) -> object:
        """Return a slot, which may take a few seconds, or raise a 503."""
        tick, began = self._limits.tick, time.monotonic()
        with self._changed:
            while not self._closed and len(self._holders) >= self._limits.max_producers:
                unread, waited = self._unread(), time.monotonic() - began
                oldest = max(unread, key=lambda slot: unread[slot].unread.seconds, default=None)
                if oldest and unread[oldest].unread.seconds > UNREAD_TICKS * tick:
                    unread[oldest].stop("abandoned")
                    del self._holders[oldest]
                elif waited > (WAITING_TICKS * tick if unread else tick):
                    raise Refusal(503, "too_many_streams", "Too many streams are running.")
                else:
                    self._changed.wait(tick / 2)
            if self._closed:
                raise shutting_down()
            self._holders[slot := object()] = None
            return slot

    def fill(self, slot: object, production: Production) -> None:
        """The slot's stream has opened. Until now its caller was waiting, and so not reading."""
        with self._changed:
            production.unread.seconds = 0
            self._holders[slot] = production

    def free(self, slot: object) -> None:
        """Give a slot back, unless it was taken away."""
        with self._changed:
            self._holders.pop(slot, None)
            self._changed.notify()

    def close(self) -> None:
        """Refuse every caller from now on."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _unread(self) -> dict[object, Production]:
        """The producers that have no reader in this process, unless they are meant to need none."""
        if math.isinf(self._limits.max_unread_time):
            return {}
        return {k: v for k, v in self._holders.items() if v and not v.tail.wakeups}


def shutting_down() -> Refusal:
    """The refusal of new work by a process that is about to exit."""
    return Refusal(503, "shutting_down", "The server is shutting down.")
