import gzip
import logging
import random
import socket
import threading
import zlib
from contextlib import closing

import brotli
import pytest
import urllib3.response

from resumable.errors import TransportError, UsageError
from resumable.testing._exchange import LAST_CHUNK, chunk
from resumable.transports import _sockets
from resumable.transports._internals import READ_SIZE
from resumable.transports.base import Abort
from resumable.wire.messages import Headers, Request

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
GZIP = {"Content-Encoding": "gzip"}


def get(transport, url):
    return closing(transport.send(Request("GET", url, timeout=(5, 5)), Abort()))


def sends_then_stalls(data):
    return lambda exchange: (exchange.raw(data), exchange.stall())


@pytest.mark.parametrize("ending", ["stall", "cut", "end"])
@pytest.mark.parametrize("records", [1, 3, 20])
def test_backlog_of_full_tls_records_arrives_whole_whatever_follows(
    transport, serve, tls, monkeypatch, records, ending
):
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    data = random.Random(records).randbytes(_sockets.TLS_RECORD - 8)
    assert len(chunk(data)) == _sockets.TLS_RECORD
    has_head = threading.Event()

    def handler(exchange):
        exchange.start()
        has_head.wait(5)
        exchange.raw(chunk(data) * records)
        getattr(exchange, ending)()

    with get(transport, serve(handler, tls.context).url) as response:
        has_head.set()
        body = b""
        while len(body) < len(data) * records:
            body += response.read()
        assert body == data * records
        if ending == "end":
            assert response.read() == b""
        elif ending == "cut":
            with pytest.raises(TransportError):
                response.read()
        else:
            assert response._raw.connection.sock.gettimeout() == 5


def test_cut_at_any_byte_is_an_error_after_all_the_data_that_arrived(transport, serve):
    whole = HEAD + b"0002\r\nXY\r\n" + chunk(b"Z") + b"2;a=b\r\nYX\r\n" + LAST_CHUNK
    server = serve(lambda exchange: exchange.raw(whole[: exchange.number]))
    for offset in range(len(whole)):
        body = b""
        with pytest.raises(TransportError) as caught, get(transport, server.url) as response:
            assert offset >= len(HEAD)
            while piece := response.read():
                body += piece
        assert body == bytes(byte for byte in whole[:offset] if byte in b"XYZ")
        assert caught.value.transient
        assert not caught.value.refused


@pytest.mark.parametrize("tail", [b"", b"\r", b"\r\n", b"\r\n5", b"\r\n5\r\n", b"\r\nbad\r\n"])
def test_data_is_not_held_while_the_next_chunk_is_awaited(transport, serve, tail):
    server = serve(sends_then_stalls(HEAD + chunk(b"a") + chunk(b"b") + b"1\r\nc" + tail))
    with get(transport, server.url) as response:
        body = response.read()
        while len(body) < 3:
            body += response.read()
    assert body == b"abc"


def test_chunks_of_any_size_arrive_in_order_and_in_bounded_reads(transport, serve):
    rng = random.Random(0)
    pieces = [rng.randbytes(rng.choice([1, 2, 250, 250, 9000, 70_000])) for _ in range(200)]
    server = serve(lambda e: e.raw(HEAD + b"".join(map(chunk, pieces)) + LAST_CHUNK))
    with get(transport, server.url) as response:
        reads = list(iter(response.read, b""))
    assert b"".join(reads) == b"".join(pieces)
    assert max(map(len, reads)) <= READ_SIZE


