"""One connection of a download: its reader and loop, how fast it is, and perhaps its thread."""

from __future__ import annotations

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from resumable._core.loop import Settings
from resumable._files.reader import RangeLoop
from resumable._files.writers import RangeWriter
from resumable.errors import NotResumableError

RATE_SECONDS = 2.0
"""A rate is taken over this long."""
SETTLED_SECONDS = 1.0
"""A younger connection is still gathering speed."""
TRICKLE_SECONDS = 10.0
TRICKLE_SHARE = 0.01
"""A connection that stays under this share of its best rate, for that long, is a trickle."""


class Meter(NamedTuple):
    """A lane's totals at one time."""

    time: float
    gained: int
    cpu: float
    queued: float
    """The seconds that its thread has waited for a free core."""

    def load_since(self, earlier: Meter) -> float:
        """The share of work in what the thread did, where the rest was waiting for bytes.

        The wait for a core is left out, or a loaded machine would pass for a slow network.
        """
        own_time = self.time - earlier.time - max(0.0, self.queued - earlier.queued)
        return (self.cpu - earlier.cpu) / max(own_time, 0.001)


class Lane:
    """Reads one range. The caller's thread steps it, until `start` gives it a thread of its own."""

    def __init__(
        self, writer: RangeWriter, settings: Settings, deadline: float, *, answered: bool
    ) -> None:
        self.writer = writer
        self.first = writer.offset
        self.loop = RangeLoop(writer, settings, deadline, answered=answered)
        self._batches = self.loop.batches()
        self._thread: threading.Thread | None = None
        self.ended = False
        self.error: BaseException | None = None
        self.began = self._last_fast = time.monotonic()
        self.rate = self._best_rate = 0.0
        """Bytes a second, lately."""
        self.load = self._cpu = 0.0
        self._samples: deque[Meter] = deque()
        self._head = self.loop.head
        self._patience = min(TRICKLE_SECONDS, settings.progress_timeout or TRICKLE_SECONDS)

    @property
    def stop(self) -> int:
        return self.writer.goal or 0

    @property
    def left(self) -> int:
        return max(0, self.stop - self.writer.offset)

    @property
    def settled(self) -> bool:
        """Whether its rate can be relied on."""
        return (
            bool(self._samples)
            and self._samples[-1].time - self._samples[0].time >= SETTLED_SECONDS
        )

    @property
    def trickles(self) -> bool:
        return bool(self._samples) and self._samples[-1].time - self._last_fast >= self._patience

    def measure(self, now: float) -> None:
        """Bring `rate` and `load` up to date."""
        samples = self._samples
        if samples and now - samples[-1].time < RATE_SECONDS / 20:
            return
        samples.append(latest := Meter(now, self.writer.gained, self._cpu, _queued(self._thread)))
        while len(samples) > 2 and now - samples[1].time >= RATE_SECONDS:
            samples.popleft()
        if elapsed := now - samples[0].time:
            self.rate = (latest.gained - samples[0].gained) / elapsed
            self.load = latest.load_since(samples[0])
        if self.settled:
            self._best_rate = max(self._best_rate, self.rate)
        # The time before a response began says nothing of that response.
        if self.rate >= TRICKLE_SHARE * self._best_rate or self.loop.head is not self._head:
            self._last_fast, self._head = now, self.loop.head

    def step(self) -> bool:
        """Wait for one more read, and return whether others will follow."""
        return next(self._batches, None) is not None and not self.writer.has_its_part

    def start(self, wake: Callable[[], None]) -> None:
        """Read on in a new thread. `wake` is called at the first valid answer, and at the end."""
        run = partial(contextvars.copy_context().run, self._run, wake)
        thread = threading.Thread(target=run, name="resumable-range", daemon=True)
        try:
            self._thread = thread
            thread.start()
        except RuntimeError as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # It broke the wait in `start`.
                raise error.__context__ from None
            self._thread, self.ended = None, True
            self.error = NotResumableError("This process cannot start another thread.")
            self.close()

    def close(self) -> None:
        """Hang up. From now on the lane writes nothing."""
        self.writer.dismiss()
        self.loop.close()
        if not self._thread:
            self._batches.close()

    def wait(self, deadline: float) -> None:
        """Give the thread until this `time.monotonic()` to end."""
        if self._thread and self._thread.is_alive():
            self._thread.join(max(0.0, deadline - time.monotonic()))

    def _run(self, wake: Callable[[], None]) -> None:
        announced, before = False, time.thread_time()
        try:
            with closing(self._batches):
                while self.step():
                    self._cpu = time.thread_time() - before
                    if self.writer.proven and not announced:
                        announced = True
                        wake()
        except BaseException as error:
            self.error = None if self.loop.closed else error
        finally:
            self.ended = True
            wake()


def _queued(thread: threading.Thread | None) -> float:
    """Only Linux tells this."""
    if thread:
        with suppress(OSError, IndexError):
            counts = Path(f"/proc/self/task/{thread.native_id}/schedstat").read_bytes()
            return int(counts.split()[1]) / 1e9
    return 0.0
