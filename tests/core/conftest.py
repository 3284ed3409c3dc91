import pytest

from tests.core.support import read, script
from tests.transports.conftest import tls  # noqa: F401 (a fixture)


@pytest.fixture
def play(serve):
    """`play(*steps, **options)` reads a scripted server. The result also has the `server`."""

    def play(*steps, path="", **options):
        server = serve(script(*steps))
        run = read(server.url + path, **options)
        run.server, run.requests = server, len(server.requests)
        return run

    return play
