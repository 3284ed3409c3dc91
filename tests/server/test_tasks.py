"""Streams that a task publishes, and what its retries do."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import resumable
from resumable.server import StoreError, _leases
from resumable.server._leases import end_stream
from resumable.server._records import Meta, Record, new_ref, stream_key
from resumable.server.stores import MemoryStore, Write, open_store
from tests.server.support import Reader, Tap, UnreliableStore, eventually, never, summary

KEY = stream_key("ann", "s")


def fail_after(relay, items):
    def produce():
        yield from items
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        relay.publish("s", produce, owner="ann")


def test_readers_wait_for_a_reserved_stream_and_one_task_publishes_it(worker):
    web, tasks = worker(), [worker(), worker()]
    assert web.reserve("s", owner="ann")
    assert not web.reserve("s", owner="ann")
    reader = Reader(web, never)
    with ThreadPoolExecutor(2) as pool:
        ran = pool.map(lambda task: task.publish("s", lambda: ["a", "b"], owner="ann"), tasks)
        assert summary(reader.rest()) == ["a", "b", "<end>"]
    assert sorted(ran) == [False, True]


def test_reserved_stream_that_no_task_takes_is_lost(open_relay):
    relay = open_relay(lease=0.2)
    relay.reserve("s", owner="ann", timeout=0.05)
    assert summary(Reader(relay).rest()) == ["<lost>"]
    assert relay.publish("s", ["late"], owner="ann")
    assert summary(Reader(relay).rest()) == ["late", "<end>"]


def test_stream_cancelled_in_the_queue_never_runs(relay):
    relay.reserve("s", owner="ann")
    assert relay.cancel("s", owner="ann")
    assert not relay.publish("s", never, owner="ann")


def test_publish_raises_what_its_producer_raised(relay):
    with pytest.raises(ZeroDivisionError):
        relay.publish("s", (str(1 / n) for n in (1, 0)), owner="ann")
    assert summary(Reader(relay).rest()) == ["1.0", "<failed>"]


def test_publish_raises_if_its_stream_could_not_be_stored(open_relay):
    store = UnreliableStore()
    store.down = True
    with pytest.raises(StoreError, match="lost"):
        open_relay(store, lease=0.05).publish("s", ["a"], owner="ann")


def test_publish_is_true_if_only_the_answer_to_its_last_write_was_lost(open_relay):
    store = UnreliableStore()
    store.loses_answers = True
    assert open_relay(store, max_unread_time=0.4).publish("s", ["a"], owner="ann")


@pytest.mark.parametrize(
    ("options", "code"),
    [({}, "cancelled"), ({"max_bytes": 40}, "overflow"), ({"max_unread_time": 0.05}, "abandoned")],
)
def test_publish_that_is_stopped_is_false_and_is_not_run_again(open_relay, options, code):
    relay = open_relay(**options)

    def produce():
        if code == "cancelled":
            relay.cancel("s", owner="ann")
        return Tap() if code == "abandoned" else ["a", "b"]

    assert not relay.publish("s", produce, owner="ann")
    assert not relay.publish("s", never, owner="ann")
    assert summary(Reader(relay).rest())[-1] == f"<{code}>"


def test_publish_raises_if_its_lease_ran_out_and_a_retry_repairs_it(open_relay):
    relay = open_relay(store := MemoryStore())

    def paused():
        yield "a"
        state = eventually(lambda: (now := store.lookup([KEY])[KEY]).length and now)
        end_stream(store, state.ref, "lost", 60)
        yield "b"

    with pytest.raises(StoreError, match="lost"):
        relay.publish("s", paused, owner="ann")
    assert relay.publish("s", ["a", "b"], owner="ann")
    assert summary(Reader(relay).rest()) == ["a", "b", "<end>"]


@pytest.mark.parametrize("stored", [0, 3, 300])
def test_retry_skips_what_is_stored_and_readers_resume_with_the_ids_they_have(worker, stored):
    items, relay = [f"{n} é \ud83d" for n in range(310)], worker()
    fail_after(worker(), items[:stored])
    *before, failure = Reader(relay).rest()
    assert summary([failure]) == ["<failed>"]
    fail_after(worker(), items[: stored + 1])
    assert worker().publish("s", items, owner="ann")
    assert not worker().publish("s", never, owner="ann")
    whole = Reader(relay).rest()
    assert before + Reader(relay, after=failure.id).rest() == whole
    assert [event.data.split()[0] for event in whole] == [*map(str, range(310)), "done"]


@pytest.mark.parametrize("other", [["a", "x", "c"], ["a"], [resumable.Event("a", "named"), "b"]])
def test_retry_with_other_output_raises_and_adds_nothing(relay, other):
    fail_after(relay, ["a", "b"])
    with pytest.raises(resumable.DivergedError, match="run again"):
        relay.publish("s", other, owner="ann")
    assert summary(Reader(relay).rest()) == ["a", "b", "<diverged>"]
    assert relay.publish("s", ["a", "b", "c"], owner="ann")


def test_one_of_racing_retries_runs(worker):
    fail_after(worker(), ["a"])
    runs = []

    def retry(relay):
        return relay.publish("s", lambda: runs.append(1) or ["a", "b"], owner="ann")

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(retry, [worker() for _ in range(4)]))
    assert (results.count(True), runs) == (1, [1])


def test_cancel_between_two_tries_stops_the_second(relay):
    fail_after(relay, ["a"])
    assert not relay.cancel("s", owner="ann")
    assert not relay.publish("s", never, owner="ann")


def test_stream_that_a_view_started_is_not_taken_over(relay):
    Reader(relay, lambda: (str(1 / n) for n in (1, 0))).rest()
    assert not relay.publish("s", never, owner="ann")


def test_redelivery_runs_nothing_while_the_lease_is_renewed(worker):
    tap, first = Tap("a"), worker(lease=0.8)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(first.publish, "s", tap, owner="ann")
        eventually(lambda: _leases.producing).clear()  # As if it were in another process.
        try:
            assert not worker(lease=0.8).publish("s", never, owner="ann")
        finally:
            tap.put(None)
    assert running.result()


def test_redelivery_waits_out_a_dead_workers_lease_and_readers_see_no_failure(
    open_relay, sqlite_url
):
    store, ref = open_store(sqlite_url), new_ref(KEY)
    store.create(ref, Meta("open", 0.4, None, {}, "holder", ref.run).dump(), 60)
    store.append([Write(ref, 0, [Record("message", "a").dump()], False, 60)])
    web = open_relay(store, lease=0.4)
    reader = Reader(web)
    [first] = reader.take(1)
    assert open_relay(sqlite_url, lease=0.4).publish("s", ["a", "b"], owner="ann")
    assert not store.append([Write(ref, 1, [Record("message", "late").dump()], False, 60)])
    assert reader.rest() == []
    assert summary(Reader(web, after=first.id).rest()) == ["b", "<end>"]
