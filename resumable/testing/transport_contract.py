"""What every transport promises, as tests. Importing this module needs pytest."""

from __future__ import annotations

import gzip
import socket
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any

import pytest

from resumable.errors import TransportError
from resumable.testing._exchange import Exchange
from resumable.testing._server import Handler, LoopbackServer
from resumable.transports.base import Abort, Response, Transport
from resumable.wire.messages import Headers, Request

Serve = Callable[[Handler], LoopbackServer]

_PATIENCE = 10.0
"""Seconds after which something that should be immediate has failed."""
_GZIP = {"Content-Encoding": "gzip"}


def _get(transport: Transport, url: str, abort: Abort | None = None) -> closing[Response]:
    request = Request("GET", url, timeout=(_PATIENCE, _PATIENCE))
    return closing(transport.send(request, abort or Abort()))


def _body(response: Response, decode: bool = True) -> bytes:
    return b"".join(iter(lambda: response.read(decode), b""))


class TransportContract:
    """Subclass this with a `transport` fixture.

    class TestMine(TransportContract):
        @pytest.fixture
        def transport(self):
            return MyTransport()
    """

    @pytest.fixture
    def loopback(self) -> Iterator[Serve]:
        with ExitStack() as servers:
            yield lambda handler: servers.enter_context(LoopbackServer(handler))

    def test_request_arrives_as_given(self, transport: Transport, loopback: Serve) -> None:
        server = loopback(lambda exchange: exchange.respond())
        headers = Headers({"Last-Event-ID": "é日", "Content-Type": "text/plain"})
        request = Request("POST", f"{server.url}/a%20b?c=d%26e", headers, b"\xff\x00")
        transport.send(request, Abort()).close()
        [got] = server.requests
        assert (got.method, got.url, got.body) == (request.method, request.url, request.body)
        assert {name: got.headers[name] for name in headers} == dict(headers)

    @pytest.mark.parametrize("status", [200, 302, 307, 404, 503])
    def test_any_status_is_returned_at_once_and_not_acted_on(
        self, transport: Transport, loopback: Serve, status: int
    ) -> None:
        def handler(exchange: Exchange) -> None:
            exchange.start(status, {"Location": "/elsewhere", "Retry-After": "0"})
            exchange.stall()

        server = loopback(handler)
        with _get(transport, server.url) as response:
            assert (response.status, response.headers["location"]) == (status, "/elsewhere")
        assert len(server.requests) == 1

    @pytest.mark.parametrize("framing", ["chunked", "close", 1000])
    @pytest.mark.parametrize("compressed", [False, True])
    def test_small_piece_is_delivered_at_once(
        self, transport: Transport, loopback: Serve, framing: Any, compressed: bool
    ) -> None:
        def handler(exchange: Exchange) -> None:
            packer = zlib.compressobj(wbits=31)
            packed = packer.compress(b"x") + packer.flush(zlib.Z_SYNC_FLUSH)
            exchange.start(headers=_GZIP if compressed else {}, framing=framing)
            exchange.send(packed if compressed else b"x")
            exchange.stall()

        with _get(transport, loopback(handler).url) as response:
            assert response.read() == b"x"

    @pytest.mark.parametrize("framing", ["chunked", "close"])
    @pytest.mark.parametrize("decode", [True, False])
    def test_body_is_decoded_only_if_asked(
        self, transport: Transport, loopback: Serve, framing: Any, decode: bool
    ) -> None:
        plain = bytes(range(256)) * 2000
        packed = gzip.compress(plain)

        def handler(exchange: Exchange) -> None:
            exchange.start(headers=_GZIP, framing=framing)
            exchange.send(packed)

        with _get(transport, loopback(handler).url) as response:
            assert _body(response, decode) == (plain if decode else packed)

    @pytest.mark.parametrize("framing", ["chunked", 1000])
    def test_cut_body_is_an_error_after_what_arrived(
        self, transport: Transport, loopback: Serve, framing: Any
    ) -> None:
        def handler(exchange: Exchange) -> None:
            exchange.start(framing=framing)
            exchange.send(b"x")
            exchange.cut()

        with _get(transport, loopback(handler).url) as response:
            assert response.read() == b"x"
            with pytest.raises(TransportError) as caught:
                response.read()
        assert caught.value.transient
        assert not caught.value.refused

    def test_unfinished_gzip_is_not_a_clean_end(
        self, transport: Transport, loopback: Serve
    ) -> None:
        server = loopback(lambda exchange: exchange.respond(200, gzip.compress(b"x")[:-4], _GZIP))
        with _get(transport, server.url) as response, pytest.raises(TransportError):
            _body(response)

    @pytest.mark.parametrize("ending", [Exchange.cut, Exchange.reset])
    def test_request_without_an_answer_is_neither_retried_nor_refused(
        self, transport: Transport, loopback: Serve, ending: Handler
    ) -> None:
        server = loopback(ending)
        with pytest.raises(TransportError) as caught:
            _get(transport, f"{server.url}/?key=hunter2")
        assert caught.value.transient
        assert not caught.value.refused
        assert "hunter2" not in str(caught.value)
        assert len(server.requests) == 1

    def test_closed_port_is_refused(self, transport: Transport) -> None:
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            with pytest.raises(TransportError) as caught:
                _get(transport, f"http://127.0.0.1:{reserved.getsockname()[1]}")
        assert caught.value.transient
        assert caught.value.refused

    @pytest.mark.parametrize("in_body", [False, True])
    def test_silence_times_out(self, transport: Transport, loopback: Serve, in_body: bool) -> None:
        def handler(exchange: Exchange) -> None:
            if in_body:
                exchange.start()
            exchange.stall()

        request = Request("GET", loopback(handler).url, timeout=(_PATIENCE, 0.05))
        with (
            pytest.raises(TransportError) as caught,
            closing(transport.send(request, Abort())) as r,
        ):
            r.read()
        assert caught.value.timed_out
        assert not caught.value.refused

    @pytest.mark.parametrize("framing", [None, "chunked", "close"])
    def test_abort_wakes_a_wait_for_the_head_or_the_body(
        self, transport: Transport, loopback: Serve, framing: Any
    ) -> None:
        abort, waiting = Abort(), threading.Event()

        def handler(exchange: Exchange) -> None:
            if framing:
                exchange.start(framing=framing)
            else:
                waiting.set()
            exchange.stall()

        def read() -> None:
            with suppress(TransportError), _get(transport, server.url, abort) as response:
                waiting.set()
                response.read()

        server = loopback(handler)
        with ThreadPoolExecutor() as threads:
            reading = threads.submit(read)
            assert waiting.wait(_PATIENCE)
            abort.fire()
            reading.result(_PATIENCE / 2)

    def test_late_abort_does_not_hurt_the_next_request(
        self, transport: Transport, loopback: Serve
    ) -> None:
        late, fired = Abort(), threading.Event()

        def handler(exchange: Exchange) -> None:
            exchange.start()
            if exchange.number:
                fired.wait(_PATIENCE)
            exchange.send(b"x")

        server = loopback(handler)
        with _get(transport, server.url, late) as first:
            _body(first)
            with _get(transport, server.url) as second:
                late.fire()
                fired.set()
                assert _body(second) == b"x"

    @pytest.mark.parametrize("how", ["close", "finish"])
    def test_letting_go_of_an_open_body_hangs_up(
        self, transport: Transport, loopback: Serve, how: str
    ) -> None:
        left = threading.Event()

        def handler(exchange: Exchange) -> None:
            exchange.start()
            exchange.stall()
            left.set()

        with _get(transport, loopback(handler).url) as response:
            getattr(response, how)()
            assert left.wait(_PATIENCE)

    def test_threads_get_their_own_responses(self, transport: Transport, loopback: Serve) -> None:
        server = loopback(lambda exchange: exchange.respond(200, exchange.path))

        def fetch(path: str) -> str:
            with _get(transport, server.url + path) as response:
                return _body(response).decode()

        paths = [f"/{number}" for number in range(24)]
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(fetch, paths)) == paths
