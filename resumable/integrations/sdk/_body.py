"""A reply as the body of the response that the SDK reads."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from resumable._replies.forwarding import Substitute, timed_out
from resumable.errors import StreamError


class HealedBody:
    """The provider's events, as one valid stream. It is mixed with the library's byte stream."""

    def __init__(self, httpx: Any, answer: Substitute, response: Any, started: float) -> None:
        self._httpx = httpx
        self._answer = answer
        self._response = weakref.ref(response)  # A cycle would keep a dropped stream open.
        self._started = started

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._answer.pieces
        except StreamError as error:
            raise for_sdk(self._httpx, error) from error.__cause__

    def close(self) -> None:
        if response := self._response():
            response.elapsed = timedelta(seconds=time.perf_counter() - self._started)
        self._answer.close()


def for_sdk(httpx: Any, error: StreamError) -> StreamError:
    """The same error, and also one of the library's, which the SDK knows how to treat."""
    ours: type = type(error)
    kind = _hybrid(ours, httpx.ReadTimeout if timed_out(error) else httpx.ReadError)
    hybrid = kind.__new__(kind)
    hybrid.args = error.args
    vars(hybrid).update(vars(error), _request=None)
    return hybrid


@functools.cache
def _hybrid(ours: Any, theirs: Any) -> type[StreamError]:
    def reduce(error: StreamError) -> tuple[Any, ...]:
        """Pickle as the plain error, without the request and its key."""
        plain = ours.__new__(ours)
        plain.args = error.args
        vars(plain).update({k: v for k, v in vars(error).items() if k != "_request"})
        reduced: tuple[Any, ...] = plain.__reduce__()
        return reduced

    members = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, theirs), members)
