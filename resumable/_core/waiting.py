"""Lets a generator go on yielding while it waits for a call that blocks."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from resumable import _windows as windows

PULSE_SECONDS = 2.0

_Result = TypeVar("_Result")


def pulsing(
    call: Callable[[], _Result], stop: Callable[[], None]
) -> Generator[list[Any], None, _Result]:
    """Run `call` on a thread, and yield an empty batch now and then until it returns.

    `stop` must end the call. It is used if the generator is closed, or the wait is interrupted,
    and then once more when the call has ended, to free what that has left.
    """
    results: list[_Result] = []
    errors: list[BaseException] = []
    done, left = threading.Event(), threading.Event()

    def run() -> None:
        try:
            results.append(call())
        except BaseException as error:
            errors.append(error)
        done.set()
        if left.is_set():
            stop()

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(run,), name="resumable-wait", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The process can start no more. Silence is better than a failure.
        return call()
    try:
        while not windows.wait(done, PULSE_SECONDS):
            yield []
        thread.join()
    except BaseException:
        left.set()
        stop()
        raise
    if errors:
        raise errors.pop()
    return results[0]
