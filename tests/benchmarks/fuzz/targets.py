"""Every target, by name. Each takes `Dice`, and raises if it has found a fault."""

from contextlib import nullcontext

from tests.benchmarks.fuzz import headers, replies, saved, streams

_PLAIN = (
    *(streams.decoders, streams.reconnects, replies.answers, replies.requests),
    *(saved.event_checkpoints, saved.reply_checkpoints, saved.partial_downloads, headers.headers),
)
NAMES = (*(target.__name__ for target in _PLAIN), "sockets")


def opened(name):
    """A context manager that gives the target."""
    return headers.over_sockets() if name == "sockets" else nullcontext(_PLAIN[NAMES.index(name)])
