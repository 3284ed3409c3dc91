import json
from contextlib import ExitStack

import pytest

from tests.dialects.support import rig_up


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield lambda *args, **behaviour: stack.enter_context(rig_up(*args, **behaviour))


@pytest.fixture
def scripted(serve):
    """A server that answers each request with the next list of events, and then hangs up."""

    def start(*responses, headers=None, tidy=False):
        def handler(exchange):
            exchange.start(headers=headers)
            for event in responses[min(exchange.number, len(responses) - 1)]:
                exchange.send(event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n")
            exchange.end() if tidy else exchange.cut()

        return serve(handler)

    return start
