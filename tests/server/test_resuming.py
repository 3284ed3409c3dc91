"""Which requests start a stream, which resume one, and which are refused."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from resumable.errors import UsageError
from resumable.server import Relay, Source
from tests.server.support import Reader, Tap, eventually, never, summary

RESUME = {"Resumable-Resume": "1"}


def test_last_event_id_alone_resumes_on_another_worker(worker):
    tap = Tap("a", "b")
    first = Reader(worker(), lambda: tap, name=None)
    [seen] = first.take(1)
    first.body.close()
    second = Reader(worker(), never, name=None, after=seen.id, method="GET", target="/", body=b"")
    assert summary(second.take(1)) == ["b"]
    tap.put("c", None)
    assert summary(second.rest()) == ["c", "<end>"]


def test_finished_stream_replays_from_every_position_and_then_is_204(worker):
    events = Reader(worker(), lambda: ["a", "b"]).rest()
    other = worker()
    assert Reader(other, never, headers=RESUME).rest() == events
    for index, event in enumerate(events[:-1]):
        assert Reader(other, never, after=event.id).rest() == events[index + 1 :]
    past = Reader(other, never, after=events[-1].id)
    assert (past.status, past.body) == (204, b"")
    assert "no-store" in past.headers["Cache-Control"]


def test_racing_requests_start_one_producer(worker):
    relays, calls, line = [worker(), worker()], [], threading.Barrier(8)

    def produce():
        calls.append(1)
        return Source(["a"], headers={"X-Request-Id": "7"})

    def request(n):
        line.wait()
        reader = Reader(relays[n % 2], produce)
        return reader.headers["X-Request-Id"], summary(reader.rest())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(request, range(8))) == [("7", ["a", "<end>"])] * 8
    assert len(calls) == 1


def test_error_in_making_the_producer_reaches_the_view_and_frees_the_id(worker):
    relay = worker(max_producers=1)
    with pytest.raises(ZeroDivisionError):
        Reader(relay, lambda: 1 / 0)
    assert Reader(relay, never, headers=RESUME).status == 410
    assert summary(Reader(relay, lambda: ["a"]).rest()) == ["a", "<end>"]


def test_loser_of_a_race_gets_its_turn_if_the_winner_is_refused(relay):
    with ThreadPoolExecutor(1) as pool:
        losers = []

        def refused():
            losers.append(pool.submit(Reader, relay, lambda: ["second"]))
            assert not wait(losers, 0.05).done
            raise PermissionError

        with pytest.raises(PermissionError):
            Reader(relay, refused)
        assert summary(losers[0].result().rest()) == ["second", "<end>"]


def test_slow_opening_keeps_its_lease(open_relay):
    def produce():
        time.sleep(0.7)
        return ["a"]

    relay = open_relay(lease=0.5, ttl=0.1)
    assert summary(Reader(relay, produce).rest()) == ["a", "<end>"]


@pytest.mark.parametrize("change", [{"body": b'{"model": "other"}'}, {"target": "/other"}])
def test_same_id_with_another_request_is_409(relay, change):
    [first, _] = Reader(relay, lambda: ["a"]).rest()
    assert Reader(relay, never, **change).status == 409
    assert Reader(relay, never, after=first.id, **change).status == 409


def test_unknown_stream_or_position_is_410(relay):
    name, run, _ = Reader(relay, lambda: ["a"]).rest()[0].id.split(":")
    assert Reader(relay, never, name="other", headers=RESUME).status == 410
    assert Reader(relay, None, name="other").status == 410
    assert Reader(relay, never, name="other", method="HEAD").status == 410
    assert Reader(relay, never, after=f"other:{run}:1").status == 410
    assert Reader(relay, never, after=f"{name}:{run}:3").status == 410


def test_expired_position_is_410_even_once_its_name_is_used_again(worker):
    relay = worker(ttl=0.05)
    [old] = Reader(relay, lambda: Tap("old")).take(1)
    relay.cancel("s", owner="ann")
    eventually(lambda: Reader(relay, never, after=old.id).status == 410)
    assert summary(Reader(relay, lambda: Tap("new", "newer")).take(2)) == ["new", "newer"]
    assert Reader(relay, never, after=old.id).status == 410


@pytest.mark.parametrize(
    "last", ["7", "s:1", "s:0123456789ab:01", "s:0123456789ab:-1", "s:0123456789ab:٣", "x" * 9000]
)
def test_malformed_position_is_400(relay, last):
    assert Reader(relay, never, after=last).status == 400


@pytest.mark.parametrize("name", ["", "a b", "a\nid: 9", "a\n", "é", "x" * 129])
def test_malformed_stream_id_is_400(relay, name):
    assert Reader(relay, never, name=name).status == 400
    assert Reader(relay, never, stream_id=name).status == 400
    with pytest.raises(UsageError, match="1 to 128"):
        relay.publish(name, never, owner=None)


def test_response_confirms_the_id_under_the_configured_header(open_relay):
    relay = open_relay(id_header="Idempotency-Key")
    for produce in (lambda: ["a"], never):
        reader = Reader(relay, produce, name=None, headers={"idempotency-key": "k:1"})
        assert reader.headers["Idempotency-Key"] == "k:1"
        assert summary(reader.rest()) == ["a", "<end>"]


def test_stream_named_by_the_view_cannot_be_swapped_by_a_header(relay):
    [private, _] = Reader(relay, lambda: ["private"]).rest()
    assert Reader(relay, never, stream_id="room", after=private.id).status == 410
    reader = Reader(relay, lambda: ["room"], stream_id="room")
    assert summary(reader.rest()) == ["room", "<end>"]
    assert reader.headers["Resumable-Stream-Id"] == "s"


@pytest.mark.parametrize("other", ["bob", None, "None", 7])
def test_another_owner_cannot_see_stop_or_collide_with_a_stream(relay, other):
    tap = Tap("a")
    reader = Reader(relay, lambda: tap)
    [first] = reader.take(1)
    theirs = Reader(relay, never, after=first.id, owner=other)
    unknown = Reader(relay, never, name="unknown", headers=RESUME, owner=other)
    assert (theirs.status, theirs.headers, theirs.body) == (410, unknown.headers, unknown.body)
    assert not relay.cancel("s", owner=other)
    assert summary(Reader(relay, lambda: ["own"], owner=other, body=b"x").rest())[0] == "own"
    tap.put(None)
    assert summary(reader.rest()) == ["<end>"]


@pytest.mark.parametrize("owner", [7, uuid.uuid4()], ids=["int", "uuid"])
def test_owner_is_the_same_after_a_trip_through_text(relay, owner):
    relay.publish("s", ["a"], owner=str(owner))
    assert Reader(relay, owner=owner).status == 200


@pytest.mark.parametrize("owner", [object(), "", True])
def test_owner_that_is_not_an_id_is_refused(relay, owner):
    with pytest.raises(UsageError, match="user's id"):
        Reader(relay, never, owner=owner)


def test_producer_made_in_the_view_is_refused(relay):
    with pytest.raises(UsageError, match="lambda"):
        Reader(relay, ["a"])


@pytest.mark.parametrize(
    "option",
    [{"ttl": 0}, {"ttl": float("inf")}, {"lease": float("nan")}, {"max_bytes": "1"}],
    ids=str,
)
def test_bad_option_is_named(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        Relay("memory://", **option)


@pytest.mark.parametrize("agent", ["Mozilla/5.0", "curl/8"])
def test_unnamed_get_learns_its_stream_before_any_event(open_relay, agent):
    relay, tap = open_relay(max_response_time=0.05), Tap()
    get = {"name": None, "method": "GET", "headers": {"User-Agent": agent}}
    reader = Reader(relay, lambda: tap, **get)
    [bookmark] = reader.rest()
    assert (bookmark.event, reader.raw.startswith(b"id:")) == ("", agent != "curl/8")
    tap.put("a", None)
    eventually(lambda: tap.closed)
    assert summary(Reader(relay, never, after=bookmark.id, **get).take(1)) == ["a"]
