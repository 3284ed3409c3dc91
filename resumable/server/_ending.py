"""How a stream says that it is over."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass

from resumable.wire.event import Event
from resumable.wire.messages import STREAM_FAILED

DONE = "done"
END = Event(DONE, "end")
FAILURES = {
    "failed": "The producer failed before the stream was complete.",
    "lost": "The process that produced the stream has gone.",
    "cancelled": "The stream was cancelled.",
    "overflow": "The stream grew past its size limit.",
    "abandoned": "The stream was stopped, because nobody was reading it.",
    "interrupted": "The response had to end before the stream did.",
}
"""The code and the message of each way to end but `DONE`."""


def failure_event(code: str, message: str) -> Event:
    """The event on which our client raises `ProviderError`."""
    error = {"type": STREAM_FAILED, "code": code, "message": message}
    return Event(json.dumps({"error": error}), "error")


@dataclass(frozen=True)
class Ending:
    """A stream's last event, for endpoints that must speak another service's format."""

    end: Event | None = END
    """Follows a complete stream. `None` says that the producer's own last event is the end."""
    failure: Callable[[str, str], Event] = failure_event
    """Makes the event that follows any other stream, from a code and a message."""

    def event(self, outcome: str) -> Event | None:
        """The last event of a stream with this outcome."""
        if outcome == DONE:
            return self.end
        return self.failure(outcome, FAILURES.get(outcome, FAILURES["failed"]))


class Failed(Exception):
    """Raised by a producer to fail its stream with this last event, which readers do see."""

    def __init__(self, event: Event) -> None:
        super().__init__(event)
        self.event = event
