"""Counts of output tokens: where each provider has them, and an estimate where it gave none."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from resumable.dialects._json import Json, with_data
from resumable.wire.event import Event

_OUTPUT = (
    *("completion_tokens", "output_tokens", "total_output_tokens", "eval_count"),
    *("candidatesTokenCount", "outputTokens", "outputTokenCount"),
)
_TOTAL = ("total_tokens", "totalTokenCount", "totalTokens")
_INPUT = re.compile("prompt|input")
_ON_THE_WAY = (
    *("usage", "usageMetadata", "amazon-bedrock-invocationMetrics", "tokens", "billed_units"),
    *("response", "interaction", "delta", "metadata", "x_groq"),
)
"""The keys that lead from an event's data to its counts."""
_BYTES_PER_TOKEN = 4


def estimate(pieces: int, size: int) -> int:
    """The tokens in text that came in so many pieces, of `size` bytes together.

    Most servers send a token a piece. Some send a letter, and some a phrase.
    """
    return pieces if 2 * pieces <= size <= 7 * pieces else math.ceil(size / _BYTES_PER_TOKEN)


def size_of(text: str) -> int:
    """Its bytes, which go with its tokens better than its characters do."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def output_in(usage: Json | None) -> int:
    """The output tokens that these counts report."""
    return max((counts[key] for counts, key in _outputs(usage)), default=0)


def all_zero(usage: Any) -> bool:
    """Whether there are counts, and they show that no model has read or written anything."""
    if isinstance(usage, dict):
        found = [value for value in usage.values() if isinstance(value, dict | int | float)]
        return bool(found) and all(not value or all_zero(value) for value in found)
    return False


def counts_input(usage: Any) -> bool:
    """Whether these counts have the prompt's, which no estimate of ours has."""
    return isinstance(usage, dict) and any(
        _INPUT.search(key) or counts_input(value) for key, value in usage.items()
    )


def add(one: Any, other: Any) -> Any:
    """Add up two usage objects, number by number."""
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: add(one.get(key), other.get(key)) for key in one | other}
    if type(one) in (int, float) and type(other) in (int, float):
        return one + other
    return one if other is None else other


def with_output(usage: Json | None, paths: tuple[tuple[str, ...], ...], tokens: int) -> Json | None:
    """The counts, with so many more tokens at each of these paths."""
    for path in paths:
        more: Any = tokens
        for key in reversed(path):
            more = {key: more}
        usage = add(usage, more)
    return usage


def recounted(event: Event, tokens: int) -> Event:
    """The event, with so many more output tokens if it counts those."""
    if "oken" not in event.data and "eval_count" not in event.data:
        return event
    found = list(_outputs(data := event.json()))
    for counts, key in found:
        for name in (key, *_TOTAL):
            if type(counts.get(name)) is int:
                counts[name] += tokens
    return with_data(event, data) if found else event


def _outputs(data: Any) -> Iterator[tuple[Json, str]]:
    if isinstance(data, dict):
        if key := next((key for key in _OUTPUT if type(data.get(key)) is int), None):
            yield data, key
        for key in _ON_THE_WAY:
            yield from _outputs(data.get(key))
