"""Change feeds, on servers that play what the real ones were seen to send."""

import json
from contextlib import closing
from email.utils import formatdate
from itertools import count, islice
from pathlib import Path

import pytest

import resumable
from resumable import ContentTypeError, Cursor, ExpiredError, Feed, ProviderError, Until, UsageError
from tests.core.support import cut, no_sleep, read, script, sent, sse, status, tidy
from tests.events.support import (
    CHANGES,
    KEYS,
    PODS,
    STOP,
    WATCH,
    Rerouted,
    breaks,
    change,
    closes,
    etcd,
    listing,
    names,
    ndjson,
    ntfy,
    pod,
    queries,
    row,
)

SAMPLES = Path(__file__).with_name("samples")
FROM_5 = f"{PODS}&resourceVersion=5"
GREETING = etcd(7, created=True)
TOO_OLD = {"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old"}}
DJANGO = {
    "heartbeat": lambda event: event.event in ("stream-open", "keep-alive"),
    "expired": lambda event: event.event == "stream-reset",
}
OPEN = "event: stream-open\ndata:\n\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "position.json"


def starts(server):
    return [request.json()["create_request"].get("start_revision") for request in server.requests]


def revisions(events):
    return [
        int(e["kv"]["mod_revision"]) for line in events for e in line.json()["result"]["events"]
    ]


def test_tidy_close_of_kubernetes_is_a_cut_and_bookmarks_move_the_position(play):
    run = play(closes(change(6), change(9, "BOOKMARK")), closes(change(10)), STOP, path=FROM_5)
    assert (names(run.events), run.error) == (["p6", "p10"], None)
    assert queries(run.server, "resourceVersion") == ["5", "9", "10"]
    assert set(queries(run.server, "allowWatchBookmarks")) == {"true"}


def test_tidy_close_of_couchdb_is_a_cut(play):
    run = play(closes(row(1), {"last_seq": "3-g1A"}), closes(row(4)), STOP, path=CHANGES)
    assert [event.json()["id"] for event in run.events] == ["d1", "d4"]
    assert queries(run.server, "since") == [None, "3-g1A", "4-g1A"]


@pytest.mark.parametrize("code", [503, 408])
def test_shutdown_of_etcd_is_a_cut_and_the_last_revision_comes_once(play, code):
    goodbye = json.dumps({"error": {"grpc_code": 14, "http_code": code, "message": "closing"}})
    first = tidy(ndjson(GREETING, etcd(8, 8, 8)) + goodbye, content_type="application/json")
    second = breaks(etcd(99, created=True), etcd(99, 8, 8, 9), etcd(4))
    run = play(first, second, STOP, path=WATCH, json=KEYS)
    assert (revisions(run.events), run.error, starts(run.server)) == ([8, 8, 9], None, [None, 8, 9])


def test_greeting_of_etcd_is_no_position_before_a_backlog(play):
    body = {"createRequest": {"key": "YQ==", "startRevision": "3"}}
    run = play(breaks(GREETING, etcd(1)), breaks(GREETING, etcd(7, 3)), STOP, path=WATCH, json=body)
    assert (revisions(run.events), starts(run.server)) == ([3], [3, 3, 3])


def test_rerun_after_a_tidy_close_asks_for_what_follows(serve, file):
    server = serve(script(closes({"n": 1}), closes({"n": 2})))
    options = {"strategy": Cursor(position="n", query="after"), "framing": "ndjson"}
    runs = [read(server.url, checkpoint_file=file, **options) for _ in range(2)]
    assert [(run.events[0].id, run.stream.finished) for run in runs] == [("1", True), ("2", True)]
    assert queries(server, "after") == [None, "1"]


@pytest.mark.parametrize(
    "steps, options",
    [
        ([sse(1), STOP], {}),
        ([tidy("data: 1\n\n")], {"until": Until.EOF}),
        ([tidy(sse(1))], {"until": Until.EOF, "json": {}}),
        ([tidy(sse(1))], {"until": Until.EOF, "json": {}, "strategy": resumable.Restart()}),
    ],
)
def test_stream_that_ended_or_cannot_be_asked_for_more_stays_finished(serve, file, steps, options):
    server = serve(script(*steps))
    runs = [read(server.url, checkpoint_file=file, **options) for _ in range(3)]
    assert [(run.data, run.stream.finished) for run in runs[1:]] == [([], True)] * 2
    assert len(server.requests) == len(steps)


