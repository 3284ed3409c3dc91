"""Server-sent events, as the WHATWG standard has them.

`_read_lines` is the standard's algorithm, and is right for any input. Whole blocks with one line of
data bypass it, through one regular expression run over the whole read, which expects the fields in
the order that the server last used. Each byte is looked at a fixed number of times, so the cost is
linear however the input is split.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache
from operator import itemgetter
from typing import Any

from resumable.errors import UsageError
from resumable.wire.decoder import (
    MAX_EVENT_BYTES,
    MAX_ID_BYTES,
    MAX_RETRY_SECONDS,
    MAX_STRAY_BYTES,
    Decoder,
)
from resumable.wire.event import Event

_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_FIELD = re.compile(rb"(data|event|id|retry)(?:: ?|$)")
_CR, _COLON = b"\r:"  # `bytes` finds an int several times faster than a one-byte string.
_LONE_CR = re.compile(rb"\r(?!\n)")
_LINE_END = re.compile(r"\r\n|\r|\n")
# An empty alternative is faster than `?`. The id is not empty, has no NUL, and is short.
_USUAL_LINES = {
    "id": r"(?:id: ?([^\n\0 ][^\n\0]{0,255})\n|)",
    "event": r"(?:event: ?(.*)\n|)",
    "data": r"data: ?(.*)\n",
}
_OTHER_BLOCK = r"((?:.+\n){0,64}\n|(?s:.*?)\n\n)"

_Finder = Callable[[str], Iterable[tuple[str, ...]]]


@cache
def _block_finder(*order: str) -> _Finder:
    """It gives each block's id, type and data, or else, fourth, the whole of another block."""
    find = re.compile("".join(map(_USUAL_LINES.__getitem__, order)) + rf"\n|{_OTHER_BLOCK}").findall
    if order == tuple(_USUAL_LINES):
        return find
    rearrange = itemgetter(*map(order.index, _USUAL_LINES), 3)
    return lambda text: map(rearrange, find(text))


def _finder_like(text: str) -> _Finder:
    """The finder for blocks like the first one here that has data."""
    data = max(text.find("data:"), 0)
    block = "\n" + text[text.rfind("\n\n", 0, data) + 1 : text.find("\n\n", data)]
    places = {name: block.find(f"\n{name}:") for name in _USUAL_LINES}
    present = [place for place in places.values() if place >= 0]
    if present == sorted(present):
        return _block_finder(*_USUAL_LINES)
    return _block_finder(*sorted(places, key=places.__getitem__))


