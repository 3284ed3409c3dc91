import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from resumable.errors import TransportError
from resumable.transports.base import Abort
from resumable.wire.messages import Request
from tests.platforms import interrupt_main_thread, needs_fork


def hello(exchange):
    exchange.start()
    exchange.send("hello")


def abort_when(ready, blocked):
    """Run `blocked(abort)`, abort it once `ready()` returns, and give what it raised."""
    abort = Abort()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(blocked, abort)
        assert ready()
        abort.fire()
        return running.exception(timeout=3)


def test_finish_keeps_the_connection(transport, serve):
    server = serve(hello)
    for _ in range(5):
        response = transport.send(Request("GET", server.url), Abort())
        assert response.read() == b"hello"
        response.finish()
    # One more is allowed, since a busy machine may miss the short wait for the body's end.
    assert server.connections <= 2


def test_finish_gives_up_on_a_body_that_keeps_coming(transport, serve):
    left = threading.Event()

    def handler(exchange):
        exchange.start()
        with suppress(ConnectionError):
            while True:
                exchange.send(": ping\n")
                exchange.pause(0.005)
        left.set()

    transport.send(Request("GET", serve(handler).url), Abort()).finish()
    assert left.wait(5)


def test_connection_closed_while_idle_is_replaced(transport, serve, fetch):
    closed = threading.Event()
    server = serve(lambda exchange: (exchange.respond(200, "hi"), exchange.cut(), closed.set()))
    fetch(transport, server.url)
    assert closed.wait(5)
    assert fetch(transport, server.url, method="POST").body == b"hi"


def test_drop_on_a_reused_connection_is_neither_retried_nor_refused(transport, serve, fetch):
    server = serve(lambda exchange: exchange.cut() if exchange.number else exchange.respond())
    fetch(transport, server.url)
    with pytest.raises(TransportError) as caught:
        fetch(transport, server.url)
    assert not caught.value.refused
    assert (server.connections, len(server.requests)) == (1, 2)


def test_pool_keeps_the_connections_of_200_streams(transport, serve, caplog):
    server = serve(lambda exchange: exchange.respond(200, "hi"))
    for response in [transport.send(Request("GET", server.url), Abort()) for _ in range(200)]:
        assert response.read() == b"hi"
        response.close()
    assert "pool is full" not in caplog.text


def test_close_hangs_up_idle_connections_and_leaves_the_transport_usable(transport, serve, fetch):
    left = threading.Event()
    server = serve(lambda exchange: (exchange.respond(200, "hi"), exchange.stall(), left.set()))
    kept = fetch(transport, server.url)
    transport.close()
    assert left.wait(5)
    assert fetch(transport, server.url).body == kept.body


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_leaves_the_connection_of_its_parent_alone(transport, serve, fetch):
    server = serve(hello)
    fetch(transport, server.url)
    if (child := os.fork()) == 0:
        try:
            fetch(transport, server.url)
            transport.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert fetch(transport, server.url).body == b"hello"
    assert (server.connections, len(server.requests)) == (2, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="the options have other names")
def test_keepalive_finds_a_dead_path_in_30_seconds(transport, serve):
    with closing(transport.send(Request("GET", serve(hello).url), Abort())) as response:
        sock = response._raw.connection.sock
        options = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        idle, interval, count = (sock.getsockopt(socket.IPPROTO_TCP, name) for name in options)
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert idle + interval * count == 30


@pytest.mark.parametrize("pooled", [False, True])
def test_request_aborted_beforehand_is_not_sent(transport, serve, fetch, pooled):
    server, abort = serve(hello), Abort()
    if pooled:
        fetch(transport, server.url)
    abort.fire()
    with pytest.raises(TransportError) as caught:
        fetch(transport, server.url, abort=abort)
    assert caught.value.refused
    assert len(server.requests) == pooled


def test_abort_wakes_a_name_lookup(transport, fetch, monkeypatch):
    asked, over = threading.Event(), threading.Event()

    def slow_lookup(*args):
        asked.set()
        over.wait(10)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", slow_lookup)
    error = abort_when(
        lambda: asked.wait(5), lambda a: fetch(transport, "http://localhost", abort=a)
    )
    over.set()
    assert error.refused


def test_abort_wakes_a_tls_handshake(transport, fetch, tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    accepted = []

    def hello_arrived():
        accepted.append(listener.accept()[0])
        return accepted[0].recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        error = abort_when(hello_arrived, lambda abort: fetch(transport, url, abort=abort))
    accepted[0].close()
    assert error.refused


@pytest.mark.parametrize("proxy", [None, "http", "https"])
@pytest.mark.parametrize("in_body", [False, True])
def test_abort_wakes_a_read_under_tls(transport, serve, tls, tunnel, monkeypatch, proxy, in_body):
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    if proxy:
        relay = serve(tunnel, tls.context if proxy == "https" else None)
        monkeypatch.setenv("https_proxy", relay.url)
    waiting = threading.Event()

    def handler(exchange):
        exchange.start() if in_body else waiting.set()
        exchange.stall()

    def read(abort):
        with closing(transport.send(Request("GET", url, timeout=(5, 10)), abort)) as response:
            waiting.set()
            response.read()

    url = serve(handler, tls.context).url
    assert isinstance(abort_when(lambda: waiting.wait(5), read), TransportError)


@pytest.mark.parametrize("in_body", [False, True])
def test_ctrl_c_leaves_no_connection_open(transport, serve, in_body):
    left = threading.Event()

    def handler(exchange):
        if in_body:
            exchange.start()
        exchange.pause(0.05)
        interrupt_main_thread()
        exchange.stall()
        left.set()

    url = serve(handler).url
    # A background job starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as held:
            transport.send(Request("GET", url), Abort()).read()
    finally:
        signal.signal(signal.SIGINT, before)
    assert left.wait(5), held


def test_urllib3_transport_does_not_import_requests():
    code = "import sys, resumable.transports.urllib3; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
