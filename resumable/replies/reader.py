"""Reads a model's reply: which way back into it to take, and what each response adds."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from resumable.checkpoint import damage_reported
from resumable.core.reader import Plan, Reader
from resumable.dialects.base import ANSWER, Frame, Job
from resumable.errors import (
    DivergedError,
    ExpiredError,
    HTTPStatusError,
    LimitError,
    NotResumableError,
    ProviderError,
    StreamError,
    TransportError,
)
from resumable.replies.generation import MALFORMED
from resumable.replies.ledger import Ledger
from resumable.replies.setup import Setup
from resumable.strategies.history import SILENT
from resumable.wire.decoder import MAX_EVENT_BYTES
from resumable.wire.event import Event
from resumable.wire.messages import Head, Request
from resumable.wire.status import error_in, provider_error, status_error

POLL_SECONDS = 1.0


class ReplyReader(Reader[Frame]):
    """The items are the frames that were released."""

    def __init__(self, setup: Setup, saved: dict[str, Any] | None) -> None:
        self.saved = saved
        self._reconnect = False
        self._ids_work = True
        self._probation: list[Event] | None = None
        """The events since a resume by id, until it is clear that they go on from the old."""
        self._polled: bytearray | None = None
        """The body so far, when a job's result is being polled."""
        self._on_job = self._resume_saved = False
        self.taken_before = 0
        """The characters of the answer that an earlier run took."""
        if saved is None:
            self.ledger = Ledger(setup)
            return
        with damage_reported():
            self.ledger = Ledger(setup, saved["seed"])
            self.ledger.restore(saved)
            self.done = saved["finished"]
            self.taken_before = int(saved["position"])
            self._resume_saved = saved["sent"] and not self.done

    @property
    def whole(self) -> bool:
        """All of the content was released. Only metadata may still come."""
        current = self.ledger.current
        return self.done or (current.parser.finished and not current.joint)

    @property
    def position(self) -> int:
        return len(self.ledger.holdback.text(ANSWER))

    def request(self) -> Request:
        if self._resume_saved:
            self._resume_saved = False
            self._go_on_from_checkpoint()
        return self.ledger.current.channel.request()

    def wants(self, head: Head) -> bool:
        if self._polled is not None:
            return head.status == 200 and head.content_type.endswith("json")
        return self.ledger.current.channel.wants(head)

    def reject(self, head: Head, body: str) -> StreamError:
        if 200 <= head.status < 300 and (error := error_in(body)):
            return provider_error(error)
        if self._on_job and head.status == 400:  # How OpenAI says that the events have expired.
            expired = ExpiredError("The server no longer has the job.")
            expired.__cause__ = status_error(head, body)
            return expired
        return self.ledger.current.channel.reject(head, body, reconnect=self._reconnect)

    def accept(self, head: Head, out: list[Frame]) -> None:
        ledger, channel = self.ledger, self.ledger.current.channel
        self._reconnect = True
        if self._polled is not None:
            self._polled.clear()
            channel.framed = head.framed
            return
        if head.status == 204 and channel.resuming:
            raise ExpiredError("The server has no more of the reply (204), yet it is unfinished.")
        channel.accept(head)
        if head.status == 204:
            raise TransportError("The server answered 204, with no reply.")
        ledger.server = ledger.server._replace(software=head.headers.get("Server", ""))
        by_id = channel.resuming and channel.state.last_id and not channel.state.confirmed
        self._probation = [] if by_id and not self._on_job else None

    def feed(self, chunk: bytes, out: list[Frame]) -> None:
        if self._polled is not None:
            self._polled += chunk
            if len(self._polled) > MAX_EVENT_BYTES:
                raise LimitError(f"The job's result is larger than {MAX_EVENT_BYTES:,} bytes.")
            return
        decoder = self.ledger.current.channel.decoder
        if events := decoder.feed(chunk):
            self._take(events, out)
        if decoder.error and not self.done:
            raise decoder.error

    def end(self, out: list[Frame]) -> None:
        if self._polled is not None:
            self._take_result(bytes(self._polled), out)
            return
        channel = self.ledger.current.channel
        self._take(channel.decoder.finish(channel.framed), out)
        if self.done:
            return
        if error := error_in(channel.decoder.stray()):
            raise provider_error(error)
        current = self.ledger.current
        if not channel.decoder.unfinished:
            current.parser.end()
        if not current.parser.finished:
            raise TransportError("The body ended before the reply had finished.")
        self._pass_on(None, out)
        self.done = True

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        current = self.ledger.current
        current.channel.fail(error)
        self.floor = current.channel.floor
        if not transient:
            return self._fall_back(error)
        if self.whole:  # Only metadata is lost.
            self.done = True
            return None
        if self._polled is not None and not isinstance(error, ProviderError):
            return Plan("Cursor", "polling")
        return self._resume(error) or self._regenerate(error)

    def _take(self, events: list[Event], out: list[Frame]) -> None:
        current = self.ledger.current
        channel, parser = current.channel, current.parser
        new = channel.state.feed(events) if self._probation is None else self._vet(events, out)
        taken = []
        try:
            for event in new:
                taken.append(event)
                if frame := current.read(event):
                    self._pass_on(frame, out)
                    if parser.ended:
                        self.done = True
                        return
        finally:
            # Only a stream with positions can be resumed, and only then is its history needed.
            if taken and (taken[-1].id is not None or channel.state.last_id is not None):
                channel.advance(taken)
            else:
                channel.delivered += len(taken)
            if len(taken) < len(events):
                self.replayed += any(event.event not in SILENT for event in events)

    def _pass_on(self, frame: Frame | None, out: list[Frame]) -> None:
        """Through the seam and the hold-back buffer."""
        ledger, self.alive = self.ledger, self.alive + 1
        current, holdback, before = ledger.current, ledger.holdback, len(out)
        frames: Iterable[Frame] = (frame,) if frame else ()
        if current.joint:
            frames = current.join(frame)
            self.replayed += not frames
        for passed in frames:
            # An opening alone is no progress: an overloaded server sends one, then its error.
            self.fresh += bool(passed.texts or passed.blocks or current.parser.resumed)
            holdback.push(passed, out)
        parser = current.parser
        if parser.finished:
            holdback.release(out)
            ledger.finish_reason, ledger.tool_calls = parser.finish_reason, parser.tool_calls()
        if current.form in ("prefill", "prompt") and len(out) > before:
            ledger.spliced = True

    def _vet(self, events: list[Event], out: list[Frame]) -> Iterable[Event]:
        """Notice a server that ignored the id and began a new generation."""
        ledger, current, seen = self.ledger, self.ledger.current, self._probation
        assert seen is not None
        seen += events
        try:
            new = list(current.channel.state.feed(events))
            first = next((event for event in new if event.data and event.event not in SILENT), None)
            if not (first and (current.is_start(first) or current.is_foreign(first))):
                self._probation = None if first else seen
                return new
        except DivergedError:
            pass
        self._probation, self._ids_work = None, False
        ignored = TransportError("The server ignored the id, and began a new generation.")
        opening = next(event for event in seen if event.data and event.event not in SILENT)
        whole = current.is_start(opening) and current.form in ("first", "restart")
        if not whole or ledger.setup.traits.side_effects:
            raise ignored
        self.notices += ((ignored, ledger.adopt(ignored)),)
        self._take(seen, out)
        return ()

    def _take_result(self, body: bytes, out: list[Frame]) -> None:
        job = self.ledger.job()
        assert job
        try:
            events = job.replay(json.loads(body))
        except MALFORMED as error:
            if not self.ledger.current.channel.framed:
                raise TransportError("The job's result was cut short, or is not JSON.") from error
            raise self.ledger.current.malformed(body.decode(errors="replace")) from error
        if events is None:
            self.pause = POLL_SECONDS
            return
        self.ledger.replay(job.poll())
        self._take(events, out)

    def _resume(self, error: StreamError) -> Plan | None:
        """Go back into the same generation, which costs nothing."""
        ledger, current = self.ledger, self.ledger.current
        if not current.channel.sent:
            return Plan("Resend")
        if isinstance(error, ProviderError):  # The generation itself has failed.
            return None
        if self._ids_work and not self._on_job:
            try:
                plan = current.channel.resume(error)
            except NotResumableError:
                pass
            else:
                current.parser.resumed = current.channel.resuming
                return plan
        job = ledger.job() if ledger.setup.strategy.follows_jobs else None
        return self._follow(job) if job else None

    def _follow(self, job: Job) -> Plan:
        current, self._on_job = self.ledger.current, True
        cursor = current.parser.cursor
        if cursor is None:
            self.ledger.replay(job.resume(None))
            return Plan("Cursor")
        current.channel.next = job.resume(cursor)
        current.channel.resuming = current.parser.resumed = True
        return Plan("Cursor", str(cursor))

    def _regenerate(self, error: StreamError) -> Plan:
        ledger, setup = self.ledger, self.ledger.setup
        if ledger.replaceable:
            return ledger.regenerate(error)
        advice = (
            f"the request has {setup.traits.side_effects}, which a second one would run again. If "
            "that is safe, pass strategy=Restart() or Continuation(). A gateway would resume it"
            if setup.traits.side_effects
            else f"{type(setup.strategy).__name__} starts no new generation. Auto() would"
        )
        raise NotResumableError(
            f"Cut after {self.position} characters. The server cannot resume, and {advice}. "
            f"The failure: {error}"
        ) from error

    def _fall_back(self, error: StreamError) -> Plan:
        """The few permanent errors that leave another way. Each is taken once."""
        ledger, current = self.ledger, self.ledger.current
        status = error.status_code if isinstance(error, HTTPStatusError) else 0
        if isinstance(error, ExpiredError):
            if self._on_job and self._polled is None and (job := ledger.job()):
                self._polled, current.channel.next = bytearray(), job.poll()
                return Plan("Cursor", "polling")
            if current.form == "replay" and ledger.replaceable and not self._on_job:
                return ledger.regenerate(error)
        draft = ledger.draft()
        rejected = status in (400, 422) and not current.channel.opened
        if current.form in ("prefill", "prompt") and self._blames_model(error, draft.server.model):
            ledger.may_pin = False
            return ledger.regenerate(error, billed=False)
        diverged = isinstance(error, DivergedError) and current.joint is not None
        failed = {"prefill": rejected or diverged, "restart": diverged}.get(current.form)
        if failed and not ledger.by_prompt_only and ledger.setup.strategy.can_fall_back(draft):
            ledger.by_prompt_only = True
            return ledger.regenerate(error, billed=diverged)
        raise error

    def _blames_model(self, error: StreamError, pinned: str) -> bool:
        """A stream may name its model in a way that no request can, as Azure's deployments do."""
        if not isinstance(error, HTTPStatusError) or error.status_code not in (400, 403, 404, 422):
            return False
        if not pinned or self.ledger.setup.request.json().get("model", pinned) == pinned:
            return False
        unrelated = error.status_code in (400, 422) and pinned not in error.body
        return not (unrelated and self.ledger.current.form == "prefill")

    def _go_on_from_checkpoint(self) -> None:
        assert self.saved
        ledger = self.ledger
        if self.saved["confirmed"]:
            ledger.rejoin_relay()
        elif ledger.setup.strategy.follows_jobs and (job := ledger.job()):
            self._follow(job)
        else:
            stopped = TransportError("The reply was stopped in an earlier run.")
            self.notices += ((stopped, self._regenerate(stopped)),)
