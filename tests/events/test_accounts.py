"""A checkpoint under other credentials, and a URL that changes with each connection."""

import json
from itertools import count, islice

import pytest
import requests

import resumable
from resumable import CheckpointError, Cursor, ExpiredError, Until
from resumable._events import account
from tests.core.support import END, cut, read, script, sent, sse, stall, status, strings, tidy

ACCOUNTS = {"a1": ("A", 8), "a2": ("A", 8), "b1": ("B", 8), "c1": ("C", 2)}


def orders(exchange):
    """Each account's ids count from 1. The keys a1 and a2 are of one account."""
    request = exchange.request
    name, last = ACCOUNTS[request.headers.get("X-Key") or exchange.query["api_key"]]
    after = int(request.headers.get("Last-Event-ID") or exchange.query.get("after", 0))
    events = "".join(f"id: {n}\ndata: {name}{n}\n\n" for n in range(after + 1, last + 1))
    tidy(events + END)(exchange)


def by_auth(key):
    return {"auth": lambda request: request.headers.update({"X-Key": key}) or request}


def by_session(key):
    session = requests.Session()
    session.headers["X-Key"] = key
    return {"transport": resumable.RequestsTransport(session)}


LOGINS = {
    "header": lambda key: {"headers": {"X-Key": key}},
    "function": lambda key: {"headers": lambda: {"X-Key": key}},
    "query": lambda key: {"params": {"api_key": key}},
    "cursor": lambda key: {"headers": {"X-Key": key}, "strategy": Cursor(query="after")},
    "auth": by_auth,
    "session": by_session,
}
login = LOGINS["header"]


def after(number, url, **options):
    with resumable.events(url, **options) as stream:
        list(islice(stream, number))
        return stream.checkpoint()


@pytest.mark.parametrize("login", LOGINS.values(), ids=LOGINS)
@pytest.mark.parametrize("number", [1, 5])
def test_rotated_key_resumes_and_another_accounts_is_refused(serve, caplog, login, number):
    url = serve(orders).url
    saved = after(number, url, **login("a1"))
    rotated, other = (read(url, resume_from=saved, **login(key)) for key in ("a2", "b1"))
    assert (rotated.data, rotated.error) == ([f"A{n}" for n in range(number + 1, 9)], None)
    assert (other.data, type(other.error), caplog.records) == ([], CheckpointError, [])


@pytest.mark.parametrize("how", ["header", "function"])
def test_only_other_headers_ask_from_one_id_earlier(serve, how):
    server, login = serve(orders), LOGINS[how]
    saved = after(5, server.url, **login("a1"))
    with resumable.Client() as client:
        assert len(list(client.events(server.url, resume_from=saved, **login("a1")))) == 3
    saved = after(1, server.url, resume_from=saved, **login("a2"))
    read(server.url, resume_from=saved, **login("a2"))
    assert sent(server) == [None, "5", "4", "6"]


@pytest.mark.parametrize("key, number", [("b1", 5), ("c1", 5), ("b1", 9)])
def test_refused_checkpoint_stays_as_it_was(serve, tmp_path, key, number):
    url, file = serve(orders).url, tmp_path / "position.json"
    after(number + 1, url, checkpoint_file=file, **login("a1"))
    stored = file.read_text()
    for _ in range(2):
        assert type(read(url, checkpoint_file=file, **login(key)).error) is CheckpointError
    assert json.loads(file.read_text()) == json.loads(stored)
    run = read(url, checkpoint_file=file, **login("a2"))
    assert (len(run.data), run.stream.finished) == (max(0, 8 - number), True)


@pytest.mark.parametrize(
    "answer", [sse(4), status(404), status(400), status(204), tidy(), stall(": quiet\n\n"), sse(9)]
)
def test_server_that_repeats_nothing_goes_on_with_a_warning(serve, caplog, monkeypatch, answer):
    monkeypatch.setattr(account, "QUIET_SECONDS", 0.1)
    steps = {None: sse(1, 2, 3), "2": answer, "3": sse(4, 5) + END}
    server = serve(lambda x: script(steps[x.request.headers.get("Last-Event-ID")])(x))
    run = read(server.url, resume_from=after(3, server.url, **login("a1")), **login("a2"))
    assert (run.data, run.error) == (strings(4, 5), None)
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize("login", LOGINS.values(), ids=LOGINS)
def test_stream_that_ended_by_a_close_is_compared_too(serve, login):
    def pages_of_one(exchange):
        name, _ = ACCOUNTS[exchange.request.headers.get("X-Key") or exchange.query["api_key"]]
        after = int(exchange.request.headers.get("Last-Event-ID") or exchange.query.get("after", 0))
        tidy(f"id: {after + 1}\ndata: {name}{after + 1}\n\n")(exchange)

    url, saved = serve(pages_of_one).url, None
    for key, expected in ("a1", "A1"), ("a1", "A2"), ("a2", "A3"):
        run = read(url, resume_from=saved, until=Until.EOF, **login(key))
        assert (run.data, run.error) == ([expected], None)
        saved = run.stream.checkpoint()
    other = read(url, resume_from=saved, until=Until.EOF, **login("b1"))
    assert (other.data, type(other.error)) == ([], CheckpointError)


