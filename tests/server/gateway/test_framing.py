"""What the gateway's responses vouch for, and the server that sends them."""

import http.client
import json
import socket
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import requests

import resumable
from resumable.testing import Cut, FakeModel, FlakyProxy
from tests.platforms import needs_resets
from tests.server.gateway.support import BODIES, BODY, CHAT, NO_WAIT
from tests.server.support import gunicorn


def exchange_raw(url, request):
    """All that the server sends until it closes."""
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), 20) as sock:
        sock.sendall(request)
        return b"".join(iter(lambda: sock.recv(65536), b""))


def breaks_off(exchange):
    if exchange.path == "/unframed":
        exchange.raw(b"HTTP/1.1 200 OK\r\n\r\nline one\n")
    else:
        exchange.start()
        if exchange.path == "/half":
            exchange.send("line one\n")
    exchange.cut()


@pytest.fixture(params=["own", "gunicorn"])
def before_broken_upstream(request, gateway, serve):
    upstream = serve(breaks_off).url
    if request.param == "own":
        yield gateway(upstream)
    else:
        with gunicorn(f"resumable.server.gateway:Gateway({upstream!r})", "--threads=2") as url:
            yield url


@needs_resets
def test_broken_pass_through_stays_broken(before_broken_upstream, tmp_path):
    url = before_broken_upstream
    assert requests.get(f"{url}/nothing").status_code == 502
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        requests.get(f"{url}/half")
    with pytest.raises(ConnectionResetError):
        exchange_raw(url, b"GET /half HTTP/1.0\r\n\r\n")
    assert requests.get(f"{url}/unframed").text == "line one\n"
    with pytest.raises(resumable.StreamError):
        resumable.download(f"{url}/unframed", tmp_path / "file", retry=NO_WAIT)
    assert not (tmp_path / "file").exists()


def test_unframed_body_stays_unframed_and_chunks_do_not_announce_a_close(gateway, serve):
    url = gateway(serve(breaks_off).url)
    unframed = exchange_raw(url, b"GET /unframed HTTP/1.1\r\nHost: h\r\n\r\n")
    assert unframed.endswith(b"\r\n\r\nline one\n") and b"chunked" not in unframed
    half = exchange_raw(url, b"GET /half HTTP/1.1\r\nHost: h\r\n\r\n")
    assert half.endswith(b"line one\n\r\n") and b"close" not in half


def test_response_that_ends_early_is_broken_for_a_caller_that_named_its_stream(gateway):
    with FakeModel(delay=5) as model:
        url = gateway(model.url, max_response_time=0.05) + CHAT
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            requests.post(url, json=BODY, headers={"Resumable-Stream-Id": "mine"})


def test_relayed_reply_in_http_1_0_is_reset_under_gunicorn_unless_it_is_whole():
    body = json.dumps(BODY)
    request = f"POST {CHAT} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    with FakeModel("One two.") as model:
        app = f"resumable.server.gateway:Gateway({model.url!r}, max_response_time=1)"
        with gunicorn(app, "--threads=2") as url:
            assert exchange_raw(url, request).endswith(b"data: [DONE]\n\n")
            model.delay = 5
            with pytest.raises(ConnectionResetError):
                exchange_raw(url, request)


@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
@pytest.mark.parametrize("cuts", [[], [Cut(events=2)] * 3 + [Cut(events=12), Cut(events=1)]])
def test_join_inside_the_gateway_shows_in_the_callers_reply(gateway, model, path, cuts):
    with FlakyProxy(model.url, [Cut(events=9)]) as upstream:
        url = gateway(upstream.url, strategy=resumable.Auto(prefill=True))
        with FlakyProxy(url, cuts) as proxy:
            call = {"url": proxy.url + path, "json": BODIES[path], "retry": NO_WAIT}
            with resumable.generate(**call) as first:
                next(first)
                assert not first.spliced
            reply = resumable.generate(**call, resume_from=first.checkpoint())
            assert "".join(reply) and reply.spliced
    assert len(model.generations) == 2


def test_connection_serves_request_after_request(gateway, serve):
    url = gateway(serve(lambda x: x.respond(200, x.request.body or b"none")).url)
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.connect()
        connection.auto_open = False
        for method, target, body, answer in [
            ("POST", "/chunked", iter([b"a", b"b" * 100_000]), b"a" + b"b" * 100_000),
            ("HEAD", "/_resumable/health", None, b""),
            ("GET", "/_resumable/health", b"unread" * 100_000, b'{"status": "ok"}'),
            ("GET", "/", None, b"none"),
        ]:
            connection.request(method, target, body)
            assert connection.getresponse().read() == answer


