"""Amazon's binary event streams, as Bedrock sends them. botocore parses and checks each frame."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from typing import Any

from resumable.errors import TransportError
from resumable.wire.decoder import MAX_EVENT_BYTES, Decoder
from resumable.wire.event import Event

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_SHORTEST_FRAME = 16
_STRING = 7
"""The type of a header whose value is text."""


def frame_parser() -> Any:
    """botocore's module for frames. Raises `ModuleNotFoundError`, with the extra's name."""
    try:
        from botocore import eventstream
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "Bedrock's streams need botocore. In the clone, run: pip install '.[bedrock]'",
            name="botocore",
        ) from error
    return eventstream


class EventStreamDecoder(Decoder):
    """Gives each frame as an event, named by its type. An exception becomes an `error` event.

    A `chunk` wraps one of a model's own events in base64, and is given unwrapped.
    """

    def __init__(self, last_id: str | None = None) -> None:
        super().__init__(last_id)
        self._botocore = frame_parser()
        self._frames = self._botocore.EventStreamBuffer()

    @property
    def unfinished(self) -> bool:
        return bool(self._line)

    def feed(self, chunk: bytes) -> list[Event]:
        events: list[Event] = []
        data = self._line
        data += chunk
        # botocore copies its whole buffer for every frame, so it gets one frame at a time.
        while len(data) >= _SHORTEST_FRAME and not self.error:
            size = max(int.from_bytes(data[:4], "big"), _SHORTEST_FRAME)
            if size > MAX_EVENT_BYTES:
                self._exceed("a frame", MAX_EVENT_BYTES)
            if size > len(data):
                break
            self._frames.add_data(bytes(data[:size]))
            del data[:size]
            try:
                events.append(_event_in(next(self._frames)))
            except (self._botocore.ParserError, struct.error, ValueError, LookupError, TypeError):
                self.error = TransportError("A frame of the stream was damaged.")
        return events


def _event_in(frame: Any) -> Event:
    headers, text = frame.headers, frame.payload.decode(errors="replace")
    if name := headers.get(":exception-type"):
        return Event(json.dumps({"error": json.loads(text or "{}") | {"type": name}}), "error")
    if headers.get(":message-type") == "error":
        error = {"type": headers.get(":error-code"), "message": headers.get(":error-message")}
        return Event(json.dumps({"error": error}), "error")
    name = headers.get(":event-type", "message")
    if name == "chunk":
        text = base64.b64decode(json.loads(text)["bytes"]).decode(errors="replace")
    return Event(text, name)


def as_frames(events: list[Event]) -> bytes:
    """The events as frames of their own types."""
    return b"".join(map(_frame, events))


def as_chunks(events: list[Event]) -> bytes:
    return as_frames([e if e.event == "error" else _wrapped(e.data) for e in events])


def _wrapped(data: str) -> Event:
    encoded = base64.b64encode(data.encode("utf-8", "backslashreplace")).decode()
    return Event(f'{{"bytes":"{encoded}"}}', "chunk")


def _frame(event: Event) -> bytes:
    fields = {":event-type": event.event, ":message-type": "event"}
    if event.event == "error":
        error = error_of(event)
        fields = {":exception-type": error.pop("type"), ":message-type": "exception"}
        event = Event(json.dumps(error))
    headers = b""
    for name, text in (fields | {":content-type": "application/json"}).items():
        value = text.encode()
        headers += bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(value))
        headers += value
    payload = event.data.encode("utf-8", "backslashreplace")
    prelude = struct.pack(">II", _SHORTEST_FRAME + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def error_of(event: Event) -> dict[str, Any]:
    """The object in an `error` event, which always has a `type`."""
    error = event.json()["error"]
    error = error if isinstance(error, dict) else {"message": str(error)}
    return error | {"type": str(error.get("type") or "modelStreamErrorException")[:256]}
