import gc
import importlib
import os
from contextlib import ExitStack

import pytest

from resumable.testing import LoopbackServer, forget
from resumable.wire.messages import PROBE

PROVIDER_PREFIXES = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_API_", "OLLAMA_")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No test may reach a developer's proxy, or spend their keys."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(PROVIDER_PREFIXES):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def forget_endpoints():
    """A later test's server may get the port of an earlier one's."""
    forget()


class ScriptedServer(LoopbackServer):
    """Answers a prefill's probes itself, and keeps them out of the script and of `requests`.

    They find the turn open once the handler has answered as llama.cpp.
    """

    def __init__(self, handler, tls):
        self.probes, self._handle, self.open_turn = [], handler, False
        super().__init__(self._route, tls)

    def _route(self, exchange):
        if PROBE in exchange.request.headers:
            self.probes.append(self.requests.pop())
            extra = (1 if self.open_turn else 7) * (b"Yes" in exchange.request.body)
            return exchange.respond(200, {"usage": {"prompt_tokens": 9 + extra}})
        exchange.number -= len(self.probes)
        start = exchange.start

        def note_software(*args, **options):
            self.open_turn |= (options.get("headers") or {}).get("Server") == "llama.cpp"
            return start(*args, **options)

        exchange.start = note_software
        try:
            return self._handle(exchange)
        finally:
            del exchange.start


@pytest.fixture
def serve():
    """`server = serve(handler)` starts a LoopbackServer that lasts until the test ends."""
    with ExitStack() as servers:
        yield lambda handler, tls=None: servers.enter_context(ScriptedServer(handler, tls))


@pytest.fixture(params=["requests", "urllib3"])
def transport(request):
    module = importlib.import_module(f"resumable.transports.{request.param}")
    transport = getattr(module, f"{request.param.capitalize()}Transport")()
    yield transport
    transport.close()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs' modules are most of the heap, and the garbage collector would keep walking them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
