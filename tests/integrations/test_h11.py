"""A body that is read past h11 gives what the library alone would."""

import asyncio
import queue
import random
import ssl
import threading
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import httpx
import httpx2
import pytest
import trustme

from resumable.integrations.sdk._h11 import ChunkedBody
from resumable.integrations.sdk._transport import HttpxTransport
from resumable.testing._exchange import LAST_CHUNK, chunk
from resumable.transports.base import Abort
from resumable.wire.messages import Request
from tests.integrations.support import TLS
from tests.platforms import needs_resets

pytestmark = pytest.mark.parametrize("library", [httpx, httpx2])


def in_batches(response):
    return filter(None, ChunkedBody(response).pieces())


@pytest.mark.parametrize("unfinished", [b"", b"5", b"5\r\n"])
def test_chunks_that_have_arrived_are_joined_without_waiting_for_more(serve, library, unfinished):
    head, piece = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"x" * 64
    wire = head + b"40\r\n%s\r\n" % piece * 3 + unfinished
    server = serve(lambda exchange: (exchange.raw(wire), exchange.stall()))
    with library.stream("GET", server.url, verify=TLS) as response:
        assert next(in_batches(response)) == piece * 3


def in_turns(serve, writes, then):
    """A server that makes each write only when the test puts something in the queue."""
    turns = queue.SimpleQueue()

    def answer(exchange):
        exchange.start()
        for data in writes:
            turns.get(timeout=10)
            exchange.raw(data)
        then(exchange)

    return serve(answer), turns


def read(response, turns, got):
    """Let the server write once at the start, and once after each piece."""
    turns.put(None)
    for piece in in_batches(response):
        got += piece
        turns.put(None)


@pytest.mark.parametrize("seed", range(5))
def test_body_is_whole_however_it_is_split_and_the_connection_is_kept(serve, library, seed):
    dice = random.Random(seed)
    pieces = [
        dice.choice([b"x", b"\r\n", b"0\r\n\r\n", b"1\r\ny\r\n"]) * dice.choice([1, 9, 9999])
        for _ in range(40)
    ]
    framed = [
        chunk(p).replace(b"\r\n", dice.choice([b"\r\n"] * 5 + [b";a=b\r\n"]), 1) for p in pieces
    ]
    # A write ends with a chunk, in its line break, or in the size of the next.
    wire, ends = b"".join(framed), [len(b"".join(framed[:n])) for n in range(1, 40)]
    ends = [0, *(end + dice.choice([0, 0, 0, -2, -1, 1]) for end in ends), len(wire)]
    writes = [wire[start:end] for start, end in pairwise(ends)] + [LAST_CHUNK]
    server, turns = in_turns(serve, writes, lambda exchange: exchange.keep_alive())
    networks = []
    with library.Client(verify=TLS) as client:
        for _ in range(2):
            with client.stream("GET", server.url) as response:
                read(response, turns, got := bytearray())
            assert got == b"".join(pieces)
            networks.append(response.extensions["network_stream"])
    assert networks[0] is networks[1]


@pytest.mark.parametrize("last", [b"", b"5", b"5\r\n", b"zz\r\n"])
def test_body_that_breaks_off_is_an_error(serve, library, last):
    writes = [chunk(b"one"), chunk(b"two"), chunk(b"three") + last]
    server, turns = in_turns(serve, writes, lambda exchange: exchange.cut())
    with (
        library.stream("GET", server.url, verify=TLS) as response,
        pytest.raises(library.RemoteProtocolError, match="illegal" if b"z" in last else "closed"),
    ):
        read(response, turns, got := bytearray())
    assert got == b"onetwothree"


def test_timeout_that_is_set_after_the_headers_applies(serve, library):
    """Anthropic's SDK changes it then."""
    wire = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"one")
    server = serve(lambda exchange: (exchange.raw(wire), exchange.stall()))
    with library.stream("GET", server.url, verify=TLS, timeout=None) as response:
        response.request.extensions["timeout"]["read"] = 0.05
        with pytest.raises(TimeoutError):
            list(in_batches(response))


