"""The one reconnect loop. It owns sockets and time; its reader owns the stream's content."""

from __future__ import annotations

import logging
import math
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import tenacity

from resumable import _windows as windows
from resumable._core.clock import StallClock, out_of_time
from resumable._core.connection import Connection, Opened
from resumable._core.reader import NO_LIMIT, Item, Plan, Reader, Recovery, StallLimit
from resumable._core.retry import Budget
from resumable._core.secrets import Secrets
from resumable._core.waiting import pulsing
from resumable.errors import HTTPStatusError, StreamError, TotalTimeoutError, TransportError
from resumable.transports._cookies import Cookies
from resumable.transports.base import Transport
from resumable.wire._status import status_error
from resumable.wire.messages import Head, Headers, Request, public_url

MAX_RECOVERIES = 100
ASK_SECONDS = 30.0
EXPIRED_URL = (400, 401, 403, 410)
"""Google Cloud Storage, and S3 under a session token, answer 400. nginx's secure links get 410."""

_Result = TypeVar("_Result")

log = logging.getLogger("resumable")


@dataclass(repr=False)
class Settings:
    """How a loop connects, waits and reports."""

    transport: Transport
    private: bool = False
    """The transport was made for this stream, and is closed with it."""
    retry: tenacity.Retrying | None = None
    headers: Callable[[], Headers] | None = None
    """Gives the headers anew for each connection."""
    url: Callable[[], str] | None = None
    """Gives the URL anew for each connection."""
    cookies: Cookies = field(default_factory=Cookies)
    """What redirects have set. Because of these, settings serve one call only."""
    total_timeout: float | None = None
    progress_timeout: float | None = None
    on_recovery: Callable[[Recovery], object] | None = None


