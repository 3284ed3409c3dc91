"""One generation: its events parsed, and joined to what came before it."""

from __future__ import annotations

from resumable.core.channel import Channel
from resumable.dialects.base import Frame
from resumable.errors import ProviderError, StreamError
from resumable.replies.joint import Joint
from resumable.replies.setup import Setup
from resumable.strategies.base import Ending, Source
from resumable.wire.event import Event
from resumable.wire.messages import Request
from resumable.wire.status import quote

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
"""What a parser may raise at an event of the wrong shape."""


class Generation:
    """May span several connections, if its server can resume."""

    def __init__(
        self, setup: Setup, request: Request, stream_id: str, joint: Joint | None, form: str
    ) -> None:
        """`form` is `first`, `restart`, `prefill`, `prompt`, or `replay` of an earlier one."""
        self.stream_id = stream_id
        self.joint = joint
        self.form = form
        self.request = request
        self._setup = setup
        self._body = setup.request.json()
        self.parser = setup.dialect.parser(self._body)
        header = setup.stream_id_header
        source = Source(
            request.with_headers({header: stream_id}), setup.traits, stream_id_header=header
        )
        self.channel = Channel(setup.strategy, source, setup.framing)
        self.first_id: str | None = None
        self._begun = False

    def read(self, event: Event) -> Frame | None:
        """Parse the next event."""
        try:
            frame = self.parser.parse(event)
        except StreamError:
            raise
        except MALFORMED as error:
            raise self.malformed(event.data) from error
        if frame:
            frame.thinking = self.parser.thinking
            if not self._begun:
                self.first_id = self.first_id or event.id
                self._begun = frame.opens or bool(frame.texts)
        return frame

    def join(self, frame: Frame | None) -> list[Frame]:
        """The frames that are past the seam, once it is verified."""
        assert self.joint
        parser = self.parser
        ending: Ending = "truncated" if parser.truncated else "stopped"
        frames = self.joint.feed(frame, ending if parser.finished else "open")
        if frames is not None:
            self.joint = None
        return frames or []

    def malformed(self, data: str) -> ProviderError:
        """The error for something that this dialect cannot read."""
        return ProviderError(
            f"The server sent something that is not in the {self._setup.dialect.name} format. "
            f"Check the URL, or pass dialect=. It sent: {quote(data)}"
        )

    def is_start(self, event: Event) -> bool:
        """Whether this event, after a resume, can only be the start of a generation."""
        frame, _ = self._peek(event)
        renumbered = not event.inherited and event.id == self.first_id
        return renumbered or bool(frame and frame.opens and self._begun)

    def is_foreign(self, event: Event) -> bool:
        """Whether this event names another generation."""
        _, named = self._peek(event)
        return bool(named and self.parser.generation and named != self.parser.generation)

    def _peek(self, event: Event) -> tuple[Frame | None, str]:
        parser = self._setup.dialect.parser(self._body)
        try:
            return parser.parse(event), parser.generation
        except (StreamError, *MALFORMED):
            return None, ""  # Out of context it means nothing. The real parser will judge it.
