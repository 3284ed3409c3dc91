"""Starting the relay's threads, and waking them."""

from __future__ import annotations

import threading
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
