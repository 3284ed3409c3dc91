"""The adapter, under code that was written for requests alone."""

import gzip
import pickle
import random
import re
import shutil
import socket
import threading
import uuid
import zlib
from io import BytesIO

import pytest
import requests
import tenacity
from requests.exceptions import ChunkedEncodingError

import resumable
from resumable.integrations.requests import Adapter, _feed
from resumable.testing import Cut, End, FeedServer, FileServer, FlakyProxy, no_wait
from resumable.wire.framing import DECODERS
from tests.dialects.assemblers import assemble
from tests.dialects.support import NO_WAIT, PATHS, TEXT, body_for

FILE = random.Random(0).randbytes(200_000)
IDS = {
    "counted": ["1", "2", "3", "4"],
    "sparse": ["10", "20", "35", "70"],
    "opaque": ["k", "c", "x", "a"],
    "counted at first": ["170-0", "170-1", "185-0", "185-1"],
}


def session(**options):
    session = requests.Session()
    session.mount("http://", Adapter(**{"retry": NO_WAIT} | options))
    return session


def data_in(response):
    return [line[6:].decode() for line in response.iter_lines() if line.startswith(b"data: ")]


def numbered(*numbers):
    return [f"id: {n}\ndata: {n}\n\n" for n in numbers]


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize("end", [True, False])
def test_feed_is_whole_wherever_it_is_cut(resume, end):
    with FeedServer("abcd", resume=resume, end=end) as feed:
        whole = requests.get(feed.url).content
        expected, faults = [*"abcd", *data_in(requests.get(feed.url))[4:]], []
        with FlakyProxy(feed.url, iter(lambda: faults.pop(0) if faults else None, 0)) as proxy:
            for place in range(resume + end, whole.index(b"data: d"), 5):
                faults[:] = [Cut(body_bytes=place), End(events=1)][: 1 + resume]
                assert data_in(session().get(proxy.url, stream=True))[:5] == expected


@pytest.mark.parametrize(
    "spelling",
    [
        "id:{0}\r\nevent:message\r\ndata:{0}\r\n\r\n",
        'data: {{"n": {0}}}\nid: {0}\n\n',
        "id: {0}\rdata: one\rdata: two\r\r",
    ],
)
@pytest.mark.parametrize("tidy", [False, True])
def test_feed_keeps_its_spelling_wherever_it_breaks(serve, spelling, tidy):
    blocks = [spelling.format(number) for number in range(1, 4)] + ["event:end\ndata:\n\n"]
    greeting, places = "event: hello\ndata: you\n\n", []

    def answer(exchange):
        rest = "".join(blocks[int(exchange.request.headers.get("Last-Event-ID", 0)) :])
        exchange.start()
        exchange.send(greeting + rest[: (place := places.pop() if places else None)])
        exchange.cut() if place and not tidy else exchange.end()

    server, ours = serve(answer), session()
    for place in range(len(blocks[0]), 2 * len(blocks[0]) + 1):
        places.append(place)
        text = ours.get(server.url).text
        if "\r\n" in spelling:  # An event is whole at its last CR, and its LF may then be lost.
            text = re.sub("\r(?!\n)", "\r\n", text)
        assert text.replace(greeting, "") == "".join(blocks), place


@pytest.mark.parametrize("ending", ["id: b\ndata: half a line", "event: close\n", "retry: 5\n"])
def test_feed_that_always_ends_in_mid_event_is_unchanged(scripted, ending):
    body = f"id: a\ndata: 1\n\n{ending}"
    server = scripted([body], tidy=True)
    assert session().get(server.url).text == body
    assert len(server.requests) <= 2


@pytest.mark.parametrize("line_end", ["", "\n"])
def test_event_with_no_blank_line_is_whole_if_the_server_has_moved_on(scripted, line_end):
    first, second = (f'id: {name}\ndata: {{"at": "{name}"}}{line_end}' for name in "xy")
    assert session().get(scripted([first], [second], tidy=True).url).text == first


def test_comments_of_a_later_connection_go_on_and_its_replay_does_not(scripted):
    again = ["\ufeff: hi\n", *numbered(1), ": ping\n\n", *numbered(2), "data: [DONE]\n\n"]
    text = session().get(scripted(numbered(1), again).url).text
    assert text.replace(": hi\n", "").lstrip("\ufeff") == "".join([*numbered(1), *again[2:]])


