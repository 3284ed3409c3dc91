"""The `proxy=` of an SDK's client also carries the calls to hosted fallbacks."""

import httpx2
import pytest

from resumable import Endpoint
from resumable.integrations.sdk import http_client
from tests.dialects.support import NO_WAIT, body_for

PATH = "/v1/chat/completions"
ANSWER = {"choices": [{"index": 0, "message": {"content": "Hi."}, "finish_reason": "stop"}]}


def answer(exchange):
    exchange.respond(200, ANSWER)


@pytest.fixture
def ask(serve, tunnel, tls, monkeypatch):
    """`ask(spare)` fails over to that server, and gives the requests that the proxy tunnelled."""

    def proxied(exchange):
        return tunnel(exchange) if exchange.request.method == "CONNECT" else exchange.cut()

    def ask(spare, form=str):
        proxy, first = serve(proxied), serve(answer)
        options = {"fallbacks": [Endpoint(spare.url + PATH)], "retry": NO_WAIT}
        address = form(f"http://me:p%40ss@127.0.0.1:{proxy.port}")
        with http_client(proxy=address, **options) as client:
            body, key = body_for("openai_chat", stream=False), {"Authorization": "Bearer first"}
            assert client.post(first.url + PATH, json=body, headers=key).json() == ANSWER
        [sent] = spare.requests
        assert "Authorization" not in sent.headers
        assert "Proxy-Authorization" not in sent.headers
        return [request for request in proxy.requests if request.method == "CONNECT"]

    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return ask


@pytest.mark.parametrize("form", [str, httpx2.URL, httpx2.Proxy])
def test_fallback_with_tls_goes_through_the_proxy(ask, serve, tls, form):
    [connect] = ask(spare := serve(answer, tls.context), form)
    assert connect.url.endswith(f":{spare.port}")
    assert connect.headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({"auth": ("me", "p%41")}, "Basic bWU6cCU0MQ=="),
        ({"auth": ("me", "€")}, "Basic bWU64oKs"),
        ({"headers": {"Proxy-Authorization": "Bearer token"}}, "Bearer token"),
        ({}, None),
    ],
)
def test_proxy_gets_the_login_that_the_client_gives_it(ask, serve, tls, login, header):
    def form(address):
        return httpx2.Proxy("http://" + address.partition("@")[2], **login)

    [connect] = ask(serve(answer, tls.context), form)
    assert connect.headers.get("Proxy-Authorization") == header


def test_fallback_without_tls_is_reached_directly(ask, serve):
    assert ask(serve(answer)) == []


def test_fallback_in_no_proxy_is_reached_directly(ask, serve, tls, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert ask(serve(answer, tls.context)) == []
