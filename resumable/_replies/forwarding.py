"""A reply's events for those who write them on to another client: an SDK, or a gateway's caller."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from resumable._replies.reply import Reply
from resumable.dialects.base import ANSWER
from resumable.errors import ProviderError, StreamError
from resumable.wire.event import Event


def event_batches(reply: Reply) -> Iterator[list[Event]]:
    """What `Reply.events` yields, a read at a time."""
    writer = reply._event_writer()
    with reply._closed_if_failed():
        for frames in _frames_to_forward(reply):
            events: list[Event] = []
            try:
                for frame in frames:
                    events += writer.write(frame)
                    reply._in_events += len(frame.texts.get(ANSWER, ""))
            except StreamError:
                yield events
                raise
            if events:
                yield events
    if marker := reply._missing_marker():
        yield marker


def _frames_to_forward(reply: Reply) -> Iterator[list[Any]]:
    """Another client gets what came before the provider's error, unless that began a call."""
    try:
        yield from reply._batches_taken()
    except ProviderError:
        current, holdback, held = reply._generations.current, reply._holdback, list[Any]()
        if not (current.step or current.parser.calling or holdback.everything):
            holdback.release(held)
        yield held
        raise