@pytest.mark.parametrize(
    "path, options, greeting, then, position",
    [
        (WATCH, {"json": KEYS}, breaks(GREETING), breaks(GREETING, etcd(8, 8)), "7"),
        (
            "/demo/json",
            {"feed": "ntfy"},
            breaks(ntfy("open", 50)),
            breaks(ntfy("open", 60), ntfy("message", 55, "m1")),
            "@50-50+43200",
        ),
        ("/room", DJANGO, OPEN, OPEN + "id: room:1\ndata: 1\n\n", None),
    ],
)
def test_quiet_run_yields_no_greeting_and_its_rerun_goes_on(
    serve, file, path, options, greeting, then, position
):
    url = serve(script(greeting, status(403), then, STOP)).url + path
    quiet = read(url, checkpoint_file=file, **options)
    assert (quiet.data, quiet.stream.last_id) == ([], position)
    again = read(url, checkpoint_file=file, **options)
    assert (len(again.data), again.error) == (1, None)


@pytest.mark.parametrize("view", [iter, resumable.EventStream.batches])
@pytest.mark.parametrize(
    "path, options, lines, position",
    [
        (WATCH, {"json": KEYS}, [GREETING, etcd(8, 8)], "7"),
        ("/", {"feed": "ntfy"}, [ntfy("open", 50), ntfy("message", 51, "m1")], "@50-50+43200"),
    ],
)
def test_position_is_kept_before_a_change_that_came_with_the_greeting(
    serve, file, view, path, options, lines, position
):
    url = serve(script(breaks(*lines), STOP)).url + path
    with resumable.events(url, checkpoint_file=file, **options) as crashes:
        next(view(crashes))
    assert resumable.events(url, checkpoint_file=file, **options).last_id == position
    with resumable.events(serve(script(breaks(*lines))).url + path, **options).open() as opened:
        assert (opened.last_id, len(next(opened).json())) == (position, len(lines[1]))


@pytest.mark.parametrize("options, seconds", [({}, 1500), ({"timeout": 5}, 5)])
def test_etcd_is_given_time_to_send_its_heartbeat(serve, options, seconds):
    class Noting(resumable.Urllib3Transport):
        def send(self, request, abort):
            timeouts.append(request.timeout[1])
            return super().send(request, abort)

    url, timeouts = serve(script(breaks(GREETING), STOP)).url + WATCH, []
    with closing(Noting()) as transport:
        read(url, json=KEYS, transport=transport, **options)
    assert timeouts == [seconds] * 2


@pytest.mark.parametrize(
    "path, options, first, notice",
    [
        (FROM_5, {}, closes(change(6)), closes(TOO_OLD)),
        (
            WATCH,
            {"json": KEYS},
            breaks(GREETING, etcd(8, 8)),
            breaks(etcd(20, created=True), etcd(0, canceled=True, compact_revision="15")),
        ),
        (CHANGES, {}, closes(row(1)), status(404)),
        (
            "/demo/json",
            {"feed": "ntfy"},
            breaks(ntfy("open", 50), ntfy("message", 55, "m1"), ntfy("keepalive", 90)),
            breaks(ntfy("open", 191), ntfy("message", 180, "m3")),
        ),
        (
            "/room",
            DJANGO,
            OPEN + "id: room:1\ndata: 1\n\n",
            OPEN + "event: stream-reset\nid: room:3\ndata: {}\n\nid: room:4\ndata: 4\n\n",
        ),
    ],
)
def test_expiry_is_an_error_on_every_rerun(serve, file, path, options, first, notice):
    url = serve(script(first, notice)).url + path
    runs = [read(url, checkpoint_file=file, **options) for _ in range(3)]
    assert [len(run.data) for run in runs] == [1, 0, 0]
    assert {type(run.error) for run in runs} == {ExpiredError}
    assert len({run.stream.last_id for run in runs}) == 1


def test_message_of_ntfy_that_overtakes_the_backlog_hides_nothing_and_comes_once(serve, file):
    old, live = [ntfy("message", 10 + n, f"m{n}") for n in range(4)], ntfy("message", 50, "live")
    first = breaks(ntfy("open", 50), *old[:3], live, live)
    second = breaks(ntfy("open", 51), *old[1:], live, ntfy("keepalive", 96))
    server = serve(script(first, status(403), second, STOP))
    url = f"{server.url}/demo/json?since=all"
    runs = [read(url, feed="ntfy", checkpoint_file=file) for _ in range(2)]
    assert [e.json()["id"] for run in runs for e in run.events] == ["m0", "m1", "m2", "live", "m3"]
    assert queries(server, "since") == ["all", "11", "11", "81"]
    assert json.loads(file.read_text())["state"]["recent"] == {}


