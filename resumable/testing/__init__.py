"""Servers and a proxy that break on purpose, for testing code that reads streams.

Example:
    with FakeModel() as model, FlakyProxy(model.url, [Cut(events=12)]) as proxy:
        client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="unused")
"""

from resumable._replies.endpoints import forget
from resumable.testing._exchange import Exchange
from resumable.testing._faults import Cut, End, Fault, Reset, Stall, random_faults
from resumable.testing._feed_server import FeedServer
from resumable.testing._file_server import FileServer
from resumable.testing._model.generation import Failure, Generation
from resumable.testing._model.server import FakeModel
from resumable.testing._proxy import FlakyProxy, Injection
from resumable.testing._retry import no_wait
from resumable.testing._server import LoopbackServer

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
    "forget",
    "no_wait",
    "random_faults",
]
