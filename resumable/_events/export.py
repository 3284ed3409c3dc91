"""NDJSON that is a file, which goes on after the last delivered line although it has no ids.

A position is where a read ended, in bytes and in events. A resume asks for the range from there,
and drops the events that the caller has taken since. A rewrite can keep a file's time and size, so
the range begins a little earlier, and those bytes are compared. If the file is compressed, or comes
from its start for any other reason, all that was delivered must come again exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple
from zlib import crc32

from resumable._core.reader import Plan
from resumable._events.history import Run
from resumable._events.reader import EventReader
from resumable._events.restart import RestartFilter
from resumable._files.byte_range import BodyKind, Edition, RangeState
from resumable.errors import DivergedError, StreamError, TransportError
from resumable.strategies._last_event_id import IdState
from resumable.strategies.base import Cut, State, Strategy, StreamSpec
from resumable.transports._compression import Unpacker
from resumable.wire._shape import require
from resumable.wire.event import Event
from resumable.wire.messages import Head, Request, content_coding

OVERLAP_BYTES = 256

_CHANGED = (
    "The file has changed on the server, so the rest of it would not follow the lines that were "
    "delivered. Read it again, without the checkpoint."
)
_SAVED = {"etag?": str, "modified?": str, "size?": int, "media_type": str, "coding": str}
_EDITION = [name.removesuffix("?") for name in _SAVED]


class _LineStart(NamedTuple):
    offset: int = 0
    """It stays 0 in a file that cannot be asked for by range."""
    events: int = 0
    """How many events lie before it."""
    overlap: int = 0
    crc: int = 0
    """The checksum of the `overlap` bytes before it."""


class ExportStrategy(Strategy):
    """What `Auto` comes to for a GET of events."""

    def start(self, source: StreamSpec) -> State:
        return ExportState(source)


class ExportState(IdState):
    """Resumes by id, unless the response has shown itself to be a file."""

    def __init__(self, source: StreamSpec) -> None:
        super().__init__(source, resend=False)
        self.ranges = RangeState(source.request, repeatable=True)
        self.line = _LineStart()
        self._asked: int | None = None
        self._by_range = True
        if saved := (source.saved or {}).get("file"):
            require(saved, _SAVED | {"line": (int,) * 4})
            self._hold(Edition(**{name: saved[name] for name in _EDITION}))
            self.line = _LineStart(*saved["line"])

    def place(self, head: Head, delivered: int) -> int | None:
        """The offset at which this NDJSON begins in the file. `None` if it is no file."""
        coding = content_coding(head.headers)
        answer = self.ranges.judge(head, self._asked, encoded=False, kept=coding)
        # A server that compresses a file as it sends it makes its ETag a weak one.
        named = answer.edition.validator or (coding and "ETag" in head.headers)
        if delivered and self.ranges.edition:
            if answer.same is False:
                raise DivergedError(_CHANGED)
            if answer.kind is BodyKind.CONTINUES and answer.span and answer.span[0] == self._asked:
                return self._asked
            if answer.kind is not BodyKind.FROM_START:
                self._by_range, self.line = False, _LineStart()
                raise TransportError(answer.reason or "The server sent another range.")
        elif delivered or head.status != 200 or not named:
            self._hold(None)
            return None
        if not answer.same:
            self.line = _LineStart()
        self._hold(answer.edition)
        return 0

    def reach(self, line: _LineStart) -> None:
        """The caller has taken all events before this line."""
        if self._by_range and self.ranges.edition and self.ranges.edition.validator:
            self.line = line

    def next_request(self, cut: Cut) -> Request:
        self._asked = (cut.delivered and self.line.offset - self.line.overlap) or None
        if self._asked is None:
            request = super().next_request(cut)
            self.name = "Restart" if cut.delivered and self.ranges.edition else self.name
            return request
        self.name = "ByteRange"
        return self.ranges.request(self._asked).with_headers({"Accept-Encoding": "identity"})

    def checkpoint(self) -> dict[str, Any]:
        if not (edition := self.ranges.edition):
            return super().checkpoint()
        file = {name: getattr(edition, name) for name in _EDITION}
        return super().checkpoint() | {"file": file | {"line": list(self.line)}}

    def _hold(self, edition: Edition | None) -> None:
        self.ranges.edition, self.needs_id = edition, edition is None


class ExportReader(EventReader):
    """Counts the bytes of a file's lines. Any other stream is read as usual."""

    _offset: int | None = None
    """How far the current response has come in the file, unless it has a `Content-Encoding`."""
    _skip: RestartFilter | None = None
    _read_up_to: _LineStart | None = None
    _events_before = 0
    _overlap: bytes | None = None
    """What has come of the bytes to compare, while some are due."""

    @property
    def _state(self) -> ExportState:
        assert isinstance(self.subscription.state, ExportState)
        return self.subscription.state

    @property
    def _unpacks(self) -> bool:
        """Whether the file is compressed, so that the bytes that we are fed are not its own."""
        return isinstance(self.unpack, Unpacker) and bool(self.unpack.coding)

    def wants(self, head: Head) -> bool:
        return super().wants(head) and not self._state.ranges.is_login_page(head)

    def reject(self, head: Head, body: str) -> StreamError:
        refused_range = head.status in (412, 416) and "Range" in head.request.headers
        return DivergedError(_CHANGED) if refused_range else super().reject(head, body)

    def accept(self, head: Head, out: list[Event]) -> None:
        super().accept(head, out)
        state, taken = self._state, self.subscription.taken
        if self.done or not (self._lines or state.ranges.edition):
            return
        start = state.place(head, taken.count)
        if start is not None and (history := taken.history):
            again = RestartFilter(history.whole, history.head)
            self._skip = _Skip(Run(taken.count - state.line.events)) if start else again
            self.subscription.expect(self._skip if taken.count else None)
            self._overlap = b"" if start else None
            self._events_before = taken.count - self.fresh
            self._offset = None if content_coding(head.headers) else start

    def feeder(self) -> Callable[[bytes, list[Event]], None]:
        return self.feed if self._offset is None else self._feed_file

    def _feed_file(self, chunk: bytes, out: list[Event]) -> None:
        if self._offset is None or self._unpacks:
            return self.feed(chunk, out)
        self._reach()
        self._offset += len(chunk)
        self.feed(chunk if self._overlap is None else self._compared(self._overlap + chunk), out)
        if self._lines and self._skip and self._skip.over and self._overlap is None:
            held = self._lines.held
            end = max(0, len(chunk) - held)
            if before := chunk[max(1, end - OVERLAP_BYTES) : end]:  # No range begins at byte 0.
                place = self._offset - held, self._events_before + self.fresh
                self._read_up_to = _LineStart(*place, len(before), crc32(before))
        return None

    def end(self, out: list[Event]) -> None:
        short = self._offset is not None and self._offset < (self._state.ranges.size or 0)
        if short and not self._unpacks:
            raise TransportError("The server sent only a part of the range.")
        super().end(out)

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        self._reach()
        self._offset = None
        return super().recover(error, transient)

    def _compared(self, start: bytes) -> bytes:
        """What follows the overlap in the range's first bytes."""
        line = self._state.line
        self._overlap = start if len(start) < line.overlap else None
        if self._overlap is None and crc32(start[: line.overlap]) != line.crc:
            raise DivergedError(_CHANGED)
        return start[line.overlap :]

    def _reach(self) -> None:
        """By now, the caller has taken the events of the last read."""
        if self._read_up_to:
            self._state.reach(self._read_up_to)
            self._read_up_to = None


class _Skip(RestartFilter):
    """Drops a number of events unseen, since the validator vouches for them."""

    def skip(self, event: Event) -> bool:
        self._run = Run(self._run.count + (event.event != ""))
        self.dropped += 1
        return True
