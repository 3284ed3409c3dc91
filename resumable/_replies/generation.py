"""One generation: the request for it, its events as frames, and its seam."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from resumable._events.subscription import Subscription
from resumable._replies.jobs import Poll
from resumable._replies.joiner import Joiner
from resumable._replies.setup import Route, Setup
from resumable.dialects._json import paired
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects._parser import Run
from resumable.dialects.base import ANSWER, Frame, Job
from resumable.errors import LimitError, StreamError
from resumable.strategies.base import Regeneration, StreamSpec
from resumable.strategies.seams import RESTART_CHARS
from resumable.wire.event import TOO_COMPLEX, Event
from resumable.wire.messages import Request, public_url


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
    """`None` if it reported none, as is usual for one that was cut."""


class Generation:
    """It may span several connections, if its server can resume."""

    def __init__(
        self,
        setup: Setup,
        route: Route,
        request: Request,
        stream_id: str,
        joiner: Joiner | None = None,
        step: Regeneration | None = None,
    ) -> None:
        self.route = route
        self.request = request
        self.stream_id = stream_id
        self.joiner = joiner
        """Holds the frames until the seam is verified, and is then `None`."""
        self.step = step
        """What the strategy asked for. `None` for the first generation."""
        self.form = step.form if step else ""
        self.continues = self.form in ("prefill", "prompt")
        self.is_replay = False
        """It reads an earlier generation again, from its start."""
        self.must_call = False
        self.repeated = 0
        """The characters of its answer that lay before the seam."""
        self.job: Job | None = None
        """Set once the events come from a job's own URL."""
        self.poll: Poll | None = None
        """Set once the job's events have expired."""
        self.parser = route.dialect.parser(route.body)
        self._call_news: list[str] = []
        if setup.live_tools and self.parser.streams_calls and route.traits.choices == 1:
            self.parser.calls.news = self._call_news
        header, dialect = setup.stream_id_header, route.dialect
        spec = StreamSpec(
            request.with_headers({header: stream_id}), route.traits, stream_id_header=header
        )
        framing = setup.framing or (lambda head: dialect.decoder(head, b""))
        self.subscription = Subscription(setup.strategy, spec, framing)
        self.opening = ""
        """The first characters of its answer."""
        self.first_id: str | None = None
        self.has_begun = self.had_opening = False
        self.doubted: Event | None = None
        """The first new event of the latest resume."""
        self._halves: dict[str, str] = {}

    def read(self, events: list[Event]) -> Iterator[Frame]:
        """The frames of one read. What the dialect cannot parse raises `MalformedError`."""
        parser, news = self.parser, self._call_news
        try:
            for frame in parser.read(events):
                if len(self.opening) < RESTART_CHARS:
                    self._note_start(frame)
                if news and not parser.ended:
                    frame.call_text = "".join(news)
                    news.clear()
                if self._halves or (frame.texts and type(frame) is not Run):
                    yield from self._in_whole_characters(frame)
                else:
                    yield frame
        except StreamError:
            raise
        except (RecursionError, MemoryError):
            raise LimitError(TOO_COMPLEX) from None
        except MALFORMED as error:
            raise malformed(
                self.route.dialect, parser.event.data if parser.event else ""
            ) from error

    @property
    def awaits_only_text(self) -> bool:
        """Whether the parser's next run, if one comes, needs nothing done to it here."""
        parser = self.parser
        if not parser.more_text or parser.truncated:
            return False
        noted = len(self.opening) >= RESTART_CHARS or parser.more_text[0] != ANSWER
        return noted and not (self.joiner or self._halves)

    def peek(self, event: Event) -> tuple[Frame | None, str, bool]:
        """An event's frame and generation, and whether it ends one, without reading it."""
        parser = self.route.dialect.parser(self.route.body)
        try:
            frame = parser.parse(event)
        except (StreamError, *MALFORMED):
            frame = None  # Out of context it may mean nothing. The real parser will judge it.
        return frame, parser.generation, parser.ended or parser.finish_reason is not None

    def record(self) -> GenerationRecord:
        """What callers may know of it."""
        parser, strategy = self.parser, self.step.strategy if self.step else None
        url, model = public_url(self.request.url), parser.model or self.route.model
        return GenerationRecord(url, model, parser.generation or None, strategy, parser.usage)

    def _note_start(self, frame: Frame) -> None:
        if not self.has_begun:
            self.first_id = self.first_id or frame.event.id
            self.has_begun, self.had_opening = frame.opens or bool(frame.texts), frame.opens
        self.opening = (self.opening + frame.texts.get(ANSWER, ""))[:RESTART_CHARS]

    def _in_whole_characters(self, whole: Frame) -> Iterator[Frame]:
        """JavaScript servers split a character between two pieces. Its first half moves on."""
        for frame in whole.frames() if type(whole) is Run else [whole]:
            for track, text in list(frame.texts.items()):
                if text.isascii() and track not in self._halves:
                    continue
                joined = self._halves.pop(track, "") + text
                if "\ud800" <= joined[-1] <= "\udbff":
                    joined, self._halves[track], frame.waits = joined[:-1], joined[-1], True
                if (joined := paired(joined)) != text:
                    frame.texts[track], frame.trimmed = joined, True
                if not joined:
                    del frame.texts[track]
            yield frame
