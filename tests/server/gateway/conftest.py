import threading
from contextlib import ExitStack

import pytest

from resumable.server.gateway import Gateway
from resumable.server.gateway._server import GatewayServer
from resumable.testing import FakeModel


@pytest.fixture
def gateway():
    """`gateway(upstream_url)` serves one as the command does, and gives its URL."""
    with ExitStack() as stack:

        def start(upstream, *arguments, max_connections=100, **options):
            app = Gateway(upstream, *arguments, **options)
            server = stack.enter_context(GatewayServer(app, "127.0.0.1", 0, max_connections))
            threading.Thread(target=server.serve_forever, args=(0.005,)).start()
            stack.callback(server.shutdown)
            stack.callback(app.close)
            return f"http://127.0.0.1:{server.server_address[1]}"

        yield start


@pytest.fixture
def model():
    with FakeModel() as server:
        yield server