class Loop(Generic[Item]):
    """Reads one stream to its end, over as many connections as that takes."""

    def __init__(self, reader: Reader[Item], settings: Settings) -> None:
        self.reader = reader
        self.settings = settings
        self.recoveries: deque[Recovery] = deque(maxlen=MAX_RECOVERIES)
        self.head: Head | None = None
        """The latest accepted response."""
        self.closed = False
        self.body_bytes = math.inf
        """What was read of the current body, or `inf` outside one. Only outside a body may the
        reader ask how far the caller has come."""
        self._closing = threading.Event()
        self._budget = Budget(
            settings.retry,
            forever=reader.forever,
            accepted=reader.was_answered,
            advice=reader.replay_advice,
        )
        self._secrets = Secrets()
        self._connection: Connection | None = None
        self._deadline = math.inf
        self._url = ""
        self._quiet_since = math.inf
        self._may_refresh = True
        self._taken_over = self._pulses = False
        self._left_wait = False
        """The caller's thread has left a wait, and a helper's may still have the connection."""
        self._fresh_at_failure = -1
        self._waited = 0.0
        ask = weakref.WeakMethod(self._ask)  # So that the two form no reference cycle.
        reader.ask = lambda request: ask()(request)  # type: ignore[misc]

    def first_request(self) -> Request:
        """The request that would be sent first, for someone else to send. The clock starts now."""
        self._start_clock()
        return self._authorize(self.reader.request())

    def start_from(self, opened: Opened) -> None:
        """Take the answer to the first request from whoever sent it. Later ones are sent here."""
        self._connection = self._new_connection(opened)
        self._taken_over, self._waited = True, opened.waited
        if self.closed:
            self._connection.abort()

    def yield_while_recovering(self) -> None:
        """From now on, no wait of a recovery keeps `batches` from yielding every few seconds."""
        self._pulses = True

    @property
    def recovering(self) -> bool:
        """Whether nothing new has come since the latest failure."""
        return self.reader.fresh == self._fresh_at_failure

    def batches(self) -> Generator[list[Item], None, None]:
        """Yield the new items of each read. Also yields before a request and after its headers."""
        reader = self.reader
        self._start_clock()
        try:
            while not reader.done and not self.closed:
                fresh, replayed = reader.fresh, reader.replayed
                try:
                    yield from self._connect()
                except StreamError as error:
                    failure = error
                else:
                    self._budget.renew()
                    yield from self._waiting(self._pause)
                    continue
                if not self.closed:
                    self._fresh_at_failure = reader.fresh
                    progressed, repeated = reader.fresh > fresh, reader.replayed > replayed
                    yield from self._recover(failure, progressed, repeated)
            return
        except StreamError as error:
            failure = error
        finally:
            self._close_transport()
        self._scrub(failure)
        raise failure

    def close(self) -> None:
        """End the iteration, from any thread."""
        self.closed = True
        self._closing.set()
        if connection := self._connection:
            connection.abort()
        self._close_transport()

    def _connect(self) -> Generator[list[Item], None, None]:
        """Read one response to its end. Raises if that is not the end of the stream."""
        reader = self.reader
        self._quiet_since = math.inf
        request = self._authorize(reader.request())
        yield []
        connection = self._next_connection()
        clock = StallClock(connection, self._deadline, self._waited, reader.alive)
        self._waited, read = 0.0, connection.read
        seconds = self.settings.progress_timeout
        limit = StallLimit(seconds, seconds) if seconds else NO_LIMIT
        timed = bool(seconds) or self._deadline < math.inf
        out: list[Item] = []
        try:
            if self.closed:
                return
            limits = reader.stall_limit or limit, reader.alive
            head = yield from self._waiting(partial(clock.timed, connection.open, request, *limits))
            if not reader.wants(head):
                body = connection.excerpt(whole=head.status >= 300, deadline=self._deadline)
                raise reader.reject(head, body)
            reader.accept(head, out)
            if reader.unpack:
                connection.pass_through(reader.unpack)
            self.head, self._quiet_since, replayed = head, time.monotonic(), reader.replayed
            self._budget.accepted = self._may_refresh = True
            self.body_bytes, feed = 0, reader.feeder()
            while not reader.done and reader.pause is None:
                if reader.notices:
                    self._report_notices()
                # Time spent on a replay is not quiet time, or a slow one would be retried for ever.
                if reader.replayed != replayed:
                    self._quiet_since, replayed = time.monotonic(), reader.replayed
                batch, out = out, []
                yield batch
                own = reader.stall_limit
                if self._pulses and reader.fresh == self._fresh_at_failure:
                    asked = reader.decode, own or limit, reader.alive, reader.max_linger
                    chunk = yield from self._waiting(partial(clock.timed, read, *asked))
                elif own or timed or reader.max_linger:
                    chunk = clock.timed(
                        read, reader.decode, own or limit, reader.alive, reader.max_linger
                    )
                else:
                    chunk = read(reader.decode)
                if chunk:
                    self.body_bytes += len(chunk)
                    feed(chunk, out)
                else:
                    reader.end(out)
        except Exception as error:
            if self._left_wait:  # After a yield, nobody would ask a closed loop for the error.
                raise
            self.body_bytes = math.inf
            connection.close()
            try:
                if isinstance(error, StreamError) and not self.closed:
                    connection.judge(error)
                    reader.salvage(error, out)
            except StreamError:
                yield out
                raise
            if not reader.done:
                yield out
                raise
        finally:
            self.body_bytes = math.inf
            if not self._left_wait:
                connection.close(whole=reader.done or reader.pause is not None)
            self._report_notices()
        yield out

    def _recover(
        self, error: StreamError, progressed: bool, replayed: bool
    ) -> Generator[list[Item], None, None]:
        """Decide how to go on after a failure, tell the user, and wait."""
        if isinstance(error, TotalTimeoutError):
            raise error
        self._scrub(error)
        quiet = time.monotonic() - self._quiet_since
        if progressed or quiet >= self.reader.healthy_after(error, replayed):
            self._budget.renew()
            replayed = False
        transient = self._budget.fail(error, only_replayed=replayed)
        refresh = not transient and self._take_refresh(error)
        plan = yield from self._waiting(partial(self.reader.recover, error, transient or refresh))
        if plan is None or self.closed:
            return
        delay, floor = 0.0, plan.wait
        if floor == "as_failed":
            floor = max(error.retry_after or 0, self.reader.floor) if transient else None
        if floor is not None:
            delay = self._budget.delay(error, floor)
        if time.monotonic() + delay >= self._deadline:
            late = out_of_time()
            late.retry_after = error.retry_after
            raise late from error
        self._report(error, plan, delay)
        if floor is not None:
            yield from self._waiting(partial(self._budget.sleep, self._closing))
        elif plan.wait is None:
            self._budget.forgive()

    def _waiting(self, call: Callable[[], _Result]) -> Generator[list[Item], None, _Result]:
        if self._pulses and self.recovering:
            return (yield from pulsing(call, self._leave_wait))
        return call()

    def _leave_wait(self) -> None:
        self._left_wait = True
        self.close()

    def _start_clock(self) -> None:
        deadline = time.monotonic() + (self.settings.total_timeout or math.inf)
        self._deadline = min(self._deadline, deadline)

    def _next_connection(self) -> Connection:
        if not (self._taken_over and self._connection):
            self._connection = self._new_connection()
        self._taken_over = False
        return self._connection

    def _new_connection(self, opened: Opened | None = None) -> Connection:
        settings = self.settings
        return Connection(
            settings.transport, self._secrets, opened, settings.cookies, self.reader.repeatable
        )

    def _ask(self, request: Request) -> str:
        """Send a request beside the stream, once, and return the start of a successful answer."""
        connection = self._next_connection()
        deadline = min(self._deadline, time.monotonic() + ASK_SECONDS)
        limit = StallLimit(ASK_SECONDS, ASK_SECONDS)
        try:
            if self.closed:
                raise TransportError("The stream was closed.")
            head = StallClock(connection, self._deadline).timed(
                connection.open, self._authorize(request), limit
            )
            body = connection.excerpt(whole=True, deadline=deadline)
        finally:
            connection.close(whole=True)
        if not 200 <= head.status < 300:
            raise status_error(head, body)
        return body

    def _pause(self) -> None:
        pause, self.reader.pause = self.reader.pause, None
        if pause:
            windows.wait(self._closing, min(pause, self._deadline - time.monotonic()))

    def _authorize(self, request: Request) -> Request:
        try:
            if self.settings.url:
                request = self.reader.at_url(request, self.settings.url())
            self._url = public_url(request.url)
            if request.foreign or not self.settings.headers:
                return request
            return request.under_headers(self.settings.headers())
        except StreamError as error:
            error.transient = False  # It came from the caller's function, not from this stream.
            raise

    def _take_refresh(self, error: StreamError) -> bool:
        """A 401 gets one more try with new headers, and any sign of expiry with a new URL."""
        own = self.reader.renews_headers
        renews = self.settings.headers if own is None else own
        statuses = EXPIRED_URL if self.settings.url else (401,) if renews else ()
        expired = isinstance(error, HTTPStatusError) and error.status_code in statuses
        if not (expired and self._may_refresh):
            return False
        self._may_refresh = False
        return True

    def _report_notices(self) -> None:
        notices, self.reader.notices = self.reader.notices, ()
        for error, plan in notices:
            self._scrub(error)
            self._report(error, plan, 0.0)

    def _scrub(self, error: StreamError) -> None:
        # A stream read inside an `except` block has the caller's exception among its causes.
        self._secrets.scrub(error, spare=sys.exc_info()[1])

    def _report(self, error: StreamError, plan: Plan, delay: float) -> None:
        _drop_tracebacks(error)
        position, attempt = self.reader.position, self._budget.attempt
        detail = self._secrets.hide(plan.detail)
        ends = *(plan.source or (self._url, None)), *(plan.target or (None, None))
        recovery = Recovery(error, plan.strategy, position, attempt, delay, detail, *ends)
        self.recoveries.append(recovery)
        fields = {**vars(recovery), "cause": type(error).__name__}
        level = logging.WARNING if plan.splices or plan.is_news else logging.INFO
        # With no handler Python prints a warning, and only a change of endpoint is worth that.
        if plan.is_news or log.hasHandlers():
            log.log(level, "%s: %s", recovery.url, recovery, extra=fields)
        if self.reader.forever and self._budget.has_become_long():
            log.warning("%s is still down after %d tries. %s", recovery.url, attempt, error.problem)
        if self.settings.on_recovery:
            self.settings.on_recovery(recovery)

    def _close_transport(self) -> None:
        if self.settings.private:
            self.settings.transport.close()


def _drop_tracebacks(error: BaseException) -> None:
    """A kept recovery's tracebacks would keep buffers, and the stream itself, alive."""
    seen = {id(None), id(sys.exc_info()[1])}
    errors: list[Any] = [error]
    while errors:
        if id(cause := errors.pop()) not in seen:
            seen.add(id(cause))
            cause.__traceback__ = None
            errors += cause.__cause__, cause.__context__
