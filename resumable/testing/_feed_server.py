"""A sample feed of events."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Literal

from resumable.testing._exchange import Exchange
from resumable.testing._server import LoopbackServer


class FeedServer(LoopbackServer):
    """Serves the same events on every path and method, with the ids 1, 2, 3 and so on.

    NDJSON has neither ids nor an end event, so a client gives its position, the number of lines
    that it has, as `?after=N`. That works for SSE too.

    Args:
        events: The data of each event, or a count of events `{"n": 1}`, `{"n": 2}` and so on.
        ids: Whether the events have ids.
        resume: Whether to honour a position. If not, it always replays from the start.
        end: Whether to send `event: end`.
        framing: The format of the stream.
        delay: Seconds before each event.
        port: The port to listen on. By default, a free one is chosen.

    Example:
        with FeedServer(["a", "b"]) as feed:
            assert [event.data for event in resumable.events(feed.url)] == ["a", "b"]
    """

    events: list[str]
    """The data of each event."""

    def __init__(
        self,
        events: int | Iterable[str] = 10,
        *,
        ids: bool = True,
        resume: bool = True,
        end: bool = True,
        framing: Literal["sse", "ndjson"] = "sse",
        delay: float = 0.0,
        port: int = 0,
    ) -> None:
        if isinstance(events, int):
            events = [json.dumps({"n": n}) for n in range(1, events + 1)]
        self.events = list(events)
        self.ids = ids
        self.resume = resume
        self.end = end
        self.framing = framing
        self.delay = delay
        super().__init__(self._answer, port=port)

    @property
    def last_event_ids(self) -> list[str | None]:
        """The `Last-Event-ID` of each request."""
        return [request.headers.get("Last-Event-ID") for request in self.requests]

    def _answer(self, exchange: Exchange) -> None:
        position = exchange.request.headers.get("Last-Event-ID", exchange.query.get("after", "0"))
        if not self.resume:
            position = "0"
        if not position.isdecimal() or int(position) > len(self.events):
            exchange.respond(404, f"This feed has no event {position!r}.")
            return
        sse = self.framing == "sse"
        content_type = "text/event-stream" if sse else "application/x-ndjson"
        exchange.start(headers={"Cache-Control": "no-cache"}, content_type=content_type)
        after = int(position)
        for block in self._blocks(after) if sse else (f"{x}\n" for x in self.events[after:]):
            exchange.pause(self.delay)
            exchange.send(block)

    def _blocks(self, after: int) -> Iterator[str]:
        for number, data in enumerate(self.events[after:], after + 1):
            id_line = f"id: {number}\n" if self.ids else ""
            yield id_line + "".join(f"data: {line}\n" for line in data.split("\n")) + "\n"
        if self.end:
            yield "event: end\ndata: \n\n"
