import gc
import importlib
import os
from contextlib import ExitStack

import pytest

from resumable.testing import LoopbackServer

PROVIDER_PREFIXES = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_API_", "OLLAMA_")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No test may reach a developer's proxy, or spend their keys."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(PROVIDER_PREFIXES):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """`server = serve(handler)` starts a LoopbackServer that lasts until the test ends."""
    with ExitStack() as servers:
        yield lambda handler, tls=None: servers.enter_context(LoopbackServer(handler, tls))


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
