"""Newline-delimited JSON: one value a line."""

from __future__ import annotations

import json
from io import BytesIO

from resumable.wire.decoder import MAX_EVENT_BYTES, Decoder
from resumable.wire.event import Event


class NDJSONDecoder(Decoder):
    """Gives each line that is not blank as an event's data, unparsed. There are no ids.

    Example:
        >>> [event.json() for event in NDJSONDecoder().feed(b'{"n": 1}\\n{"n"')]
        [{'n': 1}]
    """

    @property
    def unfinished(self) -> bool:
        return bool(self._line) and not self._line.isspace()

    @property
    def last_line(self) -> str:
        """What has come of a line that has not ended."""
        return self._line.removesuffix(b"\r").decode("utf-8", "replace")

    def feed(self, chunk: bytes) -> list[Event]:
        events: list[Event] = []
        if self.error:
            return events
        if self._at_start:
            chunk = self._skip_bom(chunk)
        # Reading lines finds their ends several times faster than `split` does.
        lines = BytesIO(chunk).readlines()
        rest = lines.pop() if lines and not chunk.endswith(b"\n") else b""
        if lines and self._line:
            lines[0] = b"".join((self._line, lines[0]))
            self._line.clear()
        for line in lines:
            if len(line) - 1 > MAX_EVENT_BYTES:
                self._exceed("a line", MAX_EVENT_BYTES)
                return events
            if not line.isspace():
                text = line.decode("utf-8", "replace")
                text = text[:-2] if text[-2] == "\r" else text[:-1]
                events.append(Event(text))
        self._line += rest
        if len(self._line) > MAX_EVENT_BYTES:
            self._exceed("a line", MAX_EVENT_BYTES)
        return events

    def finish(self, framed: bool) -> list[Event]:
        """A last line needs no newline if it shows by itself that it is whole."""
        text = self.last_line
        try:
            value = json.loads(text)
        except (ValueError, RecursionError, MemoryError):
            return []
        # `12` may be what a cut left of `123`.
        if type(value) in (int, float) and not framed:
            return []
        self._line.clear()
        return [Event(text)]
