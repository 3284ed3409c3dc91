import threading
from contextlib import ExitStack

import pytest
from waitress.server import create_server

from resumable.server.gateway import Gateway
from resumable.testing import FakeModel


@pytest.fixture
def gateway():
    """`gateway(upstream_url)` serves one with waitress, and gives its URL."""
    with ExitStack() as stack:

        def start(upstream, *arguments, **options):
            app = Gateway(upstream, *arguments, **options)
            server = create_server(app, host="127.0.0.1", port=0)
            thread = threading.Thread(target=server.run)
            thread.start()

            @stack.callback
            def stop():
                app.close()
                server.task_dispatcher.shutdown()
                # waitress has no way to stop from another thread, but its loop ends with its map.
                channels = dict(server._map)
                server.trigger.pull_trigger(server._map.clear)
                thread.join()
                server.asyncore.close_all(channels)

            return f"http://127.0.0.1:{server.effective_port}"

        yield start


@pytest.fixture
def model():
    with FakeModel() as server:
        yield server
