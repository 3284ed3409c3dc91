"""One run of a producer: its items become records, which wait here for the writer.

The first outcome wins, and nothing is added after it. So a producer that is stopped cannot turn
into a success by returning.
"""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from resumable._core.stream import Stream
from resumable._replies.reply import Reply
from resumable.errors import DivergedError, UsageError
from resumable.server._ending import DONE, Ending, Failed
from resumable.server._follower import Tail
from resumable.server._leases import Silence
from resumable.server._limits import Limits
from resumable.server._records import Record
from resumable.server._threads import Beat, start_thread
from resumable.server.stores import PAGE, Ref, StoreError, Write
from resumable.wire.event import Event
from resumable.wire.sse import encode_event

log = logging.getLogger("resumable.server")


class UpstreamRead(NamedTuple):
    """The gateway's item: the events of one read. It is asked for another at the next beat."""

    events: list[Event]
    spliced: bool
    """Two generations were joined, here or earlier. The events' ids then say so."""


Item = str | Mapping[str, Any] | Event | UpstreamRead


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
    if isinstance(item, Event):
        end = ending.end
        if end and (item.event == end.event != "message" or item.data == "[DONE]"):
            raise UsageError(
                "The relay ends the stream. To send your own end, pass Ending(end=None)."
            )
        return [_checked(item)]
    if isinstance(item, str):
        if item == "[DONE]":
            # Clients stop at an event with this data, and a model can be talked into saying it.
            return [Event("[DONE"), Event("]")]
        return [Event(item)] if item else []
    if isinstance(item, Mapping):
        return [Event(json.dumps(dict(item), ensure_ascii=False, allow_nan=False))]
    raise UsageError(f"A producer yields str, dict or Event, not {type(item).__name__}.")


def _checked(event: Event) -> Event:
    if not (event.data and isinstance(event.data, str)):
        raise UsageError("An event needs data, as text: some clients drop one without, or crash.")
    if event.event == "message":
        return event
    # A name that cannot be sent must fail the producer once, not each reader.
    encode_event(Event("-", event.event or "message"))
    return Event(event.data, event.event or "message")


class Production:
    """Shared by the producer's thread, which adds records, and the writer, which stores them."""

    def __init__(
        self, ref: Ref, stored: int, limits: Limits, notify: Callable[[], None], beat: Beat
    ) -> None:
        self.ref = ref
        self.pending: list[str] = []
        self.outcome: str | None = None
        self.stored_outcome: str | None = None
        """How the stream ended for its readers, since another process may have ended it first."""
        self.settled = threading.Event()
        """The writer has nothing more to do for this stream."""
        self.tail = Tail(stored, is_local=True)
        self.unread = Silence(limits)
        self.renewed = time.monotonic()
        self._limits = limits
        self._notify = notify
        self._beat = beat
        self._lock = threading.Lock()
        self._source: Source | None = None

    def adopt(self, source: Source) -> Source:
        """From now on, stopping the stream releases this producer."""
        self._source = source
        return source

    def run(self, source: Source, ending: Ending, stored: Iterator[Record] | None = None) -> None:
        """Run the producer to its end, in this thread. What it raises is raised again.

        The producer must begin by repeating the `stored` records, which are not written again.
        """
        items = None
        try:
            if not self.outcome:
                items = iter(source.items)
                self._drain(items, ending, stored)
                # A `Stream` that was closed early raises nothing, so `finished` has to tell.
                if isinstance(source.items, Stream) and not source.items.finished:
                    self.finish("cancelled")
                if stored and not self.outcome and next(stored, None):
                    raise self._diverged("ended before it had repeated all that is stored")
                self.finish(DONE)
        except Failed as failed:
            self.finish("failed", _checked(failed.event))
            raise
        finally:
            self.finish("failed")
            if isinstance(items, Generator):
                items.close()
            self._release()

    def _drain(self, items: Iterable[Any], ending: Ending, stored: Iterator[Record] | None) -> None:
        size, after_cr = 0, False
        events: Iterable[Event]
        for item in items:
            if paced := type(item) is UpstreamRead:
                events, spliced = map(_checked, item.events), item.spliced
            else:
                if not isinstance(item, str):
                    after_cr = False
                elif item:  # A CRLF is one line break, even if it is split between two pieces.
                    item, after_cr = item.removeprefix("\n") if after_cr else item, item[-1] == "\r"
                events, spliced = as_events(item, ending), False
            texts = []
            for event in events:
                text = Record(event.event, event.data, "", spliced).dump()
                size += len(text) if text.isascii() else len(text.encode())
                if not (stored and self._repeats(text, stored)):
                    texts.append(text)
            if size > self._limits.max_bytes:
                log.warning("A stream was stopped at max_bytes=%s.", self._limits.max_bytes)
                self.finish("overflow")
            with self._lock:
                if self.outcome:  # The writer may have gone, and would strike no more beats.
                    return
                self.pending += texts
                turn = self._beat.line_up() if paced else None
            self._notify()
            if turn:
                self._beat.rest(turn)

    def _repeats(self, text: str, stored: Iterator[Record]) -> bool:
        """Whether this record is stored already. If another is in its place, the stream fails."""
        earlier = None if self.outcome else next(stored, None)
        if earlier and earlier != Record.load(text):
            raise self._diverged("gave other output than is stored")
        return bool(earlier)

    def _diverged(self, what: str) -> DivergedError:
        self.finish("diverged")
        return DivergedError(
            f"The producer was run again, and {what}. Readers may have seen that, so a retry must "
            "repeat it. If the output varies, give each try a stream id of its own."
        )

    def finish(self, outcome: str, event: Event | None = None) -> None:
        """End the stream after what is pending, unless it has ended."""
        record = Record(event.event, event.data, outcome) if event else Record(outcome=outcome)
        with self._lock:
            if self.outcome:
                return
            self.outcome = outcome
            self.pending.append(record.dump())
        self._notify()

    def stop(self, outcome: str) -> None:
        """End the stream from another thread, and wake the producer."""
        self.finish(outcome)
        if (source := self._source) and (source.close or source.cancel):
            # A `close` can block, as a pipe's does during a read, and the writer must not.
            try:
                start_thread("close", self._release)
            except StoreError as error:
                log.warning("A producer will be closed only at its next item: %s", error)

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
        keep = self._limits.ttl + (0 if last else 2 * self._limits.lease)
        return Write(self.ref, self.tail.length, entries, last, keep)

    def confirm(self, write: Write) -> None:
        """The store took this write, so the readers in this process may now have it."""
        self.renewed = time.monotonic()
        if entries := write.entries:
            with self._lock:
                del self.pending[: len(entries)]
            self.tail.extend(list(enumerate(entries, self.tail.length + 1)))
