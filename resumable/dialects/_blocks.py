"""Joins two generations in a format whose content comes in numbered blocks."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal

from resumable.dialects._json import with_data
from resumable.dialects.base import Frame, Json, Splicer
from resumable.wire.event import Event

Role = Literal["opening", "start", "delta", "stop", "other"]


class BlockSplicer(Splicer):
    """The block that the seam runs through goes on as the open one. Later ones are renumbered."""

    roles: ClassVar[Mapping[str, Role]]
    """By an event's kind."""
    kind: ClassVar[str] = "type"
    """The field that holds that."""
    index: ClassVar[str] = "index"
    """The field that holds a block's number."""
    has_jobs: ClassVar[bool] = False
    """A job that is read again from its start repeats events that were written, which are dropped.
    In other formats a number that comes again is a new block, since some servers reuse them."""

    def __init__(self, written: list[Event]) -> None:
        self.answer = ""
        """The text that was written before the seam."""
        self.skipped = 0
        """How much of the new generation's answer lay before the seam."""
        self.last_text: int | None = None
        """The block that the answer ends in, or failing an answer the reasoning."""
        self.shift: int | None = None
        """What is added to the new generation's numbers."""
        self._started: set[int] = set()
        self._stopped: set[int] = set()
        self._last_delta: int | None = None
        pieces = []
        for event in written:
            role, fields = self.describe(event, event.json())
            index = fields.get(self.index, 0)
            if role == "stop":
                self._stopped.add(index)
            elif role in ("start", "delta"):
                self._started.add(index)
                self._stopped.discard(index)
                if piece := self.answer_in(fields):
                    pieces.append(piece)
                if piece or role == "delta":
                    self._last_delta = index
                    self.last_text = index if piece or not pieces else self.last_text
        self.answer = "".join(pieces)

    def describe(self, event: Event, data: Json) -> tuple[Role, Json]:
        """What an event does, and the part of its data that holds its fields."""
        return self.roles.get(data.get(self.kind, event.event), "other"), data

    @abstractmethod
    def answer_in(self, fields: Json) -> str:
        """The piece of the answer that an event carries."""

    @abstractmethod
    def trim(self, fields: Json, frame: Frame) -> None:
        """Put the frame's text in place of the event's own."""

    def stop(self, index: int) -> Event:
        """The event that ends a block."""
        name = next(name for name, role in self.roles.items() if role == "stop")
        return Event(json.dumps({self.kind: name, self.index: index}), name)

    def adjust(self, fields: Json) -> None:
        """Change whatever else refers to the new generation alone, such as ids and offsets."""

    def rewrite(self, frame: Frame) -> list[Event]:
        return self.move(frame, frame.event, frame.event.json())

    def move(self, frame: Frame, event: Event, data: Json) -> list[Event]:
        """The events for a frame whose event has this data, which is changed in place."""
        role, fields = self.describe(event, data)
        index, events = fields.get(self.index, 0), []
        if frame.joins:
            self.skipped = frame.skipped
            onto = self._last_delta if frame.call_text or frame.thinking else self.last_text
            if role == "opening":
                self.shift = 0
            elif role == "delta" and onto is not None:
                self.shift = onto - index
            else:
                events = [self.stop(number) for number in sorted(self._started - self._stopped)]
                self._stopped |= self._started
        if role == "opening" or (role == "stop" and self.shift is None):
            return events
        if role != "other":
            if self.shift is None:
                self.shift = max(self._started, default=-1) + 1 - index
            index = fields[self.index] = index + self.shift
            if self.has_jobs and index in (self._started if role == "start" else self._stopped):
                return events
        if frame.trimmed:
            if role != "start" and not frame.texts:
                return events
            self.trim(fields, frame)
        self.adjust(fields)
        return [*events, with_data(event, data)]
