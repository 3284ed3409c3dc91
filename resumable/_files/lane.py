"""One connection of a download: its reader and loop, how fast it is, and perhaps its thread."""

from __future__ import annotations

import contextvars
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from resumable._core.loop import Settings
from resumable._files.range_loop import RangeLoop
from resumable._files.writers import RangeWriter
from resumable.errors import NotResumableError

RATE_SECONDS = 2.0
"""A rate is taken over this long."""
SETTLED_SECONDS = 1.0
"""A younger connection is still gathering speed."""
TRICKLE_SECONDS = 10.0
TRICKLE_SHARE = 0.01
"""A connection that stays under this share of its best rate, for that long, is a trickle."""


class Inbox:
    """Has the caller's functions run in the caller's thread, since they need not be thread-safe."""

    def __init__(self) -> None:
        self._home = threading.current_thread()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any] | None]]
        self._jobs = queue.SimpleQueue()
        self._closed = False

    def route(self, settings: Settings) -> Settings:
        """The settings, with functions that any thread may call."""
        return replace(
            settings,
            url=settings.url and partial(self._ask, settings.url),
            headers=settings.headers and partial(self._ask, settings.headers),
            on_recovery=settings.on_recovery and partial(self._tell, settings.on_recovery),
        )

    def wake(self) -> None:
        self._jobs.put((lambda: None, None))

    def serve(self, wait: float) -> None:
        """In the caller's thread: run all that was sent, waiting this long if nothing was."""
        while True:
            try:
                job, answer = self._jobs.get(timeout=wait)
            except queue.Empty:
                return
            wait = 0
            if answer is None:
                job()
                continue
            try:
                answer.set_result(job())
            except Exception as error:
                answer.set_exception(error)
            finally:
                answer.cancel()  # After a Ctrl-C, the other thread must not wait for ever.

    def close(self) -> None:
        """Fail every question, from now on too."""
        self._closed = True
        with suppress(queue.Empty):
            while True:
                if answer := self._jobs.get_nowait()[1]:
                    answer.cancel()

    def _ask(self, function: Callable[[], Any]) -> Any:
        if threading.current_thread() is self._home:
            return function()
        answer: Future[Any] = Future()
        self._jobs.put((function, answer))
        if self._closed:
            self.close()
        return answer.result()

    def _tell(self, function: Callable[[Any], object], news: Any) -> None:
        if threading.current_thread() is self._home:
            function(news)
        else:
            self._jobs.put((partial(function, news), None))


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
        self._samples: deque[tuple[float, int]] = deque()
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
        return bool(self._samples) and self._samples[-1][0] - self._samples[0][0] >= SETTLED_SECONDS

    @property
    def trickles(self) -> bool:
        return bool(self._samples) and self._samples[-1][0] - self._last_fast >= self._patience

    def measure(self, now: float) -> None:
        """Bring `rate` up to date."""
        samples, gained = self._samples, self.writer.gained
        if samples and now - samples[-1][0] < RATE_SECONDS / 20:
            return
        samples.append((now, gained))
        while len(samples) > 2 and now - samples[1][0] >= RATE_SECONDS:
            samples.popleft()
        if elapsed := now - samples[0][0]:
            self.rate = (gained - samples[0][1]) / elapsed
        if self.settled:
            self._best_rate = max(self._best_rate, self.rate)
        if self.rate >= TRICKLE_SHARE * self._best_rate:
            self._last_fast = now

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
        except RuntimeError:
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
        announced = False
        try:
            with closing(self._batches):
                while self.step():
                    if self.writer.proven and not announced:
                        announced = True
                        wake()
        except BaseException as error:
            self.error = None if self.loop.closed else error
        finally:
            self.ended = True
            wake()
