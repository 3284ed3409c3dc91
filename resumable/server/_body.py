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

from resumable.server._admission import StreamRequest
from resumable.server._ending import DONE, FAILURES, REPAIRABLE, Ending
from resumable.server._follower import Follower, Page, Tail
from resumable.server._http import Sink, StreamedBody
from resumable.server._leases import page_after
from resumable.server._records import Record, event_id
from resumable.server._threads import Signal
from resumable.server.stores import State, Store, StoreError
from resumable.wire.event import Event
from resumable.wire.sse import encode_event

log = logging.getLogger("resumable.server")

HEARTBEAT = b":\n"
"""A heartbeat has no blank line. Once it has seen an id, the openai SDK takes any blank line for an
event, and fails to parse it."""
RETRY_MS = 250
RETRY_AFTER_FAILURE_MS = 5000
"""This is long, because an EventSource that nobody closes asks for the failure again and again."""


@dataclass
class Reading:
    """One reader's place in a stream. It does not refer to its body, so a dropped body is freed."""

    store: Store
    wanted: StreamRequest
    state: State
    origin: str
    """For a task's stream, its first run. A retry may put events in the place of its failure."""
    position: int
    """The last position that the reader has."""
    ending: Ending
    deadline: float
    heartbeat: float

    def __post_init__(self) -> None:
        self._run = self.origin or self.state.ref.run
        self._retry_ms: int | None = RETRY_MS
        self._signal = Signal()
        self._sink: Sink | None = None
        self._closed = self._whole = self._sink_is_full = False
        self._turn = threading.Lock()
        """Held by whichever thread may move the position. The reader's own lends it as it waits."""
        self._turn.acquire()

    def body(self, first: Page, follower: Follower, local: Tail | None) -> StreamedBody:
        """The SSE, from this page on. To close it stops the reading, and the producer goes on."""
        chunks, running = self._chunks(first, follower, local), threading.Lock()

        def take() -> bytes:
            with running:
                return next(chunks)

        def close() -> None:
            self._closed = True
            self._signal.set()
            with running:
                chunks.close()

        def push_to(sink: Sink) -> None:
            self._sink = sink

        return StreamedBody(iter(take, None), close, push_to, lambda: self._whole)

    def _chunks(
        self, first: Page, follower: Follower, local: Tail | None
    ) -> Generator[bytes, None, None]:
        wanted, ending = self.wanted, self.ending
        bookmark = encode_event(Event("", "", event_id(wanted.stream_id, self._run, 0)))
        try:
            with follower.follow(self.state, self._tail_changed, local) as tail:
                if not first:
                    # Servers hold back the response's head until the first chunk, so one goes now.
                    yield bookmark if wanted.bookmark == "first" else HEARTBEAT
                elif chunk := self._render(first):
                    yield chunk
                while (page := self._wait_for_page(tail)) is not None:
                    # Writing is the only way to learn that the reader has left.
                    if chunk := self._render(page) if page else HEARTBEAT:
                        yield chunk
        except StoreError as error:
            log.warning("A response was ended early: %s", error)
        if not (self._whole or self._closed):
            if wanted.bookmark == "last" and not self.position:
                yield bookmark
            # With no end event to wait for, a reader that cannot resume takes any stop for the end.
            if not (ending.end or wanted.resumes):
                yield encode_event(ending.failure("interrupted", FAILURES["interrupted"]))

    def _wait_for_page(self, tail: Tail) -> Page | None:
        """The next entries, none if a heartbeat is due, or `None` if the response must stop."""
        while not (self._closed or self._whole) and (now := time.monotonic()) < self.deadline:
            if self._sink_is_full:  # Any write makes the server send what the sink has kept.
                self._sink_is_full = False
                return []
            # `broken` is read first, because a tail may get its last page just before it breaks.
            position, broken = self.position, tail.broken
            if (page := tail.after(position)) is None:
                page, broken = page_after(self.store, self.state.ref, position), True
            if page or broken:
                return page or None
            self._turn.release()
            try:
                woken = self._signal.wait(min(self.heartbeat, self.deadline - now))
            finally:
                self._turn.acquire()
            if not woken and self.position == position:
                return []
        return None

    def _tail_changed(self, tail: Tail) -> None:
        """Called by the writer or the follower. Push the news if that is all, or else wake up."""
        if self._sink and self._turn.acquire(False):
            try:
                if not (self._sink_is_full or tail.broken) and (page := tail.after(self.position)):
                    chunk = self._render(page)
                    self._sink_is_full = bool(chunk) and not self._sink(chunk)
                    if not (self._sink_is_full or self._whole):
                        return
            finally:
                self._turn.release()
        self._signal.set()

    def _render(self, page: Page) -> bytes:
        """Move past the page, and return it as SSE."""
        blocks = []
        for position, text in page:
            record = Record.load(text)
            last_id = event_id(self.wanted.stream_id, self._run, position, record.spliced)
            if record.outcome:
                blocks.append(self._last_block(record, last_id))
            else:
                event = Event(record.data, record.event, last_id)
                blocks.append(encode_event(event, retry_ms=self._retry_ms))
            self._retry_ms = None
        self.position += len(page)
        return b"".join(blocks)

    def _last_block(self, record: Record, last_id: str) -> bytes:
        self._whole, outcome = True, record.outcome
        if not (last := record if record.data else self.ending.event(outcome)):
            return b""
        # A reader that resumed after such a failure would miss what replaces it.
        replaceable = self.origin and outcome in REPAIRABLE
        event = Event(last.data, last.event, None if replaceable else last_id)
        retry_ms = self._retry_ms if outcome == DONE else RETRY_AFTER_FAILURE_MS
        return encode_event(event, retry_ms=retry_ms)
