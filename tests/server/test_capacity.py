"""What a relay does when it runs short of slots, memory or threads."""

import math
import subprocess
import sys
import threading

import pytest

from resumable.server import StoreError
from resumable.server.stores import MemoryStore
from tests.server.support import Reader, Tap, eventually, never, summary


def test_unread_stream_gives_its_slot_to_a_caller_and_one_that_is_read_does_not(worker):
    relay, taps = worker(max_producers=2, lease=0.4), [Tap("a"), Tap("b")]
    Reader(relay, lambda: taps[0], name="read")
    elsewhere = Reader(worker(lease=0.4), name="read")
    elsewhere.take(1)
    Reader(relay, lambda: taps[1], name="left").body.close()
    assert summary(Reader(relay, lambda: ["c"]).rest()) == ["c", "<end>"]
    assert summary(Reader(relay, name="left").rest()) == ["b", "<abandoned>"]
    eventually(lambda: taps[1].closed)
    assert not taps[0].closed


def test_stream_that_is_meant_to_run_unread_keeps_its_slot(open_relay):
    relay = open_relay(max_producers=1, lease=0.2, max_unread_time=math.inf)
    Reader(relay, Tap, name="first").body.close()
    assert Reader(relay, never).status == 503


def test_closing_relay_refuses_new_streams_and_still_serves_running_ones(relay):
    tap, names = Tap("a"), map(str, range(10**6))
    Reader(relay, lambda: tap)
    closing = threading.Thread(target=relay.close, args=(20,))
    closing.start()
    eventually(lambda: Reader(relay, list, name=next(names)).status == 503)
    reader = Reader(relay, never)
    reader.take(1)
    tap.put("b", None)
    assert summary(reader.rest()) == ["b", "<end>"]
    closing.join()


FILL_A_STORE = """
import tracemalloc
from resumable.server import Relay
from resumable.server.stores import MemoryStore

relay = Relay(MemoryStore(max_bytes=500_000))
tracemalloc.start()
for name in range(20):
    assert relay.publish(name, ["\\xe9\\U0001f600" * 300] * 50, owner="ann")
print(tracemalloc.get_traced_memory()[0])
relay.close()
"""


def test_memory_store_keeps_to_its_limit():
    """In a process of its own, since the count takes in all that any thread allocates."""
    assert 300_000 < int(subprocess.check_output([sys.executable, "-c", FILL_A_STORE])) < 800_000


def test_memory_store_drops_the_streams_that_ended_first(open_relay):
    relay = open_relay(MemoryStore(max_bytes=500_000))
    for name in range(20):
        assert relay.publish(name, ["é😀" * 300] * 50, owner="ann")
    statuses = [Reader(relay, name=str(name)).status for name in range(20)]
    assert statuses == [410] * 17 + [200] * 3


def test_memory_store_that_running_streams_fill_refuses_new_ones(open_relay):
    relay, tap = open_relay(MemoryStore(max_bytes=5000)), Tap("x" * 6000)
    reader = Reader(relay, lambda: tap)
    reader.take(1)
    assert Reader(relay, never, name="next").status == 503
    tap.put("y", None)
    assert summary(reader.rest()) == ["y", "<end>"]
    assert Reader(relay, list, name="next").status == 200


def refuse_threads(monkeypatch, role):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == f"resumable-{role}":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)


@pytest.mark.parametrize("role", ["producer", "writer", "follower"])
def test_no_thread_is_503_runs_nothing_and_leaves_the_id_free(open_relay, monkeypatch, role):
    relay = open_relay(max_producers=1)
    refuse_threads(monkeypatch, role)
    refused = Reader(relay, never)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    monkeypatch.undo()
    assert summary(Reader(relay, lambda: ["a"]).rest()) == ["a", "<end>"]


def test_no_thread_is_503_for_a_reader_and_a_typed_error_for_a_task(open_relay, monkeypatch):
    store = MemoryStore()
    open_relay(store).reserve("s", owner="ann")
    refuse_threads(monkeypatch, "follower")
    refuse_threads(monkeypatch, "writer")
    assert Reader(open_relay(store)).status == 503
    with pytest.raises(StoreError, match="thread"):
        open_relay(store).publish("s", never, owner="ann")


def test_wrapper_that_closes_only_the_iterator_ends_the_reading(worker):
    """`yield from` does so, as does Flask's `stream_with_context`."""
    body = Reader(worker(heartbeat=0.01), lambda: Tap("a")).body
    chunks = (lambda: (yield from body))()
    next(chunks)
    chunks.close()
    assert next(body, None) is None
