"""Stops what would run on at the server after a close: a background job, or a gateway's stream."""

from __future__ import annotations

from dataclasses import replace

from resumable._core.loop import Loop, Settings
from resumable._core.reader import Plan, Reader
from resumable._replies.requests import with_current_headers
from resumable._replies.state import ReplyState
from resumable.errors import StreamError
from resumable.wire.messages import CANCEL, Head, Request


def cancel(state: ReplyState, response: Head | None, settings: Settings) -> None:
    """Send each request that the current generation's server offers for this."""
    current = state.current
    requests = [job.cancel()] if (job := state.job()) else []
    if current.feed.state.confirmed and response and CANCEL in response.headers:
        name = {state.setup.stream_id_header: current.stream_id, CANCEL: "1"}
        requests.append(replace(current.request.as_get().with_headers(name), method="DELETE"))
    for request in requests:
        reader = _CancelReader(with_current_headers(current.route, request))
        for _ in Loop(reader, replace(settings, on_recovery=None)).batches():
            pass


class _CancelReader(Reader[None]):
    """Cancelling twice is harmless, so any transient failure is tried again."""

    def __init__(self, request: Request) -> None:
        super().__init__()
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
