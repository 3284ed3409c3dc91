"""A reply as the body of the response that the SDK reads."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import httpx2

from resumable._replies.reply import Reply
from resumable.errors import ProviderError, StreamError, TotalTimeoutError
from resumable.integrations.sdk import _previous_ids as previous_ids
from resumable.wire.event import Event
from resumable.wire.sse import encode_event


class HealedBody(httpx2.SyncByteStream):
    """The provider's events, as one valid stream."""

    def __init__(self, reply: Reply, started: float) -> None:
        self._reply = reply
        self._started = started
        self.elapsed: timedelta | None = None
        """Where `httpx2.Response.elapsed` looks."""

    def __iter__(self) -> Iterator[bytes]:
        try:
            for events in self._reply._event_batches():
                previous_ids.remember(self._reply)
                yield _encode(events)
        except StreamError as error:
            # The provider's own error goes on as it came, and the SDK raises what it always does.
            said = error if isinstance(error, ProviderError) else error.__cause__
            if isinstance(said, ProviderError) and said.error:
                yield _encode([self._reply.dialect.error_event(said.error)])
            raise for_sdk(error) from error.__cause__

    def close(self) -> None:
        self.elapsed = timedelta(seconds=time.perf_counter() - self._started)
        self._reply.close()


def for_sdk(error: StreamError) -> StreamError:
    """The same error, and also one that the SDK turns into its `APIConnectionError`."""
    timed_out = isinstance(error, TotalTimeoutError) or any(
        getattr(failure, "timed_out", False) for failure in (error, error.__cause__)
    )
    ours: type = type(error)
    kind = _hybrid(ours, httpx2.ReadTimeout if timed_out else httpx2.ReadError)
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


def _encode(events: list[Event]) -> bytes:
    """Without their ids: those belong to one generation, and no SDK sends them back."""
    text = "".join(
        [
            f"data: {data}\n\n" if name == "message" else f"event: {name}\ndata: {data}\n\n"
            for data, name, _, _ in events
        ]
    )
    if not any("\n" in event[0] for event in events):
        return text.encode("utf-8", "backslashreplace")
    return b"".join(encode_event(Event(event.data, event.event)) for event in events)
