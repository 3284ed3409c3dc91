"""The response of both transports, since requests hands over urllib3's."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any

from urllib3 import BaseHTTPResponse, HTTPResponse

from resumable.errors import StreamError
from resumable.transports._attempt import Attempt
from resumable.transports._compression import inflate, layers
from resumable.transports._failures import NETWORK_ERRORS, read_failure
from resumable.transports._internals import (
    LARGE_READ_SIZE,
    READ_SIZE,
    chunks_beneath,
    give_back,
    socket_of,
)
from resumable.transports._sockets import make_wakeable, shut_down
from resumable.transports.base import DRAIN_SECONDS, Response
from resumable.wire.messages import Headers, Request, content_coding


class Urllib3Response(Response):
    """Reads with `read1`, the one call that never holds back what has arrived."""

    def __init__(
        self,
        raw: Any,
        attempt: Attempt,
        status: int,
        headers: Headers,
        sent: Request | None,
    ) -> None:
        self.status = status
        self.headers = headers
        self.sent = sent
        if not isinstance(raw, BaseHTTPResponse):
            # A mock or an adapter gave a plain file. As in requests, it counts as decoded.
            raw = HTTPResponse(raw, preload_content=False)
        self._raw: BaseHTTPResponse = raw
        self._attempt = attempt
        self._closed = False
        large = (raw.length_remaining or 0) > LARGE_READ_SIZE
        self._size = LARGE_READ_SIZE if large else READ_SIZE
        coding = content_coding(raw.headers) if "Content-Encoding" in raw.headers else ""
        self._inflated = None
        if layers(coding) and raw.length_remaining != 0:
            self._inflated = inflate(iter(lambda: self.read(False), b""), coding)
        self._chunks, self._arrivals = chunks_beneath(raw)
        self._unwatched, self._pid = None if attempt.watched else socket_of(raw), os.getpid()
        if not attempt.watched:
            make_wakeable(self._unwatched)
            attempt.abort.on_fire(self._shut_down)

    def read(self, decode: bool = True) -> bytes:
        if decode and self._inflated:
            return next(self._inflated, b"")
        try:
            if not (chunks := self._chunks):
                return self._raw.read1(self._size, decode_content=False)
            while not chunks.over:
                data = chunks.feed(next(self._arrivals, b""))
                if chunks.over and not chunks.error:
                    give_back(self._raw)
                if data:
                    return data
            if chunks.error:
                raise chunks.error
            return b""
        except BaseException as exc:
            self.close()
            if isinstance(exc, NETWORK_ERRORS):
                self._hang_up()
                raise read_failure(exc) from exc
            raise

    def finish(self) -> None:
        sock = getattr(self._raw.connection, "sock", None)
        deadline = time.monotonic() + DRAIN_SECONDS
        try:
            # At the end of the body urllib3 gives the connection back, and it is no longer ours.
            while sock and self._raw.connection and (left := deadline - time.monotonic()) > 0:
                sock.settimeout(left)
                self.read(False)
        except StreamError:
            pass
        finally:
            self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._raw.connection or not self._attempt.watched:
            self._attempt.abort.on_fire(None)
        if self._raw.connection:
            self._hang_up()
        self._raw.close()
        self._raw.release_conn()

    def _hang_up(self) -> None:
        """urllib3-future leaves the socket open. A forked child must not cut its parent off."""
        if self._unwatched and self._raw.version == 11 and self._pid == os.getpid():
            shut_down(self._unwatched)

    def _shut_down(self) -> None:
        """Wake a read on a connection that our hooks do not see."""
        with suppress(OSError, RuntimeError, ValueError):
            self._raw.shutdown()
        # In urllib3-future that call does nothing. There is no socket once it is given back.
        shut_down(socket_of(self._raw))
