"""Starting the relay's threads, and when they wake."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from resumable.server.stores import StoreError


def start_thread(role: str, run: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread. If there is none to be had, fail as an unreachable store does."""
    thread = threading.Thread(target=run, name=f"resumable-{role}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise StoreError("This process cannot start another thread.") from error
    return thread


class Signal:
    """Wakes one thread, now or at its next wait.

    It is a bare lock, because each event wakes a reader, and `threading.Event` is Python code.
    """

    def __init__(self) -> None:
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        """Any thread may call this, any number of times."""
        if self._unset.locked():
            try:  # noqa: SIM105 (`suppress` would cost more than the rest)
                self._unset.release()
            except RuntimeError:  # Another thread has just set it.
                pass

    def wait(self, timeout: float) -> bool:
        """Return whether the signal was set in time, and clear it."""
        return self._unset.acquire(True, max(timeout, 0))


class Beat:
    """Moments at which a process's threads wake together. They grow rarer as streams are added.

    Most of a live event's cost is in waking a thread with cold caches. Threads that run one after
    another find them warm, and their events share one write to the store.
    """

    SECONDS_A_STREAM = 0.0025

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self.period = min(self.SECONDS_A_STREAM, longest)
        self.held = False
        """The last batch is still being written. Beats are skipped, so the next one is larger."""

    def adapt(self, streams: int) -> None:
        """Set the period for so many live streams."""
        self.period = min(self.SECONDS_A_STREAM * max(streams, 1), self._longest)

    def wait(self) -> None:
        """Sleep until the next beat."""
        while True:
            period = self.period
            time.sleep(period - time.monotonic() % period)
            if not self.held:
                return
