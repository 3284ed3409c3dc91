"""What can happen to a response, and where."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from resumable.errors import UsageError


@dataclass(frozen=True, kw_only=True, repr=False)
class Fault:
    """The base of `Cut`, `Reset`, `End` and `Stall`, which says where a response breaks.

    Give exactly one of the three places. A response that ends before that place passes whole.

    Args:
        bytes: After this many bytes on the wire, the head and chunk framing included.
        body_bytes: After the head and this many bytes of the body.
        events: After the head and this many SSE events that have data, or lines of any other body.

    Raises:
        UsageError: If there is not exactly one place, or it is negative.

    Example:
        FlakyProxy(url, [Cut(events=3), Stall(body_bytes=100, seconds=1)])
    """

    bytes: int | None = None
    body_bytes: int | None = None
    events: int | None = None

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
    """Close the connection (FIN) without ending the body. `Fault` has the arguments."""


class Reset(Fault):
    """Abort the connection (RST). As on a real network, bytes still on their way may be lost."""


class End(Fault):
    """End the body as if it were whole: with a last chunk if it is chunked, or else by closing."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Stall(Fault):
    """Go silent until the client leaves, or for `seconds` and then cut. `Fault` has the places."""

    seconds: float | None = None


def random_faults(
    seed: int,
    *,
    kinds: Sequence[type[Fault]] = (Cut, Reset, End, Stall),
    max_bytes: int = 2000,
    max_events: int = 10,
) -> Iterator[Fault]:
    """An endless script that depends only on its arguments.

    Its stalls turn into cuts after 20 ms, so that a client with long timeouts gets through it.

    Args:
        seed: The same seed gives the same faults.
        kinds: The kinds of fault to choose from.
        max_bytes: The furthest place of a fault that is placed in bytes.
        max_events: The furthest place of a fault that is placed in events.

    Example:
        FlakyProxy(url, random_faults(7, kinds=[Cut, End]), max_faults=20)
    """
    dice = random.Random(seed)
    places = [("bytes", max_bytes), ("body_bytes", max_bytes), ("events", max_events)]
    while True:
        kind, (unit, most) = dice.choice(kinds), dice.choice(places)
        place = {unit: dice.randint(0, most)}
        yield Stall(seconds=0.02, **place) if kind is Stall else kind(**place)
