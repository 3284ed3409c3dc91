"""One generation: its events parsed, and joined to what came before it."""

from __future__ import annotations

from typing import Literal

from resumable._events.subscription import Subscription
from resumable._replies.jobs import Poll
from resumable._replies.joiner import Joiner
from resumable._replies.setup import Setup
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects.base import ANSWER, Frame, Job
from resumable.errors import LimitError, StreamError
from resumable.strategies.base import Ending, StreamSpec
from resumable.strategies.seams import RESTART_CHARS
from resumable.wire.event import TOO_COMPLEX, Event
from resumable.wire.messages import Request

Form = Literal["first", "restart", "prefill", "prompt", "replay"]
"""How a generation was asked for. A `replay` reads an earlier one again, from its start."""


class Generation:
    """May span several connections, if its server can resume."""

    def __init__(
        self, setup: Setup, request: Request, stream_id: str, joiner: Joiner | None, form: Form
    ) -> None:
        self.stream_id = stream_id
        self.joiner = joiner
        """Until the seam is verified."""
        self.form = form
        self.continues = form in ("prefill", "prompt")
        self.software = ""
        """The `Server` header."""
        self.job: Job | None = None
        """Once the events come from a job's own URL."""
        self.poll: Poll | None = None
        """Once those have expired."""
        self.request = request
        self._setup = setup
        self._body = setup.request.json()
        self.parser = setup.dialect.parser(self._body)
        header = setup.stream_id_header
        source = StreamSpec(
            request.with_headers({header: stream_id}), setup.traits, stream_id_header=header
        )
        self.subscription = Subscription(setup.strategy, source, setup.framing)
        self._first_id: str | None = None
        self._begun = self._opened = False
        self.opening = ""
        """The first words of its answer."""
        self.doubted: Event | None = None
        """The first new event of the latest resume."""

    def read(self, event: Event) -> Frame | None:
        """Parse the next event."""
        try:
            frame = self.parser.parse(event)
        except StreamError:
            raise
        except (RecursionError, MemoryError):
            raise LimitError(TOO_COMPLEX) from None
        except MALFORMED as error:
            raise malformed(self._setup.dialect, event.data) from error
        if frame:
            frame.thinking = self.parser.thinking
            if not self._begun:
                self._first_id = self._first_id or event.id
                self._begun, self._opened = frame.opens or bool(frame.texts), frame.opens
            if len(self.opening) < RESTART_CHARS:
                self.opening = (self.opening + frame.texts.get(ANSWER, ""))[:RESTART_CHARS]
        return frame

    def join(self, frame: Frame | None) -> list[Frame]:
        """The frames that are past the seam, once it is verified."""
        assert self.joiner
        parser = self.parser
        ending: Ending = "truncated" if parser.truncated else "stopped"
        frames = self.joiner.feed(frame, ending if parser.finished else "open")
        if frames is not None:
            self.joiner = None
        return frames or []

    def signs_of_another(self, event: Event) -> int:
        """In how many ways this event, after a resume, looks like another generation's."""
        frame, name = self._peek(event)
        opens = bool(frame and frame.opens and self._begun)
        renumbered = event.id is not None and not event.inherited and event.id == self._first_id
        return opens + renumbered + (len({name, self.parser.generation} - {""}) > 1)

    def is_named_by(self, event: Event) -> bool:
        """Whether this event names the generation."""
        return self._peek(event)[1] == self.parser.generation != ""

    @property
    def would_show_another(self) -> bool:
        """Another generation would have an opening, or cannot come: a GET starts none, and a
        strategy that only resumes is the caller's word for the server."""
        regenerates = self._setup.strategy.can_regenerate(self._setup.traits)
        return self._opened or self.subscription.next.method == "GET" or not regenerates

    def is_blank(self, event: Event) -> bool:
        """Whether this event has no content, and says nothing of whose it is."""
        frame, name = self._peek(event)
        content = frame and (frame.texts or frame.blocks)
        return not (content or name or self.signs_of_another(event))

    def answer_in(self, event: Event) -> str:
        """The answer's text in an event that has not been read."""
        frame = self._peek(event)[0]
        return frame.texts.get(ANSWER, "") if frame else ""

    def _peek(self, event: Event) -> tuple[Frame | None, str]:
        parser = self._setup.dialect.parser(self._body)
        try:
            frame = parser.parse(event)
        except (StreamError, *MALFORMED):
            frame = None  # Out of context it may mean nothing. The real parser will judge it.
        return frame, parser.generation
