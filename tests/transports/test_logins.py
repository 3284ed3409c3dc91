"""What a first request needs to get through: `.netrc` after a redirect, a CA, a proxy's login."""

import base64

import pytest
import requests

import resumable
from resumable import RequestsTransport, StreamError

LOGIN = f"Basic {base64.b64encode(b'me:secret').decode()}"
ENTRY = "machine localhost login me password secret"


def redirect_to(server):
    location = server.url.replace("127.0.0.1", "localhost")
    return lambda exchange: exchange.respond(302, "", {"Location": location})


def logins(server):
    return [request.headers.get("Authorization") for request in server.requests]


def hello(exchange):
    exchange.respond(200, "hello")


@pytest.mark.parametrize(
    ("entry", "sent"),
    [
        (ENTRY, LOGIN),
        (ENTRY.replace("localhost", "LocalHost"), LOGIN),
        ("default login me password secret", None),
        ("machine 127.0.0.1 login me password secret", None),
        ("not a netrc", None),
    ],
)
def test_host_that_a_redirect_reaches_gets_only_its_own_entry(entry, sent, serve, tmp_path):
    (tmp_path / "netrc").write_text(entry)
    login = serve(hello)
    resumable.download(serve(redirect_to(login)).url, tmp_path / "file")
    assert logins(login) == [sent]


def test_entry_does_not_follow_the_next_redirect(serve, tmp_path):
    (tmp_path / "netrc").write_text(ENTRY)
    store = serve(hello)
    login = serve(lambda exchange: exchange.respond(302, "", {"Location": store.url}))
    resumable.download(serve(redirect_to(login)).url, tmp_path / "file")
    assert (logins(login), logins(store)) == ([LOGIN], [None])


def test_no_entry_is_sent_after_a_downgrade_or_when_it_is_declined(serve, tls, tmp_path):
    (tmp_path / "netrc").write_text(ENTRY)
    login, target = serve(hello), tmp_path / "file"
    plain = serve(redirect_to(login))
    secure = serve(lambda exchange: exchange.respond(302, "", {"Location": plain.url}), tls.context)
    with requests.Session() as session:
        session.verify = tls.ca
        with resumable.Client(transport=(transport := RequestsTransport(session))) as client:
            client.download(secure.url, target)
            client.download(plain.url, target, headers={"Authorization": None})
            session.trust_env = False
            client.download(plain.url, target)
        transport.close()
    assert logins(login) == [None] * 3


def test_unknown_ca_names_the_setting(transport, serve, fetch, tls):
    with pytest.raises(StreamError, match="set REQUESTS_CA_BUNDLE"):
        fetch(transport, serve(hello, tls.context).url)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_407_names_the_setting(scheme, transport, serve, monkeypatch, tmp_path):
    monkeypatch.setenv(f"{scheme}_proxy", serve(lambda exchange: exchange.respond(407)).url)
    url = serve(hello).url.replace("http", scheme)
    with pytest.raises(StreamError, match=r"407.*password in the proxy's URL"):
        resumable.download(url, tmp_path / "file", transport=transport)
