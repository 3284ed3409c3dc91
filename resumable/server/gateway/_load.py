"""The responses that a gateway has open: their limit, and waiting for them to end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator

from resumable.errors import UsageError
from resumable.server._body import SseBody
from resumable.server._http import Refusal


class Load:
    """Counts requests from their arrival until the server closes their response."""

    def __init__(self, limit: int) -> None:
        if not isinstance(limit, int | float) or not limit > 0:
            raise UsageError(f"`max_readers` must be a positive number, not {limit!r}.")
        self._limit = limit
        self._open: set[object] = set()
        self._changed = threading.Condition()

    def count(self, answer: Callable[[], Iterable[bytes]]) -> Iterable[bytes]:
        """Return the body that `answer` makes, or raise a 503 if too many are open."""
        with self._changed:
            if len(self._open) >= self._limit:
                raise Refusal(503, "too_many_readers", "Too many responses are open.")
            self._open.add(request := object())
        try:
            body = answer()
        except BaseException:
            self._end(request)
            raise
        if isinstance(body, list):  # It is complete, and servers give a list its length.
            self._end(request)
            return body
        return _Counted(body, lambda: self._end(request))

    def wait_until_idle(self, timeout: float) -> None:
        """Return once no response is open, or after so many seconds."""
        with self._changed:
            self._changed.wait_for(lambda: not self._open, timeout)

    def _end(self, request: object) -> None:
        with self._changed:
            self._open.discard(request)
            self._changed.notify_all()


class _Counted:
    def __init__(self, body: Iterable[bytes], ended: Callable[[], None]) -> None:
        self._body = body
        self._ended = ended
        self.push_to = body.push_to if isinstance(body, SseBody) else None

    def __iter__(self) -> Iterator[bytes]:
        yield from self._body
        if isinstance(self._body, SseBody) and not self._body.whole:
            # A stock SDK may have named its stream only to cancel it, and would not come back.
            raise ConnectionAbortedError("The response had to end before its stream did.")

    def close(self) -> None:
        try:
            if close := getattr(self._body, "close", None):
                close()
        finally:
            self._ended()