def test_reconnect_has_the_cookie_that_the_feed_set(scripted):
    server = scripted(numbered(1), ["data: [DONE]\n\n"], headers={"Set-Cookie": "server=b"})
    session().get(server.url, cookies={"me": "1", "server": "a"})
    assert server.requests[1].headers["Cookie"] == "me=1; server=b"


def test_read_that_was_interrupted_does_not_pass_for_the_end(scripted):
    response = session(on_recovery=lambda _: 1 / 0).get(scripted(numbered(1)).url, stream=True)
    with pytest.raises(ZeroDivisionError):
        response.raw.read()
    with pytest.raises(ChunkedEncodingError, match="interrupted"):
        response.raw.read()


@pytest.mark.parametrize("ending", [{"events": 2}, {"body_bytes": 20}, {"body_bytes": 28}])
def test_feed_that_a_proxy_closes_tidily_goes_on(ending):
    feed = FeedServer(["aaaa", "bbbb", "cccc"], end=False)
    with feed, FlakyProxy(feed.url, [End(**ending)]) as proxy:
        assert data_in(session().get(proxy.url, stream=True)) == feed.events


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    "body",
    [
        ": hello\r\nretry: 5\r\n\r\nevent: a\r\ndata:1\r\n\r\n",
        "data: no blank line\ndata: at all\n",
        "data: no line end",
        "Bare tokens,\n\nunder the wrong type",
        'data: {"no": "line end"}',
        "id: 1\ndata: 1\n\nid: 2\nevent: done\ndata: {}\n\n: bye\n",
    ],
)
def test_uncut_feed_is_unchanged_and_asked_for_once(scripted, method, body):
    server = scripted(list(body), tidy=True)
    assert session().request(method, server.url).text == body
    assert len(server.requests) == 1


@pytest.mark.parametrize("ids", [(1, 2), ("k", "c")])
@pytest.mark.parametrize(
    "again", ["the same", "other content", "other ids", "nothing", "quiet", 200, 204, 400, 404]
)
def test_finite_feed_with_no_marker_ends_as_it_always_did(serve, monkeypatch, ids, again):
    if again == "quiet":
        monkeypatch.setattr(_feed, "QUIET_SECONDS", 0.05)
    first = numbered(*ids)
    bodies = {
        "the same": first,
        "other content": [f"id: {ids[0]}\ndata: x\n\n", *numbered(ids[1], 3)],
        "other ids": numbered(9),
    }

    def answer(exchange):
        if exchange.number and isinstance(again, int):
            return exchange.respond(again, {"job": "over"})
        exchange.start()
        exchange.send("".join(bodies.get(again, []) if exchange.number else first))
        return exchange.stall() if exchange.number and again == "quiet" else exchange.end()

    server = serve(answer)
    assert session().get(server.url).text == "".join(first)
    assert len(server.requests) == 2


@pytest.mark.parametrize("greeting", ["", "id: hello\ndata: hello\n\n"])
@pytest.mark.parametrize(("method", "asked"), [("GET", 2), ("POST", 1)])
def test_feed_that_starts_over_under_new_ids_is_not_repeated(serve, greeting, method, asked):
    def answer(exchange):
        exchange.start()
        exchange.send(greeting + "".join(f"id: {uuid.uuid4()}\ndata: {n}\n\n" for n in "ab"))

    server = serve(answer)
    assert data_in(session().request(method, server.url)) == ["hello"] * bool(greeting) + [*"ab"]
    assert len(server.requests) == asked


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
@pytest.mark.parametrize("resumes", [True, False])
@pytest.mark.parametrize("closed_after", [1, 2, 3])
@pytest.mark.parametrize("note", ["", "event: note\ndata: on {}\n\n"])
def test_feed_goes_on_after_a_tidy_close_whatever_its_ids(serve, ids, resumes, closed_after, note):
    blocks = [f"id: {name}\ndata: {name}\n\n{note.format(name)}" for name in ids]

    def answer(exchange):
        after = resumes and exchange.request.headers.get("Last-Event-ID")
        start = ids.index(after) + 1 if after else 0
        exchange.start()
        exchange.send("".join(blocks[start : None if exchange.number else closed_after]))

    assert session().get(serve(answer).url).text == "".join(blocks)


