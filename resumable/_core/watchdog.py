"""Deadlines for blocked calls. One thread watches them all, and lives only while there are any."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable

_LONGEST_SLEEP = 1.0
"""So a deadline that is further off than this can be set without waking the thread."""


class Alarm:
    """Calls `expire` at a deadline, on another thread. That function must not block or raise."""

    def __init__(self, deadline: float, expire: Callable[[], None]) -> None:
        """Raises `RuntimeError` if the process cannot start a thread."""
        self.deadline, self.expired = math.inf, False
        self._expire = expire
        _watchdog.add(self)
        self.move(deadline)

    def move(self, deadline: float) -> None:
        """Set the `time.monotonic()` at which it expires. `inf` means never."""
        self.deadline = deadline
        if deadline < _watchdog.wakes_at:
            _watchdog.poke.set()

    def stop(self) -> None:
        _watchdog.alarms.discard(self)

    def expire(self) -> None:
        self.expired = True
        self.stop()
        self._expire()


class _Watchdog:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """A forked child has neither the thread nor its parent's blocked calls."""
        self.alarms: set[Alarm] = set()
        self.wakes_at = math.inf
        self.poke = threading.Event()
        self._lock = threading.Lock()
        self._running = False

    def add(self, alarm: Alarm) -> None:
        with self._lock:
            self.alarms.add(alarm)
            if self._running:
                return
        # Under gevent a start lets others run, and a lock from before its patching blocks them all.
        try:
            threading.Thread(target=self._run, name="resumable-watchdog", daemon=True).start()
        except BaseException:
            self.alarms.discard(alarm)
            raise

    def _run(self) -> None:
        with self._lock:
            if self._running:  # Several were started at once, since any start may fail.
                return
            self._running = True
        while self._is_needed():
            self.wakes_at = math.inf
            self.poke.clear()
            self.wakes_at = self._look()
            self.poke.wait(self.wakes_at - time.monotonic())

    def _is_needed(self) -> bool:
        with self._lock:
            self._running = bool(self.alarms)
            return self._running

    def _look(self) -> float:
        """Expire what is due, and return when to look again."""
        now = time.monotonic()
        soonest = now + _LONGEST_SLEEP
        for alarm in self.alarms.copy():
            if (deadline := alarm.deadline) <= now:
                alarm.expire()
            else:
                soonest = min(soonest, deadline)
        return soonest


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)
