"""Reads a model's reply: what each response adds to it.

A `Body` makes events of the bytes, and the generation's parser makes frames of those. A frame then
passes the watch for a second opening, the seam and the hold-back buffer. `Endings` judges the end.
A run of plain text changes nothing that those before the buffer look at, so it can go past them.
"""

from __future__ import annotations

from typing import Any

from resumable._core.checkpoint import damage_reported
from resumable._core.clock import LingeredError
from resumable._core.reader import Plan, Reader
from resumable._replies import saved
from resumable._replies.body import Body
from resumable._replies.ending import Endings
from resumable._replies.generation import Generation
from resumable._replies.generations import Generations
from resumable._replies.holdback import as_live_call
from resumable._replies.jobs import POLL_SECONDS, Poll
from resumable._replies.recovery import Recoverer
from resumable._replies.requests import with_current_headers
from resumable._replies.resume_check import ResumeCheck
from resumable._replies.second_opening import SecondOpening
from resumable._replies.setup import Route, Setup
from resumable.dialects._malformed import MALFORMED
from resumable.dialects.base import Frame
from resumable.errors import (
    DivergedError,
    ExpiredError,
    ProviderError,
    StreamError,
    TransportError,
)
from resumable.wire._status import error_in, provider_error, status_error
from resumable.wire.event import SILENT, Event
from resumable.wire.messages import SPLICED, Head, Request

LINGER_SECONDS = 7.0
"""How long a reply that has given its finish reason waits for its usage and its end marker."""

_OPENED_AGAIN = "The response opened a second time."