@pytest.mark.parametrize(("method", "code"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_chunks_are_not_awaited_where_there_is_no_body(serve, library, method, code):
    head = b"HTTP/1.1 %d X\r\nTransfer-Encoding: chunked\r\n\r\n" % code
    server = serve(lambda exchange: (exchange.raw(head), exchange.stall()))
    with library.stream(method, server.url, verify=TLS) as response:
        assert not list(in_batches(response))


@pytest.mark.parametrize("aborted", [False, True])
@pytest.mark.parametrize(
    "rest",
    [b"Transfer-Encoding: chunked\r\n\r\n" + LAST_CHUNK, b"Content-Length: 1\r\n\r\nx"],
    ids=["chunked", "a length"],
)
def test_connection_that_an_abort_shut_down_is_never_idle(serve, library, rest, aborted):
    """Another thread could take it before the pool has found that it is dead."""
    server = serve(lambda exchange: (exchange.raw(b"HTTP/1.1 200 OK\r\n" + rest), exchange.stall()))
    with library.Client(verify=TLS) as client:
        transport, abort = HttpxTransport(library, partial(client.send, stream=True)), Abort()
        response = transport.send(Request("GET", server.url), abort)
        [connection], idle = client._transport._pool.connections, []
        connection.has_expired = lambda: idle.append(connection.is_idle())
        list(iter(response.read, b""))
        if aborted:
            abort.fire()
        response.close()
        assert any(idle) != aborted


def test_callers_own_wrapper_sees_every_byte(serve, library):
    class Shouting(library.SyncByteStream):
        def __init__(self, stream):
            self._stream, self.close = stream, stream.close

        def __iter__(self):
            return map(bytes.upper, self._stream)

    writes = [chunk(b"a") * 3, chunk(b"b"), LAST_CHUNK]
    server, turns = in_turns(serve, writes, lambda exchange: exchange.keep_alive())
    with library.stream("GET", server.url, verify=TLS) as response:
        response.stream = Shouting(response.stream)
        read(response, turns, got := bytearray())
    assert got == b"AAAB"


@pytest.fixture(scope="module")
def contexts():
    authority = trustme.CA()
    server, client = map(ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT))
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client


def read_async(library, url, turns, got, **options):
    def put(piece):
        got.append(piece)
        turns.put(None)
        return True

    async def main():
        async with library.AsyncClient(**options) as client, client.stream("GET", url) as response:
            turns.put(None)
            async for piece in ChunkedBody(response).async_pieces(library, put):
                put(piece)

    asyncio.run(main())


def read_blocking(library, url, turns, got, **options):
    with library.stream("GET", url, **options) as response:
        turns.put(None)
        got += in_batches(response)


@pytest.mark.parametrize("read_all", [read_blocking, read_async])
def test_backlog_of_tls_records_is_joined(serve, library, contexts, monkeypatch, read_all):
    monkeypatch.setattr("resumable.transports._internals.perf_counter", lambda: 0)
    pieces, written = [b"%d " % n for n in range(200)], threading.Event()

    def answer(exchange):
        exchange.start()
        for data in [*map(chunk, pieces), LAST_CHUNK]:
            exchange.raw(data)
        written.set()
        exchange.keep_alive()

    late = SimpleNamespace(put=lambda _: written.wait(10))
    read_all(library, serve(answer, contexts[0]).url, late, got := [], verify=contexts[1])
    assert b"".join(got) == b"".join(pieces) and len(got) < 50


@pytest.fixture(params=[False, True], ids=["plain", "TLS"])
def serve_either(request, serve, contexts):
    return lambda answer: serve(answer, contexts[0] if request.param else None)


@pytest.mark.parametrize("seed", range(3))
def test_async_body_is_whole_however_it_is_split_or_held_up(serve_either, library, contexts, seed):
    dice = random.Random(seed)
    pieces = [dice.choice([b"x", b"0\r\n\r\n"]) * dice.choice([1, 9, 29999]) for _ in range(40)]
    wire = b"".join(map(chunk, pieces)) + LAST_CHUNK
    ends = [0, *sorted(dice.sample(range(1, len(wire)), 60)), len(wire)]

    def answer(exchange):
        exchange.start()
        exchange.raw(chunk(b"start"))
        for start, end in pairwise(ends):
            exchange.pause(dice.choice([0, 0.001]))
            exchange.raw(wire[start:end])
        exchange.keep_alive()

    url, got, networks = serve_either(answer).url, bytearray(), []

    def put(piece):
        got.extend(piece)
        return len(got) % 3 > 0

    async def main():
        async with library.AsyncClient(verify=contexts[1]) as client:
            for _ in range(2):
                async with client.stream("GET", url) as response:
                    async for piece in ChunkedBody(response).async_pieces(library, put):
                        put(piece)
                networks.append(response.extensions["network_stream"])

    asyncio.run(main())
    assert got == b"".join([b"start", *pieces]) * 2 and networks[0] is networks[1]


@pytest.mark.parametrize("ending", ["cut", pytest.param("reset", marks=needs_resets), "stall"])
def test_async_body_that_breaks_off_is_the_librarys_error(serve_either, library, contexts, ending):
    writes = [chunk(b"one"), chunk(b"two"), chunk(b"three"), b""]
    server, turns = in_turns(serve_either, writes, lambda exchange: getattr(exchange, ending)())
    timeout = library.Timeout(10, read=0.2 if ending == "stall" else 10)
    errors = {"cut": "RemoteProtocolError", "reset": "ReadError", "stall": "ReadTimeout"}
    with pytest.raises(getattr(library, errors[ending])):
        read_async(library, server.url, turns, got := [], verify=contexts[1], timeout=timeout)
    assert b"".join(got) == b"onetwothree"
