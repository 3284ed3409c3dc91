"""A relay's bounds in time and size."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass

from resumable.errors import UsageError


@dataclass(frozen=True)
class Limits:
    """The numeric options of `Relay`, which documents them."""

    ttl: float
    lease: float
    heartbeat: float
    max_bytes: int
    max_producers: int
    max_unread_time: float
    max_response_time: float | None
    batch_time: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name == "max_response_time" and value is None:
                continue
            if not isinstance(value, int | float) or not value > 0:
                raise UsageError(f"`{name}` must be a positive number, not {value!r}.")
            if math.isinf(value) and not name.startswith("max_"):
                raise UsageError(f"`{name}` must be finite.")

    @property
    def tick(self) -> float:
        """How often producers and readers show the store that they are there."""
        return min(0.5, self.lease / 4, self.max_unread_time / 4)

    def response_time(self, *, threaded: bool) -> float:
        """How long one response may last."""
        # gunicorn kills a single-threaded worker, and its producers, 30 s into a response.
        return self.max_response_time or (math.inf if threaded else 25.0)
