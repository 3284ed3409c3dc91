"""How the threads of a download reach the caller's thread."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from resumable._core.loop import Settings


class Inbox:
    """Has the caller's functions run in the caller's thread, since they need not be thread-safe."""

    def __init__(self) -> None:
        self._home = threading.current_thread()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any] | None]]
        self._jobs = queue.SimpleQueue()
        self._closed = False

    def route(self, settings: Settings) -> Settings:
        """The settings, with functions that any thread may call."""
        if not (settings.url or settings.headers or settings.on_recovery):
            return settings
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