@pytest.mark.parametrize(
    "first, late",
    [
        pytest.param([10, 11, 12, 30, 13], 14, id="an old scheduled message overtakes"),
        pytest.param([10, 11, 12, 30, 50], 13, id="a new one follows that"),
        pytest.param([10, 11, 42, 43], 12, id="two that have just come due overtake"),
        pytest.param([44, 45, 46, 47], 42, id="one is due and was not sent yet"),
    ],
)
def test_scheduled_messages_of_ntfy_hide_nothing(serve, first, late):
    def topic(exchange):
        since = int(exchange.query["since"])
        times = [t for t in sorted([*first, late]) if t >= since] if exchange.number else first
        lines = ntfy("open", 50), *(ntfy("message", time, f"m{time}") for time in times)
        (breaks(*lines) if exchange.number < 2 else STOP)(exchange)

    run = read(f"{serve(topic).url}/demo/json?since=1", feed="ntfy")
    assert [event.json()["time"] for event in run.events] == [*first, late]


@pytest.mark.parametrize(
    "query, lines, then",
    [
        ("since=10m", [ntfy("open", 9000)], "8399"),
        ("since=1h0.5m&poll=1", [ntfy("message", 8000, "m1")], "5369"),
        ("since=latest", [ntfy("open", 9000)], "all"),
        ("since=latest", [ntfy("open", 9000), ntfy("message", 8990, "m1")], "8990"),
        ("since=latest&poll=1", [ntfy("message", 8000, "m1")], "8000"),
        ("since=1&poll=1", [ntfy("message", t, f"m{t}") for t in (5, 6, 7, 8990, 8995)], "6"),
    ],
)
def test_rerun_of_ntfy_asks_from_the_same_moment_however_late(serve, file, query, lines, then):
    head = {"headers": {"Date": formatdate(9000, usegmt=True)}, "content_type": "application/json"}
    server = serve(script(tidy(ndjson(*lines), **head), status(403)))
    for _ in range(2):
        read(f"{server.url}/demo/json?{query}", feed="ntfy", checkpoint_file=file)
    assert queries(server, "since")[-1] == then


@pytest.mark.parametrize("bare", ["m1", "m1@40-55+100"])
def test_ntfy_goes_on_from_a_bare_id(play, bare):
    first = breaks(ntfy("open", 60), ntfy("message", 58, "m2"))
    run = play(first, first, STOP, path="/demo/json", feed="ntfy", resume_from=bare)
    assert (len(run.data), queries(run.server, "since")) == (1, ["m1"] * 3)


@pytest.mark.parametrize("code, error", [(500, type(None)), (403, ProviderError)])
def test_other_errors_of_kubernetes_are_not_expiry(play, code, error):
    run = play(closes({"type": "ERROR", "object": {"code": code}}), STOP, path=FROM_5)
    assert (run.data, type(run.error)) == ([], error)


@pytest.mark.parametrize("start", ["", "&resourceVersion=0", "&sendInitialEvents=true"])
@pytest.mark.parametrize("stop_after", [1, 2, 3, 4])
def test_stop_in_the_first_listing_loses_and_repeats_nothing(serve, start, stop_after):
    def kubernetes(exchange):
        query = exchange.query
        if "watch" in query:
            {"99": closes(change(100)), "100": STOP}[query["resourceVersion"]](exchange)
        elif "continue" in query:
            listing(99, pod("d", 97))(exchange)
        else:
            assert not exchange.number or query["resourceVersionMatch"] == "Exact"
            listing(99, pod("a", 96), pod("b", 98), pod("c", 95), more="next")(exchange)

    url = serve(kubernetes).url + PODS + start
    with resumable.events(url) as stream:
        first, saved = list(islice(stream, stop_after)), stream.checkpoint()
    rest = read(url, resume_from=saved)
    assert (names(first + rest.events), rest.error) == (["a", "b", "c", "d", "p100"], None)
    assert first[0].json() == {
        "type": "ADDED",
        "object": {"kind": "Pod", "apiVersion": "v1", **pod("a", 96)},
    }


def test_crash_in_the_first_batch_of_a_listing_hides_no_delete(serve, file):
    listed, deleted = listing(9, pod("p1", 1)), closes(change(10, "DELETED"))
    server = serve(script(listed, listed, deleted, STOP))
    with resumable.events(server.url + PODS, checkpoint_file=file) as crashes:
        next(crashes.batches(1))
    assert names(read(server.url + PODS, checkpoint_file=file).events) == ["p1", "p10"]
    assert queries(server, "resourceVersion") == [None, "9", "9", "10"]


