"""One generation: the request for it, its events as frames, and its seam."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from resumable._core.reader import Plan
from resumable._events.delivered import Delivered
from resumable._events.subscription import Subscription
from resumable._replies.joiner import Joiner
from resumable._replies.route import Route, Setup
from resumable._replies.saved import Saved
from resumable._replies.steps import FailedGeneration
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects._parser import Origin
from resumable.dialects._translation.json_answers import asks_for_json, opens_as_json
from resumable.dialects._usage import estimate, output_in, size_of, with_output
from resumable.dialects.base import ANSWER, Frame, Job, Json
from resumable.errors import LimitError, StreamError
from resumable.strategies._sequel import Sequel
from resumable.strategies.base import Regeneration, StreamSpec
from resumable.strategies.seams import RESTART_CHARS, NothingAddedError
from resumable.wire.decoder import Decoder
from resumable.wire.event import TOO_COMPLEX, Event
from resumable.wire.messages import Request, origin, public_url


class GenerationRecord(NamedTuple):
    """One run of a model that went into a reply, and so may be billed."""

    url: str
    model: str
    """As the stream named it, or else as the request did."""
    id: str | None
    """The provider's own."""
    strategy: str | None
    """How it was asked for, such as `Restart` or `Continuation`. `None` for the first."""
    usage: dict[str, Any] | None
    """Its counts, or `None` if it reported none and there was nothing to estimate."""
    estimated: bool = False
    """The output in `usage` is our estimate, as is usual for one that was cut."""


class GenerationFeed(Subscription):
    """A generation's events, with the ways back into them that only a reply has."""

    _uncounted: list[Event]
    """Events that `taken` has yet to learn of. Only a resume needs them hashed."""

    @property
    def taken(self) -> Delivered:
        """What has been read."""
        if self._uncounted:
            self.count()
        return self._taken

    @taken.setter
    def taken(self, taken: Delivered) -> None:
        self._taken, self._uncounted = taken, []

    def advance(self, taken: list[Event]) -> None:
        self._uncounted += taken
        if self.advance_state:
            self.advance_state(taken)

    def count(self) -> None:
        """Hash the events that were read, and let go of them."""
        self.taken = self._taken.plus(self._uncounted)

    def decode_with(self, kind: type[Decoder]) -> None:
        """The body's first bytes have shown its framing."""
        if type(self.decoder) is not kind:
            self.decoder = kind(self.last_id)

    def take_connection(self, other: Subscription) -> None:
        """The events come from the response that another generation was being read from."""
        self.decoder, self.framed = other.decoder, other.framed
        self.sent = self.opened = True

    def go_on_with(self, request: Request) -> None:
        """The generation is under way, and this request asks for its events."""
        self.next = request
        self.sent = self.opened = self.resuming = True

    def restore(self, saved: Saved) -> None:
        """Take up where an earlier run stood."""
        self.sent, self.opened, self.state.confirmed = saved.sent, saved.opened, saved.confirmed