@pytest.mark.parametrize("ids", [IDS["counted"], IDS["opaque"]])
@pytest.mark.parametrize("failure", [500, 503, "no answer", "half an event"])
@pytest.mark.parametrize("lasts", [False, True])
def test_failure_after_a_tidy_close_is_retried_or_raised(serve, monkeypatch, ids, failure, lasts):
    monkeypatch.setattr(_feed, "ASK_SECONDS", 0.2 if failure == "no answer" else 30)
    monkeypatch.setattr(_feed, "QUIET_SECONDS", 0.2 if failure == "half an event" else 30)
    blocks, got = numbered(*ids), []

    def answer(exchange):
        # A head and its body go in one write, so that no pause between them can pass for quiet.
        head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
        if not exchange.number:
            exchange.raw("".join([head, *blocks[:2]]).encode())
        elif exchange.number > 1 and not lasts:
            exchange.raw("".join([head, *blocks, "data: [DONE]\n\n"]).encode())
        elif isinstance(failure, int):
            exchange.respond(failure)
        else:
            if failure == "half an event":
                exchange.raw(f"{head}id: {ids[2]}\nda".encode())
            exchange.stall()

    ours = session(retry=no_wait(stop=tenacity.stop_after_attempt(2 if lasts else 100)))
    response = ours.get(serve(answer).url, stream=True)
    if not lasts:
        assert data_in(response) == [*ids, "[DONE]"]
        return
    kind = ChunkedEncodingError if isinstance(failure, int) else requests.ConnectionError
    with pytest.raises(kind) as caught:
        got.extend(response.iter_content(None))
    assert isinstance(caught.value.__cause__, resumable.RetriesExhaustedError)
    assert b"".join(got).decode() == "".join(blocks[:2])


def test_server_that_is_gone_after_a_tidy_close_is_an_error(scripted):
    server = scripted(["".join(numbered(1, 2))], headers={"Connection": "close"}, tidy=True)
    lines = session().get(server.url, stream=True).iter_lines()
    assert next(lines) == b"id: 1"
    server.close()
    with pytest.raises(ChunkedEncodingError) as caught:
        list(lines)
    assert isinstance(caught.value.__cause__, resumable.RetriesExhaustedError)


def test_time_that_runs_out_after_a_tidy_close_is_not_the_end(serve):
    server = serve(lambda x: x.stall() if x.number else (x.start(), x.send(*numbered(1))))
    with pytest.raises(requests.ConnectionError) as caught:
        session(total_timeout=0.2).get(server.url)
    assert isinstance(caught.value.__cause__, resumable.TotalTimeoutError)


def test_gap_after_a_tidy_close_is_not_the_end(scripted):
    with pytest.raises(ChunkedEncodingError) as caught:
        session().get(scripted(numbered(1, 2, 3), numbered(7), tidy=True).url)
    assert isinstance(caught.value.__cause__, resumable.GapError)


@pytest.mark.parametrize("outage", [Cut(body_bytes=0), Cut(body_bytes=8), Cut(bytes=0)])
def test_outage_after_a_tidy_close_is_not_taken_for_the_end(outage):
    feed = FeedServer("abc", end=False)
    with feed, FlakyProxy(feed.url, [End(events=1), outage]) as proxy:
        assert data_in(session().get(proxy.url, stream=True)) == feed.events


def test_cut_after_data_that_only_sounds_final_is_healed():
    feed = FeedServer(["stop", "done", "go"], end=False)
    with feed, FlakyProxy(feed.url, [Cut(events=1), Cut(events=1)]) as proxy:
        assert data_in(session().get(proxy.url, stream=True)) == feed.events


def test_text_with_no_ids_is_not_held_back(serve):
    got = threading.Event()
    server = serve(lambda x: (x.start(), x.send("Once"), got.wait(10), x.send(" upon")))
    chunks = session().post(server.url, stream=True).iter_content(None)
    assert next(chunks) == b"Once"
    got.set()
    assert list(chunks) == [b" upon"]


@pytest.mark.parametrize(
    ("method", "sent", "tidy"),
    [
        ("GET", ["data: 1\n\n"], False),
        ("GET", ["Bare tokens\n\n"], False),
        ("GET", ["data: 1\n\n", 'data: {"half'], True),
        ("POST", numbered(1), False),
    ],
)
def test_cut_that_cannot_be_healed_raises_and_nothing_is_sent_twice(scripted, method, sent, tidy):
    server, lines = scripted(sent, tidy=tidy), []
    with pytest.raises(ChunkedEncodingError) as caught:
        lines.extend(session().request(method, server.url, stream=True).iter_lines())
    assert isinstance(caught.value.__cause__, resumable.NotResumableError)
    assert (lines, len(server.requests)) == (sent[0].encode().splitlines(), 1)