class SSEDecoder(Decoder):
    """Decodes `text/event-stream`. Events with no id inherit the last one."""

    def __init__(self, last_id: str | None = None) -> None:
        super().__init__(last_id)
        self._last_id = last_id or None
        self._after_cr = False
        self._stray = bytearray()
        self._blocks_in: _Finder | None = None
        self._start_block()

    def _start_block(self) -> None:
        self._in_block = False
        self._data = bytearray()
        self._name = ""
        self._id: str | None = None

    @property
    def unfinished(self) -> bool:
        return self._in_block or (bool(self._line) and not self._line.startswith(b":"))

    def stray(self) -> str:
        # A line that was cut inside a field's name is not stray.
        is_field = any(field.startswith(self._line[: len(field)]) for field in _FIELDS)
        pending = b"" if is_field else self._line[: MAX_STRAY_BYTES - len(self._stray)]
        return (self._stray + pending).decode("utf-8", "replace")

    def feed(self, chunk: bytes) -> list[Event]:
        events: list[Event] = []
        if self._at_start:
            chunk = self._skip_bom(chunk)
        if self._after_cr or _CR in chunk:
            chunk = self._unify_line_ends(chunk)
        start = 0
        if self._in_block or self._line:
            blank = chunk.find(b"\n\n")
            start = len(chunk) if blank < 0 else blank + 2
            self._read_lines(chunk[:start], events)
        if self.error:
            return events

        # The expression does not measure events, so it gets no more than one event may hold.
        size = end = len(chunk)
        if chunk[-2:] != b"\n\n" or size > MAX_EVENT_BYTES:
            end = chunk.rfind(b"\n\n", start, MAX_EVENT_BYTES) + 2
        if end > start + 1:
            try:
                text = chunk[start:end].decode()  # Its arguments would cost more than the work.
            except UnicodeDecodeError:
                text = chunk[start:end].decode(errors="replace")
            start, unusual = end, ""
            if self._blocks_in is None:
                self._blocks_in = _finder_like(text)
            for event_id, name, data, other in self._blocks_in(text):
                if event_id:
                    self._last_id = event_id
                    events.append(Event(data, name or "message", event_id))
                elif not other:
                    last = self._last_id
                    events.append(Event(data, name or "message", last, last is not None))
                else:
                    self._read_lines(other.encode(), events)
                    if self.error:
                        return events
                    if "data:" in other:
                        unusual = other
            if unusual:
                self._blocks_in = _finder_like(unusual)
        if start < size:
            self._read_lines(chunk[start:], events)
        return events

    def _unify_line_ends(self, chunk: bytes) -> bytes:
        """A CR ends its line at once, so the LF of a CRLF may open the next read."""
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return _LONE_CR.sub(b"\n", rest).replace(b"\r", b"")

    def _read_lines(self, chunk: bytes, events: list[Event]) -> None:
        lines: list[Any] = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            self._line += lines[0]
            lines[0], self._line = self._line, bytearray()
        for line in lines:
            if len(self._data) + len(line) > MAX_EVENT_BYTES:
                self._exceed("an event", MAX_EVENT_BYTES)
            elif not line:
                self._end_block(events)
            elif line[0] != _COLON:
                self._read_field(line)
            if self.error:
                return
        self._line += rest
        if len(self._data) + len(self._line) > MAX_EVENT_BYTES:
            self._exceed("an event", MAX_EVENT_BYTES)

    def _read_field(self, line: bytes | bytearray) -> None:
        self._in_block = True
        if not (match := _FIELD.match(line)):
            self._stray += (line + b"\n")[: MAX_STRAY_BYTES - len(self._stray)]
            return
        field, start = match[1], match.end()
        if field == b"data" and isinstance(line, bytearray) and not self._data:
            del line[:start]  # In place, because a line that spans reads may be megabytes long.
            line += b"\n"
            self._data = line
            return
        value = line[start:]
        if field == b"data":
            self._data += value
            self._data += b"\n"
        elif field == b"event":
            self._name = value.decode("utf-8", "replace")
        elif field == b"id":
            if len(value) > MAX_ID_BYTES:
                self._exceed("an event id", MAX_ID_BYTES)
            elif b"\0" not in value:
                self._id = value.decode("utf-8", "replace")
        # `bytes.isdigit` accepts only ASCII digits, and `float` any number of them, unlike `int`.
        elif value.isdigit():
            self.retry = min(float(value) / 1000, MAX_RETRY_SECONDS)

    def _end_block(self, events: list[Event]) -> None:
        if self._id is not None:
            self._last_id = self._id or None
        if self._data:
            del self._data[-1]
            data = self._data.decode("utf-8", "replace")
            inherited = self._id is None and self._last_id is not None
            events.append(Event(data, self._name or "message", self._last_id, inherited))
        elif self._id is not None:
            events.append(Event("", "", self._last_id))
        self._start_block()

    def _exceed(self, what: str, limit: int) -> None:
        super()._exceed(what, limit)
        self._start_block()


def encode_event(event: Event, *, retry_ms: int | None = None) -> bytes:
    """Write an event as one block. Line breaks in its data arrive as LF, as the format demands.

    An event with neither type nor data is a block without a `data` line, as in decoding.
    `retry_ms` is how long the reader should wait before it reconnects. Raises `UsageError` if the
    id or the type holds a line break or a NUL.
    """
    lines = []
    if retry_ms is not None:
        lines.append(f"retry: {retry_ms:d}")
    if event.id is not None and not event.inherited:
        lines.append(_single_line("id", event.id))
    if event.event not in ("", "message"):
        lines.append(_single_line("event", event.event))
    if (data := event.data) or event.event:
        broken = "\n" in data or "\r" in data
        lines.append("data: " + (_LINE_END.sub("\ndata: ", data) if broken else data))
    # A lone surrogate becomes `\ud83d`, which inside a JSON string still means the same.
    return ("\n".join(lines) + "\n\n").encode("utf-8", "backslashreplace")


def _single_line(field: str, value: str) -> str:
    if "\n" in value or "\r" in value or "\0" in value:
        raise UsageError(f"The `{field}` field of an event cannot hold a line break or NUL.")
    return f"{field}: {value}"
