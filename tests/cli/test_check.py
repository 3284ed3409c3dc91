import re
import uuid

import pytest

from resumable.cli._check.comparison import held_back
from resumable.cli._check.probe import Sample
from resumable.testing import Cut, FakeModel, FeedServer, FileServer, FlakyProxy
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID, Head, Headers, Request

END = "event: end\ndata:\n\n"
CONTENT = bytes(range(251)) * 8


@pytest.fixture
def check(cli):
    """The status, and the report's rows by label, with its last line as `verdict`."""

    def run(url, *words):
        status, out, err = cli("check", url, *words)
        rows = dict(re.findall(r"^  (.+?)  +(.*)$", out, re.MULTILINE))
        return status, rows | {"verdict": out.splitlines()[-1], "err": err}

    return run


@pytest.fixture
def feed(serve):
    """A server whose body is a function of the id that it was sent, and of the request's number."""

    def start(body):
        def handler(exchange):
            after = int(exchange.request.headers.get("Last-Event-ID", "0"))
            answer = body(after, exchange.number)
            if isinstance(answer, int):
                exchange.respond(answer)
            else:
                exchange.start()
                exchange.send(answer)

        return serve(handler).url

    return start


def events(first, last=9, form="id: {n}\ndata: {n}\n\n"):
    return "".join(form.format(n=n, half=(n + 1) // 2) for n in range(first, last + 1))


def assert_rows(rows, expected):
    for label, text in expected.items():
        assert text in rows.get(label, ""), rows


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ({}, 0, {"Last-Event-ID": "honoured", "gap": "none", "end marker": "event: end"}),
        ({"events": 3}, 0, {"ids": "3 of 3", "replay": "none", "strategy": "default"}),
        ({"events": 2}, 0, {"Last-Event-ID": "honoured"}),
        ({"events": ["same"] * 9}, 0, {}),
        ({"end": False}, 0, {"end marker": "--until eof"}),
        ({"resume": False}, 1, {"Last-Event-ID": "ignored", "strategy": "Restart"}),
        ({"resume": False, "events": ["same"] * 9}, 1, {"replay": "from the start"}),
        ({"resume": False, "events": 2}, 2, {}),
        ({"ids": False}, 1, {"ids": "none", "strategy": "Restart"}),
        ({"framing": "ndjson"}, 1, {"kind": "NDJSON", "end marker": "none needed"}),
        ({"events": 1}, 2, {"verdict": "two different ids"}),
        ({"events": 0}, 2, {"verdict": "No event arrived"}),
    ],
)
def test_sample_feeds(check, options, status, expected):
    with FeedServer(**options) as server:
        found, rows = check(server.url)
    assert (found, rows["err"]) == (status, ""), rows
    assert_rows(rows, expected)


SERVERS = {
    "repeats the event asked after": (lambda after, _: events(max(after, 1)), 0, "drops it"),
    "greets": (lambda after, _: f"data: hi {uuid.uuid4()}\n\n" + events(after + 1), 0, "honoured"),
    "greets with an id": (lambda after, _: events(0, 0) + events(after + 1), 0, "honoured"),
    "pings": (
        lambda after, n: events(
            after + 1, form=f"event: ping\ndata: {n}\n\nid: {{n}}\ndata: x\n\n"
        ),
        0,
        "honoured",
    ),
    "shares ids": (
        lambda after, _: events(2 * after + 1, 12, "id: {half}\ndata: {n}\n\n"),
        0,
        "honoured",
    ),
    "sends ids afterwards": (
        lambda after, _: events(after + 1, form="data: {n}\n\nid: {n}\n\n"),
        0,
        "honoured",
    ),
    "ends with its own event": (
        lambda after, _: events(after + 1) + "event: done\ndata: {}\n\n",
        0,
        "'done'",
    ),
    "is live": (lambda _, n: events(20 * n + 1, 20 * n + 9), 1, "Rejoin"),
    "skips one": (lambda after, _: events(after + 2 if after else 1) + END, 1, "skipped"),
    "sends its latest": (lambda _, n: events(9 if n else 1, 12), 1, "Rejoin"),
    "sends recent ones": (lambda _, n: events(3 if n else 1), 1, "recent events"),
    "counts on, with new content": (
        lambda after, n: events(after + 1, form=f"id: {{n}}\ndata: run {n}\n\n"),
        1,
        "another stream",
    ),
    "replays under new ids": (
        lambda _, n: events(1, form=f"id: {n + 1}0{{n}}\ndata: {{n}}\n\n"),
        1,
        "Restart",
    ),
    "is live, without ids": (lambda _, n: events(9 * n, 9 * n + 8, "data: {n}\n\n"), 1, "Rejoin"),
    "forgets": (lambda after, _: 410 if after else events(1), 1, "refused"),
    "says that nothing is left": (lambda after, _: 204 if after else events(1), 1, "skipped"),
    "stores only events with ids": (
        lambda after, _: events(
            after + 1, form="data: x\n\n" * (not after) + "id: {n}\ndata: y\n\n"
        ),
        2,
        "only pings",
    ),
    "has one id for all": (lambda *_: events(1, form="id: 1\ndata: {n}\n\n"), 2, "same id"),
    "is down by then": (lambda after, _: 503 if after else events(1), 2, "503"),
    "takes a token once": (lambda after, _: 401 if after else events(1), 2, "401"),
    "closes at once": (lambda after, _: "" if after else events(1), 2, "too little"),
    "is not there": (lambda *_: 404, 2, "404"),
    "has nothing": (lambda *_: 204, 2, "204"),
}