def test_cut_after_the_last_word_loses_nothing(scripted):
    assert session().post(scripted(["data: [DONE]\n\n"]).url).text == "data: [DONE]\n\n"


def test_strategy_and_until_apply_to_feeds(scripted):
    first, second = ["id: a\ndata: 1\n\n"], ["id: b\nevent: over\ndata: 2\n\n"]
    server, strategy = scripted(first, second, tidy=True), resumable.LastEventId()
    response = session(strategy=strategy, until="over").post(
        server.url, data="job", auth=("a", "b")
    )
    assert response.text == "".join(first + second)
    assert len({(r.body, r.headers["Authorization"]) for r in server.requests}) == 1


@pytest.mark.parametrize("dialect", ["openai_chat", "ollama"])
def test_reply_is_whole(rig, dialect):
    rig = rig(proxied=False)
    rig.plan(Cut(events=5), End(events=4))
    response = session().post(rig.model.url + PATHS[dialect], json=body_for(dialect, stream=True))
    events = DECODERS["ndjson" if dialect == "ollama" else "sse"]().feed(response.content)
    assert assemble(dialect, events).text == TEXT


@pytest.mark.parametrize("failure", ["status", "no answer"])
def test_fallback_gets_nothing_of_the_sessions(rig, serve, failure):
    spare, path = rig(proxied=False).model, PATHS["openai_chat"]
    down = serve(lambda exchange: exchange.respond(503) if failure == "status" else exchange.cut())
    ours = session(fallbacks=[resumable.Endpoint(spare.url + path)])
    ours.auth, ours.cookies["c"] = ("me", "secret"), "secret"
    response = ours.post(down.url + path, json=body_for("openai_chat", stream=True))
    assert assemble("openai_chat", DECODERS["sse"]().feed(response.content)).text == TEXT
    assert not {"Authorization", "Cookie"} & set(spare.requests[0].headers)


def test_request_with_a_side_effect_moves_on_only_if_it_cannot_have_run(rig, serve):
    spare, path = rig(proxied=False).model, PATHS["openai_responses"]
    body = body_for("openai_responses", stream=True, tools=[{"type": "code_interpreter"}])
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{unheard.getsockname()[1]}{path}"
        assert session(fallbacks=[resumable.Endpoint(spare.url + path)]).post(down, json=body).ok
        broken = serve(lambda exchange: exchange.cut())
        final = session(fallbacks=[resumable.Endpoint(broken.url + path)]).post(down, json=body)
        assert (final.status_code, final.headers["x-should-retry"]) == (502, "false")
        assert "may have run" in final.text
    with pytest.raises(requests.ConnectionError):
        session(fallbacks=[resumable.Endpoint(spare.url + path)]).post(broken.url + path, json=body)
    assert len(spare.requests) == 1


def test_other_apps_stream_at_ollamas_path_is_asked_for_once(scripted):
    server = scripted(["Bare tokens"], tidy=True)
    assert session().post(f"{server.url}/api/chat", json={"model": "m"}).text == "Bare tokens"
    assert len(server.requests) == 1


@pytest.mark.parametrize("limit", ["total_timeout", "progress_timeout"])
@pytest.mark.parametrize(
    "asked", [{"json": {"stream": True}}, {"headers": {"Accept": "text/event-stream"}}]
)
def test_limits_hold_before_a_stream_opens(serve, limit, asked):
    server = serve(lambda exchange: exchange.stall())
    with pytest.raises(requests.ReadTimeout):
        session(**{limit: 0.05}).post(server.url + PATHS["openai_chat"], **asked)


@pytest.mark.parametrize("server", [{}, {"ranges": False}, {"etag": False}])
def test_file_is_whole_in_chunks_of_the_size_asked_for(server):
    cuts = [Cut(body_bytes=70_001), Cut(body_bytes=90_000)]
    with FileServer(FILE, **server) as files, FlakyProxy(files.url, cuts) as proxy:
        response = session().get(proxy.url, stream=True)
        assert list(response.iter_content(50_000)) == [
            FILE[n * 50_000 :][:50_000] for n in range(4)
        ]
    assert response.headers["Content-Length"] == str(len(FILE))
    assert (206 in files.statuses) == (not server)


