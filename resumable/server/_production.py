"""One run of a producer: its items become records, which wait here for the writer.

The first outcome wins, and nothing is added after it. So a producer that is stopped cannot turn
into a success by returning.
"""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from resumable._core.stream import Stream
from resumable._replies.reply import Reply
from resumable.errors import UsageError
from resumable.server._ending import DONE, Ending, Failed
from resumable.server._limits import Limits
from resumable.server._records import Record
from resumable.server.stores import PAGE, Ref, Write
from resumable.wire.event import Event
from resumable.wire.sse import encode_event

log = logging.getLogger("resumable.server")

Item = str | Mapping[str, Any] | Event


@dataclass(frozen=True)
class Source:
    """A producer with headers or a way to stop it. Return one in place of a bare iterable.

    Args:
        items: What the stream is made of: strings, dicts or `Event`s.
        headers: Stored with the stream, and sent to each of its readers. It may be a function that
            waits for them in the request's thread, until a cancel wakes it by calling `close`.
        close: Releases the producer. Another thread may call it, to wake one that is blocked.
        cancel: Called in place of `close` if the stream was cancelled.

    Example:
        def produce():
            reply = resumable.generate(url, json=body)
            return Source((piece.upper() for piece in reply), close=reply.cancel)
    """

    items: Iterable[Item]
    headers: Mapping[str, str] | Callable[[], Mapping[str, str]] = field(default_factory=dict)
    close: Callable[[], object] | None = None
    cancel: Callable[[], object] | None = None


Produce = Callable[[], Iterable[Item] | Source]


def as_source(made: Iterable[Item] | Source) -> Source:
    """Turn what a `Produce` returned into a `Source`."""
    if isinstance(made, Source):
        return made
    if not isinstance(made, Iterable) or isinstance(made, str | bytes | Mapping | Event):
        raise UsageError(
            f"A producer is an iterable of str, dict or Event, not {type(made).__name__}."
        )
    if isinstance(made, Stream):
        return Source(made, close=made.cancel if isinstance(made, Reply) else made.close)
    # Only the thread that runs a generator can close it.
    close = None if isinstance(made, Generator) else getattr(made, "close", None)
    return Source(made, close=close)


def as_events(item: Item, ending: Ending) -> list[Event]:
    """The events that carry an item. None of them is empty, or can pass for the stream's end."""
    if isinstance(item, str):
        if item == "[DONE]":
            # Clients stop at an event with this data, and a model can be talked into saying it.
            return [Event("[DONE"), Event("]")]
        return [Event(item)] if item else []
    if isinstance(item, Mapping):
        return [Event(json.dumps(dict(item), ensure_ascii=False, allow_nan=False))]
    if not isinstance(item, Event):
        raise UsageError(f"A producer yields str, dict or Event, not {type(item).__name__}.")
    if ending.end and (item.event == ending.end.event != "message" or item.data == "[DONE]"):
        raise UsageError("The relay ends the stream. To send your own end, pass Ending(end=None).")
    return [_checked(item)]


def _checked(event: Event) -> Event:
    if not event.data:
        raise UsageError("An event needs data: some clients drop one without, and some crash.")
    event = Event(event.data, event.event or "message")
    # A name that cannot be sent must fail the producer once, not each reader.
    encode_event(event)
    return event


class Production:
    """Shared by the producer's thread, which adds records, and the writer, which stores them."""

    def __init__(self, ref: Ref, limits: Limits, notify: Callable[[], None]) -> None:
        self.ref = ref
        self.pending: list[str] = []
        self.outcome: str | None = None
        self.settled = threading.Event()
        """The writer has nothing more to do for this stream."""
        self.stranded = False
        """The store was out of reach for so long that records were dropped."""
        self.renewed = time.monotonic()
        self._limits = limits
        self._notify = notify
        self._lock = threading.Lock()
        self._stored = 0
        self._source: Source | None = None

    def adopt(self, source: Source) -> Source:
        """From now on, stopping the stream releases this producer."""
        self._source = source
        return source

    def run(self, source: Source, ending: Ending) -> None:
        """Run the producer to its end, in this thread. What it raises is raised again."""
        items = None
        try:
            if not self.outcome:
                items = iter(source.items)
                self._drain(items, ending)
                # A `Stream` that was closed early raises nothing, so `finished` has to tell.
                cut_short = isinstance(source.items, Stream) and not source.items.finished
                self.finish("cancelled" if cut_short else DONE)
        except Failed as failed:
            self.finish("failed", _checked(failed.event))
            raise
        finally:
            self.finish("failed")
            if isinstance(items, Generator):
                items.close()
            self._release()

    def _drain(self, items: Iterable[Item], ending: Ending) -> None:
        size = 0
        for item in items:
            texts = [Record(event).dump() for event in as_events(item, ending)]
            size += sum(map(len, texts))
            if size > self._limits.max_bytes:
                log.warning("A stream was stopped at max_bytes=%s.", self._limits.max_bytes)
                self.finish("overflow")
            with self._lock:
                if self.outcome:
                    return
                self.pending += texts
            self._notify()

    def finish(self, outcome: str, event: Event | None = None) -> None:
        """End the stream after what is pending, unless it has ended."""
        with self._lock:
            if self.outcome:
                return
            self.outcome = outcome
            self.pending.append(Record(event, outcome).dump())
        self._notify()

    def stop(self, outcome: str) -> None:
        """End the stream from another thread, and wake the producer."""
        self.finish(outcome)
        if self._source and (self._source.close or self._source.cancel):
            # A `close` can block, as a pipe's does during a read, and the writer must not.
            threading.Thread(target=self._release, name="resumable-close", daemon=True).start()

    def _release(self) -> None:
        with self._lock:
            source, self._source = self._source, None
        try:
            if source and source.cancel and self.outcome == "cancelled":
                source.cancel()
            elif source and source.close:
                source.close()
        except Exception:
            log.exception("Closing a producer failed.")

    def next_write(self) -> Write:
        """The oldest pending records. They stay pending until `confirm`."""
        with self._lock:
            entries = self.pending[:PAGE]
            last = bool(self.outcome) and len(entries) == len(self.pending)
        # A live stream outlasts its lease, so that readers can learn that it was lost.
        keep = self._limits.ttl + (0 if last else self._limits.lease)
        return Write(self.ref, self._stored, entries, last, keep)

    def confirm(self, write: Write) -> None:
        """Record that the store took this write."""
        with self._lock:
            del self.pending[: len(write.entries)]
        self._stored += len(write.entries)
        self.renewed = time.monotonic()