@pytest.mark.parametrize("kind", SERVERS)
def test_server_that(check, feed, kind):
    body, status, finding = SERVERS[kind]
    found, rows = check(feed(body))
    assert (found, finding in str(rows)) == (status, True), rows


def test_feed_that_keeps_being_cut_still_resumes(check):
    with FeedServer() as feed, FlakyProxy(feed.url, [Cut(events=3)], repeat=True) as proxy:
        status, rows = check(proxy.url)
    assert (status, rows["end marker"]) == (0, "not reached: the connection was cut")


@pytest.mark.parametrize("sends", ["no head", "nothing", "heartbeats", "history"])
def test_quiet_feed_does_not_hold_it_up(check, serve, sends):
    def handler(exchange):
        if sends != "no head":
            exchange.start()
        if sends == "history":
            exchange.send(events(int(exchange.request.headers.get("Last-Event-ID", "0")) + 1))
        while sends == "heartbeats":
            exchange.send(":\n\nevent: ping\ndata: 1\n\n")
            exchange.pause(0.01)
        exchange.stall()

    status, rows = check(serve(handler).url, "--wait", "0.3" if sends == "history" else "0.05")
    expected = {"end marker": "still going"} if sends == "history" else {"verdict": "--wait"}
    assert status == (0 if sends == "history" else 2)
    assert_rows(rows, expected)


def test_post_is_announced_and_needs_a_strategy(check):
    with FeedServer() as feed:
        status, rows = check(feed.url, "--json", "{}")
    assert (status, len(feed.requests)) == (0, 3)
    assert_rows(rows, {"err": "POST will be sent up to three times", "strategy": "last-event-id"})


def test_post_that_the_server_confirms_needs_none(check, serve):
    def handler(exchange):
        headers = exchange.request.headers
        exchange.start(headers={STREAM_ID: headers[STREAM_ID]})
        exchange.send(events(int(headers.get("Last-Event-ID", "0")) + 1))

    status, rows = check(serve(handler).url, "-X", "POST")
    assert (status, rows["strategy"]) == (0, "the default, which uses LastEventId")


def test_model_is_run_only_once(check):
    body = '{"model": "m", "stream": %s, "messages": [{"role": "user", "content": "Hi"}]}'
    with FakeModel() as model:
        status, rows = check(f"{model.url}/v1/chat/completions", "--json", body % "true")
        assert (status, "generate()" in rows["strategy"], len(model.generations)) == (1, True, 1)
        status, rows = check(f"{model.url}/v1/chat/completions", "--json", body % "false")
        assert (status, '"stream": true' in rows["verdict"]) == (2, True)