@pytest.mark.parametrize("etag", [True, False])
def test_file_that_changed_is_never_joined(etag):
    cuts = [Cut(body_bytes=70_000)]
    with FileServer(FILE, etag=etag) as files, FlakyProxy(files.url, cuts) as proxy:
        response, got = session().get(proxy.url, stream=True), BytesIO()
        files.replace(FILE[::-1])
        with pytest.raises(ChunkedEncodingError) as caught:
            shutil.copyfileobj(response.raw, got)
    assert isinstance(caught.value.__cause__, resumable.DivergedError)
    assert got.getvalue() == FILE[:70_000]


def test_compressed_file_is_healed_and_its_raw_bytes_stay_raw(serve):
    packed, headers = gzip.compress(FILE), {"Content-Encoding": "gzip", "ETag": 'W/"1"'}
    server = serve(lambda exchange: exchange.respond(200, packed, headers))
    assert session().get(server.url, stream=True).raw.read() == packed
    with FlakyProxy(server.url, [Cut(body_bytes=70_000)]) as proxy:
        assert session().get(proxy.url).content == FILE


@pytest.mark.parametrize("content_type", ["text/plain", "text/event-stream"])
def test_compressed_body_that_a_proxy_ends_tidily_is_not_whole(serve, content_type):
    packer = zlib.compressobj(wbits=31)
    start = packer.compress(b"data: 1\n\n") + packer.flush(zlib.Z_SYNC_FLUSH)
    headers = {"Content-Encoding": "gzip", "ETag": '"1"'}
    server = serve(lambda x: (x.start(200, headers, content_type), x.send(start)))
    with pytest.raises(ChunkedEncodingError):
        session().get(server.url)


@pytest.mark.parametrize(
    "headers", [{}, {"Content-Encoding": "gzip"}, {"Content-Range": "bytes 0-1/9"}]
)
def test_raw_body_ends_as_urllib3s_does(serve, headers):
    body = gzip.compress(b"ab") if "Content-Encoding" in headers else b"ab"
    server = serve(lambda exchange: exchange.respond(200, body, headers | {"ETag": '"1"'}))
    raw = session().get(server.url, stream=True).raw
    assert not raw.closed and raw.read(None, True, True) == b"ab"
    assert (raw.closed, raw.tell(), len(server.requests)) == (True, len(body), 1)


def test_files_share_a_connection_and_set_their_cookies(serve):
    headers, sockets = {"ETag": '"1"', "Set-Cookie": "c=1"}, []
    server, ours = serve(lambda exchange: exchange.respond(200, "file", headers)), session()
    for _ in range(2):
        with ours.get(server.url, stream=True) as response:
            sockets.append(response.raw.connection.sock)
            assert response.text == "file"
    assert sockets[0] is sockets[1] and ours.cookies["c"] == "1"


@pytest.mark.parametrize("path", ["/", "/api/chat"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_anything_else_passes_through(serve, method, path):
    server = serve(lambda exchange: exchange.respond(200, {"a": 1}))
    ours = session().request(method, server.url + path, json={"b": 2})
    theirs = requests.request(method, server.url + path, json={"b": 2})
    assert type(ours.raw) is type(theirs.raw) and ours.json() == {"a": 1}
    assert len({(str(dict(r.headers)), r.body) for r in server.requests}) == 1


def test_same_session_serves_our_own_transport():
    with FeedServer(5) as feed, FlakyProxy(feed.url, [Cut(events=2)]) as proxy:
        transport = resumable.RequestsTransport(session())
        stream = resumable.events(proxy.url, transport=transport, retry=NO_WAIT)
        assert [event.data for event in stream] == feed.events
    assert len(stream.recoveries) == 1


@pytest.mark.parametrize("how", ["close", "drop"])
def test_response_that_is_let_go_hangs_up(serve, how):
    left = threading.Event()
    server = serve(lambda exchange: (exchange.start(), exchange.stall(), left.set()))
    response = session().get(server.url, stream=True)
    if how == "close":
        response.close()
    del response
    assert left.wait(10)


def test_timeout_is_requests_usual_error(serve):
    server = serve(lambda exchange: (exchange.start(), exchange.stall()))
    with pytest.raises(requests.ConnectionError) as caught:
        session().post(server.url, timeout=0.05)
    assert isinstance(caught.value.__cause__, resumable.StreamError)


def test_options_are_checked_and_survive_pickling():
    with pytest.raises(resumable.UsageError, match="Did you mean max_retries="):
        Adapter(max_retrys=1)
    adapter = pickle.loads(pickle.dumps(Adapter(max_retries=2, total_timeout=5)))
    assert (adapter.max_retries.total, adapter._options) == (2, {"total_timeout": 5})
