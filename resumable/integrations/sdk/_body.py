"""A reply as the body of the response that the SDK reads."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from resumable._replies.forwarding import Substitute, timed_out
from resumable.errors import StreamError
from resumable.integrations.sdk._library import mixed

if TYPE_CHECKING:
    import httpx2

REPLY = "resumable.reply"
"""The response's extension that holds the `Reply`."""


def as_response(
    httpx: Any, request: Any, started: float, answer: Substitute, first: Any = None
) -> httpx2.Response:
    """The answer as one of the library's. It has what else `first` had, if it stands for that."""
    if first:
        fields = [field for field in first.headers.raw if field[0].decode() in answer.headers]
        extensions = {k: v for k, v in first.extensions.items() if k != "network_stream"}
    else:
        fields = [(name.encode(), value.encode()) for name, value in answer.headers.items()]
        extensions = {}
    response: httpx2.Response = httpx.Response(
        answer.status,
        headers=fields,
        stream=httpx.SyncByteStream(),
        request=first.request if first else request,
        extensions=extensions | ({REPLY: answer.reply} if answer.reply else {}),
        history=first.history if first else None,
    )
    # A cycle would keep a dropped stream open.
    body = mixed(_HealedBody, httpx.SyncByteStream)(httpx, answer, weakref.ref(response), started)
    response.stream = body
    return response


@dataclass(repr=False, eq=False)
class _HealedBody:
    """The provider's events, as one valid stream."""

    _httpx: Any
    _answer: Substitute
    _response: weakref.ref[Any]
    _started: float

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
