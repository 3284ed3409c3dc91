import io
import os
import ssl
from pathlib import Path

import pytest
import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from requests.auth import HTTPDigestAuth
from urllib3 import Retry

from resumable.errors import TransportError, UsageError
from resumable.transports.requests import RequestsTransport


@pytest.fixture
def session():
    with requests.Session() as session:
        yield session


@pytest.fixture
def transport(session):
    transport = RequestsTransport(session)
    yield transport
    transport.close()


@pytest.fixture
def server(serve):
    return serve(lambda exchange: exchange.respond(200, "hello", {"Set-Cookie": "node=7"}))


@pytest.fixture
def credentials(session):
    session.headers["X-Api-Key"] = "key"
    session.params = {"token": "t", "page": "1"}
    session.cookies.set("sid", "s")
    session.auth = ("me", "p@ss")


@pytest.fixture
def netrc():
    Path(os.environ["NETRC"]).write_text("machine 127.0.0.1 login me password p@ss\n")


def test_session_adds_its_credentials_and_says_so(transport, server, fetch, credentials):
    response = fetch(transport, f"{server.url}/?page=2")
    for request in (server.requests[0], response.sent):
        assert request.url == f"{server.url}/?page=2&token=t"
        assert request.headers["X-Api-Key"] == "key"
        assert request.headers["Cookie"] == "sid=s"
        assert request.headers["Authorization"] == "Basic bWU6cEBzcw=="


def test_foreign_request_gets_no_credentials(transport, server, fetch, credentials, netrc):
    assert fetch(transport, server.url, foreign=True).sent is None
    [request] = server.requests
    assert request.url == f"{server.url}/"
    assert not any(name in request.headers for name in ("X-Api-Key", "Cookie", "Authorization"))


def test_cookie_from_the_server_is_sent_on_the_next_connection(transport, server, fetch):
    fetch(transport, server.url)
    fetch(transport, server.url)
    assert server.requests[1].headers["Cookie"] == "node=7"


def test_netrc_never_replaces_an_explicit_authorization(transport, session, server, fetch, netrc):
    fetch(transport, server.url)
    fetch(transport, server.url, {"Authorization": "Bearer request"})
    session.headers["Authorization"] = "Bearer session"
    fetch(transport, server.url)
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == ["Basic bWU6cEBzcw==", "Bearer request", "Bearer session"]


def test_credentials_of_the_request_win(transport, server, fetch, credentials):
    def sign(prepared):
        prepared.headers["Authorization"] = f"Signed {prepared.method}"
        return prepared

    fetch(transport, server.url, {"Authorization": "Bearer request"})
    fetch(transport, server.url, auth=sign)
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == ["Bearer request", "Signed GET"]


def test_digest_auth_answers_its_challenge(transport, serve, fetch):
    def handler(exchange):
        status = 200 if "Authorization" in exchange.request.headers else 401
        exchange.respond(status, "hello", {"WWW-Authenticate": 'Digest realm="r", nonce="n"'})

    response = fetch(transport, serve(handler).url, auth=HTTPDigestAuth("me", "secret"))
    assert (response.status, response.body) == (200, b"hello")


def test_error_of_an_auth_callable_is_left_as_it_is(transport, server, fetch):
    def sign(prepared):
        raise FileNotFoundError("no key")

    with pytest.raises(FileNotFoundError, match="no key"):
        fetch(transport, server.url, auth=sign)


def test_bad_session_header_is_not_quoted(transport, session, server, fetch):
    session.headers["X-Api-Key"] = "hunter2\n"
    with pytest.raises(UsageError) as caught:
        fetch(transport, server.url)
    assert "hunter2" not in f"{caught.value} {caught.value.__cause__}"


def test_adapter_does_not_retry_and_is_not_changed(transport, session, serve, fetch):
    adapter = HTTPAdapter(max_retries=Retry(3, status_forcelist=[503]))
    session.mount("http://", adapter)
    before = dict(vars(adapter)), dict(vars(adapter.poolmanager)), dict(vars(session))
    server = serve(lambda exchange: exchange.cut() if exchange.number else exchange.respond(503))
    assert fetch(transport, server.url).status == 503
    with pytest.raises(TransportError):
        fetch(transport, server.url)
    assert len(server.requests) == 2
    assert (vars(adapter), vars(adapter.poolmanager), vars(session)) == before
    assert len(adapter.poolmanager.pools) == 0


def test_adapter_subclass_keeps_its_settings_and_state(transport, session, serve, fetch, tls):
    class Pinned(HTTPAdapter):
        def __init__(self):
            self.context, self.calls = ssl.create_default_context(cafile=tls.ca), 0
            super().__init__()

        def init_poolmanager(self, *args, **kwargs):
            super().init_poolmanager(*args, ssl_context=self.context, **kwargs)

        def send(self, *args, **kwargs):
            self.calls += 1
            return super().send(*args, **kwargs)

    session.mount("https://", adapter := Pinned())
    assert fetch(transport, serve(lambda e: e.respond(), tls.context).url).status == 200
    assert adapter.calls == 1


def test_session_subclass_adds_its_credentials(server, fetch):
    class Authorized(requests.Session):
        def request(self, method, url, headers, **kwargs):
            return super().request(method, url, headers={**headers, "X-Token": "t"}, **kwargs)

    transport = RequestsTransport(Authorized())
    fetch(transport, server.url)
    fetch(transport, server.url, foreign=True)
    transport.close()
    assert [request.headers.get("X-Token") for request in server.requests] == ["t", None]


def test_adapter_without_sockets_works(transport, session, fetch):
    class Canned(BaseAdapter):
        def send(self, request, **kwargs):
            response = requests.Response()
            response.status_code, response.request, response.raw = 200, request, io.BytesIO(b"hi")
            return response

        def close(self):
            pass

    session.mount("canned://", Canned())
    assert fetch(transport, "canned://feed").body == b"hi"


def test_hook_that_reads_and_raises_hides_neither_status_nor_body(transport, session, serve, fetch):
    session.hooks["response"].append(lambda r, **_: r.content and r.raise_for_status())
    response = fetch(transport, serve(lambda exchange: exchange.respond(503, "busy")).url)
    assert (response.status, response.body) == (503, b"busy")


def test_certificates_of_the_session_win(transport, session, serve, fetch, tls, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    session.verify, session.cert = tls.ca, tls.client
    server = serve(lambda exchange: exchange.respond(), tls.wants_client_certificate)
    assert fetch(transport, server.url).status == 200


@pytest.mark.parametrize("foreign", [False, True])
def test_proxies_of_the_session_win(transport, session, server, serve, fetch, monkeypatch, foreign):
    monkeypatch.setenv("http_proxy", server.url)
    session.proxies["http"] = serve(lambda exchange: exchange.respond(200, "proxy")).url
    assert fetch(transport, server.url, foreign=foreign).body == b"proxy"


@pytest.mark.parametrize("foreign", [False, True])
def test_trust_env_is_honoured(transport, session, server, serve, fetch, monkeypatch, foreign):
    monkeypatch.setenv("http_proxy", serve(lambda exchange: exchange.respond(200, "proxy")).url)
    session.trust_env = False
    assert fetch(transport, server.url, foreign=foreign).body == b"hello"