@dataclass(eq=False, repr=False)
class Generation:
    """It may span several connections, if its server can resume."""

    setup: Setup
    route: Route
    request: Request
    stream_id: str
    joiner: Joiner | None = None
    """Holds the frames until the seam is verified, and is then `None`."""
    step: Regeneration | None = None
    """What the strategy asked for. `None` for the first generation."""
    must_call: bool = False
    is_replay: bool = False
    """It reads an earlier generation again, from its start."""
    job: Job | None = None
    """Set once the events come from a job's own URL."""

    def __post_init__(self) -> None:
        setup, route, request, step = self.setup, self.route, self.request, self.step
        self.continues = bool(step and step.continues)
        self.passes_through = setup.forwards and not route.translated
        """Another client gets it in the server's own format."""
        self.leaves_parsing = self.passes_through and not setup.plain
        """That client reads the events, and may make sense of what we cannot."""
        self.owes_json = route.request.foreign and asks_for_json(route.body)
        """It is a fallback's, and so its vendor may ignore the format that was asked for."""
        self.repeated = 0
        """The characters of its answer that lay before the seam."""
        self.polls = False
        """The job's events have expired, so its result is asked for."""
        self.parser = route.dialect.parser(route.body)
        if setup.live_tools and route.traits.choices == 1:
            self.parser.tell_calls()
        header, dialect = setup.stream_id_header, route.dialect
        spec = StreamSpec(
            request.with_headers({header: self.stream_id}), route.traits, stream_id_header=header
        )
        framing = setup.framing or (lambda head: dialect.decoder(head, b""))
        self.feed = GenerationFeed(setup.strategy, spec, framing)
        self.opening = ""
        """The first characters of its answer."""
        self.first_event: Event | None = None
        """Its first event of a known kind."""
        self.first_id: str | None = None
        self.has_begun = self.had_opening = False
        shares = route.shares_signatures and origin(request.url) == origin(route.request.url)
        self._origin = Origin(shares, step.form if step else "", self.is_replay)
        self._closed = self._was_cut = False
        self._saved_output = 0
        self._began = time.monotonic()
        self._doubted: Event | None = None
        self._saved_usage: Json | None = None

    @property
    def ended(self) -> bool:
        """Whether nothing more will be read of it, so that it is neither resumed nor judged."""
        return self._closed or self.parser.ended

    @property
    def sequel(self) -> Sequel | None:
        """What judges its text, if it was only asked in words to go on."""
        seam = self.step and self.step.seam
        return seam if isinstance(seam, Sequel) else None

    @property
    def may_be_prose(self) -> bool:
        """Whether it owes JSON, and has begun an answer that does not open as that so far."""
        return self.owes_json and bool(self.opening) and not opens_as_json(self.opening)

    @property
    def usage(self) -> Json | None:
        """What it has reported, in this run or in an earlier one."""
        return self.parser.usage or self._saved_usage

    @property
    def seconds(self) -> float:
        """How long ago it was asked for."""
        return time.monotonic() - self._began

    def next_request(self) -> Request:
        """The request to send now."""
        if not self.feed.sent:
            self._began = time.monotonic()
        return self.feed.request()

    def began_earlier(self, seconds: float) -> None:
        """Another client had sent its request so long before."""
        self._began -= seconds

    def read(self, event: Event) -> Frame | None:
        """An event's frame. What the dialect cannot parse raises `ProviderError`."""
        try:
            frame = self.parser.read(event)
        except StreamError:
            raise
        except (RecursionError, MemoryError):
            raise LimitError(TOO_COMPLEX) from None
        except MALFORMED as error:
            raise malformed(self.route.dialect, event.data) from error
        if frame and len(self.opening) < RESTART_CHARS:
            self.note_start(frame)
        if frame and (self.joiner or not self.first_event):
            frame.came_from(self._origin)
            self.first_event = self.first_event or (None if frame.opaque else frame.event)
        return frame

    def note_start(self, frame: Frame) -> None:
        """Keep what would tell another generation's start from this one's."""
        if not self.has_begun:
            self.first_id = self.first_id or frame.event.id
            self.has_begun, self.had_opening = frame.opens or bool(frame.texts), frame.opens
        self.opening = (self.opening + frame.texts.get(ANSWER, ""))[:RESTART_CHARS]

    def peek(self, event: Event) -> tuple[Frame | None, str, bool]:
        """An event's frame and generation, and whether it ends one, without reading it."""
        parser = self.route.dialect.parser(self.route.body)
        try:
            frame = parser.parse(event)
        except (StreamError, *MALFORMED):
            frame = None  # Out of context it may mean nothing. The real parser will judge it.
        return frame, parser.generation, parser.ended or parser.finish_reason is not None

    def resumed_twice_with(self, first: Event) -> bool:
        """Note the first new event of a resume, and say whether the resume before had it too."""
        again, self._doubted = first == self._doubted, first
        return again

    def join(self, frame: Frame) -> list[Frame]:
        """What may go on, now that the seam has this frame too. Raises `DivergedError`."""
        if not self.joiner:
            return [frame]
        parser = self.parser
        stopped = parser.stopped or parser.finished or parser.ended
        if frames := self.joiner.feed(frame, calling=parser.calling, stopped=stopped):
            self.joiner, self.repeated = None, frames[0].skipped
        return frames or []

    def join_at_end(self, *, may_add_nothing: bool = False) -> list[Frame]:
        """What the seam still held when the generation ended. Raises `DivergedError`."""
        if not (joiner := self.joiner):
            return []
        try:
            frames = joiner.finish("truncated" if self.parser.truncated else "stopped")
        except NothingAddedError:
            if not may_add_nothing:
                raise
            frames = joiner.skip_all()
        self.joiner = None
        return frames

    def join_at_cut(self) -> list[Frame]:
        """What the seam still held when the generation was cut, if that may go on."""
        if frames := self.joiner.salvage() if self.joiner else []:
            self.joiner, self.repeated = None, frames[0].skipped
        return frames

    def note_cut(self) -> None:
        """A connection has failed, so the server's final counts may never come."""
        self._was_cut = True

    def close(self) -> None:
        """Nothing more will be read of it."""
        self._closed = True

    def resume_by_id(self, error: StreamError) -> Plan:
        """Ask for the events after the last id, or raise `NotResumableError`."""
        plan = self.feed.resume(error)
        if self.feed.resuming:
            self.parser.note_resume()
        return plan

    def resume_job(self, job: Job) -> None:
        """Ask its job for the events after the parser's cursor."""
        self.job = job
        self.feed.go_on_with(job.resume(self.parser.cursor))
        self.parser.note_resume()
        self.parser.rewind()

    def poll_job(self) -> None:
        """Ask its job for the result, in place of the events."""
        assert self.job
        self.polls = True
        self.feed.go_on_with(self.job.poll())

    def again(self, request: Request, joiner: Joiner | None, job: Job | None) -> Generation:
        """The same generation, to be read from its start by this request."""
        same = self.setup, self.route, request, self.stream_id
        new = Generation(*same, joiner, is_replay=True, job=job)
        new.feed.go_on_with(new.feed.next)
        return new

    def restore(self, saved: Saved) -> None:
        """It was begun in an earlier run."""
        self._saved_usage = saved.usage
        size = sum(map(size_of, saved.tracks.values()))
        self._saved_output = estimate(saved.pieces, size) - output_in(saved.earlier_usage)
        self.feed.restore(saved)

    def record(self) -> GenerationRecord:
        """What callers may know of it."""
        parser, strategy = self.parser, self.step.strategy if self.step else None
        url, model = public_url(self.request.url), parser.model or self.route.model
        fields = url, model, parser.generation or None, strategy
        tokens, reported = parser.output_tokens + self._saved_output, output_in(self.usage)
        paths = self.route.dialect.output_paths
        # Some servers count as they go. Others give only a token or two with their opening.
        if paths and self._was_cut and not parser.finished and tokens > 2 * reported:
            return GenerationRecord(
                *fields, with_output(self.usage, paths, tokens - reported), True
            )
        return GenerationRecord(*fields, self.usage)

    def summary(self, *, has_job: bool) -> FailedGeneration:
        """What `decide` may know of it."""
        return FailedGeneration(
            self.request,
            self.step,
            sent=self.feed.sent,
            opened=self.feed.opened,
            ended=self.ended or self.route.plain,
            unproven=bool(self.joiner or self.must_call),
            is_replay=self.is_replay,
            has_job=has_job,
            reads_job=bool(self.job),
            polls=self.polls,
            held_by_relay=self.feed.state.confirmed,
            had_output=self.parser.had_content,
            seconds=self.seconds,
        )
