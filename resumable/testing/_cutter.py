"""Follow a response's bytes up to the place of a fault. Nothing here does I/O.

A fault placed in wire bytes leaves them exactly as they came. Any other fault frames a chunked
body anew, so that it falls between chunks: some clients deliver nothing of an unfinished chunk.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from enum import Enum, auto

from resumable.testing._exchange import LAST_CHUNK, chunk
from resumable.testing._faults import End, Fault
from resumable.wire import eventstream
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Headers

_LINE_END = re.compile(rb"\r\n|\r|\n")
_STATUS = re.compile(rb"HTTP/\d\.\d (\d{3})")
_CHUNK_SIZE = re.compile(rb"[0-9a-fA-F]+")


class _Part(Enum):
    HEAD = auto()
    FRAMING = auto()
    BODY = auto()


_Parts = Iterator[tuple[_Part, bytes] | None]
"""The parts of a response in order, with `None` whenever more bytes are needed."""


class _Scanner:
    """Tells a response's head, chunk framing and body apart, and finds its end."""

    def __init__(self, method: str) -> None:
        self.headers = Headers()
        self.chunked = False
        self.complete = False
        self.pending = b""
        self._parts = self._response(method)

    def feed(self, data: bytes) -> Iterator[tuple[_Part, bytes]]:
        self.pending += data
        while part := next(self._parts, None):
            yield part

    def _response(self, method: str) -> _Parts:
        status = 100
        while status < 200:
            while b"\r\n\r\n" not in self.pending:
                yield None
            head = self._take(self.pending.index(b"\r\n\r\n") + 4)
            status = int(match[1]) if (match := _STATUS.match(head)) else 200
            fields = (line.partition(":") for line in head.decode("latin-1").split("\r\n")[1:-2])
            self.headers = Headers((name, value.strip().lower()) for name, _, value in fields)
            has_body = method != "HEAD" and status >= 200 and status not in (204, 304)
            self.chunked = has_body and "chunked" in self.headers.get("Transfer-Encoding", "")
            yield _Part.HEAD, head
        length = self.headers.get("Content-Length", "")
        if self.chunked:
            yield from self._chunks()
        elif has_body:
            yield from self._body(int(length)) if length.isdecimal() else self._rest(_Part.BODY)
        self.complete = True

    def _chunks(self) -> _Parts:
        while True:
            digits = _CHUNK_SIZE.match((yield from self._line()))
            if not digits:  # Broken framing is the upstream's own fault: pass it on.
                yield from self._rest(_Part.FRAMING)
            elif size := int(digits[0], 16):
                yield from self._body(size)
                yield from self._line()
            else:
                break
        while (yield from self._line()).strip():  # Trailers, up to a blank line.
            pass

    def _line(self) -> Generator[tuple[_Part, bytes] | None, None, bytes]:
        while b"\n" not in self.pending:
            yield None
        line = self._take(self.pending.index(b"\n") + 1)
        yield _Part.FRAMING, line
        return line

    def _body(self, size: int) -> _Parts:
        while size:
            data = self._take(size)
            size -= len(data)
            yield (_Part.BODY, data) if data else None

    def _rest(self, part: _Part) -> _Parts:
        while True:
            yield (part, self._take(len(self.pending))) if self.pending else None

    def _take(self, size: int) -> bytes:
        taken, self.pending = self.pending[:size], self.pending[size:]
        return taken


class _EventCounter:
    """Counts down SSE events, lines or Amazon's frames, however the body is split."""

    def __init__(self, wanted: int) -> None:
        self._wanted = wanted
        self._line = b""
        self._has_data = False
        self._after_cr = False

    def find(self, data: bytes, content_type: str) -> int | None:
        """The offset at which the last wanted event ends, if that is in this data."""
        if content_type == eventstream.CONTENT_TYPE:
            return self._find_frame(data)
        sse = content_type == "text/event-stream"
        start = int(self._after_cr and data.startswith(b"\n"))
        self._after_cr = data.endswith(b"\r")
        for end in _LINE_END.finditer(data, start):
            line, self._line, start = self._line + data[start : end.start()], b"", end.end()
            if sse:
                self._wanted -= self._has_data and not line
                name = line.removeprefix(b"\xef\xbb\xbf").partition(b":")[0]
                self._has_data = bool(line) and (self._has_data or name == b"data")
            else:
                self._wanted -= bool(line)
            if not self._wanted:
                return start
        self._line = (self._line + data[start:])[:16]  # Only the field's name matters.
        return None

    def _find_frame(self, data: bytes) -> int | None:
        end, self._line = -len(self._line), self._line + data
        while 4 <= (size := int.from_bytes(self._line[:4], "big")) <= len(self._line):
            end, self._line, self._wanted = end + size, self._line[size:], self._wanted - 1
            if not self._wanted:
                return end
        return None


class Cutter:
    """Turns what the upstream sends into what the client gets.

    If the head shows that the body is a stream, `stream_fault` is called for the fault to use.
    """

    def __init__(
        self,
        method: str,
        fault: Fault | None,
        stream_fault: Callable[[], Fault | None] | None = None,
    ) -> None:
        self.fault_reached = False
        """The fault's place was reached, and nothing more may be forwarded."""
        self.whole = False
        """What was forwarded is a complete response."""
        self._stream_fault = stream_fault
        self._scanner = _Scanner(method)
        self._wire_bytes = 0
        self._body_bytes = 0
        self._aim(fault)

    def _aim(self, fault: Fault | None) -> None:
        self.fault = fault
        self._events = _EventCounter(fault.events or 0 if fault else 0)
        self._exact = fault is None or (fault.bytes is not None and not isinstance(fault, End))

    def feed(self, data: bytes) -> bytes:
        """The bytes to forward."""
        out = []
        for part, piece in self._scanner.feed(data):
            if part is _Part.HEAD and self._stream_fault and self._content_type in FRAMINGS:
                self._aim(self._stream_fault())
            place = self._find(part, piece)
            out.append(self._frame(part, piece[:place]))
            if place is not None:
                self.fault_reached = True
                in_body = part is not _Part.HEAD or place == len(piece)
                self.whole = isinstance(self.fault, End) and self._scanner.chunked and in_body
                break
        else:
            self.whole = self._scanner.complete
        if self.whole and self._reframing:
            out.append(LAST_CHUNK)
        return b"".join(out)

    def flush(self) -> bytes:
        """The unfinished head or framing line of an upstream that closed."""
        return b"" if self._reframing else self._scanner.pending

    @property
    def _content_type(self) -> str:
        return self._scanner.headers.get("Content-Type", "").partition(";")[0].strip()

    @property
    def _reframing(self) -> bool:
        return self._scanner.chunked and not self._exact

    def _frame(self, part: _Part, piece: bytes) -> bytes:
        if part is _Part.HEAD or not self._reframing:
            return piece
        return chunk(piece) if part is _Part.BODY else b""

    def _find(self, part: _Part, piece: bytes) -> int | None:
        fault, place = self.fault, None
        if fault is None:
            return None
        if fault.bytes is not None:
            place = fault.bytes - self._wire_bytes
            self._wire_bytes += len(piece)
        elif part is _Part.HEAD and 0 in (fault.body_bytes, fault.events):
            place = len(piece)
        elif part is _Part.BODY and fault.body_bytes is not None:
            place = fault.body_bytes - self._body_bytes
            self._body_bytes += len(piece)
        elif part is _Part.BODY:
            place = self._events.find(piece, self._content_type)
        return place if place is not None and place <= len(piece) else None