def test_cut_in_a_page_asks_for_that_page_again(play):
    torn = cut('{"items": [', content_type="application/json")
    pages = listing(9, pod("a", 1), more="next"), listing(9, pod("b", 2))
    run = play(torn, pages[0], torn, pages[1], STOP, path=PODS)
    assert (names(run.events), run.error) == (["a", "b"], None)
    assert queries(run.server, "continue") == [None, None, "next", "next", None]


def test_jump_in_versions_is_no_gap(play):
    run = play(breaks(*map(change, (99, 100, 101))), breaks(change(104)), STOP, path=FROM_5)
    assert (len(run.events), run.error) == (4, None)


@pytest.mark.parametrize(
    "options", [{}, {"framing": "ndjson"}, {"framing": "ndjson", "strategy": resumable.Auto()}]
)
def test_accept_gets_no_406(serve, options):
    def kubernetes(exchange):
        accepted = "application/json" in exchange.request.headers["Accept"]
        (closes(change(6)) if accepted else status(406))(exchange)

    server = serve(kubernetes)
    assert names([next(resumable.events(server.url + FROM_5, **options))]) == ["p6"]
    assert len(server.requests) == 1


def test_get_that_is_refused_our_accept_asks_once_for_anything(play):
    run = play(status(406), sse(1), status(406))
    assert (run.data, run.error.status_code) == (["1"], 406)
    assert ["*/*" in accept for accept in sent(run.server, "Accept")] == [False, True, True]


def test_greeting_is_no_progress(play):
    greetings = [breaks(ntfy("open", 50 + n, f"r{n}")) for n in range(6)]
    run = play(*greetings, STOP, path="/demo/json", feed="ntfy")
    assert run.data == []
    assert run.waits == sorted(run.waits) and run.waits[-1] > 10


@pytest.mark.parametrize("kind", ["continuous", "eventsource"])
def test_since_now_becomes_a_position_before_the_watch(serve, file, kind):
    now = status(200, '{"results":[\n\n],\n"last_seq":"4-g1A"}\n', content_type="application/json")
    data = f'data: {json.dumps(row(5))}\nid: "5-g1A"\n\nevent: heartbeat\ndata: \n\n'
    server = serve(script(now, "", data if kind == "eventsource" else breaks(row(5)), STOP))
    url = f"{server.url}/demo/_changes?feed={kind}&since=now"
    with resumable.events(url, checkpoint_file=file).open():
        pass
    assert [event.json()["id"] for event in read(url, checkpoint_file=file).events] == ["d5"]
    assert queries(server, "since") == ["now", "4-g1A", "4-g1A", "5-g1A"]
    assert queries(server, "feed") == [None, kind, kind, kind]


def test_limit_counts_across_cuts_and_ends_the_feed(play):
    run = play(breaks(row(1), row(2)), breaks(row(3)), path=f"{CHANGES}&limit=3")
    assert (len(run.data), run.stream.finished) == (3, True)
    assert queries(run.server, "limit") == ["3", "1"]


def test_couchdb_is_asked_for_the_sequence_of_every_row(play):
    run = play(breaks(row(1)), STOP, path=f"{CHANGES}&seq_interval=3")
    assert queries(run.server, "seq_interval") == [None, None]


@pytest.mark.parametrize("seconds, error", [(30, type(None)), (1, ExpiredError)])
def test_quiet_topic_does_not_expire_for_lack_of_keepalives(play, monkeypatch, seconds, error):
    monkeypatch.setattr("resumable._events.feeds.ntfy.monotonic", count(step=seconds).__next__)
    steps = [breaks(ntfy("open", 50 + 30 * n), ntfy("message", 50, "m1")) for n in range(9)]
    run = play(*steps, STOP, path="/demo/json", feed="ntfy")
    assert (len(run.data), type(run.error)) == (1, error)


def test_poll_ends(play):
    run = play(closes(ntfy("message", 5, "m1")), path="/demo/json?poll=1", feed="NTFY")
    assert (len(run.data), run.stream.finished, run.requests) == (1, True, 1)


@pytest.mark.parametrize(
    "path, other, options",
    [
        (FROM_5, f"{PODS}&resourceVersion=2", {}),
        ("/?after=5", "/", {"strategy": Cursor("object.metadata.resourceVersion", "after")}),
    ],
)
def test_checkpoint_opens_with_another_first_position(serve, path, other, options):
    server = serve(script(closes(change(6)), closes(change(7))))
    options = {"framing": "ndjson", **options}
    with resumable.events(server.url + path, **options) as stream:
        next(stream)
    rest = resumable.events(server.url + other, resume_from=stream.checkpoint(), **options)
    assert names([next(rest)]) == ["p7"]
    assert "=6" in server.requests[1].url


