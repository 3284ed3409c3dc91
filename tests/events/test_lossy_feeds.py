"""Servers that would lose or repeat events in silence, if they were taken at their word."""

import json
import random
from email.utils import formatdate
from itertools import islice

import pytest

import resumable
from resumable import (
    Cursor,
    ExpiredError,
    GapError,
    LimitError,
    NotResumableError,
    ProviderError,
    Until,
)
from resumable._events.feeds import wikimedia
from tests.core.support import END, cut, read, script, sent, sse, status, tidy
from tests.events.support import (
    KEYS,
    PODS,
    STOP,
    WATCH,
    breaks,
    etcd,
    listing,
    names,
    ndjson,
    ntfy,
    pod,
    queries,
)

NOMAD = resumable.Feed(
    Cursor(position="Index", query="index", inclusive=True),
    heartbeat=lambda event: event.data == "{}",
    framing="ndjson",
)


def in_two_runs(url, count, **options):
    with resumable.events(url, **options) as stream:
        first = list(islice(stream, count))
    run = read(url, resume_from=json.dumps(stream.checkpoint()), **options)
    run.events[:0], run.data[:0] = first, [event.data for event in first]
    return run


def nomad(*lines):
    return breaks({}, *({"Index": int(line[:-1]), "Key": line} for line in lines))


@pytest.mark.parametrize(
    "again, new, error",
    [
        (["9a", "9b", "9c", "20a"], ["9c", "20a"], type(None)),
        (["9b", "20a"], ["20a"], type(None)),
        (["9c", "20a"], [], ExpiredError),
        (["44a"], [], ExpiredError),
    ],
)
@pytest.mark.parametrize("rerun", [False, True])
def test_inclusive_cursor_expires_unless_the_last_event_comes_again(
    serve, again, new, error, rerun
):
    url = serve(script(nomad("7a", "8a", "9a", "9b"), nomad(), nomad(*again), STOP)).url
    run = in_two_runs(url, 4, feed=NOMAD) if rerun else read(url, feed=NOMAD)
    assert ([event.json()["Key"] for event in run.events[4:]], type(run.error)) == (new, error)
    assert error is not ExpiredError or run.stream.last_id == "9"


def test_repeat_that_was_asked_for_is_no_reason_to_give_up(play):
    run = play(*[nomad("9a", "9b")] * 6, nomad("9a", "9b", "20a"), STOP, feed=NOMAD)
    assert (len(run.data), run.error) == (3, None)


@pytest.mark.parametrize("rerun", [False, True])
@pytest.mark.parametrize("count", range(3, 8))
def test_cut_among_events_that_share_an_id_loses_none(serve, rerun, count):
    events = [(10, "a"), (10, "b"), (20, "c"), (20, "d"), (20, "e"), (35, "f"), (35, "g")]

    def answer(exchange):
        after = int(exchange.request.headers.get("Last-Event-ID", 0))
        blocks = [f"id: {time}\ndata: {name}\n\n" for time, name in events if time > after]
        script("".join(blocks[:count]), "".join(blocks) + END)(exchange)

    run = in_two_runs(serve(answer).url, count) if rerun else read(serve(answer).url)
    assert (run.data, run.error) == ([*"abcdefg"], None)


@pytest.mark.parametrize("again", ["cde", "edc", "ce", "e", "ec"])
def test_rows_that_share_a_time_may_come_again_in_another_order_or_not_at_all(play, again):
    def rows(*groups):
        return "".join(f"id: {time}\ndata: {name}\n\n" for time, names in groups for name in names)

    polls = [tidy(rows((20, again)))] * 5
    run = play(rows((10, "ab"), (20, "cd")), *polls, rows((20, again), (35, "f")) + END)
    assert (run.data, run.error, sent(run.server)[1]) == ([*"abcdef"], None, "10")


