"""Stores that earlier releases wrote. A later release must still serve them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from resumable.server import Relay, StoreError
from tests.server.support import Reader, never, summary

SAMPLES = Path(__file__).with_name("samples")


def change_sqlite(url, script):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        db.executescript(script)


@pytest.fixture
def sqlite_1(sqlite_url):
    change_sqlite(sqlite_url, (SAMPLES / "sqlite-1.sql").read_text())
    return sqlite_url


@pytest.fixture
def redis_1(redis_url, redis_client):
    for line in (SAMPLES / "redis-1.jsonl").read_text().splitlines():
        redis_client.execute_command(*json.loads(line))
    return redis_url


@pytest.mark.parametrize("sample", ["sqlite_1", "redis_1"])
def test_sample_store_is_served_and_takes_new_streams(request, open_relay, sample):
    relay = open_relay(request.getfixturevalue(sample), lease=0.2)

    def read(name, **options):
        return summary(Reader(relay, never, name=name, **options).rest())

    assert read("complete") == ["a é\n", '{"b": 1}', "c", "<end>"]
    assert read("complete", after="complete:c4bf5dc9bda8:2") == ["c", "<end>"]
    assert Reader(relay, name="complete").headers["X-Request-Id"] == "7"
    assert read("refused", owner=None) == ["a", "overloaded"]
    assert read("cancelled", owner=7) == ["a", "<cancelled>"]
    assert read("orphaned") == ["a", "<lost>"]
    assert summary(Reader(relay, lambda: ["new"]).rest()) == ["new", "<end>"]


def test_sqlite_file_of_a_later_format_is_refused(sqlite_1):
    change_sqlite(sqlite_1, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="format 2"):
        Relay(sqlite_1)


def test_stream_of_a_later_format_is_503_for_another_worker_to_serve(open_relay, sqlite_1, caplog):
    change_sqlite(sqlite_1, "UPDATE streams SET meta = json_set(meta, '$.version', 2)")
    assert Reader(open_relay(sqlite_1), never, name="complete").status == 503
    assert "format 2" in caplog.text
