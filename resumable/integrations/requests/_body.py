"""A healed body, in the place of urllib3's response in `requests.Response.raw`."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import Any

import requests

from resumable._replies.forwarding import timed_out
from resumable.errors import StreamError, TransportError
from resumable.wire.messages import content_coding


class HealedRaw(io.RawIOBase):
    """Reads as urllib3's response does. All that is not about the body is left to that."""

    def __init__(
        self,
        original: Any,
        pieces: Iterator[bytes],
        close: Callable[[], None],
        *,
        as_file: bool = False,
    ) -> None:
        """A file is read in chunks of the size asked for, and a stream as it arrives."""
        self._original = original
        self._pieces = pieces
        self._close = close
        self._as_file = as_file
        self._piece, self._at, self._told = b"", 0, 0
        self._failure: StreamError | None = None
        self._ended = False
        self._choice_open = as_file and bool(content_coding(original.headers))
        """The first read may still ask for a compressed file's own bytes, which are not healed."""
        self.decode_content = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    @property
    def closed(self) -> bool:
        """As in urllib3, a body that was read to its end counts as closed."""
        return super().closed or (self._ended and getattr(self, "auto_close", True))

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        """Callers compare this with `Content-Length`, which counts compressed bytes."""
        if not (self._as_file and content_coding(self.headers)):
            return self._told
        length = self.headers.get("Content-Length", "")
        return int(length if self._ended and length.isdecimal() else self._original.tell())

    def stream(
        self, amt: int | None = 2**16, decode_content: bool | None = None
    ) -> Iterator[bytes]:
        read = self.read if self._as_file and amt else self.read1
        while data := read(amt, decode_content):
            yield data

    def read(
        self,
        amt: int | None = None,
        decode_content: bool | None = None,
        cache_content: bool = False,
    ) -> bytes:
        left, parts = -1 if amt is None else amt, list[bytes]()
        try:
            while left and (data := self.read1(left, decode_content)):
                parts.append(data)
                left -= len(data)
        except requests.RequestException:
            if left < 0 or not parts:  # Otherwise what did arrive goes first.
                raise
        return b"".join(parts)

    def read1(self, amt: int | None = None, decode_content: bool | None = None) -> bytes:
        if self._choice_open:
            self._choice_open = False
            if not (self.decode_content if decode_content is None else decode_content):
                self._pieces = self._original.stream(decode_content=False)
        while self._at >= len(self._piece):
            try:
                self._piece, self._at = next(self._pieces), 0
            except (StopIteration, StreamError) as end:
                return self._end(end)
            except BaseException:  # That has ended the iterator, which must not pass for the end.
                self._failure = TransportError("An earlier read was interrupted.")
                self._close()
                raise
        data = self._piece[self._at : None if amt is None or amt < 0 else self._at + amt]
        self._at += len(data)
        self._told += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def release_conn(self) -> None:
        self._close()

    def close(self) -> None:
        """Any thread may call this. It ends a read, and any reconnect."""
        self._close()
        super().close()

    def _end(self, end: StopIteration | StreamError) -> bytes:
        self._close()
        self._failure = end if isinstance(end, StreamError) else self._failure
        if self._failure:
            raise for_requests(self._failure) from self._failure
        self._ended = True
        return b""


def for_requests(error: StreamError) -> requests.RequestException:
    """What requests itself raises when a body times out, or breaks."""
    kind = (
        requests.ConnectionError if timed_out(error) else requests.exceptions.ChunkedEncodingError
    )
    return kind(str(error))
