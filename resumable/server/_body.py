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
from typing import Literal

from resumable.server._ending import DONE, REPAIRABLE, Ending
from resumable.server._follower import Follower, Tail
from resumable.server._records import Record, event_id
from resumable.server._threads import Signal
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
    run: str
    """The run that event ids name."""
    state: State
    position: int
    """The last position that the reader has."""
    first_page: list[Entry]
    local_tail: Tail | None
    ending: Ending
    repairable: bool
    """A task's retry may put events in the place of a failure."""
    interruption: Event | None
    """Sent if the response stops before the stream's last event."""
    bookmark: Literal["first", "last", None]
    """When to send a block with only an id, to a reader that has no other way back."""
    deadline: float
    heartbeat: float


class Body:
    """Chunks of SSE. `close` works from any thread, and ends a wait for the next chunk."""

    def __init__(self, plan: BodyPlan, store: Store, follower: Follower) -> None:
        self._progress = _Progress(Signal(), plan.position)
        self._running = threading.Lock()
        self._chunks = _chunks(plan, store, follower, self._progress)

    def __iter__(self) -> Body:
        return self

    def __next__(self) -> bytes:
        with self._running:
            return next(self._chunks)

    @property
    def whole(self) -> bool:
        """Whether the stream's last event was sent, be it an end or a failure."""
        return self._progress.whole

    def close(self) -> None:
        """Stop reading. The producer goes on."""
        self._progress.closed = True
        self._progress.wakeup.set()
        with self._running:
            self._chunks.close()


@dataclass
class _Progress:
    """What a body shares with its generator, which must not refer to it, or neither is freed."""

    wakeup: Signal
    position: int
    closed: bool = False
    whole: bool = False


def _chunks(
    plan: BodyPlan, store: Store, follower: Follower, progress: _Progress
) -> Generator[bytes, None, None]:
    bookmark = encode_event(Event("", "", event_id(plan.stream_id, plan.run, 0)))
    try:
        with follower.follow(plan.state, progress.wakeup, plan.local_tail) as tail:
            page: list[Entry] | None = plan.first_page
            if not page:
                # Servers hold back the response's head until the first chunk, so one is sent now.
                yield bookmark if plan.bookmark == "first" else HEARTBEAT
            while page or (page := _wait_for_page(plan, store, tail, progress)) is not None:
                # Writing is the only way to learn that the reader has left.
                if chunk := _render(plan, page, progress) if page else HEARTBEAT:
                    yield chunk
                if progress.whole:
                    return
                page = []
    except StoreError as error:
        log.warning("A response was ended early: %s", error)
    if plan.bookmark == "last" and not (progress.position or progress.closed):
        yield bookmark
    if plan.interruption and not progress.closed:
        yield encode_event(plan.interruption)


def _wait_for_page(
    plan: BodyPlan, store: Store, tail: Tail, progress: _Progress
) -> list[Entry] | None:
    """The next entries, none if a heartbeat is due, or `None` if the response must stop."""
    ref, position = plan.state.ref, progress.position
    while not progress.closed and (time_left := plan.deadline - time.monotonic()) > 0:
        # This is read first, because a tail may get its last page just before it breaks.
        broken, page = tail.broken, tail.after(position)
        if page is None:
            page, broken = store.read({ref: position}).get(ref), True
        if page:
            return page if page[-1].position == position + len(page) else None
        if broken:
            return None
        if not progress.wakeup.wait(min(plan.heartbeat, time_left)):
            return []
    return None


def _render(plan: BodyPlan, page: list[Entry], progress: _Progress) -> bytes:
    """The page as SSE."""
    blocks = []
    for position, text in page:
        record = Record.load(text)
        name, data, outcome = record.event, record.data, record.outcome
        last_id: str | None = event_id(plan.stream_id, plan.run, position, record.spliced)
        retry_ms = RETRY_MS if position == plan.position + 1 else None
        if outcome:
            progress.whole = True
            if not data:
                if not (event := plan.ending.event(outcome)):
                    break
                name, data = event.event, event.data
            if outcome != DONE:
                retry_ms = RETRY_AFTER_FAILURE_MS
            if plan.repairable and outcome in REPAIRABLE:
                last_id = None  # A reader that resumed after it would miss what takes its place.
        blocks.append(encode_event(Event(data, name, last_id), retry_ms=retry_ms))
    progress.position += len(page)
    return b"".join(blocks)
