"""One request and its response, which any thread can end and a deadline can cut short."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from resumable._core.secrets import Secrets
from resumable._core.watchdog import Alarm
from resumable.errors import StreamError, TransportError
from resumable.transports._compression import inflate, layers
from resumable.transports._cookies import Cookies
from resumable.transports._redirects import follow
from resumable.transports.base import Abort, Response, Transport, send_past_stale
from resumable.wire.messages import Head, Request, content_coding

MAX_ERROR_BODY = 64 * 1024
ERROR_BODY_SECONDS = 2.0


class Opened(NamedTuple):
    """What came of a stream's first request, which someone else has sent."""

    answer: Response | StreamError
    abort: Abort
    """The one that the response was opened with."""
    waited: float = 0.0
    """The seconds that it took."""


class Connection:
    """One request and its response. A thread that does not hold `_busy` may only abort it."""

    def __init__(
        self,
        transport: Transport,
        secrets: Secrets,
        opened: Opened | None = None,
        cookies: Cookies | None = None,
        repeatable: bool = False,
    ) -> None:
        self._transport = transport
        self._secrets = secrets
        self._repeatable = repeatable
        self._cookies = cookies or Cookies()
        self._abort = opened.abort if opened else Abort()
        self._answer = opened.answer if opened else None
        self._busy = threading.Lock()
        self._response: Response | None = None
        self._watchdog: Alarm | None = None
        self._acted = False
        self._inflated: Iterator[bytes] | None = None

    @property
    def expired(self) -> bool:
        return bool(self._watchdog and self._watchdog.expired)

    def open(self, request: Request) -> Head:
        """Send the request, follow its redirects, and wait for the headers."""

        def send(hop: Request) -> Response:
            self._check()
            self._acted = self._acted or hop.method != request.method
            self._secrets.learn(hop)
            answer, self._answer = self._answer, None
            if isinstance(answer, StreamError):
                raise answer
            response = self._response = answer or self._send(hop)
            if response.sent:
                self._secrets.learn(response.sent)
            return response

        with self._busy:
            response, head = follow(send, request, self._cookies, self._transport.login_at)
        label = content_coding(head.headers)
        unasked = request.headers.get("Accept-Encoding") == "identity" and layers(label)
        if unasked and label != "gzip" and head.headers.get("Content-Length") != "0":
            # A caller's transport may know only gzip, and would pass the rest off as decoded.
            self._inflated = inflate(iter(lambda: response.read(False), b""), label)
        self._check()
        return head

    def judge(self, error: StreamError) -> None:
        """Clear `refused` if an earlier request may have run, as a POST that was redirected has."""
        error.refused = error.refused and not self._acted

    def pass_through(self, unpack: Callable[[Iterator[bytes]], Iterator[bytes]]) -> None:
        """Have the decoded body go through this function, which may give more pieces or fewer."""
        if response := self._response:
            self._inflated = unpack(self._inflated or iter(lambda: response.read(True), b""))

    def read(self, decode: bool) -> bytes:
        """The next piece of the body, or `b""` at its end."""
        with self._busy:
            if not self._response:
                chunk = b""
            elif decode and self._inflated:
                chunk = next(self._inflated, b"")
            else:
                chunk = self._response.read(decode)
        # After an abort a read can return a false end or, under TLS, ciphertext.
        if self._abort.fired:
            self._check()
        return chunk

    def excerpt(self, *, whole: bool, deadline: float = math.inf) -> str:
        """The start of an unwanted body: one read of it, or all that comes soon."""
        body = b""
        try:
            self.limit(min(time.monotonic() + ERROR_BODY_SECONDS, deadline))
            while len(body) < MAX_ERROR_BODY and (whole or not body):
                if not (chunk := self.read(True)):
                    break
                body += chunk
        except StreamError:
            pass  # The status says more than the broken body does.
        return body[:MAX_ERROR_BODY].decode(errors="replace")

    def limit(self, deadline: float) -> None:
        """Abort at this `time.monotonic()`, unless a later call moves it. `inf` means never."""
        if self._watchdog:
            self._watchdog.move(deadline)
        elif deadline < math.inf:
            try:
                self._watchdog = Alarm(deadline, self._abort.fire)
            except RuntimeError:
                unsent = not (self._response or self._answer)
                message = "This process cannot start another thread."
                raise TransportError(message, refused=unsent) from None

    def abort(self) -> None:
        """From any thread: wake the reader, or close the response if nobody is reading it."""
        self._abort.fire()
        if self._busy.acquire(blocking=False):
            try:
                self._release(whole=False)
            finally:
                self._busy.release()

    def close(self, *, whole: bool = False) -> None:
        """From the reading thread. If the stream is `whole`, the connection may be used again."""
        with self._busy:
            self._release(whole=whole and not self._abort.fired)

    def _send(self, request: Request) -> Response:
        if not (repeatable := self._repeatable or request.method == "GET"):
            request = replace(request, new_connection=True)
        return send_past_stale(self._transport, request, self._abort, repeatable=repeatable)

    def _release(self, *, whole: bool) -> None:
        if self._watchdog:
            self._watchdog.stop()
        response = self._answer if isinstance(self._answer, Response) else self._response
        self._response = self._answer = None
        if response:
            response.finish() if whole else response.close()

    def _check(self) -> None:
        if self._abort.fired:
            raise TransportError("The request was aborted.")
