from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

from resumable import UsageError
from resumable.server import Incoming, Relay, Source

GET = Incoming("GET", "/", {})


@pytest.fixture
def relay():
    with closing(Relay("memory://")) as relay:
        yield relay


@pytest.mark.parametrize("stream_id", [42, uuid4()], ids=["int", "uuid"])
def test_an_id_from_a_route_names_the_same_stream_as_its_text(relay, stream_id):
    assert relay.publish(stream_id, ["one"], owner=None)
    for name in (stream_id, str(stream_id)):
        assert b"data: one" in b"".join(relay.respond(GET, None, owner=None, stream_id=name).body)
    assert relay.reserve(str(stream_id), owner=7)
    assert relay.cancel(stream_id, owner=7)


def test_arguments_of_the_wrong_type_are_named(relay):
    with pytest.raises(UsageError, match="stream id"):
        relay.cancel(None, owner=None)
    with pytest.raises(UsageError, match="timeout"):
        relay.reserve("a", owner=None, timeout=None)
    with pytest.raises(UsageError, match="X-Count"):
        relay.respond(GET, lambda: Source([], headers={"X-Count": 1}), owner=None)


@pytest.mark.parametrize(
    "store",
    [
        *(None, Path("streams.db"), "redis://127.0.0.1:port"),
        *("redis://127.0.0.1:1?socket_timeout=x", "redis://127.0.0.1:1?sockettimeout=2"),
    ],
)
def test_a_store_that_cannot_work_is_refused_at_once(store):
    with pytest.raises(UsageError, match="URL"):
        Relay(store)
