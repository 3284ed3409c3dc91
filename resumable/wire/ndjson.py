"""Newline-delimited JSON: one value a line."""

from __future__ import annotations

import json
import re
from collections import deque
from contextlib import suppress
from io import BytesIO
from itertools import filterfalse, repeat

import msgspec

from resumable.errors import ContentTypeError, StreamError
from resumable.wire._status import provider_error, quote
from resumable.wire.decoder import MAX_EVENT_BYTES, Decoder
from resumable.wire.event import Event

_skim = msgspec.json.Decoder(msgspec.Raw).decode
"""Checks the syntax, and builds no value."""
_MAY_BEGIN_JSON = re.compile(rb'\s*([\[{"0-9-]|[A-Za-z]{0,8}\s*$)')
_CLICKHOUSE_ERROR = re.compile(r'(\{"exception": |\[)"(Code: \d+\. DB::(?:[^"\\]|\\.)*)"[\]}]')
"""The rows of a column named `exception` have no space after the colon."""


class NDJSONDecoder(Decoder):
    """Gives each line that is not blank as an event's data, unparsed. There are no ids."""

    @property
    def unfinished(self) -> bool:
        return bool(self._line) and not self._line.isspace()

    def feed(self, chunk: bytes) -> list[Event]:
        if self.error:
            return []
        if self._at_start:
            chunk = self._skip_bom(chunk)
        may_exceed = len(self._line) + len(chunk) > MAX_EVENT_BYTES
        # Reading lines finds their ends several times faster than `split` does.
        lines = BytesIO(chunk).readlines()
        rest = lines.pop() if lines and not chunk.endswith(b"\n") else b""
        if lines and self._line:
            lines[0] = b"".join((self._line, lines[0]))
            self._line.clear()
        self._line += rest
        for index, line in enumerate((*lines, bytes(self._line))) if may_exceed else ():
            if len(line) - line.endswith(b"\n") > MAX_EVENT_BYTES:
                self._exceed("a line", MAX_EVENT_BYTES)
                return self._events(lines[:index])
        return self._events(lines)

    def finish(self, framed: bool) -> list[Event]:
        """A last line needs no newline if it shows by itself that it is whole."""
        try:
            value = json.loads(self._line.decode("utf-8", "replace"))
        except (ValueError, RecursionError, MemoryError):
            return []
        # `12` may be what a cut left of `123`.
        if type(value) in (int, float) and not framed:
            return []
        line, self._line = bytes(self._line), bytearray()
        return self._events([line])

    def _events(self, lines: list[bytes]) -> list[Event]:
        return [Event(s.rstrip(b"\r\n").decode(errors="replace")) for s in lines if not s.isspace()]


class StrictNDJSONDecoder(NDJSONDecoder):
    """Stops at a line that is not JSON in UTF-8. A reply needs no such check: it parses each."""

    @property
    def held(self) -> int:
        """The bytes of the line that has not ended."""
        return len(self._line)

    @property
    def ends_in_other_text(self) -> bool:
        """Whether the line that has not ended cannot be what a cut left of any JSON."""
        return not (self._at_start or _MAY_BEGIN_JSON.match(self._line))

    def last_line_error(self) -> StreamError:
        """The error for the line that has not ended."""
        return _not_json(bytes(self._line))

    def _events(self, lines: list[bytes]) -> list[Event]:
        with suppress(ValueError, RecursionError):
            deque(map(_skim, lines), 0)
            return list(map(Event, map(str.rstrip, map(bytes.decode, lines), repeat("\r\n"))))
        # Some line is blank, or wrong, or beyond what the quick check takes, such as `NaN`.
        events = []
        for line in filterfalse(bytes.isspace, lines):
            try:
                event = Event(line.decode().rstrip("\r\n"))
                with suppress(RecursionError):  # It is too deep to tell, as `json` will say.
                    json.loads(event.data, parse_int=str)
            except ValueError:
                self.error = _not_json(line)
                break
            events.append(event)
        return events


class ClickHouseDecoder(StrictNDJSONDecoder):
    """Since version 23.9, a query that fails late ends in its error, written like a row."""

    def _events(self, lines: list[bytes]) -> list[Event]:
        events = super()._events(lines)
        if events and (failure := _CLICKHOUSE_ERROR.fullmatch(events[-1].data)):
            self.error = provider_error({"message": json.loads(f'"{failure[2]}"')})
            events.pop()
        return events


def _not_json(line: bytes) -> ContentTypeError:
    try:
        text, kind = line.decode(), "JSON"
    except UnicodeDecodeError:
        text, kind = line.decode(errors="backslashreplace"), "UTF-8"
    hint = " A line must end in LF or CRLF, not in CR alone." if "\r" in text.strip() else ""
    return ContentTypeError(f"The server sent a line that is not {kind}: {quote(text)}.{hint}")
