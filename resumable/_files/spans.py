"""Sets of a file's offsets, as lists of ranges that are in order and do not touch."""

from __future__ import annotations


def with_span(spans: list[range], new: range) -> list[range]:
    """The set with this range in it."""
    before = [span for span in spans if span.stop < new.start]
    after = [span for span in spans if span.start > new.stop]
    touched = [new, *spans[len(before) : len(spans) - len(after)]]
    merged = range(min(span.start for span in touched), max(span.stop for span in touched))
    return [*before, merged, *after]


def gaps(spans: list[range], start: int, stop: int) -> list[range]:
    """The offsets from `start` to `stop` that are not in the set."""
    starts = [start, *(max(span.stop, start) for span in spans)]
    stops = [*(min(span.start, stop) for span in spans), stop]
    return [gap for gap in map(range, starts, stops) if gap]
