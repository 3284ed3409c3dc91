"""What can happen to a response, and where."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from resumable.errors import UsageError


@dataclass(frozen=True, kw_only=True, repr=False)
class Fault:
    """A place in a response. Give exactly one of the three. A shorter response passes whole."""

    bytes: int | None = None
    """After this many bytes on the wire, the head and chunk framing included."""
    body_bytes: int | None = None
    """After the head and this many bytes of the body."""
    events: int | None = None
    """After the head and this many SSE events (blocks with data), or lines of any other body."""

    def __post_init__(self) -> None:
        places = [n for n in (self.bytes, self.body_bytes, self.events) if n is not None]
        if len(places) != 1 or places[0] < 0:
            raise UsageError(
                f"{type(self).__name__} takes one place, zero or more: "
                "bytes=, body_bytes= or events=."
            )

    def __repr__(self) -> str:
        given = (f"{name}={value}" for name, value in asdict(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"


class Cut(Fault):
    """Close the connection (FIN) without ending the body."""


class Reset(Fault):
    """Abort the connection (RST). As on a real network, bytes still on their way may be lost."""


class End(Fault):
    """End the body as if it were whole: with a last chunk if it is chunked, or else by closing."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Stall(Fault):
    """Go silent."""

    seconds: float | None = None
    """Cut after this long. By default, wait for the client to leave."""


def random_faults(
    seed: int,
    *,
    kinds: Sequence[type[Fault]] = (Cut, Reset, End, Stall),
    max_bytes: int = 2000,
    max_events: int = 10,
) -> Iterator[Fault]:
    """An endless script that depends only on its arguments.

    Its stalls turn into cuts after 20 ms, so that a client with long timeouts gets through it.
    """
    dice = random.Random(seed)
    places = [("bytes", max_bytes), ("body_bytes", max_bytes), ("events", max_events)]
    while True:
        kind, (unit, most) = dice.choice(kinds), dice.choice(places)
        place = {unit: dice.randint(0, most)}
        yield Stall(seconds=0.02, **place) if kind is Stall else kind(**place)
