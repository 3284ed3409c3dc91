"""A checkpoint under other credentials. The key may have been rotated, or be another account's.

Only the server can tell the two apart. So it is asked from one id earlier, and nothing is delivered
until the last event has come again. Other content there refuses the checkpoint. If it repeats
nothing, it is asked again in the usual way, with a warning.
"""

from __future__ import annotations

import hashlib
import os
from typing import Any
from urllib.parse import urlsplit

from resumable._core.call import Call
from resumable._core.clock import LingeredError
from resumable._core.feed import End
from resumable._core.loop import log
from resumable._core.reader import Plan
from resumable._events.delivered import Delivered
from resumable._events.reader import EventReader
from resumable._events.subscription import Subscription
from resumable.errors import (
    CheckpointError,
    DivergedError,
    ExpiredError,
    HTTPStatusError,
    NotResumableError,
    StreamError,
    TransportError,
)
from resumable.wire.event import Event
from resumable.wire.messages import Head, Headers, Request, public_url

QUIET_SECONDS = 5.0
"""How long a response gets to begin its repeat."""

_NO_CREDENTIALS = ("accept", "last-event-id", "user-agent")


class Account:
    """Whom a stream is read as: its headers and its query, of which a checkpoint keeps a hash."""

    def __init__(self, call: Call, request: Request) -> None:
        self.changed = False
        """They are known to differ from the checkpoint's."""
        self._function = call.headers
        self._latest = request.headers
        self._unused: list[Headers] = []
        self._query = urlsplit(request.url).query
        # An auth object or a session adds credentials that we never see.
        transport = call.options.get("transport")
        self._hidden = bool(request.auth) or transport is not call.options.get("own_transport")
        self._salt = os.urandom(8).hex()
        self._hashed: tuple[Headers | None, str] = None, ""
        self._stored: tuple[int, str | None] | None = None
        """The checkpoint's count of events and its hash, which stays until the stream has moved."""

    def headers(self) -> Headers:
        """The headers for a connection, if a function gives them."""
        assert self._function
        self._latest = self._unused.pop() if self._unused else self._function()
        return self._latest

    def restore(self, saved: dict[str, Any]) -> None:
        self._stored = saved["position"], saved.get("account")
        self._salt = (saved.get("account") or self._salt).partition(":")[0]

    def may_differ(self, saved: dict[str, Any]) -> bool:
        """Whether this checkpoint may hold another account's position."""
        has_id = saved["state"].get("history", {}).get("last_id")
        if not (saved.get("account") and (saved["position"] or saved["finished"] or has_id)):
            return False
        if self._function:
            self._unused.append(self.headers())
        self.changed = self._hash() != saved["account"]
        goes_on = not saved["finished"] or saved["ended_by_close"]
        return self.changed or (self._hidden and goes_on)

    def proved_the_same(self) -> None:
        self._stored = None

    def save(self, count: int) -> dict[str, str]:
        """What to add to a checkpoint after this many events."""
        stored = self._stored
        text = stored[1] if stored and stored[0] == count else self._hash()
        return {"account": text} if text else {}

    def _hash(self) -> str:
        headers, (known, text) = self._latest, self._hashed
        if headers is not known:
            fields = {name.lower(): value for name, value in headers.items()}
            kept = sorted(pair for pair in fields.items() if pair[0] not in _NO_CREDENTIALS)
            # It is salted, slow and short, so that it is of little use for guessing a password.
            secret, salt = ascii([kept, self._query]).encode(), self._salt.encode()
            text = f"{self._salt}:{hashlib.pbkdf2_hmac('sha256', secret, salt, 1000, 4).hex()}"
            self._hashed = headers, text
        return text


class AccountReader(EventReader):
    """Goes on from a checkpoint that may be another account's."""

    def __init__(
        self, subscription: Subscription, until: End, stream_id: str | None, account: Account
    ) -> None:
        super().__init__(subscription, until, stream_id)
        self._account = account
        self._compares = self._had_ended = self._closed_before = False

    def restore(self, saved: dict[str, Any] | None) -> None:
        super().restore(saved)
        subscription, history = self.subscription, self.subscription.taken.history
        checked_by = subscription.state.deduplicate
        last, earlier = history.last_with_id() if history else (None, None)
        # With no earlier id, it is the first request that would be sent again.
        if checked_by == "by_id" and last and (earlier or subscription.home.method == "GET"):
            try:
                subscription.resume(TransportError("The credentials have changed."), compare=True)
            except NotResumableError:
                return self._warn()
            self._compares, self._had_ended, self.done = True, self.done, False
            self.max_linger = QUIET_SECONDS
        elif self.done or checked_by != "by_content":
            self._warn()
        return None

    def save(self, taken: Delivered, state: dict[str, Any], finished: bool) -> dict[str, Any]:
        return super().save(taken, state, finished or self._had_ended)

    def accept(self, head: Head, out: list[Event]) -> None:
        if self._compares and head.status == 204:
            raise ExpiredError("The server has no events to repeat.")
        self.alive += self._compares  # The wait for the headers must not count as quiet.
        super().accept(head, out)

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        if not self._compares:
            return super().recover(error, transient)
        if isinstance(error, DivergedError):
            raise _of_another_account(error.problem) from None
        bad_id = isinstance(error, HTTPStatusError) and error.status_code in (400, 409, 416, 422)
        closed_twice = self._closed_tidily and self._closed_before
        self._closed_before |= self._closed_tidily
        if not (bad_id or closed_twice or isinstance(error, NotResumableError | LingeredError)):
            super().recover(error, transient)
            return self.subscription.resume(error, compare=True)
        self._warn()
        self._stop_comparing()
        return None if self.done else super().recover(error, True)

    def _take(self, events: list[Event], out: list[Event]) -> None:
        if not self._compares:
            return super()._take(events, out)
        new: list[Event] = []
        try:
            return super()._take(events, new)
        finally:
            if not self.subscription.awaits_repeat:
                self._account.proved_the_same()
                self._stop_comparing()
                out += () if self._had_ended else new

    def _finish(self, *, by_close: bool = False) -> None:
        unmet = self._compares and self.subscription.awaits_repeat
        if unmet and not (by_close or self._had_ended):
            raise _of_another_account("This stream ends before its position.")
        super()._finish(by_close=by_close)

    def _stop_comparing(self) -> None:
        self._compares, self.max_linger = False, None
        self.done = self.done or self._had_ended

    def _warn(self) -> None:
        if self._account.changed or self._compares:
            log.warning(
                "%s: The credentials may have changed since the checkpoint, and the server "
                "repeats nothing to compare. If they are another account's, events are skipped.",
                public_url(self.subscription.home.url),
            )


def _of_another_account(sign: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint seems to be another account's. {sign} Keep a checkpoint for each. If it "
        "is this account's, go on without it, and pass its last id in resume_from=."
    )
