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
    "diverged": "The producer was run again, and did not repeat what it had sent.",
    "cancelled": "The stream was cancelled.",
    "overflow": "The stream grew past its size limit.",
    "abandoned": "The stream was stopped, because nobody was reading it.",
    "interrupted": "The response had to end before the stream did.",
}
"""The message for each code with which a stream can fail."""
REPAIRABLE = ("failed", "lost", "diverged")
"""The failures after which a task's retry may take the stream over."""


def failure_event(code: str, message: str) -> Event:
    """The event on which our client raises `ProviderError`."""
    error = {"type": STREAM_FAILED, "code": code, "message": message}
    return Event(json.dumps({"error": error}), "error")


@dataclass(frozen=True)
class Ending:
    """A stream's last event, for endpoints that must speak another service's format.

    Args:
        end: The event that follows a complete stream. With `None`, the producer's own last event
            is the end.
        failure: A function of a code and a message. It makes the event that ends a failed stream.

    Example:
        ending = Ending(end=None, failure=lambda code, message: Event(message, "failure"))
        relay.respond(request, produce, owner=None, ending=ending)
    """

    end: Event | None = END
    failure: Callable[[str, str], Event] = failure_event

    def event(self, outcome: str) -> Event | None:
        """The last event of a stream with this outcome."""
        if outcome == DONE:
            return self.end
        return self.failure(outcome, FAILURES.get(outcome, FAILURES["failed"]))


class Failed(Exception):
    """Raise this in a producer to fail its stream with a last event of your own.

    Readers get that event. Of any other exception they learn only that the stream failed.

    Example:
        raise Failed(Event("The quota is used up.", "failure"))
    """

    def __init__(self, event: Event) -> None:
        super().__init__(event)
        self.event = event