def test_response_that_is_full_of_one_id_does_not_hold_the_stream_up(play):
    def two_at_most(exchange):
        after = int(exchange.request.headers.get("Last-Event-ID", 0))
        rows = [f"id: {n // 2}\ndata: {n}\n\n" for n in range(2, 8) if n // 2 > after]
        tidy("".join([*rows, END][:2]))(exchange)

    assert play(two_at_most).data == [*"234567"]


def test_reruns_get_past_a_page_that_is_full_of_one_id(serve):
    rows = [{"at": at, "n": n} for n, at in enumerate([1, 2, 3, 3, 4, 5])]

    def page(exchange):
        later = [row for row in rows if row["at"] > int(exchange.query.get("after", 0))]
        body = "".join(f"{json.dumps(row)}\n" for row in later[:2])
        tidy(body, content_type="application/x-ndjson")(exchange)

    url, saved, got = serve(page).url, None, []
    for _ in range(3):
        run = read(url, resume_from=saved, strategy=Cursor(position="at", query="after"))
        got, saved = got + run.data, run.stream.checkpoint()
    assert list(map(json.loads, got)) == rows


def test_inclusive_stream_that_ends_without_the_repeat_has_expired(play):
    assert type(play(sse(1), END, strategy=Cursor(inclusive=True)).error) is ExpiredError


def test_jump_after_a_repeat_is_told_of_inclusive(play):
    error = play(sse(7, 8, 9), sse(9, 20), strategy=Cursor(query="index")).error
    assert type(error) is GapError and "inclusive=True" in str(error)


@pytest.mark.parametrize(
    "path, said, error",
    [
        ("/", "earliest", GapError),
        ("/.well-known/mercure?topic=a", "other", GapError),
        ("/.well-known/mercure?topic=a", "k", type(None)),
        ("/", "the newest", type(None)),
    ],
)
def test_older_mercure_hub_names_a_gap_in_the_plain_header(play, path, said, error):
    run = play(sse("k"), tidy(sse("c") + END, headers={"Last-Event-ID": said}), path=path)
    assert type(run.error) is error


def pages(objects, largest=100):
    """Lists in the order given, and answers a page of more than `largest` with too many bytes."""

    def answer(exchange):
        query = exchange.query
        if "watch" in query:
            return STOP(exchange)
        start, limit = int(query.get("continue", 0)), int(query["limit"])
        if limit > largest:
            return exchange.respond(200, " " * 50_001, content_type="application/json")
        more = str(start + limit) if start + limit < len(objects) else None
        return listing(9, *(pod(name, 1) for name in objects[start:][:limit]), more=more)(exchange)

    return answer


SHUFFLED = random.Random(1).sample([f"p{n:03}" for n in range(250)], 250)


@pytest.mark.parametrize("stop_after", [None, 1, 100, 130, 250])
def test_list_that_is_not_in_name_order_comes_whole(serve, stop_after):
    url = serve(pages(SHUFFLED)).url + PODS
    run = in_two_runs(url, stop_after) if stop_after else read(url)
    assert (sorted(names(run.events)), run.error) == (sorted(SHUFFLED), None)


def test_list_whose_order_has_changed_is_not_gone_on_with(serve):
    server = serve(lambda exchange: pages(SHUFFLED[:: -1 if exchange.number else 1])(exchange))
    run = in_two_runs(server.url + PODS, 50)
    assert (len(run.events), type(run.error)) == (50, ExpiredError)


def test_stored_position_in_a_listing_has_no_sum(serve):
    run = read(serve(pages(["a", "b", "c"])).url + PODS, resume_from="9/demo/b")
    assert (names(run.events), run.error) == (["c"], None)


@pytest.mark.parametrize("largest, count, error", [(10, 70, type(None)), (0, 0, LimitError)])
def test_page_that_is_too_large_is_asked_for_smaller(serve, monkeypatch, largest, count, error):
    monkeypatch.setattr("resumable._events.feeds.watch.MAX_EVENT_BYTES", 50_000)
    server = serve(pages(SHUFFLED[:70], largest))
    run = read(server.url + PODS)
    assert (len(set(names(run.events))), type(run.error)) == (count, error)
    assert queries(server, "limit")[:3] == ["100", "25", "6"]


def revisions(run):
    lines = [event.json()["result"] for event in run.events]
    assert not any("fragment" in line for line in lines)
    return [[int(change["kv"]["mod_revision"]) for change in line["events"]] for line in lines]


@pytest.mark.parametrize("cut_after", [1, 2, 3])
def test_fragments_of_etcd_are_delivered_in_whole_revisions(serve, cut_after):
    def answer(exchange):
        fields = exchange.request.json()["create_request"]
        parts = [[8, 9], [9], [9, 10], [10]]
        parts = [[n for n in part if n >= fields["start_revision"]] for part in parts]
        lines = [etcd(10, *part, fragment=True) for part in parts[:-1] if part] + [etcd(10, 10)]
        assert fields["fragment"]
        steps = [breaks(*lines[:cut_after]), breaks(*lines), STOP]
        steps[exchange.number](exchange)

    body = {"create_request": {"key": "YQ==", "start_revision": 8}}
    assert revisions(read(serve(answer).url + WATCH, json=body)) == [[8], [9, 9, 9], [10, 10]]


@pytest.mark.parametrize(
    "reason",
    [
        "rpc error: code = PermissionDenied desc = etcdserver: permission denied",
        "rpc error: code = Unauthenticated desc = etcdserver: invalid auth token",
    ],
)
def test_expired_token_of_etcd_gets_one_more_try_each_time(play, reason):
    refusal = breaks(etcd(9, created=True, canceled=True, cancel_reason=reason))
    greeting = breaks(etcd(7, created=True))
    keys = iter("abcdef")
    options = {"path": WATCH, "json": KEYS, "headers": lambda: {"Authorization": next(keys)}}
    run = play(greeting, refusal, greeting, refusal, refusal, **options)
    assert (type(run.error), sent(run.server, "Authorization")) == (ProviderError, [*"abcde"])


@pytest.mark.parametrize("tries, error", [(2, type(None)), (5, ExpiredError)])
def test_etcd_that_stays_behind_the_position_was_restored(play, tries, error):
    behind = [breaks(etcd(3, created=True))] * tries
    run = play(breaks(etcd(7, created=True)), *behind, STOP, path=WATCH, json=KEYS)
    assert type(run.error) is error


@pytest.mark.parametrize("old", [[], [10, 20, 30, 40, 45], [10, 45, 45, 45]])
@pytest.mark.parametrize("rerun", [False, True])
def test_latest_of_ntfy_is_one_old_message_even_after_a_cut(serve, tmp_path, old, rerun):
    cache = [ntfy("message", time, f"m{n}") for n, time in enumerate([*old, 55, 56])]

    def topic(exchange):
        if not exchange.number:
            return breaks(ntfy("open", 50))(exchange)
        if rerun and exchange.number == 1:
            return exchange.respond(403)
        if "poll" in exchange.query:
            polled = ndjson(*cache[: len(old) + bool(old)])
            return exchange.respond(200, polled, content_type="application/x-ndjson")
        if exchange.number > 3:
            return STOP(exchange)
        since = int(exchange.query["since"])
        return breaks(ntfy("open", 60), *(m for m in cache if m["time"] >= since))(exchange)

    url = f"{serve(topic).url}/demo/json?since=latest"
    for _ in range(1 + rerun):
        run = read(url, feed="ntfy", checkpoint_file=tmp_path / "position.json")
    assert ([event.json() for event in run.events], run.error) == (cache[-3:], None)


class Kafka:
    """EventStreams over a log of `(topic, time)`. Each connection is cut after `cuts` events."""

    def __init__(self, log, cuts, present=0, now=0):
        self.log, self.cuts, self.present, self.now = log, list(cuts), present, now
        self.first_kept = 0
        self.connected = False

    def __call__(self, exchange):
        if not self.cuts:
            return STOP(exchange)
        assert exchange.request.headers["Accept"] == "text/event-stream"
        since = exchange.query.get("since")
        start = {"timestamp": int(since)} if since else {"offset": -1}
        given = json.loads(exchange.request.headers.get("Last-Event-ID", "null"))
        places = given or [{"topic": topic, "partition": 0, **start} for topic in "ab"]
        offsets = {place["topic"]: self.offset(place) for place in places}
        ids = {t: {"topic": t, "partition": 0, "offset": n} for t, n in offsets.items()}
        end, self.connected = len(self.log) if self.connected else self.present, True
        blocks = []
        for n, (topic, time) in enumerate(self.log):
            if n >= (end if offsets[topic] == -1 else offsets[topic]):
                ids[topic] = {"topic": topic, "partition": 0, "timestamp": time + 1}
                meta = {"id": f"e{n}", "topic": topic, "partition": 0, "offset": n}
                data = json.dumps({"meta": meta})
                blocks.append(f"id: {json.dumps([*ids.values()])}\ndata: {data}\n\n")
        date = {"Date": formatdate(self.now, usegmt=True)}
        return cut("".join(blocks[: self.cuts.pop(0)]), headers=date)(exchange)

    def offset(self, place):
        if "offset" in place:
            return place["offset"]
        kept = list(enumerate(self.log))[self.first_kept :]
        later = (n for n, (t, time) in kept if t == place["topic"] and time >= place["timestamp"])
        return next(later, -1)


CHANGES = "/v2/stream/recentchange"


def numbers(run):
    return [int(event.json()["meta"]["id"][1:]) for event in run.events]


@pytest.mark.parametrize(
    "topics, times",
    [
        ("aaaaaaaa", [10, 20, 30, 40, 40, 40, 70, 80]),
        ("aaaaaaaa", [10, 20, 30, 40, 35, 38, 70, 80]),
        ("abababab", [10, 20, 50, 40, 30, 60, 70, 80]),
        ("aaaaaaab", [40, 10, 40, 20, 90, 15, 70, 80]),
    ],
)
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("query", ["", "?since=1"])
def test_wikimedia_gives_each_event_once_wherever_it_is_cut(serve, topics, times, scale, query):
    log = [(topic, 1000 + time * scale) for topic, time in zip(topics, times, strict=True)]
    servers = []
    url = serve(lambda exchange: servers[-1](exchange)).url + CHANGES + query
    for place in range(8):
        for rerun in (False, True)[: 1 + bool(place)]:
            servers.append(Kafka(log, [place, 2, 8, 8], now=1))
            run = in_two_runs(url, place) if rerun else read(url)
            assert (numbers(run), run.error) == (list(range(8)), None), place


@pytest.mark.parametrize("since", ["5000", "1970-01-01T00:00:05Z"])
def test_wikimedia_is_never_asked_from_before_since(play, since):
    def from_5000(exchange):
        exchange.request = exchange.request.with_query({"since": "5000"})
        kafka(exchange)

    kafka = Kafka([("a", 4900), ("b", 4950), ("a", 5000), ("a", 5100)], [1, 9], present=4, now=6)
    assert numbers(play(from_5000, path=f"{CHANGES}?since={since}")) == [2, 3]


def test_time_in_the_far_future_fills_no_memory_and_repeats_nothing(serve, monkeypatch):
    monkeypatch.setattr(wikimedia, "MOST_RECENT", 4)
    kafka = Kafka([("a", 10**15), *(("a", 5000 + n) for n in range(20))], [15, 30])
    run = in_two_runs(serve(kafka).url + CHANGES, 15)
    assert numbers(run) == list(range(21))
    assert len(run.stream.checkpoint()["state"]["partitions"]["a/0"][1]) <= 4


def test_wikimedia_that_has_dropped_the_last_event_has_expired(serve):
    kafka = Kafka([("a", 1000), ("a", 2000), ("a", 9000)], [1, 9], now=30 * 86400)
    kafka.first_kept = 2
    run = read(serve(kafka).url + CHANGES)
    assert (numbers(run), type(run.error)) == ([0], ExpiredError)


RUNS = "/prefix/threads/t/runs"
TASK = {"assistant_id": "agent", "stream_resumable": True}
AT_RUN = {
    "headers": {"Location": "/threads/t/runs/r/stream", "Content-Location": "/threads/t/runs/r"}
}


def langgraph(first, statuses, kept=range(1, 6)):
    """A run with five events. `first` answers the POST, and a replay has those that are `kept`."""
    statuses = list(statuses)

    def answer(exchange):
        if exchange.request.method == "POST":
            assert not exchange.number
            return first(exchange)
        if exchange.path == f"{RUNS}/r":
            said = statuses.pop(0)
            body = {"kwargs": "x" * 70_000, "status": said}
            return exchange.respond(said if isinstance(said, int) else 200, body)
        assert exchange.path == f"{RUNS}/r/stream"
        after = int(exchange.request.headers["Last-Event-ID"])
        return tidy(sse(*(n for n in kept if n > after)), **AT_RUN)(exchange)

    return answer


@pytest.mark.parametrize("count", [0, 1, 3, 5])
@pytest.mark.parametrize("ending", [cut, tidy])
@pytest.mark.parametrize(
    "statuses", [["success"], ["running", 503, "success"], ["error"], ["pending", "interrupted"]]
)
def test_langgraph_run_is_whole_and_ends_as_its_status_says(play, count, ending, statuses):
    first = ending(sse(*range(1, count + 1)), **AT_RUN)
    run = play(langgraph(first, statuses), path=f"{RUNS}/stream", json=TASK)
    succeeded = statuses[-1] == "success"
    assert (run.data, run.stream.finished) == ([*"12345"], succeeded)
    assert succeeded or (type(run.error) is ProviderError and statuses[-1] in str(run.error))


@pytest.mark.parametrize("until", [None, Until.EOF])
def test_langgraph_run_that_meets_no_fault_has_no_recovery_and_stays_finished(serve, until):
    server = serve(langgraph(tidy(sse(1, 2, 3, 4, 5), **AT_RUN), ["success"]))
    run = read(f"{server.url}{RUNS}/stream", json=TASK, until=until)
    assert (len(run.data), run.stream.recoveries, len(server.requests)) == (5, [], 3)
    again = read(f"{server.url}{RUNS}/stream", json=TASK, resume_from=run.stream.checkpoint())
    assert (again.stream.finished, len(server.requests)) == (True, 3)


def test_event_that_langgraph_sends_twice_in_one_response_is_yielded_once(play):
    server = langgraph(cut(sse(1), **AT_RUN), ["success"], kept=[1, 2, 2, 3, 4, 3, 4, 5])
    run = play(server, path=f"{RUNS}/stream", json=TASK)
    assert (run.data, run.stream.finished) == ([*"12345"], True)


@pytest.mark.parametrize(
    "first, kept",
    [(tidy, [1, 2, 3, 3, 3, 4]), (cut, [1, 2, 2, 3, 3, 3, 4])],
    ids=["live", "joined"],
)
def test_equal_events_of_one_millisecond_all_come_from_langgraph(play, first, kept):
    sent = sse(*kept) if first is tidy else sse(1)
    server = langgraph(first(sent, **AT_RUN), ["success"], kept)
    assert play(server, path=f"{RUNS}/stream", json=TASK).data == [*"123334"]


@pytest.mark.parametrize("kept, error", [(range(1, 6), type(None)), ([], ExpiredError)])
def test_langgraph_run_goes_on_from_a_checkpoint_while_it_is_kept(serve, kept, error):
    server = serve(langgraph(cut(sse(1, 2, 3), **AT_RUN), ["success"], kept))
    run = in_two_runs(f"{server.url}{RUNS}/stream", 2, json=TASK)
    assert (len(run.events), type(run.error)) == (5 if kept else 2, error)


@pytest.mark.parametrize("path", [f"{RUNS}/stream", "/runs/stream"])
def test_error_event_of_langgraph_is_yielded_and_then_raised(play, path):
    failure = 'event: error\ndata: {"error": "ValueError", "message": "No such city."}\n\n'
    run = play(tidy(sse(1) + failure, **AT_RUN), path=path, json=TASK)
    assert (len(run.data), type(run.error), run.requests) == (2, ProviderError, 1)
    assert "No such city." in str(run.error)


@pytest.mark.parametrize(
    "first, statuses, error",
    [
        (tidy("data: 1\n\n", **AT_RUN), [503, "success"], type(None)),
        (tidy("data: 1\n\n", **AT_RUN), ["running"], NotResumableError),
        (cut("data: 1\n\n", **AT_RUN), [], NotResumableError),
        (cut("", **AT_RUN), [], NotResumableError),
        (status(502), [], NotResumableError),
    ],
)
def test_langgraph_run_that_is_not_resumable_is_never_joined(play, first, statuses, error):
    run = play(langgraph(first, statuses), path=f"{RUNS}/stream", json={"assistant_id": "agent"})
    assert type(run.error) is error and not any(sent(run.server))
