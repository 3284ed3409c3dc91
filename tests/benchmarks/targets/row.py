"""A line of the table, and the way that its runs are taken."""

import gc
from typing import NamedTuple

OURS = "resumable"


class Row(NamedTuple):
    work: str
    ours: str
    beside: str
    target: str = ""
    measured: str = ""
    met: bool | None = None
    """`None` for a row that has no target."""
    bars: dict[str, float] | None = None
    """For the chart: each client's CPU, in microseconds an event."""


def interleave(clients, rounds, measure):
    """Each client's results. They take turns, so that a busy moment costs them all alike."""
    results, names = {name: [] for name in clients}, list(clients)
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            gc.collect()
            results[name].append(measure(clients[name]))
    return results
