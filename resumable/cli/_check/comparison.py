"""What a reconnect brought, against what the first connection did. Nothing here does I/O."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from itertools import pairwise

from resumable.cli._check.probe import Sample, Stop
from resumable.wire.event import Event

SAME_BURST = 0.002
"""Reads closer together than this left the server together."""
LONG_SILENCE = 0.25


class Landing(enum.Enum):
    """Where a reconnect began."""

    EXACT = enum.auto()
    OVERLAP = enum.auto()
    """With the very event whose id was sent."""
    FROM_START = enum.auto()
    FROM_EARLIER = enum.auto()
    GAP = enum.auto()
    CHANGED = enum.auto()
    """With ids that were seen, on other content."""
    UNNAMED_LOST = enum.auto()
    """In the right place, but without events that had no id."""
    NOTHING = enum.auto()
    """It brought too little to tell."""


def resume_points(events: Sequence[Event]) -> list[int]:
    """The events that are the last to bear their id, and that another id follows."""
    named = [index for index, event in enumerate(events) if event.id is not None]
    last = {events[index].id: index for index in named}
    return [index for index in named[:-1] if last[events[index].id] == index]


def compare(first: Sequence[Event], point: int, again: Sample) -> Landing:
    """`again` answers a request for what follows `first[point]`."""
    seen = [event for event in first if event.id is not None]
    after = sum(event.id is not None for event in first[: point + 1])
    got = again.named
    if _opens_with_greeting(seen, got):
        got = got[1:]
    if not got:
        return Landing.GAP if again.stop is Stop.MARKER else Landing.NOTHING
    if agree(seen[after:], got):
        if again.stop is Stop.MARKER and len(got) < len(seen) - after:
            return Landing.GAP
        return Landing.UNNAMED_LOST if _lost_unnamed(first[point + 1 :], again) else Landing.EXACT

    start = next((index for index in range(after) if agree(seen[index:], got)), None)
    if start is not None:
        if seen[start].id != first[point].id:
            return Landing.FROM_EARLIER if start else Landing.FROM_START
        # From the first id, a replay and an overlap look the same.
        shown = start and len(got) > after - start
        return Landing.OVERLAP if shown else Landing.NOTHING
    ids = {event.id for event in seen}
    if any(event.id in ids and event not in seen for event in got):
        return Landing.CHANGED
    return Landing.FROM_START if repeats(seen, got) else Landing.GAP


def repeats(first: Sequence[Event], again: Sequence[Event]) -> bool:
    """Whether the same content came again. Events that are all alike prove nothing."""
    pairs = [((a.data, a.event), (b.data, b.event)) for a, b in zip(first, again, strict=False)]
    return len(set(pairs)) > 1 and all(a == b for a, b in pairs)


def held_back(sample: Sample) -> str:
    """What the times of arrival say about a proxy that buffers."""
    arrivals = sample.arrivals
    if "Content-Length" in sample.head.headers:
        return "likely: the response has a Content-Length, so it was whole before it was sent"
    if not arrivals:
        return "cannot tell: nothing arrived"
    bursts = 1 + sum(b - a > SAME_BURST for a, b in pairwise(arrivals))
    count, silence = len(sample.events), arrivals[0]
    if bursts > 1 and count < 3 * bursts:
        return "no: events arrived as separate pieces"
    if count >= 3 and bursts > 1:
        return f"perhaps: {count} events came in {bursts} bursts"
    if count >= 3 and silence >= LONG_SILENCE:
        return f"perhaps: {count} events came at once, after {silence:.1f} s of silence"
    return "cannot tell: what was read came at once, as stored events do"


def agree(expected: Sequence[object], got: Sequence[object]) -> bool:
    """Whether the two are the same, as far as both go."""
    return all(a == b for a, b in zip(expected, got, strict=False))


def _opens_with_greeting(seen: Sequence[Event], got: Sequence[Event]) -> bool:
    """Some servers open every connection with one and the same event, id and all."""
    return len(got) > 1 and got[0] == seen[0] and got[1] != seen[1] and got[1] in seen[2:]


def _lost_unnamed(expected: Sequence[Event], again: Sample) -> bool:
    """Compare the events only as far as both connections went."""
    got = set(again.named)
    reach = max(index for index, event in enumerate(expected) if event in got)
    rest = iter(again.events)
    return not all(event in rest for event in expected[:reach])