def test_client_that_expects_100_is_told_to_go_on(gateway, serve):
    url = gateway(serve(lambda x: x.respond(200, x.request.body)).url)
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), 20) as sock:
        sock.sendall(b"PUT / HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\n")
        sock.sendall(b"Content-Length: 2\r\nConnection: close\r\n\r\n")
        assert sock.recv(100).startswith(b"HTTP/1.1 100")
        sock.sendall(b"hi")
        assert b"".join(iter(lambda: sock.recv(999), b"")).endswith(b"\r\n\r\nhi")


@pytest.mark.parametrize(
    "request_",
    [
        b"nonsense\r\n\r\n",
        b"GET http://[ HTTP/1.1\r\nHost: h\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_malformed_request_is_400(gateway, model, request_):
    assert exchange_raw(gateway(model.url), request_).startswith(b"HTTP/1.1 400")
    assert model.requests == []


def test_reader_that_stalls_holds_up_nobody_and_still_gets_every_byte(gateway, serve):
    begun, piece = threading.Event(), "x" * 100_000

    def upstream(exchange):
        exchange.start()
        begun.wait(20)
        for _ in range(80):
            exchange.send(f'data: {{"choices": [{{"delta": {{"content": "{piece}"}}}}]}}\n\n')
        exchange.send('data: {"choices": [{"finish_reason": "stop"}]}\n\ndata: [DONE]\n\n')

    url, name = gateway(serve(upstream).url) + CHAT, {"Resumable-Stream-Id": "mine"}
    with requests.post(url, json=BODY, headers=name, stream=True) as stalled:
        begun.set()
        whole = requests.get(url, headers=name).content
        assert whole.count(piece.encode()) == 80
        assert stalled.content.replace(b":\n", b"") == whole.replace(b":\n", b"")


def test_request_with_two_framings_is_the_last_of_its_connection(gateway, serve):
    upstream = serve(lambda x: x.respond(200, x.request.body))
    answer = exchange_raw(
        gateway(upstream.url),
        b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2\r\nhi\r\n0\r\n\r\n"
        b"GET /next HTTP/1.1\r\nHost: h\r\n\r\n",
    )
    assert answer.endswith(b"\r\n\r\nhi") and b"Connection: close" in answer
    assert len(upstream.requests) == 1


def test_each_cookie_comes_back_in_a_field_of_its_own(gateway, serve):
    cookies = ["a=1; Path=/", "b=2; Expires=Wed, 21 Oct 2037 07:28:00 GMT", "c[d]=x,y=z", "a=3"]
    cookies += ["list=a, x=b; Path=/", "nameless"]
    fields = "".join(f"Set-Cookie: {cookie}\r\n" for cookie in cookies)
    answer = f"HTTP/1.1 200 OK\r\n{fields}Content-Length: 0\r\n\r\n".encode()
    response = requests.get(gateway(serve(lambda x: x.raw(answer)).url))
    assert response.raw.headers.getlist("Set-Cookie") == cookies


def test_request_headers_go_up_under_their_own_names(gateway, serve):
    upstream = serve(lambda x: x.respond(200))
    exchange_raw(
        gateway(upstream.url),
        b"GET / HTTP/1.0\r\nsession_id: 7\r\nSession-Id: 8\r\nContent_Length: 9\r\n"
        b"Cookie: a=1\r\nCookie: b=2\r\n\r\n",
    )
    sent = upstream.requests[0].headers
    assert (sent["session_id"], sent["session-id"], sent["Cookie"]) == ("7", "8", "a=1; b=2")
    assert "Content-Length" not in sent


def test_key_in_a_header_with_an_underscore_goes_up_and_owns_its_stream(gateway, model):
    url, name = gateway(model.url) + CHAT, {"Resumable-Stream-Id": "s", "Resumable-Resume": "1"}
    requests.post(url, json=BODY, headers={"Resumable-Stream-Id": "s", "api_key": "ann"})
    assert model.requests[0].headers["api_key"] == "ann"
    assert requests.get(url, headers=name | {"api_key": "ann"}).status_code == 200
    assert requests.get(url, headers=name | {"api_key": "bob"}).status_code == 410
