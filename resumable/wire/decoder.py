"""What every decoder offers, and the limits that it keeps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from codecs import BOM_UTF8

from resumable.errors import LimitError, StreamError
from resumable.wire.event import Event

MAX_EVENT_BYTES = 64 * 1024 * 1024
MAX_ID_BYTES = 8 * 1024
MAX_STRAY_BYTES = 64 * 1024
MAX_RETRY_SECONDS = 365 * 24 * 3600.0
"""Keeps the number finite. It is far beyond what any retry policy waits for."""


class Decoder(ABC):
    """Turns the body of one response into events, however its bytes are split into reads."""

    def __init__(self, last_id: str | None = None) -> None:
        """`last_id` is the position that an earlier connection reached."""
        self.error: StreamError | None = None
        """The limit that was passed, or the damage that was found. Nothing is decoded after it."""
        self.retry: float | None = None
        """The seconds that the server asked us to wait before a reconnect."""
        # Lines are decoded only when whole, so a character split across reads needs no care.
        self._line = bytearray()
        self._at_start = True

    @abstractmethod
    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that these bytes complete. Never raises: check `error` afterwards."""

    @property
    @abstractmethod
    def unfinished(self) -> bool:
        """Part of an event has arrived, and its end has not."""

    def finish(self, framed: bool) -> list[Event]:
        """Return what a clean end of the body completes. `framed`: HTTP framing proved the end."""
        return []

    def stray(self) -> str:
        """Text that was no part of the format, such as an error sent as bare JSON."""
        return ""

    def _skip_bom(self, chunk: bytes) -> bytes:
        """Drop one byte order mark, holding back the first bytes while they may still be one."""
        chunk = bytes(self._line) + chunk
        if len(chunk) < len(BOM_UTF8) and BOM_UTF8.startswith(chunk):
            self._line[:] = chunk
            return b""
        self._line.clear()
        self._at_start = False
        return chunk.removeprefix(BOM_UTF8)

    def _exceed(self, what: str, limit: int) -> None:
        self.error = LimitError(f"The server sent {what} larger than the limit of {limit:,} bytes.")
        self._line.clear()
