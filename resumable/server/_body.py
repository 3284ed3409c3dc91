"""A response's body, which sends one reader the rest of a stream.

It sends consecutive positions or nothing. When it cannot go on it just stops, with no end event,
and the client's next request gets the rest or a status that says why not. A reader that would
take such a stop for the stream's end is sent an error event first.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Generator
from dataclasses import dataclass

from resumable.server._ending import DONE, Ending
from resumable.server._follower import Follower
from resumable.server._records import EventId, Record
from resumable.server.stores import Entry, State, Store, StoreError
from resumable.wire.event import Event
from resumable.wire.sse import encode_event

log = logging.getLogger("resumable.server")

HEARTBEAT = b":\n"
"""A heartbeat has no blank line. Once it has seen an id, the openai SDK takes any blank line for an
event, and fails to parse it."""
RETRY_MS = 250
RETRY_AFTER_FAILURE_MS = 5000
"""This is long, because an EventSource that nobody closes asks for the failure again and again."""


@dataclass(frozen=True)
class BodyPlan:
    """What one response is to send."""

    stream_id: str
    state: State
    position: int
    """The last position that the reader has."""
    first_page: list[Entry]
    ending: Ending
    interruption: Event | None
    """Sent if the response stops before the stream's last event."""
    deadline: float
    heartbeat: float


class Body:
    """Chunks of SSE. `close` works from any thread, and ends a wait for the next chunk."""

    def __init__(self, plan: BodyPlan, store: Store, follower: Follower) -> None:
        self._wakeup = threading.Event()
        self._closed = threading.Event()
        self._running = threading.Lock()
        chunks = _chunks(plan, store, follower, self._wakeup, self._closed)
        self._chunks = _with_interruption(chunks, plan.interruption, self._closed)

    def __iter__(self) -> Body:
        return self

    def __next__(self) -> bytes:
        with self._running:
            return next(self._chunks)

    def close(self) -> None:
        """Stop reading. The producer goes on."""
        self._closed.set()
        self._wakeup.set()
        with self._running:
            self._chunks.close()


def _with_interruption(
    chunks: Generator[bytes, None, bool], interruption: Event | None, closed: threading.Event
) -> Generator[bytes, None, None]:
    whole = False
    try:
        whole = yield from chunks
    except StoreError as error:
        log.warning("A response was ended early: %s", error)
    if interruption and not (whole or closed.is_set()):
        yield encode_event(interruption)


def _chunks(
    plan: BodyPlan,
    store: Store,
    follower: Follower,
    wakeup: threading.Event,
    closed: threading.Event,
) -> Generator[bytes, None, bool]:
    """Yield the body's chunks, and return whether they reached the stream's last event."""
    ref, position = plan.state.ref, plan.position
    with follower.follow(plan.state, wakeup) as tail:
        page: list[Entry] | None = plan.first_page
        if not page:
            # Servers hold back the response's head until the first chunk, so one is sent now.
            yield HEARTBEAT
        while True:
            if page:
                if page[-1].position != position + len(page):
                    return False
                chunk, over = _render(plan, page)
                if chunk:
                    yield chunk
                if over:
                    return True
                position += len(page)
            wakeup.clear()
            time_left = plan.deadline - time.monotonic()
            if closed.is_set() or time_left <= 0:
                return False
            page = tail.after(position)
            if page is None:
                page = store.read({ref: position}).get(ref)
                if not page:
                    return False
            elif not page:
                if tail.broken:
                    return False
                # Writing is the only way to learn that the reader has left.
                if not wakeup.wait(min(plan.heartbeat, time_left)):
                    yield HEARTBEAT


def _render(plan: BodyPlan, page: list[Entry]) -> tuple[bytes, bool]:
    """The page as SSE, and whether it ends the stream."""
    blocks, outcome = [], None
    for position, text in page:
        event, outcome = Record.load(text)
        retry_ms = RETRY_MS if position == plan.position + 1 else None
        if outcome:
            event = event or plan.ending.event(outcome)
            retry_ms = retry_ms if outcome == DONE else RETRY_AFTER_FAILURE_MS
        if event:
            event_id = str(EventId(plan.stream_id, plan.state.ref.run, position))
            blocks.append(encode_event(Event(event.data, event.event, event_id), retry_ms=retry_ms))
    return b"".join(blocks), outcome is not None
