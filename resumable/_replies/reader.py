"""Reads a model's reply: what each response adds to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from resumable._core.checkpoint import damage_reported
from resumable._core.reader import Plan, Reader
from resumable._replies.jobs import POLL_SECONDS, Poll
from resumable._replies.ledger import Ledger
from resumable._replies.planner import Planner
from resumable._replies.resume_check import ResumeCheck
from resumable._replies.setup import Setup
from resumable.dialects.base import Frame
from resumable.errors import ContentTypeError, ExpiredError, StreamError, TransportError
from resumable.wire._status import error_in, provider_error, quote, status_error
from resumable.wire.event import SILENT, Event
from resumable.wire.messages import Head, Request


class ReplyReader(Reader[Frame]):
    """The items are the frames that were released."""

    def __init__(self, setup: Setup, saved: dict[str, Any] | None) -> None:
        self.restored = saved is not None
        self.taken_before = 0
        """The characters of the answer that an earlier run took."""
        self._reconnect = self._interrupted = False
        self._probation: ResumeCheck | None = None
        if saved is None:
            self.ledger = Ledger(setup)
        else:
            with damage_reported():
                self.ledger = Ledger(setup, saved["seed"])
                self.ledger.restore(saved)
                self.taken_before = int(saved["position"])
            self.done = self.ledger.whole
            self._interrupted = self.ledger.current.subscription.sent
        self._planner = Planner(self.ledger)
        self._cut_at = self.ledger.holdback.extent()

    @property
    def position(self) -> int:
        """As of the latest cut, since a notice is reported only after the read that led to it."""
        return self._cut_at

    def request(self) -> Request:
        if self._interrupted:
            self._interrupted = False
            if notice := self._planner.from_checkpoint():
                self.notices += (notice,)
        return self.ledger.current.subscription.request()

    def wants(self, head: Head) -> bool:
        current = self.ledger.current
        return current.poll.wants(head) if current.poll else current.subscription.wants(head)

    def reject(self, head: Head, body: str) -> StreamError:
        current = self.ledger.current
        if 200 <= head.status < 300 and (error := error_in(body)):
            return provider_error(error)
        if current.job and head.status == 400:  # How OpenAI says that the events have expired.
            expired = ExpiredError("The server no longer has the job.")
            expired.__cause__ = status_error(head, body)
            return expired
        return current.subscription.reject(head, body, reconnect=self._reconnect)

    def accept(self, head: Head, out: list[Frame]) -> None:
        current, subscription = self.ledger.current, self.ledger.current.subscription
        self._reconnect, self._probation = True, None
        if current.poll:
            current.poll.accept(head)
            return
        if head.status == 204 and subscription.resuming:
            raise ExpiredError("The server has no more of the reply (204), yet it is unfinished.")
        subscription.accept(head)
        if head.status == 204:
            raise TransportError("The server answered 204, with no reply.")
        current.software = head.headers.get("Server", "")
        trusted = subscription.state.confirmed or current.job
        if subscription.resuming and subscription.delivered and not trusted:
            self._probation = ResumeCheck(current)

    def feed(self, chunk: bytes, out: list[Frame]) -> None:
        current = self.ledger.current
        if current.poll:
            current.poll.feed(chunk)
            return
        decoder = current.subscription.decoder
        if events := decoder.feed(chunk):
            self._take(events, out)
        if decoder.error and not self.done:
            raise decoder.error

    def end(self, out: list[Frame]) -> None:
        if poll := self.ledger.current.poll:
            self._take_result(poll, out)
            return
        subscription = self.ledger.current.subscription
        self._take(subscription.decoder.finish(subscription.framed), out)
        if self.done:
            return
        if error := error_in(subscription.decoder.stray()):
            raise provider_error(error)
        parser, decoder = self.ledger.current.parser, subscription.decoder
        if not subscription.delivered and decoder.stray().lstrip()[:1] in ("{", "[", "<"):
            raise self._not_a_stream(decoder.stray())
        if decoder.unfinished:
            # Some servers leave out the last blank line. Only the end marker is surely whole.
            self._take([event for event in decoder.feed(b"\n\n") if event.data == "[DONE]"], out)
        elif subscription.framed:
            parser.end()
        if not parser.finished:
            raise TransportError("The body ended before the reply had finished.")
        self._pass_on(None, out)
        self.done = True

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        subscription = self.ledger.current.subscription
        subscription.fail(error)
        self.floor = subscription.floor
        if self.ledger.whole and (transient or isinstance(error, TransportError)):
            self.done = True  # Only metadata is lost.
            return None
        plan = self._planner.after_cut(error) if transient else self._planner.fall_back(error)
        self._cut_at = self.ledger.holdback.extent()
        return plan

    def _not_a_stream(self, body: str) -> StreamError:
        error = ContentTypeError(
            "The server answered in one piece, not with a stream, so it may ignore `stream`, or "
            f"this may be the wrong path. The body begins: {quote(body)}"
        )
        error.transient = self.ledger.extra > 0  # A login page, where a stream has been.
        return error

    def _take(self, events: list[Event], out: list[Frame]) -> None:
        new = self._sift(events)
        current, taken = self.ledger.current, []
        try:
            for event in new:
                taken.append(event)
                if frame := current.read(event):
                    self._pass_on(frame, out)
                    if current.parser.ended:
                        self.done = True
                        return
        finally:
            current.subscription.advance(taken)
            if len(taken) < len(events):
                self.replayed += any(event.event not in SILENT for event in events)

    def _sift(self, events: list[Event]) -> Iterable[Event]:
        """The events that are new to the current generation, which this may change."""
        if probation := self._probation:
            new = probation.vet(events)
            if new is None or probation.passed:
                self._probation = None
            if new is not None:
                return new
            self.notices += (self._planner.after_ignored_id(from_start=probation.from_start),)
            self._cut_at, events = self.ledger.holdback.extent(), probation.seen
        return self.ledger.current.subscription.sift(events)

    def _pass_on(self, frame: Frame | None, out: list[Frame]) -> None:
        """Through the seam and the hold-back buffer."""
        ledger, self.alive = self.ledger, self.alive + 1
        current, holdback, before = ledger.current, ledger.holdback, len(out)
        frames: Iterable[Frame] = (frame,) if frame else ()
        if current.joiner:
            frames = current.join(frame)
            self.replayed += not frames
        for passed in frames:
            # An opening alone is no progress: an overloaded server sends one, then its error.
            self.fresh += bool(passed.texts or passed.blocks or current.parser.resumed)
            holdback.push(passed, out)
        if current.parser.finished:
            ledger.finish(out)
        if current.continues and len(out) > before:
            ledger.spliced = True

    def _take_result(self, poll: Poll, out: list[Frame]) -> None:
        events = poll.events(self.ledger.setup.dialect)
        if events is None:
            self.pause = POLL_SECONDS
            return
        self.ledger.replay(poll.job.poll())
        self._take(events, out)
        if not self.ledger.whole:
            raise ExpiredError("The job's events have expired, and its result is unfinished.")
        self.done = True
