"""What was delivered, in bounded memory: enough to recognize it if a server sends it again."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any
from zlib import crc32

from resumable.wire.event import HEARTBEATS, Event

WINDOW = 1024
SAVED_WINDOW = 64

SILENT = HEARTBEATS | {""}
"""Heartbeats and id-only blocks. They depend on timing, so a replay need not repeat them."""

Mark = tuple["str | None", str, int]
"""An event's own id, its type, and the CRC-32 of its data."""


def marks_of(events: list[Event]) -> list[Mark]:
    """The mark of each event."""
    return [
        (None if inherited else id_, name, crc32(data.encode()))
        for data, name, id_, inherited in events
    ]


@dataclass
class Run:
    """A running hash of any number of events."""

    count: int = 0
    digest: int = 0

    def extend(self, sums: Sequence[int]) -> None:
        """Add events, by the CRC-32 of their data."""
        self.count += len(sums)
        self.digest = crc32(struct.pack(f"<{len(sums)}I", *sums), self.digest)


class History:
    """A window on the latest events, the first events, and running hashes for those between."""

    def __init__(self, last_id: str | None = None) -> None:
        self.last_id = last_id
        self.window: deque[Mark] = deque(maxlen=WINDOW)
        self.complete = last_id is None
        """The window reaches back to the start of the stream."""
        self.head: list[int] = []
        """The sums of the first events."""
        self.whole = Run()
        self.first: Mark | None = None
        """The first event with an id of its own."""
        self.lead = Run()
        """The events before that one."""
        self.anchor: Mark | None = None
        """The last event with an id of its own."""
        self.tail = Run()
        """The events after that one."""
        self.tail_first: Mark | None = None

    def add(self, events: list[Event]) -> None:
        """These were delivered."""
        if not events:
            return
        marks = marks_of(events)
        self.last_id = events[-1].id
        self.complete = self.complete and len(self.window) + len(marks) <= WINDOW
        self.window.extend(marks)
        if self.first is None:
            self._find_first(marks)
        sums = _sums(marks)
        self.whole.extend(sums)
        if len(self.head) < WINDOW:
            self.head += sums[: WINDOW - len(self.head)]
        self._follow_tail(marks)

    def save(self) -> dict[str, Any]:
        """As JSON values, with a shorter window."""
        return {
            "last_id": self.last_id,
            "window": [list(mark) for mark in list(self.window)[-SAVED_WINDOW:]],
            "complete": self.complete and len(self.window) <= SAVED_WINDOW,
            "head": self.head[:SAVED_WINDOW],
            **{name: list(astuple(getattr(self, name))) for name in _RUNS},
            **{name: (mark := getattr(self, name)) and list(mark) for name in _MARKS},
        }

    @classmethod
    def load(cls, saved: dict[str, Any]) -> History:
        """The inverse of `save`."""
        history = cls(saved["last_id"])
        history.window.extend(map(tuple, saved["window"]))
        history.complete = saved["complete"]
        history.head = list(saved["head"])
        for name in _RUNS:
            setattr(history, name, Run(*saved[name]))
        for name in _MARKS:
            setattr(history, name, saved[name] and tuple(saved[name]))
        return history

    def _find_first(self, marks: list[Mark]) -> None:
        for index, mark in enumerate(marks):
            if mark[0] is not None and mark[1] not in SILENT:
                self.first, self.lead = mark, replace(self.whole)
                self.lead.extend(_sums(marks[:index]))
                return

    def _follow_tail(self, marks: list[Mark]) -> None:
        end = len(marks)
        while end and marks[end - 1][0] is None:
            end -= 1
        if end:
            self.anchor = marks[end - 1]
            if self.tail_first:
                self.tail, self.tail_first = Run(), None
        if tail := [mark for mark in marks[end:] if mark[1] not in SILENT]:
            self.tail_first = self.tail_first or tail[0]
            self.tail.extend(_sums(tail))


_RUNS = ("whole", "lead", "tail")
_MARKS = ("first", "anchor", "tail_first")


def _sums(marks: list[Mark]) -> list[int]:
    return [crc for _, name, crc in marks if name not in SILENT]
