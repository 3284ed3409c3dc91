"""Asking for the whole stream again, and skipping what was delivered once it is verified."""

from __future__ import annotations

from dataclasses import dataclass

from resumable.dialects.base import Traits
from resumable.errors import UsageError
from resumable.strategies import seams
from resumable.strategies.base import (
    Cut,
    Draft,
    NoResume,
    Regeneration,
    State,
    Strategy,
    StreamSpec,
)
from resumable.wire.messages import Request


@dataclass(frozen=True)
class Restart(Strategy):
    """Send the request again, and hang up if the answer differs from what was delivered.

    It is your consent to run the request twice. A model repeats itself only at temperature 0 or
    with a seed, and any difference is a `DivergedError`.

    Example:
        resumable.events(url, json=query, strategy=resumable.Restart())
    """

    def start(self, source: StreamSpec) -> State:
        if source.traits:
            return NoResume()
        if source.last_id is not None:
            raise UsageError("Restart() starts from the beginning, so it cannot resume from an id.")
        return _RestartState(source.request)

    def can_regenerate(self, traits: Traits) -> bool:
        return True

    def regenerate(self, draft: Draft) -> Regeneration:
        return Regeneration("Restart", draft.request, seams.exact)


class _RestartState(State):
    deduplicate = "by_content"

    def __init__(self, request: Request) -> None:
        self._request = request

    def next_request(self, cut: Cut) -> Request:
        return self._request
