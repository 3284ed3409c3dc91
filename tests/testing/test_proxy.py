import http.client
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import pytest
import requests
import trustme

from resumable.errors import UsageError
from resumable.testing import (
    Cut,
    End,
    FeedServer,
    FileServer,
    FlakyProxy,
    Reset,
    Stall,
    random_faults,
)
from resumable.testing._cutter import Cutter
from tests.platforms import needs_resets


@pytest.fixture
def feed():
    with FeedServer(3) as server:
        yield server


def wire(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=5) as client:
        client.sendall(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
        return b"".join(iter(lambda: client.recv(65536), b""))


def fetch(server):
    """The body, and whether it ended tidily."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    try:
        connection.request("GET", "/")
        return connection.getresponse().read(), True
    except http.client.IncompleteRead as error:
        return error.partial, False
    finally:
        connection.close()


def test_cut_falls_on_every_byte_of_the_wire(feed):
    whole = wire(feed)
    offsets = range(len(whole) + 2)
    with FlakyProxy(feed.url, [Cut(bytes=n) for n in offsets]) as proxy:
        assert [wire(proxy) for _ in offsets] == [whole[:n] for n in offsets]
    assert len(proxy.faults) == len(whole) + 1
    assert len(feed.requests) == 1 + len(offsets)


@pytest.mark.parametrize(("kind", "tidy"), [(Cut, False), (End, True)])
def test_body_bytes_leave_out_the_head_and_framing(feed, kind, tidy):
    body, _ = fetch(feed)
    offsets = range(len(body) + 1)
    with FlakyProxy(feed.url, [kind(body_bytes=n) for n in offsets]) as proxy:
        assert [fetch(proxy) for _ in offsets] == [(body[:n], tidy) for n in offsets]


def test_tidy_end_inside_chunk_framing_is_still_valid(feed):
    whole, (body, _) = wire(feed), fetch(feed)
    offsets = range(whole.index(b"\r\n\r\n") + 4, len(whole) + 1)
    with FlakyProxy(feed.url, [End(bytes=n) for n in offsets]) as proxy:
        results = {fetch(proxy) for _ in offsets}
    assert results == {(body[:n], True) for n in range(len(body) + 1)}


@pytest.mark.parametrize("framing", ["chunked", "close"])
@pytest.mark.parametrize(
    ("content_type", "two", "rest"),
    [
        ("text/event-stream", b": hi\n\ndata: a\ndata: b\n\n\nid: 2\ndata\n\n", b"data: c\n\n"),
        ("text/event-stream", b"data: a\r\n\r\ndata: b\r\n\r\n", b"data: c\r\n\r\n"),
        ("text/event-stream", b"data: a\r\rdata: b\r\r", b"data: c\r\r"),
        ("application/x-ndjson", b"1\n\n2\n", b"3\n"),
    ],
)
def test_events_are_counted_inside_one_chunk(serve, framing, content_type, two, rest):
    def handler(exchange):
        exchange.start(content_type=content_type, framing=framing)
        exchange.send(two + rest)

    with FlakyProxy(serve(handler).url, [End(events=2)]) as proxy:
        assert fetch(proxy) == (two, True)


@pytest.mark.parametrize("fault", [None, Cut(events=2), Cut(events=99)])
def test_result_does_not_depend_on_how_reads_are_split(feed, fault):
    whole = wire(feed)
    at_once, by_byte = Cutter("GET", fault), Cutter("GET", fault)
    expected, out = at_once.feed(whole), b""
    for byte in whole:
        out += b"" if by_byte.fault_reached else by_byte.feed(bytes([byte]))

    def body(response):
        return b"".join(response.partition(b"\r\n\r\n")[2].split(b"\r\n")[1::2])

    assert body(out) == body(expected) != b""
    assert (by_byte.fault_reached, by_byte.whole) == (at_once.fault_reached, at_once.whole)


def test_script_advances_per_response_on_one_connection(feed):
    script = [None, End(events=1), End(events=99), End(events=0)]
    seen = []
    with FlakyProxy(feed.url, script, on_fault=seen.append) as proxy, requests.Session() as session:
        counts = [session.get(proxy.url).text.count("id:") for _ in range(5)]
        session.head(proxy.url)
    assert counts == [3, 1, 3, 0, 3]
    assert proxy.connections == 1
    assert proxy.faults == seen == [(1, End(events=1)), (3, End(events=0))]


def test_repeating_script_stops_after_the_most_faults_that_happened(feed):
    script = [Cut(events=99), Cut(events=1)]
    with FlakyProxy(feed.url, script, repeat=True, max_faults=2) as proxy:
        assert [fetch(proxy)[1] for _ in range(6)] == [True, False, True, False, True, True]


def test_body_of_known_length_is_cut_short():
    with FileServer(b"0123456789") as files, FlakyProxy(files.url, [Cut(body_bytes=4)]) as proxy:
        assert [fetch(proxy), fetch(proxy)] == [(b"0123", False), (b"0123456789", True)]


@needs_resets
def test_reset_aborts_the_connection(feed):
    with FlakyProxy(feed.url, [Reset(events=1)]) as proxy, pytest.raises(ConnectionResetError):
        wire(proxy)


def test_stall_is_silent_until_it_runs_out(feed):
    with FlakyProxy(feed.url, [Stall(bytes=0), Stall(bytes=4, seconds=0.01)]) as proxy:
        with pytest.raises(requests.ReadTimeout):
            requests.get(proxy.url, timeout=(5, 0.1))
        assert wire(proxy) == b"HTTP"


def test_same_seed_gives_the_same_faults():
    def run(seed):
        with FeedServer(100) as feed, FlakyProxy(feed.url, seed=seed, max_faults=5) as proxy:
            for _ in range(6):
                with suppress(ConnectionResetError):
                    wire(proxy)
        return proxy.faults

    assert run(1) == run(1) != run(2)
    assert [fault for _, fault in run(1)] == list(islice(random_faults(1), 5))
    assert {type(fault) for fault in islice(random_faults(1), 50)} == {Cut, End, Reset, Stall}


@pytest.mark.parametrize("script", [[], [Cut(events=1)]], ids=["client leaves", "proxy cuts"])
def test_event_passes_at_once_and_the_upstream_is_let_go(serve, script):
    released = threading.Event()

    def handler(exchange):
        exchange.start()
        exchange.send("data: a\n\n")
        exchange.stall()
        released.set()

    with FlakyProxy(serve(handler).url, script) as proxy:
        with requests.get(proxy.url, stream=True, timeout=5) as response:
            assert next(response.iter_content(None)) == b"data: a\n\n"
        assert released.wait(5)


def test_upstreams_own_faults_pass_through(serve):
    broken = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\nzz\r\nrest"
    for response in (b"HTTP/1.1 2", broken[:-10], broken):
        upstream = serve(lambda exchange, response=response: exchange.raw(response))
        with FlakyProxy(upstream.url) as proxy:
            assert wire(proxy) == response


def test_https_upstream_gets_the_request_under_its_own_host(serve):
    authority = trustme.CA()
    server_side, client_side = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server_side)
    authority.configure_trust(client_side)
    upstream = serve(lambda exchange: exchange.respond(200, exchange.request.body), server_side)
    body = bytes(range(256)) * 1000
    with FlakyProxy(f"{upstream.url}/a?b=c", upstream_tls=client_side) as proxy:
        assert requests.post(proxy.url, data=iter([body])).content == body
    assert upstream.requests[0].url == f"{upstream.url}/a?b=c"
    assert upstream.requests[0].headers["Host"] == f"127.0.0.1:{upstream.port}"
    with FlakyProxy(upstream.url) as proxy:
        untrusted = requests.get(proxy.url)
    assert (untrusted.status_code, "CERTIFICATE_VERIFY_FAILED" in untrusted.text) == (502, True)


def test_two_hundred_connections_are_served_together(serve):
    everyone = threading.Barrier(200, timeout=60)

    def handler(exchange):
        everyone.wait()
        exchange.start()
        exchange.send("data: a\n\ndata: b\n\n")

    proxy = FlakyProxy(serve(handler).url, [Cut(events=1)], repeat=True)
    with proxy, ThreadPoolExecutor(200) as pool:
        assert set(pool.map(fetch, [proxy] * 200)) == {(b"data: a\n\n", False)}


@pytest.mark.parametrize(
    "mistake",
    [
        Cut,
        lambda: Cut(bytes=1, events=1),
        lambda: Stall(events=-1),
        lambda: FlakyProxy("127.0.0.1"),
        lambda: FlakyProxy("http://127.0.0.1", [None], seed=1),
    ],
)
def test_mistakes_are_refused(mistake):
    with pytest.raises(UsageError):
        mistake()
