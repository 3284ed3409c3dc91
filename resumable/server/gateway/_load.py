"""The responses that a gateway has open: their limit, and waiting for them to end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator

from resumable.errors import UsageError
from resumable.server._http import Refusal, StreamedBody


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
        if not isinstance(body, StreamedBody):  # Servers give a whole body its length.
            self._end(request)
            return body

        def close() -> None:
            try:
                body.close()
            finally:
                self._end(request)

        return StreamedBody(_broken_unless_whole(body), close, body.push_to)

    def wait_until_idle(self, timeout: float) -> None:
        """Return once no response is open, or after so many seconds."""
        with self._changed:
            self._changed.wait_for(lambda: not self._open, timeout)

    def _end(self, request: object) -> None:
        with self._changed:
            self._open.discard(request)
            self._changed.notify_all()


def _broken_unless_whole(body: StreamedBody) -> Iterator[bytes]:
    yield from body.chunks
    if not body.is_whole():
        # A stock SDK may have named its stream only to cancel it, and would not come back.
        raise ConnectionAbortedError("The response had to end before its stream did.")
