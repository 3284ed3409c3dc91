"""Reads a model's reply: what each response adds to it.

A `Body` makes events of the bytes, and the generation's parser makes frames of those. A frame then
passes the watch for a second opening, the seam and the hold-back buffer. `Endings` judges the end.
A run of plain text changes nothing that those before the buffer look at, so it can go past them.
"""

from __future__ import annotations

import json
import math
from typing import Any

from resumable._core.clock import LingeredError, StalledError
from resumable._core.reader import Plan, Reader
from resumable._replies import recovery, stalls
from resumable._replies.body import Body
from resumable._replies.decide import LimitIgnoredError
from resumable._replies.ending import Endings
from resumable._replies.generation import Generation
from resumable._replies.openings import ResumeCheck, SecondOpening, Whose
from resumable._replies.requests import ready_to_send
from resumable._replies.state import ReplyState
from resumable.dialects._answers import fault_in
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects._translation import portable
from resumable.dialects.base import ANSWER, Frame
from resumable.errors import (
    DivergedError,
    ExpiredError,
    ProviderError,
    StreamError,
    TransportError,
)
from resumable.strategies.seams import RESTART_CHARS
from resumable.wire._status import error_in, provider_error, status_error
from resumable.wire.event import SILENT, Event
from resumable.wire.messages import SPLICED, Head, Request

LINGER_SECONDS = 7.0
"""How long a reply that has given its finish reason waits for its usage and its end marker."""
POLL_SECONDS = 1.0
MAX_UNCOUNTED_BYTES = 1 << 20
"""The events of so much of a body are kept unhashed. Most replies are shorter."""
DOUBLINGS = 3
"""How many stalls at one endpoint are tried again, however long they took."""

_OPENED_AGAIN = "The response opened a second time."
_ID_IGNORED = "The server ignored the id, and began a new generation."