@pytest.mark.parametrize(
    "sample, path, then, parameter, position",
    [
        ("kubernetes-1.json", FROM_5, closes(change(9)), "resourceVersion", "7"),
        ("couchdb-1.json", "/demo/_changes?feed=eventsource", breaks(row(3)), "since", "2-g1A"),
    ],
)
def test_checkpoint_of_the_first_release_opens_as_a_feed(
    serve, sample, path, then, parameter, position
):
    """One was made with a `Cursor`, and says that it has finished. The other was made by `Auto`."""
    server, saved = serve(script(then, STOP)), (SAMPLES / sample).read_text()
    with closing(Rerouted(server)) as transport:
        run = read(f"http://127.0.0.1{path}", resume_from=saved, transport=transport)
    assert (len(run.data), run.error, queries(server, parameter)[0]) == (1, None, position)


DURABLE = Feed(
    Cursor(position="streamNextOffset", query="offset", trailing=True),
    heartbeat=lambda event: event.event == "control" and "streamClosed" not in event.json(),
    until=lambda event: event.event == "control",
)


def data(*numbers):
    return "".join(f"event: data\ndata: [{n}]\n\n" for n in numbers)


def control(offset, **fields):
    return f"event: control\ndata: {json.dumps({'streamNextOffset': offset, **fields})}\n\n"


def test_data_waits_for_the_position_that_follows_it(play):
    last = data(3) + control("c", streamClosed=True)
    steps = data(1), data(1, 2) + control("b") * 2 + data(3), last
    run = play(*steps, path="/?offset=-1", feed=DURABLE)
    assert (run.data, run.stream.finished) == (["[1]", "[2]", "[3]"], True)
    assert queries(run.server, "offset") == ["-1", "-1", "b"]


@pytest.mark.parametrize("last, error", [("[DONE]", type(None)), ("gone", ExpiredError)])
def test_end_and_expiry_wait_for_no_position(play, last, error):
    options = {"strategy": DURABLE.cursor, "expired": lambda event: event.data == "gone"}
    run = play(control("b") + data(1) + f"data: {last}\n\n", **options)
    assert (run.data[1:], type(run.error), run.requests) == (["[1]"], error, 1)


@pytest.mark.parametrize("taken", [1, 2, 3])
def test_checkpoint_between_data_and_its_position_repeats_nothing(serve, taken):
    body = data(1, 1, 2) + control("b") + data(3) + control("c", streamClosed=True)
    url = serve(script(body)).url + "/?offset=-1"
    with resumable.events(url, feed=DURABLE) as stream:
        first = [event.data for event in islice(stream, taken)]
    rest = read(url, feed=DURABLE, resume_from=stream.checkpoint())
    assert first + rest.data == ["[1]", "[1]", "[2]", "[3]"]


def test_heartbeats_do_not_hold_off_progress_timeout(serve):
    def ticks(exchange):
        exchange.start()
        while not exchange.number:
            exchange.send("data: tick\n\n")
            exchange.pause(0.01)
        exchange.send("data: [DONE]\n\n")

    options = {"heartbeat": lambda event: event.data == "tick", "progress_timeout": 0.1}
    run = read(serve(ticks).url, total_timeout=10, **options)
    assert (run.data, run.error, len(run.stream.recoveries)) == ([], None, 1)


@pytest.mark.parametrize(
    "path, options",
    [
        ("/api/v1/jobs?watch=true", {}),
        ("/demo/_changes", {}),
        (PODS, {"strategy": resumable.Auto()}),
    ],
)
def test_other_urls_and_a_given_strategy_choose_no_feed(play, path, options):
    assert play(sse(1), STOP, path=path, **options).data == ["1"]


def test_lines_of_another_server_are_named(play):
    error = play(closes({"n": 1}), path=FROM_5).error
    assert type(error) is ContentTypeError and "Kubernetes" in str(error)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"feed": "kafka"}, "kubernetes, etcd"),
        ({"feed": "etcd"}, "create_request"),
        ({"feed": "ntfy", "strategy": resumable.Auto()}, "not both"),
        ({"heartbeat": "ping"}, "function"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(UsageError, match=words):
        resumable.events("http://127.0.0.1/", retry=no_sleep(), **options)
