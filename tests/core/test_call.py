"""Request options mean what they mean in requests, which is asked for the expected value."""

import base64
import copy
import io
import itertools
import json

import pytest
import requests
import tenacity

import resumable
from resumable import Client, LimitError, UsageError
from resumable._core import call

END = "event: end\ndata:\n\n"


def finish(exchange):
    exchange.start()
    exchange.send(END)


@pytest.fixture
def server(serve):
    return serve(finish)


@pytest.fixture
def sent(server, transport):
    """The request that a call with these options sends."""

    def send(path="/", client=None, **options):
        list((client or resumable).events(server.url + path, transport=transport, **options))
        return server.requests[-1]

    return send


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def test_params_as_in_requests(server, sent):
    for params in (
        {"q": "a b&c=é", "n": 1, "on": True},
        {"tag": ["a", None, "b"], "left": None, "empty": ""},
        [("a", "1"), ("a", b"2")],
        "a=1&b=two words&c=%2F",
        b"a=1",
        {},
    ):
        expected = requests.get(f"{server.url}/feed?x=%20#top", params=params).request.url
        assert sent("/feed?x=%20#top", params=params).url == expected.removesuffix("#top")


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"a": "é &", "b": [1, None, 2], "c": None},
        lambda: [("a", "1"), ("a", "2")],
        lambda: b"\xff\x00",
        lambda: "héllo",
        lambda: io.BytesIO(b"from a file"),
        lambda: (piece for piece in (b"one", b"", b"two")),
    ],
    ids=["dict", "pairs", "bytes", "str", "file", "generator"],
)
def test_data_as_in_requests(make, server, sent):
    requests.post(server.url, data=make())
    expected, ours = server.requests[-1], sent(data=make())
    assert (ours.method, ours.body) == ("POST", expected.body)
    assert ours.headers.get("Content-Type") == expected.headers.get("Content-Type")


def test_body_that_can_be_read_once_is_sent_again_whole(serve):
    server = serve(lambda exchange: finish(exchange) if exchange.number else exchange.respond(503))
    retry = tenacity.Retrying(sleep=lambda seconds: None)
    list(resumable.events(server.url, data=iter([b"a", "é"]), retry=retry))
    assert [request.body for request in server.requests] == ["aé".encode()] * 2


def test_endless_body_is_refused(server, monkeypatch):
    monkeypatch.setattr(call, "MAX_STREAMED_BODY", 1000)
    with pytest.raises(LimitError, match="pass it as bytes"):
        resumable.events(server.url, data=itertools.repeat(b"x"))


def test_json_and_method(sent):
    request = sent(json={"text": "é"})
    assert (request.method, json.loads(request.body)) == ("POST", {"text": "é"})
    assert request.headers["Content-Type"] == "application/json"
    assert (sent(json={}).body, sent(json=[], method="put").method) == (b"{}", "PUT")
    assert sent().method == "GET"


def test_auth_as_a_pair_an_object_or_in_the_url(server, sent):
    assert sent(auth=("ann", "p:w")).headers["Authorization"] == basic("ann:p:w")
    auth = requests.auth.HTTPBasicAuth("ann", "pw")
    list(resumable.events(server.url, auth=auth))
    list(resumable.events(server.url.replace("://", "://ann:p%40w@")))
    logins = [request.headers["Authorization"] for request in server.requests[1:]]
    assert logins == [basic("ann:pw"), basic("ann:p@w")]


@pytest.mark.parametrize("auth", [("app", "pw"), requests.auth.HTTPBasicAuth("app", "pw")])
def test_credentials_of_a_call_win_over_the_clients(auth, server):
    with Client(auth=auth) as client:
        list(client.events(server.url))
        list(client.events(server.url, headers={"authorization": "Bearer mine"}))
        list(client.events(server.url, headers=lambda: {"Authorization": "Bearer mine"}))
        list(client.events(server.url, auth=("me", "pw")))
        list(client.events(server.url.replace("://", "://me:pw@")))
        list(client.events(server.url, headers={"Authorization": None}))
    assert [request.headers.get("Authorization") for request in server.requests] == [
        *(basic("app:pw"), "Bearer mine", "Bearer mine", basic("me:pw"), basic("me:pw"), None)
    ]


