import os
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
import requests

from resumable import RequestsTransport
from resumable.errors import TransportError
from resumable.transports import _environment


def hello(exchange):
    exchange.respond(200, "hello")


@pytest.mark.parametrize("name", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_each_ca_variable_is_honoured(transport, serve, fetch, tls, monkeypatch, name):
    monkeypatch.setenv(name, tls.ca)
    assert fetch(transport, serve(hello, tls.context).url).body == b"hello"


def test_unknown_certificate_is_permanent(transport, serve, fetch, tls):
    with pytest.raises(TransportError, match="certificate was not accepted") as caught:
        fetch(transport, serve(hello, tls.context).url)
    assert caught.value.refused
    assert not caught.value.transient


def test_certificate_of_another_host_is_permanent(transport, serve, fetch, tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    with pytest.raises(TransportError, match="certificate was not accepted") as caught:
        fetch(transport, f"https://localhost:{serve(hello, tls.context).port}")
    assert not caught.value.transient


def test_missing_ca_bundle_is_permanent(transport, serve, fetch, tls, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(TransportError, match="does not exist") as caught:
        fetch(transport, serve(hello, tls.context).url)
    assert not caught.value.transient


def test_corrupt_tls_record_is_a_cut(transport, serve, fetch, tls, monkeypatch):
    def handler(exchange):
        exchange.start()
        socket.socket.sendall(exchange._connection, b"\x17\x03\x03\x00\x20" + bytes(32))
        exchange.stall()

    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    with pytest.raises(TransportError) as caught:
        fetch(transport, serve(handler, tls.context).url)
    assert caught.value.transient


@pytest.mark.parametrize("name", ["http_proxy", "ALL_PROXY"])
def test_proxy_gets_the_request_and_its_credentials(transport, serve, fetch, monkeypatch, name):
    server, proxy = serve(hello), serve(hello)
    monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{proxy.port}")
    fetch(transport, f"{server.url}/feed?a=b")
    [request] = proxy.requests
    assert request.url == f"{server.url}/feed?a=b"
    assert request.headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="
    assert server.requests == []


def test_proxy_that_is_named_later_is_used_from_then_on(transport, serve, fetch, monkeypatch):
    server, proxy = serve(hello), serve(hello)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    fetch(transport, server.url)
    monkeypatch.setenv("Http_Proxy", proxy.url)
    fetch(transport, server.url)
    assert (len(server.requests), len(proxy.requests)) == (1, 1)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_proxy_of_the_system_settings_is_used(platform, transport, serve, fetch, monkeypatch):
    server, proxy = serve(hello), serve(hello)
    monkeypatch.setattr(_environment, "sys", SimpleNamespace(platform=platform))
    for module in (_environment, requests.utils):
        monkeypatch.setattr(module, "getproxies", lambda: {"http": proxy.url})
    fetch(transport, server.url)
    assert (len(server.requests), len(proxy.requests)) == (0, 1)


def test_session_with_verify_unset_takes_the_ca_variable(serve, fetch, tls, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", tls.ca)
    session = requests.Session()
    session.verify = None
    with closing(RequestsTransport(session)) as transport:
        assert fetch(transport, serve(hello, tls.context).url).body == b"hello"


@pytest.mark.parametrize("exempt", ["*", "example.test, 127.0.0.1", "127.0.0.0/8"])
def test_no_proxy_is_honoured(transport, serve, fetch, monkeypatch, exempt):
    server, proxy = serve(hello), serve(hello)
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", exempt)
    fetch(transport, server.url)
    assert (len(server.requests), len(proxy.requests)) == (1, 0)


def test_tunnel_is_reused_and_keeps_its_credentials_from_the_server(
    transport, serve, fetch, tls, tunnel, monkeypatch
):
    server, proxy = serve(hello, tls.context), serve(tunnel)
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    monkeypatch.setenv("https_proxy", f"http://me:secret@127.0.0.1:{proxy.port}")
    assert [fetch(transport, server.url).body for _ in range(2)] == [b"hello"] * 2
    assert ["Proxy-Authorization" in request.headers for request in proxy.requests] == [True]
    assert "Proxy-Authorization" not in server.requests[0].headers


def test_denied_tunnel_is_refused(transport, serve, fetch, tls, monkeypatch):
    monkeypatch.setenv("https_proxy", serve(lambda exchange: exchange.respond(502)).url)
    with pytest.raises(TransportError, match="502") as caught:
        fetch(transport, serve(hello, tls.context).url, method="POST")
    assert caught.value.refused


def test_user_and_password_in_the_url_are_basic_auth(transport, serve, fetch):
    server = serve(hello)
    response = fetch(transport, f"http://me:p%40ss@127.0.0.1:{server.port}")
    assert server.requests[0].headers["Authorization"] == "Basic bWU6cEBzcw=="
    assert response.sent.headers["Authorization"] == "Basic bWU6cEBzcw=="


def test_default_transport_adds_no_credentials_and_keeps_no_cookies(transport, serve, fetch):
    server = serve(lambda exchange: exchange.respond(headers={"Set-Cookie": "user=a"}))
    assert [fetch(transport, server.url).sent for _ in range(2)] == [None, None]
    assert "Cookie" not in server.requests[1].headers
    assert server.requests[1].headers["Accept-Encoding"] == "gzip"
