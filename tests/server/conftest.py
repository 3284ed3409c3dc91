import shutil
from contextlib import ExitStack, closing

import pytest

from resumable.server import Relay
from resumable.server.stores import MemoryStore
from tests.server.support import free_port, redis_server


@pytest.fixture(scope="session")
def private_redis(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on PATH")
    with redis_server(tmp_path_factory.mktemp("redis"), free_port()) as url:
        yield url


@pytest.fixture
def redis_client(private_redis):
    import redis

    with redis.Redis.from_url(private_redis, decode_responses=True, protocol=2) as client:
        client.flushall()
        yield client


@pytest.fixture
def redis_url(private_redis, redis_client):
    return private_redis


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/streams.db"


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def open_relay():
    """`open_relay(store, **options)` makes a relay that is closed when the test ends."""
    with ExitStack() as relays:
        yield lambda store="memory://", **options: relays.enter_context(
            closing(Relay(store, **options))
        )


@pytest.fixture
def worker(store_url, open_relay):
    """`worker(**options)` makes one more relay on the test's store, as another process would."""
    store = MemoryStore() if store_url == "memory://" else store_url
    return lambda **options: open_relay(store, **options)


@pytest.fixture
def relay(open_relay):
    return open_relay()