def test_interim_responses_are_skipped(transport, serve, fetch):
    def handler(exchange):
        exchange.raw(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
        exchange.respond(200, "final")

    assert fetch(transport, serve(handler).url).body == b"final"


def test_compression_bomb_arrives_in_bounded_reads(transport, serve):
    packed = gzip.compress(bytes(5_000_000))
    with get(transport, serve(lambda e: e.respond(200, packed, GZIP)).url) as response:
        sizes = [len(piece) for piece in iter(response.read, b"")]
    assert sum(sizes) == 5_000_000
    assert max(sizes) <= READ_SIZE


@pytest.mark.parametrize(
    ("encoding", "packed"),
    [
        ("gzip", gzip.compress(b"a") + gzip.compress(b"b")),
        ("deflate", zlib.compress(b"ab")),
        ("br", brotli.compress(b"ab")),
        ("zstd", urllib3.response.zstd.compress(b"ab")),
    ],
    ids=["gzip members", "deflate", "br", "zstd"],
)
def test_compressed_body_is_whole_only_at_its_end(transport, serve, fetch, encoding, packed):
    def handler(exchange):
        exchange.start(headers={"Content-Encoding": encoding})
        exchange.send(packed[: int(exchange.query["size"])])

    url = serve(handler).url
    assert fetch(transport, f"{url}/?size={len(packed)}").body == b"ab"
    for size in (0, 1, len(packed) - 5, len(packed) - 1):
        with pytest.raises(TransportError, match="middle of its compressed") as caught:
            fetch(transport, f"{url}/?size={size}")
        assert caught.value.transient


def test_response_without_a_body_needs_no_compressed_data(transport, serve, fetch):
    assert fetch(transport, serve(lambda e: e.respond(204, headers=GZIP)).url).body == b""


def test_corrupt_compressed_data_is_permanent(transport, serve, fetch):
    with pytest.raises(TransportError, match="corrupt") as caught:
        fetch(transport, serve(lambda e: e.respond(200, "plain text", GZIP)).url)
    assert not caught.value.transient


@pytest.mark.parametrize(
    "reply",
    [b"hunter2\r\n", HEAD + b"hunter2\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\n"],
    ids=["status", "chunk size", "length"],
)
def test_garbage_is_a_transport_error_that_does_not_quote_it(transport, serve, fetch, reply):
    with pytest.raises(TransportError) as caught:
        fetch(transport, serve(lambda exchange: exchange.raw(reply)).url)
    assert "hunter2" not in str(caught.value)


def test_query_stays_out_of_the_log_of_urllib3(transport, serve, fetch, caplog):
    caplog.set_level(logging.DEBUG, "urllib3")
    server = serve(lambda exchange: exchange.raw(b"HTTP/1.1 200 OK\r\nmalformed\r\n\r\n"))
    fetch(transport, f"{server.url}/feed?key=hunter2")
    assert server.requests[0].url.endswith("/feed?key=hunter2")
    assert "GET /feed" in caplog.text
    assert "hunter2" not in caplog.text


def test_leading_space_of_a_header_is_sent(transport):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        headers = Headers({"Last-Event-ID": " é"})
        with pytest.raises(TransportError):
            transport.send(Request("GET", url, headers, timeout=(5, 0.01)), Abort())
        with listener.accept()[0] as connection:
            assert "\r\nLast-Event-ID:  é\r\n".encode() in connection.recv(65536)


@pytest.mark.parametrize(
    "mistake",
    [
        {"headers": {"X-Key": "hunter2\r\n X-Forged: 1"}},
        {"headers": {"X-Key": "hunter2\ud800"}},
        {"headers": {"X-Key: hunter2": ""}},
        {"method": "GET /"},
        {"timeout": (0, -1)},
        {"url": "127.0.0.1/?key=hunter2"},
        {"url": "ftp://127.0.0.1/?key=hunter2"},
        {"url": "http://127.0.0.1:port/?key=hunter2"},
        {"url": "http:///?key=hunter2"},
    ],
)
def test_unsendable_request_is_a_usage_error(transport, serve, fetch, mistake):
    server = serve(lambda exchange: exchange.respond())
    with pytest.raises(UsageError) as caught:
        fetch(transport, **{"url": server.url, **mistake})
    assert "hunter2" not in f"{caught.value} {caught.value.__cause__}"
    assert server.requests == []


def test_large_body_over_tls_is_read_in_large_pieces(transport, serve, tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    monkeypatch.setattr(_sockets, "GATHER_SECONDS", 30)
    body = bytes(range(256)) * 16384
    server = serve(lambda exchange: exchange.respond(200, body), tls.context)
    for _ in range(2):  # The connection is fit for another request.
        with closing(transport.send(Request("GET", server.url), Abort())) as response:
            pieces = list(iter(response.read, b""))
        assert b"".join(pieces) == body
        assert len(pieces) <= 6


def test_large_read_holds_nothing_back_and_keeps_the_timeout(transport, serve, tls, monkeypatch):
    def handler(exchange):
        exchange.start(200, {}, None, 10_000_000)
        for _ in range(2):
            exchange.pause(0.1)
            exchange.send(b"slow")
        exchange.stall()

    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    request, received = Request("GET", serve(handler, tls.context).url), b""
    with closing(transport.send(request, Abort())) as response:
        while len(received) < 8:
            received += response.read()
    assert received == b"slowslow"
