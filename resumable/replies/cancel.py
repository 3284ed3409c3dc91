"""The request that stops a background job."""

from __future__ import annotations

from resumable.core.reader import Plan, Reader
from resumable.errors import StreamError
from resumable.wire.messages import Head, Request


class CancelReader(Reader[None]):
    """Cancelling twice is harmless, so any transient failure is tried again."""

    def __init__(self, request: Request) -> None:
        self._request = request

    @property
    def position(self) -> int:
        return 0

    def request(self) -> Request:
        return self._request

    def wants(self, head: Head) -> bool:
        return 200 <= head.status < 300

    def accept(self, head: Head, out: list[None]) -> None:
        self.done = True

    def feed(self, chunk: bytes, out: list[None]) -> None:
        """The body is not read."""

    def end(self, out: list[None]) -> None:
        """The body is not read."""

    def recover(self, error: StreamError, transient: bool) -> Plan:
        if not transient:
            raise error
        return Plan("Resend")