@pytest.mark.parametrize("how", ["auth", "session"])
def test_hidden_credentials_that_cannot_be_compared_get_the_warning(serve, caplog, how):
    server, login = serve(script(sse(1, 2, 3), status(404), sse(4) + END)), LOGINS[how]
    run = read(server.url, resume_from=after(3, server.url, **login("a1")), **login("b1"))
    assert (run.data, [record.levelname for record in caplog.records]) == (["4"], ["WARNING"])


@pytest.mark.parametrize("first", [END, "id: 50\n\n"])
def test_position_with_no_event_gets_the_warning(serve, caplog, first):
    url = serve(script(tidy(first), END)).url
    saved = read(url, until=None if first == END else Until.EOF, **login("a1")).stream.checkpoint()
    read(url, resume_from=saved, **login("b1"))
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize("outage", [status(503), "", "id: 3\nda", tidy()])
def test_outage_does_not_end_the_comparison(serve, outage):
    server = serve(script(sse(1, 2, 3), outage, "id: 3\ndata: other\n\n" + sse(4)))
    run = read(server.url, resume_from=after(3, server.url, **login("a1")), **login("b1"))
    assert (run.data, type(run.error), sent(server)) == ([], CheckpointError, [None, "2", "2"])


def test_post_with_one_event_is_not_run_again_to_compare(serve, caplog):
    server = serve(script(sse(1), sse(2) + END))
    options = {"json": {}, "strategy": resumable.LastEventId()}
    saved = after(1, server.url, **options, **login("a1"))
    assert read(server.url, resume_from=saved, **options, **login("a2")).data == ["2"]
    assert (sent(server), len(caplog.records)) == ([None, "1"], 1)


def test_hash_of_the_headers_is_salted(serve):
    url = serve(orders).url
    assert len({after(1, url, **login("a1"))["account"][-8:] for _ in range(3)}) == 3


def tokens(url):
    return (f"{url}?topic=a&auth=t{n}" for n in count()).__next__


def test_each_connection_gets_a_new_url_with_the_cursor(serve):
    server = serve(script(sse(1), status(401), sse(2) + END))
    run = read(tokens(server.url + "/f"), strategy=Cursor(query="after"))
    assert (run.data, run.error) == (["1", "2"], None)
    assert [request.url.partition("?")[2] for request in server.requests] == [
        "topic=a&auth=t0",
        "topic=a&auth=t1&after=1",
        "topic=a&auth=t2&after=1",
    ]


def test_resume_at_another_path_gets_the_new_urls_token(serve):
    server = serve(script(sse(1), sse(2) + END))
    read(tokens(server.url + "/f"), strategy=Cursor(url="/rest/{position}"))
    assert server.requests[1].url == f"{server.url}/rest/1?topic=a&auth=t1"


def test_resume_at_a_location_stays_there_under_a_new_url(serve):
    server = serve(script(cut(sse(1), headers={"Location": "/job?n=7"}), status(404)))
    assert type(read(tokens(server.url + "/f"), json={}).error) is ExpiredError
    assert server.requests[1].url == f"{server.url}/job?n=7"


@pytest.mark.parametrize("number", [0, 9])
def test_position_that_has_not_moved_is_not_written_again(serve, tmp_path, number):
    url, file = serve(orders).url, tmp_path / "position.json"
    file.write_text(json.dumps(after(number, url, **login("a1")), indent=1))
    stream = resumable.events(url, checkpoint_file=file, **login("a1"))
    assert stream.checkpoint()["account"] == json.loads(file.read_text())["account"]
    assert number == 0 or (list(stream) == [] and "\n" in file.read_text())