def test_stream_under_the_wrong_type_is_not_taken_for_a_file(check, serve):
    def handler(exchange):
        exchange.respond(200, events(int(exchange.request.headers.get("Last-Event-ID", "0")) + 1))

    url = serve(handler).url
    status, rows = check(url)
    assert (status, "--framing sse" in rows["verdict"]) == (2, True)
    status, rows = check(url, "--framing", "sse")
    assert (status, rows["held back"][:6]) == (0, "likely")


def test_credentials_stay_out_of_the_report(cli, serve):
    server = serve(lambda exchange: exchange.respond(401, "Bad tokens hunter22, swordfish"))
    result = cli("check", f"{server.url}?key=swordfish", "-H", "Authorization: Bearer hunter22")
    assert not re.search("hunter22|swordfish", str(result))
    assert "Bad tokens" in result.out


@pytest.mark.parametrize(
    ("arrivals", "finding"),
    [
        ([(0.1, 1), (0.2, 1), (0.3, 2)], "no:"),
        ([(2.0, 6)], "perhaps: 6 events came at once"),
        ([(1.0, 4), (2.0, 4)], "perhaps: 8 events came in 2 bursts"),
        ([(0.01, 3), (0.0101, 3)], "cannot tell"),
        ([(2.0, 1)], "cannot tell"),
    ],
)
def test_times_of_arrival_show_buffering(arrivals, finding):
    head = Head(200, Headers(), Request("GET", ""))
    seen = [Event("x")] * sum(count for _, count in arrivals)
    assert held_back(Sample(head, seen, [at for at, _ in arrivals])).startswith(finding)


@pytest.mark.parametrize(
    ("content", "options", "status", "expected"),
    [
        (CONTENT, {}, 0, {"ranges": "honoured", "validator": "ETag"}),
        (CONTENT * 200, {}, 0, {"kind": "401,600 bytes"}),
        (CONTENT, {"ranges": False}, 1, {"ranges": "ignored"}),
        (CONTENT, {"etag": False}, 1, {"ranges": "honoured", "strategy": "--sha256"}),
        (b"", {}, 2, {"verdict": "Too few bytes"}),
    ],
    ids=["small", "large", "no ranges", "no validator", "empty"],
)
def test_sample_files(check, content, options, status, expected):
    with FileServer(content, **options) as server:
        found, rows = check(server.url)
    assert found == status, rows
    assert_rows(rows, expected)


@pytest.mark.parametrize(
    ("quirk", "status", "finding"),
    [
        ("wrong bytes", 1, "corrupt"),
        ("refuses", 1, "refused a range"),
        ("weak", 1, "weak"),
        ("changes", 2, "changed"),
        ("no If-Range", 0, "honoured"),
        ("406", 0, "honoured"),
    ],
)
def test_file_server_with_a_quirk(check, serve, quirk, status, finding):
    def handler(exchange):
        asked, size = exchange.request.headers, len(CONTENT)
        etag = {"weak": 'W/"a"', "changes": f'"{exchange.number}"'}.get(quirk, '"a"')
        if quirk == "406" and asked["Accept"] != "*/*":
            exchange.respond(406)
        elif "Range" not in asked or (quirk == "no If-Range" and "If-Range" in asked):
            exchange.respond(200, CONTENT, {"ETag": etag})
        elif quirk == "refuses":
            exchange.respond(416)
        else:
            start = int(asked["Range"][6:-1])
            body = bytes(size - start) if quirk == "wrong bytes" else CONTENT[start:]
            span = f"bytes {start}-{size - 1}/{size}"
            exchange.respond(206, body, {"ETag": etag, "Content-Range": span})

    found, rows = check(serve(handler).url)
    assert (found, finding in str(rows)) == (status, True), rows


@pytest.mark.parametrize("label", ["utf-8", "gzip"])
def test_label_on_a_gz_is_judged_as_a_download_judges_it(label, check, serve):
    def handler(exchange):
        headers = {"Content-Encoding": label, "ETag": '"v1"', "Content-Type": "text/csv"}
        if asked := exchange.request.headers.get("Range"):
            start = int(asked[6:-1])
            headers["Content-Range"] = f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}"
            return exchange.respond(206, CONTENT[start:], headers=headers)
        return exchange.respond(200, CONTENT, headers=headers)

    status, rows = check(f"{serve(handler).url}/data.gz")
    assert (status, rows["ranges"].split()[0]) == (0, "honoured")
