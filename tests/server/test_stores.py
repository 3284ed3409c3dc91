import os
import sqlite3
import stat
import sys
from contextlib import closing
from urllib.parse import urlencode

import pytest
import redis
import redis.asyncio

from resumable.errors import UsageError
from resumable.server import Relay, StoreError
from resumable.server.stores import MemoryStore, open_store
from resumable.testing.store_contract import StoreContract
from tests.platforms import needs_fork, needs_modes
from tests.server.support import Reader, Tap, eventually, free_port, never, summary


class TestStore(StoreContract):
    @pytest.fixture
    def store(self, store_url):
        with closing(open_store(store_url)) as store:
            yield store


@pytest.mark.parametrize("url", ["postgres://u:hunter2@host", "sqlite://x.db", "streams.db"])
def test_unknown_url_is_refused_without_being_quoted(url):
    with pytest.raises(UsageError, match="memory://") as caught:
        Relay(url)
    assert "hunter2" not in str(caught.value)


def test_missing_redis_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(UsageError, match=r"\.\[redis\]"):
        Relay("redis://127.0.0.1")


def test_unreachable_store_is_503_and_starts_nothing(open_relay, caplog):
    reader = Reader(open_relay(f"redis://:hunter2@127.0.0.1:{free_port()}"), never)
    assert (reader.status, reader.headers["Retry-After"]) == (503, "1")
    assert "Redis" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("exists", [False, True])
@needs_modes
def test_sqlite_files_are_for_their_owner_only(open_relay, sqlite_url, tmp_path, exists):
    if exists:
        (tmp_path / "streams.db").touch(0o644)
    Reader(open_relay(sqlite_url), lambda: ["a"]).rest()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert "streams.db-wal" in modes
    assert set(modes.values()) == {0o600}


def test_another_programs_database_is_left_alone(sqlite_url, tmp_path):
    path = tmp_path / "streams.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE users (name)")
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StoreError, match="another program's"):
        Relay(sqlite_url)
    assert (path.read_bytes(), path.stat().st_mode) == before


def test_sqlite_path_that_cannot_be_a_store_is_a_clear_error(tmp_path):
    (tmp_path / "notes").write_text("not a database, though long enough to have a header" * 9)
    for path in ("missing/streams.db", "notes"):
        with pytest.raises(StoreError, match=path.replace("/", ".+")):
            Relay(f"sqlite:///{tmp_path}/{path}")
    with pytest.raises(UsageError, match="memory://"):
        Relay("sqlite:///:memory:")


def test_expired_text_leaves_the_sqlite_files_with_no_further_request(
    open_relay, sqlite_url, tmp_path
):
    relay = open_relay(sqlite_url, ttl=0.1, max_unread_time=0.2)
    assert summary(Reader(relay, lambda: ["a secret"]).rest()) == ["a secret", "<end>"]
    eventually(lambda: not any(b"a secret" in path.read_bytes() for path in tmp_path.iterdir()))


def test_expired_stream_leaves_memory_with_no_further_request(open_relay):
    store = MemoryStore()
    assert Reader(open_relay(store, ttl=0.1, max_unread_time=0.2), lambda: ["a"]).rest()
    eventually(lambda: not store._logs)


def test_every_redis_key_expires(open_relay, redis_url, redis_client):
    Reader(open_relay(redis_url), lambda: Tap("a")).take(1)
    assert len(redis_client.keys()) >= 2
    assert all(0 < redis_client.ttl(key) <= 920 for key in redis_client.keys())  # noqa: SIM118


def log_key(redis_client):
    return next(key for key in redis_client.scan_iter(_type="stream") if "wake" not in key)


def test_trimmed_position_is_410_and_a_kept_one_resumes(open_relay, redis_url, redis_client):
    relay = open_relay(redis_url)
    events = Reader(relay, lambda: list("abcde")).rest()
    redis_client.xtrim(log_key(redis_client), 3, approximate=False)
    assert Reader(relay, never).status == 410
    assert Reader(relay, never, after=events[1].id).status == 410
    assert summary(Reader(relay, never, after=events[2].id).rest()) == ["d", "e", "<end>"]


def test_trimming_under_a_reader_ends_its_response_at_the_gap(open_relay, redis_url, redis_client):
    relay = open_relay(redis_url)
    relay.publish("s", map(str, range(600)), owner="ann")
    reader = Reader(relay)
    redis_client.xtrim(log_key(redis_client), 100, approximate=False)
    events = reader.rest()
    assert summary(events) == [str(n) for n in range(256)]
    assert Reader(relay, after=events[-1].id).status == 410


def test_flushed_store_ends_readers_and_producers(open_relay, redis_url, redis_client):
    relay, tap = open_relay(redis_url, max_unread_time=0.4), Tap("a")
    reader = Reader(relay, lambda: tap)
    [first] = reader.take(1)
    redis_client.flushall()
    assert reader.rest() == []
    assert Reader(relay, never, after=first.id).status == 410
    eventually(lambda: tap.closed)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)
@needs_fork
def test_relay_in_use_works_on_both_sides_of_a_fork(open_relay, store_url):
    relay, tap = open_relay(store_url), Tap("a")
    reader = Reader(relay, lambda: tap)
    reader.take(1)
    if not (child := os.fork()):
        try:
            relay.publish("child", summary(Reader(relay).take(1)), owner="ann")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    tap.put("b", None)
    assert summary(reader.rest()) == ["b", "<end>"]
    assert summary(Reader(relay, name="child").rest()) == ["a", "<end>"]


@pytest.mark.parametrize("protocol", [2, 3, None])
@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("given", ["client", "url"])
def test_redis_is_read_under_any_protocol(redis_url, protocol, decode, given):
    options = {"protocol": protocol, "decode_responses": decode, "socket_timeout": 0.4}
    options = {name: value for name, value in options.items() if value}
    with redis.Redis.from_url(redis_url, **options) as client:
        store, tap = client if given == "client" else f"{redis_url}?{urlencode(options)}", Tap("é")
        with closing(Relay(store)) as one, closing(Relay(store)) as other:
            Reader(one, lambda: tap)
            reader = Reader(other)
            assert summary(reader.take(1)) == ["é"]
            tap.put("b", "c", None)
            assert summary(reader.rest()) == ["b", "c", "<end>"]


def test_redis_client_that_cannot_serve_is_refused():
    with pytest.raises(UsageError, match="asyncio"):
        Relay(redis.asyncio.Redis(host="127.0.0.1"))
    with pytest.raises(UsageError, match="UTF-8"):
        Relay(redis.Redis(host="127.0.0.1", encoding="latin-1"))


def test_store_that_lacks_a_method_is_told_which():
    methods = {name: value for name, value in vars(MemoryStore).items() if name[0] != "_"}
    del methods["reopen"]
    with pytest.raises(UsageError, match="reopen"):
        Relay(type("Incomplete", (), methods)())


@pytest.mark.parametrize("forgotten", [3, 200])
def test_writes_that_a_failover_undid_are_made_again_or_the_stream_is_lost(open_relay, forgotten):
    store, texts = MemoryStore(), [str(n) for n in range(300)]
    relay, tap = open_relay(store, lease=0.2), Tap(*texts[:-1])
    reader = Reader(relay, lambda: tap)
    reader.take(299)
    tap.put(texts[-1])
    reader.take(1)
    [log] = store._logs.values()
    del log.entries[-forgotten:]
    tap.put(None)
    assert summary(reader.rest()) == (["<end>"] if forgotten == 3 else [])
    whole = [*texts, "<end>"] if forgotten == 3 else [*texts[:100], "<lost>"]
    assert summary(Reader(relay).rest()) == whole
