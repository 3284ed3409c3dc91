"""How producers stop, and what their readers are told."""

import threading
import time

import pytest

from tests.server.support import Reader, Tap, UnreliableStore, eventually, never, summary


@pytest.mark.parametrize("kind", [RuntimeError, SystemExit])
def test_producer_that_raises_fails_the_stream_without_showing_why(worker, caplog, kind):
    def produce():
        yield "a"
        raise kind("hunter2")

    reader = Reader(worker(), produce)
    assert summary(reader.rest()) == ["a", "<failed>"]
    assert b"hunter2" not in reader.raw
    eventually(lambda: "hunter2" in caplog.text)


def test_reconnect_past_a_failure_gets_the_failure_again(worker):
    events = Reader(worker(), lambda: (str(1 / n) for n in (1, 0))).rest()
    again = Reader(worker(), never, after=events[-1].id)
    assert again.status == 200
    assert again.rest() == events[-1:]


def test_disconnecting_does_not_stop_the_producer(relay):
    tap = Tap("a")
    reader = Reader(relay, lambda: tap)
    reader.take(1)
    reader.body.close()
    tap.put("b", None)
    assert summary(Reader(relay).rest()) == ["a", "b", "<end>"]


def test_cancel_from_another_worker_wakes_a_blocked_producer(worker):
    tap, other = Tap("a"), worker()
    reader = Reader(worker(lease=1), lambda: tap)
    reader.take(1)
    assert other.cancel("s", owner="ann")
    assert summary(reader.rest()) == ["<cancelled>"]
    eventually(lambda: tap.closed)
    assert summary(Reader(other, never).rest()) == ["a", "<cancelled>"]
    assert not other.cancel("s", owner="ann")


def test_cancelled_generator_is_closed_in_its_own_thread(relay):
    threads = []

    def produce():
        threads.append(threading.current_thread())
        try:
            while True:
                yield "a"
                time.sleep(0.005)
        finally:
            threads.append(threading.current_thread())

    Reader(relay, produce).take(1)
    relay.cancel("s", owner="ann")
    eventually(lambda: len(threads) == 2)
    assert threads[0] is threads[1]


def test_cancel_leaves_a_finished_stream_complete(relay):
    events = Reader(relay, lambda: ["a"]).rest()
    assert not relay.cancel("s", owner="ann")
    assert Reader(relay).rest() == events


def test_producer_that_nobody_reads_is_stopped(worker):
    relay, tap = worker(max_unread_time=0.1), Tap()
    Reader(relay, lambda: tap).body.close()
    eventually(lambda: tap.closed)
    assert summary(Reader(relay).rest()) == ["<abandoned>"]


def test_quiet_producer_with_a_reader_outlives_its_lease_and_ttl(open_relay):
    relay, tap = open_relay(lease=0.5, ttl=0.1, max_unread_time=0.5), Tap()
    threading.Timer(0.9, tap.put, ("a", None)).start()
    assert summary(Reader(relay, lambda: tap).rest()) == ["a", "<end>"]


def test_one_producer_too_many_is_503_while_readers_are_still_served(open_relay):
    relay, tap = open_relay(max_producers=1, lease=0.4), Tap("a")
    reader = Reader(relay, lambda: tap)
    reader.take(1)
    refused = Reader(relay, never, name="second")
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert summary(Reader(relay, never).take(1)) == ["a"]
    tap.put(None)
    eventually(lambda: Reader(relay, lambda: ["b"], name="second").status == 200)


def test_write_whose_answer_is_lost_is_not_stored_twice(open_relay):
    store = UnreliableStore()
    store.loses_answers = True
    texts = [str(n) for n in range(300)]
    relay = open_relay(store, max_unread_time=0.4)
    assert summary(Reader(relay, lambda: texts).rest()) == [*texts, "<end>"]


def test_short_outage_of_the_store_loses_nothing(open_relay, caplog):
    store = UnreliableStore()
    store.down = True
    reader = Reader(open_relay(store, lease=2), lambda: ["a", "b"])
    eventually(lambda: "Could not write" in caplog.text)
    store.down = False
    assert summary(reader.rest()) == ["a", "b", "<end>"]


def test_producer_cut_off_for_longer_than_its_lease_is_lost_for_good(open_relay):
    store, tap = UnreliableStore(), Tap("a")
    relay = open_relay(store, lease=0.3)
    reader = Reader(relay, lambda: tap)
    reader.take(1)
    store.down = True
    tap.put("b")
    assert summary(reader.rest()) == ["<lost>"]
    eventually(lambda: tap.closed)
    store.down = False
    assert summary(Reader(relay, never).rest()) == ["a", "<lost>"]


def test_close_lets_producers_finish_and_fails_the_rest(worker):
    relay, quick, slow = worker(), Tap("a", None), Tap("b")
    Reader(relay, lambda: slow, name="slow").take(1)
    Reader(relay, lambda: quick, name="quick")
    relay.close(wait=0.2)
    other = worker()
    assert summary(Reader(other, name="quick").rest()) == ["a", "<end>"]
    assert summary(Reader(other, name="slow").rest()) == ["b", "<lost>"]


def test_no_thread_is_left_once_streams_have_expired(open_relay):
    before = set(threading.enumerate())
    assert Reader(open_relay(ttl=0.05, lease=0.3), lambda: Tap("a", None)).rest()
    eventually(lambda: set(threading.enumerate()) <= before)