class ReplyReader(Reader[Any]):
    """The items are what the hold-back buffer releases: pieces of the answer, or frames."""

    def __init__(self, state: ReplyState) -> None:
        super().__init__()
        self.state = state
        self.done = state.whole
        self.pings = 0
        """Counts the events that only keep the connection open. A comment is no event."""
        self._interrupted = state.current.feed.sent
        self._endings = Endings(state)
        self._cut_at = state.holdback.extent()
        self._body = Body(state)
        self._resume_check: ResumeCheck | None = None
        self._second_opening: SecondOpening | None = None
        self._unreadable = False
        """An event that could not be parsed was forwarded."""
        self._in_text = False
        """A run of plain text may go straight to the hold-back buffer."""
        self._begun = state.setup.sent_ago is not None
        self._limits: stalls.StallLimits
        self._sifts = False
        """The current response may bring events that an earlier one has brought."""
        self._result_is_framed = False
        self._uncounted = 0
        self._asked: Request | None = None
        """The request that awaits its response. A handover asks for the first one twice."""
        self._text_event = ""
        """The name of the events that the answer's text comes in."""

    @property
    def position(self) -> int:
        """As of the latest cut, since a notice is reported only after the read that led to it."""
        return self._cut_at

    @property
    def repeatable(self) -> bool:
        """A fallback's request may have a side effect that the first one had not."""
        setup, traits = self.state.setup, self.state.current.route.traits
        may_regenerate = self.state.replaceable and setup.max_generations != 0
        return may_regenerate and setup.strategy.can_regenerate(traits)

    def request(self) -> Request:
        state = self.state
        if self._asked:
            return self._asked
        if self._interrupted:
            if state.refused:
                raise DivergedError(
                    "An earlier run tried every way to go on with this reply, so nothing was sent. "
                    "To start afresh, call read(), or remove the checkpoint."
                )
            self._interrupted, self._cut_at = False, state.holdback.extent()
            if notice := recovery.from_checkpoint(state, self.ask):
                self.notices += (notice,)
        elif not self._begun and (notice := recovery.at_start(state)):
            self.notices += (notice,)
        route, self._begun = state.current.route, True
        self._body, self.max_linger, self._in_text = Body(state), None, False
        self.renews_headers = bool(route.headers) if route.request.foreign else None
        request = state.current.next_request()
        self._set_limits()
        self._asked = ready_to_send(request, state.endpoints[state.at])
        return self._asked

    def wants(self, head: Head) -> bool:
        current = self.state.current
        if current.polls:
            return head.status == 200 and head.content_type.endswith("json")
        return current.feed.wants(head)

    def reject(self, head: Head, body: str) -> StreamError:
        current = self.state.current
        if 200 <= head.status < 300 and (error := error_in(body)):
            return provider_error(error)
        if current.job and head.status in current.job.expired_statuses:
            expired = ExpiredError("The server no longer has the job.")
            expired.__cause__ = status_error(head, body)
            return expired
        return current.feed.reject(head, body, reconnect=True)

    def accept(self, head: Head, out: list[Any]) -> None:
        state, current = self.state, self.state.current
        feed, self._resume_check, self._asked = current.feed, None, None
        if current.polls:
            self._result_is_framed = head.framed
            return
        if head.status == 204 and feed.resuming:
            raise ExpiredError("The server has no more of the reply (204), yet it is unfinished.")
        feed.accept(head)
        if head.status == 204:
            raise TransportError("The server answered 204, with no reply.")
        self._body, self._sifts = Body(state, head), feed.resuming or feed.sifts
        if self._body.answer is None:
            state.response_opened(head)
        if feed.state.confirmed:  # That is a way to go on, where there may have been none.
            self._set_limits()
        if feed.resuming and feed.delivered and not (feed.state.confirmed or current.job):
            self._resume_check = ResumeCheck(current, state.setup.strategy)

    def feed(self, chunk: bytes, out: list[Any]) -> None:
        if not self._body.streams and self._body.keeps(chunk):
            return
        feed = self.state.current.feed
        self._uncounted += len(chunk)
        if self._uncounted > MAX_UNCOUNTED_BYTES:
            self._uncounted = 0
            feed.count()
        decoder = feed.decoder
        if not (events := decoder.feed(chunk)):
            self._body.check_stray()
        if self._sifts:
            self._read_new(events, out)
        else:
            self._read(events, out)
        if decoder.error and not self.done:
            raise decoder.error

    def end(self, out: list[Any]) -> None:
        if self._body.answer is not None:
            take = self._take_result if self.state.current.polls else self._take_answer
            take(bytes(self._body.answer), out)
            return
        events, cut_in_event = self._body.end()
        self._read_new(events, out)
        if self.done:
            return
        current = self.state.current
        if current.feed.framed and not cut_in_event:
            current.parser.end()
        if current.parser.finished or (self._body.is_for_another_client and not cut_in_event):
            self._conclude(out)
            return
        if not self._body.hidden_failure():
            self._endings.note_tidy_end()
        raise TransportError("The body ended before the reply had finished.")

    def salvage(self, error: StreamError, out: list[Any]) -> None:
        current = self.state.current
        if not (self._body.head and (error.transient or isinstance(error, TransportError))):
            return
        if isinstance(error, LingeredError):  # The server had time to go on, and did not.
            current.parser.end()
        if current.parser.finished and not current.ended:  # Only metadata is lost.
            self._conclude(out)
        elif isinstance(error, TransportError) and (hidden := self._body.hidden_failure()):
            raise hidden
        else:
            self._release(current.join_at_cut(), out)

    def healthy_after(self, error: StreamError, replayed: bool) -> float:
        # The retry budget is shorter than a stall, and would leave no time for a longer limit.
        if (
            isinstance(error, StalledError)
            and self.state.endpoints[self.state.at].stalls < DOUBLINGS
        ):
            return -math.inf
        return super().healthy_after(error, replayed)

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        state, failed, self._asked = self.state, self.state.current, None
        failed.feed.fail(error)
        self.floor = failed.feed.floor
        if self._interrupted or self._unreadable:
            raise error
        plan = recovery.after_failure(state, error, transient, self.ask)
        if state.current is not failed:
            self._second_opening = None  # Its frames belong to the generation that was cut.
        self._cut_at = state.holdback.extent()
        return plan

    def _read_new(self, events: list[Event], out: list[Any]) -> None:
        """Read those of the events that no earlier connection has brought."""
        new: list[Event] | None = None
        if check := self._resume_check:
            new = check.vet(events)
            if check.verdict:
                self._resume_check = None
            if check.verdict in (Whose.NEW, Whose.UNCLEAR):
                self.state.found_out(self.state.at, ids_work=False)
                self._adopt(_ID_IGNORED, check.verdict)
                events, new = check.events, None
        if new is None:
            new = []
            try:
                new += self.state.current.feed.sift(events)
            except StreamError:
                self._read(new, out)
                raise
        if len(new) < len(events):
            self.replayed += any(event.event not in SILENT for event in events)
        self._read(new, out)

    def _read(self, events: list[Event], out: list[Any]) -> None:
        """Read new events. Those of a second generation among them are read as that one's."""
        current, taken, count = self.state.current, 0, len(events)
        parser, another = current.parser, None
        try:
            while taken < count and not (another or parser.ended):
                if self._in_text and (run := parser.read_run(events, taken)):
                    taken += (size := len(run.events))
                    self.alive += size
                    self.fresh += size
                    if len(current.opening) < RESTART_CHARS:
                        current.note_start(run)
                    self.state.holdback.push(run, out)
                else:
                    taken += 1
                    another = self._read_event(current, events[taken - 1], out)
                    self._in_text = not another and self._passes_text()
                    self.max_linger = LINGER_SECONDS if parser.may_linger else None
        finally:
            current.feed.advance(events if taken == count else events[:taken])
            if taken and (last := events[taken - 1].id) and _is_after_a_join(last):
                self.state.joined_text_released()
        if another:
            self.max_linger = None
            self._read(another + events[taken:], out)
        elif taken and parser.ended:
            self._conclude(out)

    def _read_event(self, current: Generation, event: Event, out: list[Any]) -> list[Event] | None:
        """If the event shows that a second generation has begun, return that one's events."""
        parser = current.parser
        opening, calls, had_content = current.opening, len(parser.calls), parser.had_content
        try:
            frame = current.read(event)
        except ProviderError as error:
            unparsed = isinstance(error.__cause__, MALFORMED) and not error.transient
            if not (unparsed and current.leaves_parsing) or current.step:
                raise
            # The other client may make sense of it. A later cut is then not healed.
            self._unreadable = True
            self.state.holdback.expect_no_other()
            self._set_limits()
            self.alive += 1
            self._pass_on(Frame(event, {}, opaque=True), out)
            return None
        if not frame:
            self.pings += 1
            return None
        if self.state.at and event is current.first_event:
            self._check_limit(current)
        if frame.opens and not self.state.replaceable:  # A job can be resumed once it has a name.
            self._set_limits()
        self._note_output(frame, first=not had_content)
        if had_content and (frame.opens or frame.renamed != "no") and not self._second_opening:
            self._second_opening = SecondOpening(parser, frame, opening, calls)
        if not (suspect := self._second_opening):
            self._pass_on(frame, out)
            return None
        verdict = suspect.judge(frame)
        return self._settle(suspect, verdict, out) if verdict else None

    def _set_limits(self) -> None:
        reply = recovery.situation(self.state)
        self._limits = limits = stalls.limits(reply, may_cut=not self._unreadable)
        begun = self.state.current.parser.had_content
        self.stall_limit = limits.elsewhere if begun else limits.at_first

    def _note_output(self, frame: Frame, *, first: bool) -> None:
        """Tell the loop whether this frame ends a stall, and how long the next may last."""
        if not (frame.texts or frame.blocks):
            # Under the caller's own limit a named event counts, such as a hosted tool's progress.
            named = not frame.opaque and frame.event.event != "message"
            foreign = frame.opaque and self._body.is_for_another_client
            counts = foreign or (named and self.state.setup.progress_timeout)
            awaited = first and self._limits.at_first.option == "first_token_timeout"
            self.alive += bool(counts) and not (awaited or self.max_linger)
            if not first and frame.event.event != self._text_event:  # The block has ended.
                self.stall_limit = self._limits.elsewhere
            return
        if first:
            recovery.after_output(self.state)
        self.alive += 1
        self._text_event = frame.event.event
        in_text = ANSWER in frame.texts and not frame.blocks
        self.stall_limit = self._limits.in_text if in_text else self._limits.elsewhere

    def _check_limit(self, current: Generation) -> None:
        """A fallback's first event may show that it has not understood the token limit."""
        state, software = self.state, current.parser.software
        changes = state.endpoints[state.at].changes
        if state.replaceable and portable.ignores_limit(software, current.route.body, changes):
            raise LimitIgnoredError("The fallback knows the token limit by another name.")

    def _settle(self, suspect: SecondOpening, verdict: Whose, out: list[Any]) -> list[Event]:
        """Pass the held frames on, or return their events if they are another generation's."""
        self._second_opening = None
        if verdict is not Whose.SAME:
            self._adopt(_OPENED_AGAIN, verdict)
            return suspect.events
        for held in suspect.frames:
            self._pass_on(held, out)
        return []

    def _passes_text(self) -> bool:
        current = self.state.current
        if not current.parser.more_text or current.parser.truncated or current.may_be_prose:
            return False
        about_to_join = current.joiner or (current.continues and not self.state.spliced)
        return not (self._second_opening or about_to_join)

    def _adopt(self, why: str, verdict: Whose) -> None:
        self._second_opening, self._in_text = None, False
        notice = recovery.after_new_generation(self.state, why, from_start=verdict is Whose.NEW)
        self.notices += (notice,)
        self._cut_at = self.state.holdback.extent()

    def _pass_on(self, frame: Frame, out: list[Any]) -> None:
        """Send a frame through the seam and the hold-back buffer."""
        state, current = self.state, self.state.current
        parser, holdback = current.parser, state.holdback
        if frame.opaque and not parser.ended:
            self._body.met_unknown(frame.event)
            if self._body.is_for_another_client:
                out.append(frame)
                return
        # Whether the reply ends here is judged first, since a client stops at an end marker.
        if parser.ended or (parser.truncated and current.step) or current.may_be_prose:
            frame.wait_for_text()
        if frame.call_text is not None and holdback.keeps_events:
            frame.as_live_call()
        frames = current.join(frame)
        self.replayed += current.is_replay and not frames
        self._release(frames, out)

    def _release(self, frames: list[Frame], out: list[Any]) -> None:
        state, current, released = self.state, self.state.current, len(out)
        for passed in frames:
            # An opening alone is no progress: an overloaded server sends one, then its error.
            self.fresh += bool(passed.texts or passed.blocks or current.parser.resumed)
            state.holdback.push(passed, out)
        if current.continues and len(out) > released:
            state.joined_text_released()

    def _conclude(self, out: list[Any]) -> None:
        """The generation has ended, or has finished and can say no more."""
        if suspect := self._second_opening:
            same = suspect.judge_at_end() is Whose.SAME
            self._settle(suspect, Whose.SAME if same else Whose.UNCLEAR, out)
        self._endings.conclude(self._body, out)
        if not self.state.current.parser.had_content:
            recovery.after_output(self.state)
        self.done = True

    def _take_answer(self, body: bytes, out: list[Any]) -> None:
        """Read a plain answer as events, so that the reply knows what it says and cost."""
        state, current = self.state, self.state.current
        if fault := fault_in(body, of_fallback=bool(state.at)):
            raise fault
        try:
            events = current.route.dialect.unfold(json.loads(body))
            self._read([Event(json.dumps(data)) for data in events], out)
            if not self.done:
                current.parser.end()
                self._conclude(out)
        except (StreamError, *MALFORMED) as error:
            if self._endings.fails_plain_answer(error):
                raise
            recovery.after_output(state)
            state.finish([], out, needs_marker=False)
            self.done = True
        assert self._body.head
        state.answer_came(self._body.head, body)

    def _take_result(self, body: bytes, out: list[Any]) -> None:
        """Read a job's result as the events that led to it, or wait while the job runs."""
        job = self.state.current.job
        assert job
        try:
            events = job.replay(json.loads(body))
        except MALFORMED as error:
            if not self._result_is_framed:
                raise TransportError("The job's result was cut short, or is not JSON.") from error
            dialect = self.state.current.route.dialect
            raise malformed(dialect, body.decode(errors="replace")) from error
        if events is None:
            self.pause = POLL_SECONDS
            return
        self.state.replay(job.poll())
        self._read_new(events, out)
        if failure := self.state.current.parser.failure:
            raise failure
        if not self.done:
            raise ExpiredError("The job's events have expired, and its result is unfinished.")


def _is_after_a_join(event_id: str) -> bool:
    """A gateway says so in its ids, once it has joined two generations."""
    return event_id.rpartition(":")[0].endswith(SPLICED)