def test_headers_of_a_client_merge_with_a_calls_and_none_removes(sent):
    with Client(headers={"X-Team": "a", "X-Trace": "1", "X-Kept": b"yes"}) as client:
        changes = {"x-team": "b", "X-TRACE": None, "Cache-Control": None, "X-Key": "k\r\n"}
        headers = sent(client=client, headers=changes).headers
        assert [headers.get(name) for name in (*changes, "X-Kept")] == ["b", None, None, "k", "yes"]
        assert sent(client=client).headers["X-Trace"] == "1"


def test_callable_headers_are_called_for_each_connection(serve):
    server = serve(lambda exchange: finish(exchange) if exchange.number else exchange.respond(401))
    tokens = iter(["stale", "fresh"])
    with Client(headers=lambda: {"X-Token": next(tokens), "X-Team": "a"}) as client:
        list(client.events(server.url, headers={"X-Team": "b"}))
    seen = [(request.headers["X-Token"], request.headers["X-Team"]) for request in server.requests]
    assert seen == [("stale", "b"), ("fresh", "b")]


def test_callers_values_are_never_changed_nor_read_later(server):
    shared = {"X-Team": "a"}
    options = {"headers": {"X-A": "1", "X-B": None}, "params": {"a": [1]}, "json": {"b": [2]}}
    before = copy.deepcopy(options)
    with Client(headers=shared) as client:
        shared["X-Team"] = "changed"
        stream = client.events(server.url, **options)
        assert options == before
        options["json"]["b"].clear()
        list(stream)
    request = server.requests[0]
    assert (request.headers["X-Team"], request.json()) == ("a", {"b": [2]})


def test_timeout_as_in_requests():
    def timeout(options, shared):
        made = call.Call("http://127.0.0.1/", options, shared, headers={}, read_timeout=300)
        return made.request.timeout

    assert timeout({}, {}) == (10, 300)
    assert timeout({"timeout": 5}, {"timeout": 1}) == (5, 5)
    assert timeout({}, {"timeout": (1, None)}) == (1, None)
    assert timeout({"timeout": None}, {"timeout": 1}) == (None, None)


def test_url_as_it_was_read_from_a_file(server):
    for url in (f"\ufeff{server.url}/a\r\n", f" {server.url}/a".encode()):
        list(resumable.events(url))
        assert server.requests[-1].url == f"{server.url}/a"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json": {}, "data": b"x"}, "not both"),
        ({"json": {"x": float("nan")}}, "cannot be written as JSON"),
        ({"json": {"x": {1}}}, "set is not JSON"),
        ({"data": 5}, "data= takes"),
        ({"data": [1, 2]}, "data= gave int"),
        ({"data": "\ud800"}, "not valid Unicode"),
        ({"params": [1]}, "params= takes"),
        ({"headers": {"X-Key": "secret\nsecret"}}, "X-Key has a line break"),
        ({"headers": {"X-Key:": "secret"}}, "header's name"),
        ({"headers": {"X-Key": ["secret"]}}, "must be a string"),
        ({"headers": "X-Key: secret"}, "headers= takes a dict"),
        ({"auth": "secret"}, "A token goes in headers="),
        ({"timeout": 0}, "seconds above 0"),
        ({"retry": 3}, "tenacity.Retrying"),
        ({"strategy": resumable.Restart}, r"such as Restart\(\)"),
        ({"transport": requests.Session()}, r"RequestsTransport\(session\)"),
    ],
)
def test_bad_value_is_named_at_the_call_and_not_quoted(options, message, server):
    with pytest.raises(UsageError, match=message) as caught:
        resumable.events(server.url, **options)
    assert "secret" not in str(caught.value)
