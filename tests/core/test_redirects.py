"""Odd `Location` headers, and the cookies that redirects set, for each kind of stream."""

import pytest
import requests
import urllib3

import resumable
from resumable import HTTPStatusError
from tests.files.support import OLD, THIRD, no_wait, ranged

CHAT = '{"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}'
BODY = f"data: {CHAT}\n\ndata: [DONE]\n\n"


def content(exchange):
    exchange.respond(200, BODY, content_type="text/event-stream")


def redirect(location, *cookies, status=307):
    lines = [b"HTTP/1.1 %d Moved" % status, b"Location: " + location, b"Content-Length: 0"]
    lines += [b"Connection: close", *(b"Set-Cookie: " + cookie.encode() for cookie in cookies)]
    return lambda exchange: exchange.raw(b"\r\n".join(lines) + b"\r\n\r\n")


def gate(*cookies, then=content):
    """Redirects to the same URL until the cookie `pass` is sent."""

    def handler(exchange):
        passed = "pass=" in exchange.request.headers.get("Cookie", "")
        (then if passed else redirect(exchange.path.encode(), *cookies))(exchange)

    return handler


def cookies_sent(server):
    return [request.headers.get("Cookie") for request in server.requests]


@pytest.fixture(params=["events", "generate", "download", "open_url"])
def read(request, transport, tmp_path):
    """Reads a URL to its end with one client, and checks the result."""
    client = resumable.Client(transport=transport, retry=no_wait())

    def read(url):
        if request.param == "events":
            assert [event.data for event in client.events(url)] == [CHAT]
        elif request.param == "generate":
            body = {"model": "m", "messages": []}
            assert list(client.generate(f"{url}/v1/chat/completions", json=body)) == ["Hi"]
        elif request.param == "download":
            assert client.download(url, tmp_path / "file").read_text() == BODY
        else:
            with client.open_url(url) as file:
                assert file.read().decode() == BODY

    return read


def test_empty_location_fails_at_once(serve, read):
    server = serve(redirect(b" "))
    with pytest.raises(HTTPStatusError, match="empty Location"):
        read(server.url)
    assert len(server.requests) == 1


def test_raw_bytes_in_a_location_are_escaped_once(serve, read):
    for location, asked in [
        ("/café.bin".encode(), "/caf%C3%A9.bin"),
        ("/caf%C3%A9/Å?q=voilà".encode(), "/caf%C3%A9/%C3%85?q=voil%C3%A0"),
        ("/café.bin".encode("latin-1"), "/caf%E9.bin"),
    ]:
        server = serve(lambda e, to=location: (content if e.number else redirect(to))(e))
        read(server.url)
        assert server.requests[1].url == server.url + asked


def test_cookie_of_a_redirect_comes_back_within_that_call_only(serve, read):
    server = serve(gate("pass=1"))
    read(server.url)
    read(server.url)
    assert cookies_sent(server) == [None, "pass=1"] * 2


@pytest.mark.parametrize("domain", ["localhost", "origin.example"])
def test_cookie_comes_back_whatever_its_domain(domain, serve, tmp_path):
    server = serve(gate(f"pass=1; Domain={domain}; Path=/"))
    resumable.download(f"http://localhost:{server.port}", tmp_path / "file")
    assert cookies_sent(server) == [None, "pass=1"]


def test_cookie_of_a_second_origin_goes_back_to_it_and_nowhere_else(serve, read):
    last = serve(content)
    cdn = serve(gate("pass=1; Domain=127.0.0.1", then=redirect(last.url.encode())))
    home = serve(redirect(cdn.url.encode(), "home=1", status=302))
    read(home.url)
    read(home.url)
    assert cookies_sent(cdn) == [None, "pass=1"] * 2
    assert cookies_sent(home) == cookies_sent(last) == [None, None]


def test_cookie_of_a_fallback_goes_back_to_it(serve, transport):
    down, spare = serve(lambda e: e.respond(503, "")), serve(gate("pass=1"))
    path, body = "/v1/chat/completions", {"model": "m", "messages": []}
    options = {"fallbacks": [resumable.Endpoint(spare.url + path)], "transport": transport}
    reply = resumable.generate(down.url + path, json=body, retry=no_wait(), **options)
    assert list(reply) == ["Hi"]
    assert (set(cookies_sent(down)), cookies_sent(spare)) == ({None}, [None, "pass=1"])


@pytest.mark.parametrize("source", ["jar", "session header"])
def test_return_from_another_origin_has_only_the_cookies_of_redirects(source, serve, tmp_path):
    session = requests.Session()
    if source == "jar":
        session.cookies.set("own", "1")
    else:
        session.headers["Cookie"] = "own=1"
    login = serve(lambda e: redirect(f"{home.url}/back".encode(), "theirs=1")(e))
    away, back = redirect(login.url.encode(), "state=1"), gate("pass=1", then=ranged(cut=THIRD))
    home = serve(lambda e: (back if e.path == "/back" else away)(e))
    transport = resumable.RequestsTransport(session)
    resumable.download(home.url, tmp_path / "file", transport=transport, retry=no_wait())
    transport.close()
    sent = [set(header.split("; ")) for header in cookies_sent(home)[:4]]
    assert sent == [{"own=1"}, {"state=1"}, {"state=1", "pass=1"}, {"own=1", "state=1", "pass=1"}]
    assert cookies_sent(login)[:2] == [None, "theirs=1"]


def test_cookie_stays_at_its_port_when_the_url_changes(serve, transport, tmp_path):
    first, second = serve(gate("pass=1", then=ranged(cut=THIRD))), serve(ranged())
    urls = iter([first.url, second.url])
    resumable.download(lambda: next(urls), tmp_path / "f", transport=transport, retry=no_wait())
    assert cookies_sent(second) == [None]


def test_cookies_follow_their_attributes_and_last_through_cuts(serve, transport, tmp_path):
    cookies = (
        "pass=é; Expires=Fri, 01 Jan 2100 00:00:00 GMT; Path=/",
        "old=1; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
        "elsewhere=1; Path=/other",
        "tls=1; Secure",
        "mine=new",
    )
    server = serve(gate(*cookies, then=ranged(cut=THIRD)))
    options = {"headers": {"Cookie": "own=1; mine=old"}, "transport": transport, "retry": no_wait()}
    assert resumable.download(server.url, tmp_path / "file", **options).read_bytes() == OLD
    sent = [set(header.split("; ")) for header in cookies_sent(server)]
    assert sent == [{"own=1", "mine=old"}] + [{"own=1", "mine=new", "pass=é"}] * 3


@pytest.mark.parametrize("source", ["jar", "session header", "pool header"])
def test_callers_own_cookies_are_still_sent(source, serve, tmp_path):
    session = requests.Session()
    transport = resumable.RequestsTransport(session)
    if source == "jar":
        session.cookies.set("own", "1")
    elif source == "session header":
        session.headers["Cookie"] = "own=1"
    else:
        transport = resumable.Urllib3Transport(urllib3.PoolManager(headers={"Cookie": "own=1"}))
    server = serve(gate("pass=1"))
    resumable.download(server.url, tmp_path / "file", transport=transport)
    transport.close()
    assert set(cookies_sent(server)[1].split("; ")) == {"own=1", "pass=1"}
