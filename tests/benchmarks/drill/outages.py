"""The drill's cells, and the two mock providers that each is played on."""

import socket
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from resumable.testing import Cut, FakeModel, FlakyProxy, LoopbackServer, Stall

TEXT = (
    "The night ferry leaves the harbour at nine, and its lamps shiver on the water. "
    "By sunrise the islands are near enough to smell of pine and warm bread."
)
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
PAIRS = [*((api, api) for api in PATHS), ("messages", "chat"), ("responses", "chat")]
"""The format of the call, and that of its fallback."""
MODEL, SPARE_MODEL = "first-model", "spare-model"
MID_TEXT = 9
"""So many events are a few words into the text, in each format."""
IDLE_SECONDS, LONG_SECONDS = 1.5, 3.0

REFUSALS = {
    "503": (503, {}, "overloaded_error", "The service is unavailable."),
    "Spent quota": (429, {}, "insufficient_quota", "You exceeded your current quota."),
    "429 with `Retry-After: 60`": (429, {"Retry-After": "60"}, "rate_limit_error", "Slow down."),
    "A retired model": (404, {}, "not_found_error", f"The model `{MODEL}` does not exist."),
}
REFUSED, CUT, STALL = "Refused", "A cut in mid-answer", "A stall in mid-text"
IDLE_PROXY, HEALTHY = "A proxy's 504 on a long plain call", "No outage"
OUTAGES = (REFUSED, *REFUSALS, CUT, STALL, IDLE_PROXY)


class Cell(NamedTuple):
    outage: str
    api: str
    spare_api: str
    streamed: bool


def cells(outages=OUTAGES):
    return [
        Cell(outage, *pair, streamed)
        for outage in outages
        for pair in PAIRS
        for streamed in (True, False)
        if (outage, streamed) not in ((STALL, False), (IDLE_PROXY, True))
    ]


class Provider(FakeModel):
    """Serves one format only. If it has a `delay`, a plain answer meets an idle proxy's limit."""

    api = ""

    def _answer(self, exchange):
        if exchange.path != PATHS[self.api]:
            exchange.respond(404, "There is no such path.")
        elif self.delay and not exchange.request.json().get("stream"):
            exchange.pause(IDLE_SECONDS)
            exchange.respond(504, "<html>504 Gateway Time-out</html>", content_type="text/html")
        else:
            super()._answer(exchange)


def refuse(exchange, outage):
    status, headers, kind, message = REFUSALS[outage]
    error = {"type": kind, "code": kind, "message": message}
    exchange.respond(status, {"type": "error", "error": error}, headers)


class DyingProxy(FlakyProxy):
    """After its first response, it has only 503s."""

    def _relay(self, exchange):
        return refuse(exchange, "503") if exchange.number else super()._relay(exchange)


@contextmanager
def providers(cell, text=TEXT):
    """The URLs of the first provider, which has the outage, and of the spare."""
    with ExitStack() as stack:
        delay = LONG_SECONDS / len(text.split()) if cell.outage == IDLE_PROXY else 0
        first, spare = (
            stack.enter_context(Provider(text, diverge=False, delay=delay)) for _ in range(2)
        )
        first.api, spare.api = cell.api, cell.spare_api
        yield _broken(cell, first.url, stack), spare.url


def _broken(cell, url, stack):
    if cell.outage == REFUSED:
        deaf = stack.enter_context(socket.socket())  # It keeps the port, and never listens.
        deaf.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{deaf.getsockname()[1]}"
    if cell.outage in REFUSALS:
        server = LoopbackServer(lambda exchange: refuse(exchange, cell.outage))
    elif cell.outage == CUT:
        server = DyingProxy(url, [Cut(events=MID_TEXT) if cell.streamed else Cut(body_bytes=150)])
    elif cell.outage == STALL:
        server = FlakyProxy(url, [Stall(events=MID_TEXT)], repeat=True)
    else:
        return url
    return stack.enter_context(server).url
