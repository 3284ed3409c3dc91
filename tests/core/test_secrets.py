"""Where credentials go, and where they never show."""

import base64
import json
import logging
import pickle
import traceback
from urllib.parse import quote

import pytest
import requests
import urllib3

import resumable
from tests.core.support import END, cut, hang_up, read, script, sse, status

SECRET = "Zq8/hunter2+Zq8=="
BASIC = base64.b64encode(f"me:{SECRET}".encode()).decode()
WAYS = {
    "bearer": {"headers": {"Authorization": f"Bearer {SECRET}"}},
    "callable": {"headers": lambda: {"X-Unusual": SECRET}},
    "cookie": {"headers": {"Cookie": f"a=b; sid={SECRET}"}},
    "auth": {"auth": ("me", SECRET)},
    "params": {"params": {"t": SECRET}},
    "query": {"path": f"/?key={SECRET}"},
    "json": {"json": {"tool": {"api_key": SECRET}}, "strategy": resumable.LastEventId()},
    "form": {"data": {"password": SECRET}, "strategy": resumable.LastEventId()},
}
ECHO = f"Bad {SECRET} or {quote(SECRET, safe='')} or " + SECRET.replace("/", "\\/")


def everything_shown(run, caplog):
    error, stream = run.error, run.stream
    shown = [*traceback.format_exception(error), caplog.text, str(pickle.dumps(error))]
    shown += map(repr, [error, vars(error), stream, stream.recoveries, stream.response])
    shown += [repr(vars(record)) for record in caplog.records]
    return "\n".join([*shown, json.dumps(stream.checkpoint())])


@pytest.mark.parametrize("way", WAYS)
def test_credential_never_shows(play, transport, caplog, way):
    caplog.set_level(logging.DEBUG)
    page = status(200, ECHO, content_type="text/html")
    denied = status(403, ECHO, {"X-Echo": SECRET})
    run = play(sse(1), hang_up, status(503, ECHO), page, denied, transport=transport, **WAYS[way])
    shown = everything_shown(run, caplog)
    assert (run.error.status_code, "Bad [hidden]" in shown) == (403, True)
    assert "hunter2" not in shown and BASIC not in shown


def test_credential_does_not_show_when_nobody_listens(serve, transport, caplog):
    caplog.set_level(logging.DEBUG)
    server = serve(hang_up)
    server.close()
    url = server.url.replace("//", "//me:hunter2@") + "/?key=hunter2"
    assert "hunter2" not in everything_shown(read(url, transport=transport), caplog)


def test_credential_of_a_session_or_a_redirect_does_not_show(play, caplog):
    session = requests.Session()
    session.headers["X-Key"] = SECRET
    moved = status(302, headers={"Location": "/signed?sig=hunter2sig"})
    transport = resumable.RequestsTransport(session)
    run = play(moved, status(403, f"{SECRET} hunter2sig"), transport=transport)
    transport.close()
    assert "hunter2" not in everything_shown(run, caplog)


def test_location_with_a_query_is_not_saved(play):
    run = play(cut(sse(1), headers={"Location": "/job?t=hunter2"}), status(403), json={})
    assert "hunter2" not in json.dumps(run.error.checkpoint)


def test_exception_that_the_caller_is_handling_is_left_alone(play):
    response = requests.Response()
    try:
        raise requests.HTTPError("http://x/?page=2", response=response)
    except requests.HTTPError as mine:
        assert play(sse(1), status(403)).error.status_code == 403
        assert (str(mine), mine.response) == ("http://x/?page=2", response)
        assert mine.__traceback__


def test_only_harmless_headers_follow_a_redirect_to_another_origin(play, serve, transport):
    other = serve(script(sse(1), sse(2) + END))
    headers = {"X-Unusual": "a", "Cookie": "b", "Accept-Language": "fr"}
    moved = status(307, headers={"Location": other.url})
    run = play(moved, headers=headers, auth=("me", "c"), transport=transport)
    assert (run.data, run.requests) == (["1", "2"], 2)
    arrived = other.requests[1].headers
    assert (arrived["Accept-Language"], arrived["Last-Event-ID"]) == ("fr", "1")
    assert not any(name in arrived for name in ("X-Unusual", "Cookie", "Authorization"))


def test_nothing_of_a_session_follows_to_another_origin(play, serve):
    other, session = serve(script(END)), requests.Session()
    session.headers["X-Key"], session.auth, session.params = "a", ("me", "b"), {"key": "c"}
    session.cookies["sid"] = "d"
    transport = resumable.RequestsTransport(session)
    play(status(302, headers={"Location": other.url}), transport=transport)
    transport.close()
    (arrived,) = other.requests
    assert "?" not in arrived.url
    assert not any(name in arrived.headers for name in ("X-Key", "Cookie", "Authorization"))


@pytest.mark.parametrize("headers", [{"x-key": None}, lambda: {"X-Key": None}])
def test_header_set_to_none_is_not_taken_from_the_session_or_pool(play, headers):
    own, session = {"X-Key": "a", "Content-Type": "b"}, requests.Session()
    session.headers.update(own)
    pool = urllib3.PoolManager(headers=own)
    for transport in (resumable.RequestsTransport(session), resumable.Urllib3Transport(pool)):
        (arrived,) = play(END, headers=headers, data=b"x", transport=transport).server.requests
        transport.close()
        assert [arrived.headers.get(name) for name in own] == [None, "b"]


def test_redirect_within_the_origin_keeps_headers_and_body(play, transport):
    moved = status(308, headers={"Location": "/new"})
    run = play(moved, END, headers={"X-Key": "a"}, data=b"body", transport=transport)
    arrived = run.server.requests[1]
    assert (arrived.method, arrived.headers["X-Key"], arrived.body) == ("POST", "a", b"body")


@pytest.mark.parametrize("code", [307, 308])
def test_body_never_follows_to_another_origin(play, serve, code):
    other = serve(script(END))
    run = play(status(code, headers={"Location": other.url}), json={"a": 1})
    assert (run.error.status_code, run.requests, other.requests) == (code, 1, [])


@pytest.mark.parametrize("location", ["file:///nowhere", "http://[", "http://127.0.0.1:port/"])
def test_redirect_to_a_bad_url_is_a_clear_error(play, location):
    run = play(status(302, headers={"Location": location}))
    assert (run.error.status_code, run.requests) == (302, 1)


def test_netrc_never_replaces_an_explicit_authorization(play, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    run = play(status(302, headers={"Location": "/b"}), END, headers={"Authorization": "Bearer a"})
    assert [request.headers["Authorization"] for request in run.server.requests] == ["Bearer a"] * 2


def test_key_is_hidden_as_it_was_quoted_for_the_wire(serve):
    def echoes(exchange):
        exchange.respond(401, "Bad key " + exchange.request.url.partition("=")[2])

    error = read(serve(echoes).url + "/?key=Zq8/hunter2|Zq8").error
    assert "Bad key" in error.body and "hunter2" not in f"{error} {error.body}"
