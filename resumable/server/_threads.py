"""Starting the relay's threads, and when they wake."""

from __future__ import annotations

import threading
import time
from collections import deque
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

    def wait(self, timeout: float | None) -> bool:
        """Return whether the signal was set in time, and clear it."""
        return self._unset.acquire(True, -1 if timeout is None else max(timeout, 0))


class Beat:
    """Moments at which the writer lets resting producers read. They grow rarer with more streams.

    Most of a live event's cost is in waking a thread with cold caches. Threads that run one after
    another find them warm, and their events share one write to the store. Each wakes the next,
    because hundreds that woke at once would spend their time in contending for the GIL.
    """

    SECONDS_A_STREAM = 0.0025
    TURNS = 70
    """The most in one beat, since the first producer's events wait until the last has read."""
    PAUSE = 0.0005
    """The least time between a write and a beat. It lets other processes have the store."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._last = 0.0
        self._resting: deque[Signal] = deque()

    @property
    def is_awaited(self) -> bool:
        """Whether a producer has yet to get its turn."""
        return bool(self._resting)

    def line_up(self) -> Signal:
        """A turn in the next beat. A producer must then wake the writer, and call `rest`."""
        self._resting.append(turn := Signal())
        return turn

    def rest(self, turn: Signal) -> None:
        """Wait for this turn, and pass it on."""
        turn.wait(None)
        self._resting.popleft().set()

    def strike(self, streams: int) -> None:
        """In the writer's thread: wait until a beat is due, and give producers their turns."""
        between_turns = min(self.SECONDS_A_STREAM * streams, self._longest)
        period = between_turns * self.TURNS / max(streams, self.TURNS)
        time.sleep(max(self._last + period - time.monotonic(), self.PAUSE))
        self._last = time.monotonic()
        if self._resting:
            # The writer's turn is the last. Whoever comes to rest behind it stays for a beat.
            self._resting.insert(self.TURNS, turn := Signal())
            self._resting.popleft().set()
            turn.wait(None)
            time.sleep(2 * self.PAUSE)  # The last few are still reading.
