"""A response's body, which sends one reader the rest of a stream.

It sends consecutive positions or nothing. When it cannot go on it just stops, with no end event,
and the client's next request gets the rest or a status that says why not. A reader that would
take such a stop for the stream's end is sent an error event first.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass

from resumable.server._admission import StreamRequest
from resumable.server._ending import DONE, FAILURES, REPAIRABLE, Ending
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

Sink = Callable[[bytes], bool]
"""Sends a chunk with no wait. If it cannot, it returns false, and keeps the rest to send next."""


@dataclass(frozen=True)
class BodyPlan:
    """What one response is to send."""

    wanted: StreamRequest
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
    deadline: float
    heartbeat: float


class SseBody:
    """Chunks of SSE. `close` works from any thread, and ends a wait for the next chunk."""

    def __init__(self, plan: BodyPlan, store: Store, follower: Follower) -> None:
        self._reader = _Reader(plan, store)
        self._running = threading.Lock()
        self._chunks = self._reader.chunks(follower)

    def __iter__(self) -> SseBody:
        return self

    def __next__(self) -> bytes:
        with self._running:
            return next(self._chunks)

    @property
    def whole(self) -> bool:
        """Whether the stream's last event was sent, be it an end or a failure."""
        return self._reader.whole

    def push_to(self, sink: Sink) -> None:
        """While `next` is waiting, hand new chunks to `sink` from the thread that has them.

        That spares each event the waking of a thread, which costs more than sending it.
        """
        self._reader.sink = sink

    def close(self) -> None:
        """Stop reading. The producer goes on."""
        self._reader.closed = True
        self._reader.signal.set()
        with self._running:
            self._chunks.close()


class _Reader:
    """One reader's place in a stream. It does not refer to its body, so a dropped body is freed."""

    def __init__(self, plan: BodyPlan, store: Store) -> None:
        self.signal = Signal()
        self.sink: Sink | None = None
        self.closed = self.whole = False
        self._plan = plan
        self._store = store
        self._position = plan.position
        self._sink_is_full = False
        self._turn = threading.Lock()
        """Held by whichever thread may move the position. The reader's own lends it as it waits."""
        self._turn.acquire()

    def chunks(self, follower: Follower) -> Generator[bytes, None, None]:
        plan, wanted = self._plan, self._plan.wanted
        bookmark = encode_event(Event("", "", event_id(wanted.stream_id, plan.run, 0)))
        try:
            with follower.follow(plan.state, self._tail_changed, plan.local_tail) as tail:
                if not plan.first_page:
                    # Servers hold back the response's head until the first chunk, so one goes now.
                    yield bookmark if wanted.bookmark == "first" else HEARTBEAT
                elif chunk := self._render(plan.first_page):
                    yield chunk
                while (page := self._wait_for_page(tail)) is not None:
                    # Writing is the only way to learn that the reader has left.
                    if chunk := self._render(page) if page else HEARTBEAT:
                        yield chunk
        except StoreError as error:
            log.warning("A response was ended early: %s", error)
        if not (self.whole or self.closed):
            if wanted.bookmark == "last" and not self._position:
                yield bookmark
            # With no end event to wait for, a reader that cannot resume takes any stop for the end.
            if not (plan.ending.end or wanted.resumes):
                yield encode_event(plan.ending.failure("interrupted", FAILURES["interrupted"]))

    def _wait_for_page(self, tail: Tail) -> list[Entry] | None:
        """The next entries, none if a heartbeat is due, or `None` if the response must stop."""
        plan, ref = self._plan, self._plan.state.ref
        while not (self.closed or self.whole) and (left := plan.deadline - time.monotonic()) > 0:
            if self._sink_is_full:  # Any write makes the server send what the sink has kept.
                self._sink_is_full = False
                return []
            # `broken` is read first, because a tail may get its last page just before it breaks.
            position, broken = self._position, tail.broken
            if (page := tail.after(position)) is None:
                page, broken = self._store.read({ref: position}).get(ref), True
            if page:
                return page if page[-1].position == position + len(page) else None
            if broken:
                return None
            self._turn.release()
            try:
                woken = self.signal.wait(min(plan.heartbeat, left))
            finally:
                self._turn.acquire()
            if not woken and self._position == position:
                return []
        return None

    def _tail_changed(self, tail: Tail) -> None:
        """Called by the writer or the follower. Push the news if that is all, or else wake up."""
        if self.sink and self._turn.acquire(False):
            try:
                page = None if self._sink_is_full or tail.broken else tail.after(self._position)
                if page and page[-1].position == self._position + len(page):
                    chunk = self._render(page)
                    self._sink_is_full = bool(chunk) and not self.sink(chunk)
                    if not (self._sink_is_full or self.whole):
                        return
            finally:
                self._turn.release()
        self.signal.set()

    def _render(self, page: list[Entry]) -> bytes:
        """Move past the page, and return it as SSE."""
        plan, blocks = self._plan, []
        for position, text in page:
            record = Record.load(text)
            name, data, outcome = record.event, record.data, record.outcome
            last_id: str | None = event_id(
                plan.wanted.stream_id, plan.run, position, record.spliced
            )
            retry_ms = RETRY_MS if position == plan.position + 1 else None
            if outcome:
                self.whole = True
                if not data:
                    if not (event := plan.ending.event(outcome)):
                        break
                    name, data = event.event, event.data
                if outcome != DONE:
                    retry_ms = RETRY_AFTER_FAILURE_MS
                if plan.repairable and outcome in REPAIRABLE:
                    last_id = None  # A reader that resumed after it would miss what replaces it.
            blocks.append(encode_event(Event(data, name, last_id), retry_ms=retry_ms))
        self._position += len(page)
        return b"".join(blocks)
