"""Servers and a proxy that break on purpose, for testing code that reads streams."""

from resumable.testing.exchange import Exchange
from resumable.testing.faults import Cut, End, Fault, Reset, Stall, random_faults
from resumable.testing.feed_server import FeedServer
from resumable.testing.file_server import FileServer
from resumable.testing.model.generation import Failure, Generation
from resumable.testing.model.server import FakeModel
from resumable.testing.proxy import FlakyProxy, Injection
from resumable.testing.retry import no_wait
from resumable.testing.server import LoopbackServer

__all__ = [
    "Cut",
    "End",
    "Exchange",
    "Failure",
    "FakeModel",
    "Fault",
    "FeedServer",
    "FileServer",
    "FlakyProxy",
    "Generation",
    "Injection",
    "LoopbackServer",
    "Reset",
    "Stall",
    "no_wait",
    "random_faults",
]