class ReplyReader(Reader[Any]):
    """The items are what the hold-back buffer releases: pieces of the answer, or frames."""

    def __init__(self, setup: Setup, routes: list[Route], state: dict[str, Any] | None) -> None:
        super().__init__()
        self.restored = state is not None
        self.taken_before = 0
        """The characters of the answer that an earlier run took."""
        if state is None:
            self.generations = Generations(setup, routes)
        else:
            with damage_reported():
                self.generations = Generations(setup, routes, state["seed"])
                saved.restore(self.generations, state)
                self.taken_before = int(state["position"])
        self.recoverer = Recoverer(self.generations)
        self.recoverer.refused = bool(
            state and state.get("refused") == saved.means(self.generations)
        )
        self.done = self.generations.whole
        self._interrupted = self.generations.current.subscription.sent
        self._endings = Endings(self.generations)
        self._cut_at = self.generations.holdback.extent()
        self._body = Body(self.generations)
        self._resume_check: ResumeCheck | None = None
        self._second_opening: SecondOpening | None = None
        self._unreadable = False
        """An event that could not be parsed was forwarded."""
        self._in_text = False
        """As of the latest read, a run of plain text would go straight to the hold-back buffer."""

    @property
    def position(self) -> int:
        """As of the latest cut, since a notice is reported only after the read that led to it."""
        return self._cut_at

    def start_afresh(self) -> None:
        """Forget the text of an earlier run, which could not be continued."""
        old = self.generations
        old.holdback.restore({})
        old.holdback.pieces, old.calling, old.spliced = 0, False, False
        old.routes[0].tried, self.recoverer.refused, self._cut_at = [], False, 0

    def request(self) -> Request:
        if self._interrupted:
            if self.recoverer.refused:
                raise DivergedError(
                    "An earlier run tried every way to go on with this reply, so nothing was sent. "
                    "To start afresh, call read(), or remove the checkpoint."
                )
            self._interrupted = False
            if notice := self.recoverer.from_checkpoint(self.ask):
                self.notices += (notice,)
        current = self.generations.current
        self._body, self.max_linger = Body(self.generations), None
        self.renews_headers = bool(current.route.headers) if current.route.request.foreign else None
        return with_current_headers(current.route, current.subscription.request())

    def wants(self, head: Head) -> bool:
        current = self.generations.current
        return current.poll.wants(head) if current.poll else current.subscription.wants(head)

    def reject(self, head: Head, body: str) -> StreamError:
        current = self.generations.current
        if 200 <= head.status < 300 and (error := error_in(body)):
            return provider_error(error)
        if current.job and head.status == 400:  # How OpenAI says that the events have expired.
            expired = ExpiredError("The server no longer has the job.")
            expired.__cause__ = status_error(head, body)
            return expired
        return current.subscription.reject(head, body, reconnect=True)

    def accept(self, head: Head, out: list[Any]) -> None:
        generations, current = self.generations, self.generations.current
        route, subscription = current.route, current.subscription
        self._resume_check, self._in_text = None, False
        if current.poll:
            current.poll.accept(head)
            return
        if head.status == 204 and subscription.resuming:
            raise ExpiredError("The server has no more of the reply (204), yet it is unfinished.")
        subscription.accept(head)
        if head.status == 204:
            raise TransportError("The server answered 204, with no reply.")
        self._body = Body(generations, head)
        self.recoverer.opened.add(route)
        route.server = route.server._replace(
            software=route.server.software or head.headers.get("Server", "")
        )
        trusted = subscription.state.confirmed or current.job
        if subscription.resuming and subscription.delivered and not trusted:
            self._resume_check = ResumeCheck(current, generations.setup.strategy)

    def feed(self, chunk: bytes, out: list[Any]) -> None:
        current = self.generations.current
        if current.poll:
            current.poll.feed(chunk)
            return
        events = self._body.feed(chunk)
        if self._in_text and (run := current.parser.read_run(events)):
            self.alive += 1
            self.fresh += 1
            self.generations.holdback.push(run, out)
            self._advance(current, run.events)
            events = events[len(run.events) :]
        if events:
            self._take(events, out)
            self._in_text = self._passes_text()
        if (error := current.subscription.decoder.error) and not self.done:
            raise error

    def end(self, out: list[Any]) -> None:
        if poll := self.generations.current.poll:
            self._take_result(poll, out)
            return
        events, cut_in_event = self._body.end()
        self._take(events, out)
        if self.done:
            return
        current = self.generations.current
        if current.subscription.framed and not cut_in_event:
            current.parser.end()
        if current.parser.finished or (self._body.is_for_another_client and not cut_in_event):
            self._conclude(out)
            return
        if not self._body.hidden_failure():
            self._endings.note_tidy_end()
        raise TransportError("The body ended before the reply had finished.")

    def salvage(self, error: StreamError, out: list[Any]) -> None:
        parser = self.generations.current.parser
        if not (self._body.head and (error.transient or isinstance(error, TransportError))):
            return
        if isinstance(error, LingeredError):  # The server had time to go on, and did not.
            parser.end()
        if parser.finished and not parser.ended:  # Only metadata is lost.
            self._conclude(out)
        elif isinstance(error, TransportError) and (hidden := self._body.hidden_failure()):
            raise hidden

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        subscription = self.generations.current.subscription
        subscription.fail(error)
        self.floor = subscription.floor
        if self._interrupted or self._unreadable:
            raise error
        plan = self.recoverer.after_failure(error, transient, self.ask)
        if self.generations.current.subscription is not subscription:
            self._second_opening = None  # Its frames belong to the generation that was cut.
        self._cut_at = self.generations.holdback.extent()
        return plan

    def _take(self, events: list[Event], out: list[Any]) -> None:
        """Read the events of one read."""
        new: list[Event] | None = None
        if check := self._resume_check:
            new = check.vet(events)
            if new is None or check.passed:
                self._resume_check = None
            if new is None:
                self.generations.current.route.ids_work = False
                why = "The server ignored the id, and began a new generation."
                self._adopt(why, from_start=check.from_start)
                events = check.seen
        if new is None:
            sifted = self.generations.current.subscription.sift(events)
            new = events if sifted is events else []
            try:
                new += () if sifted is events else sifted
            except StreamError:
                self._read(new, out)
                raise
        if len(new) < len(events):
            self.replayed += any(event.event not in SILENT for event in events)
        self._read(new, out)

    def _read(self, events: list[Event], out: list[Any]) -> None:
        while events and not self.done:
            current = self.generations.current
            parser, again = current.parser, []
            parser.taken = 0
            try:
                again = self._read_frames(events, out)
            except ProviderError as error:
                unparsed = isinstance(error.__cause__, MALFORMED) and not error.transient
                if not (unparsed and self.generations.setup.forwards) or current.step:
                    raise
                # The other client may make sense of it. A later cut is then not healed.
                assert parser.event
                self._unreadable = self.generations.holdback.eager = True
                frame = Frame(parser.event, {})
                frame.opaque = True
                self._pass_on(frame, out)
            finally:
                taken = events if parser.taken == len(events) else events[: parser.taken]
                self._advance(current, taken)
            events = again + events[parser.taken :]
            if not again and parser.ended:
                self._conclude(out)
            self.max_linger = LINGER_SECONDS if parser.may_linger else None

    def _read_frames(self, events: list[Event], out: list[Any]) -> list[Event]:
        """Stops at a second generation, and returns the events that it has begun with."""
        current = self.generations.current
        parser, opening, calls = current.parser, current.opening, len(current.parser.calls)
        had_content = parser.had_content
        for frame in current.read(events):
            sign = had_content and (frame.opens or frame.renamed != "no")
            if sign and not self._second_opening:
                self._second_opening = SecondOpening(current, frame, opening, calls)
            if suspect := self._second_opening:
                self.alive += 1
                if (verdict := suspect.judge(frame)) is None:
                    continue
                self._second_opening = None
                if verdict != "same":
                    self._adopt(_OPENED_AGAIN, from_start=verdict == "new")
                    return suspect.events
                for held in suspect.frames:
                    self._pass_on(held, out)
            else:
                self._pass_on(frame, out)
            opening, calls, had_content = current.opening, len(parser.calls), parser.had_content
        return []

    def _passes_text(self) -> bool:
        current = self.generations.current
        watched = self._resume_check or self._second_opening or current.subscription.sifts
        about_to_join = current.continues and not self.generations.spliced
        return current.awaits_only_text and not (watched or about_to_join)

    def _advance(self, generation: Generation, taken: list[Event]) -> None:
        generation.subscription.advance(taken)
        if taken and (last := taken[-1].id) and last.rpartition(":")[0].endswith(SPLICED):
            self.generations.spliced = True

    def _adopt(self, why: str, *, from_start: bool) -> None:
        self._second_opening = None
        self.notices += (self.recoverer.after_new_generation(why, from_start=from_start),)
        self._cut_at = self.generations.holdback.extent()

    def _pass_on(self, frame: Frame, out: list[Any]) -> None:
        """Send a frame through the seam and the hold-back buffer."""
        generations, current = self.generations, self.generations.current
        parser, holdback, frames = current.parser, generations.holdback, [frame]
        content = bool(frame.texts) or frame.blocks
        self.alive += content or self.max_linger is None
        if frame.opaque and not parser.ended:
            self._body.unknown = self._body.unknown or frame.event
            if self._body.is_for_another_client:
                out.append(frame)
                return
        # Whether the reply ends here is judged first, since a client stops at an end marker.
        frame.waits = frame.waits or parser.ended or (parser.truncated and bool(current.step))
        if frame.call_text is not None and holdback.keeps_events:
            as_live_call(frame)
        if joiner := current.joiner:
            stopped = parser.stopped or parser.finished or parser.ended
            frames = joiner.feed(frame, calling=parser.calling, stopped=stopped) or []
            self.replayed += current.is_replay and not frames
            if frames:
                current.joiner, current.repeated = None, frames[0].skipped
        released = len(out)
        for passed in frames:
            # An opening alone is no progress: an overloaded server sends one, then its error.
            self.fresh += bool(passed.texts or passed.blocks or parser.resumed)
            holdback.push(passed, out)
        if current.continues and len(out) > released:
            generations.spliced = True

    def _conclude(self, out: list[Any]) -> None:
        """The generation has ended, or has finished and can say no more."""
        suspect, self._second_opening = self._second_opening, None
        if suspect and suspect.judge_at_end() != "same":
            self._adopt(_OPENED_AGAIN, from_start=False)
        for held in suspect.frames if suspect else ():
            self._pass_on(held, out)
        self._endings.conclude(self._body, out)
        self.done = True

    def _take_result(self, poll: Poll, out: list[Any]) -> None:
        events = poll.events(self.generations.current.route.dialect)
        if events is None:
            self.pause = POLL_SECONDS
            return
        self.generations.replay(poll.job.poll())
        self._take(events, out)
        if failure := self.generations.current.parser.failure:
            raise failure
        if not self.done:
            raise ExpiredError("The job's events have expired, and its result is unfinished.")
