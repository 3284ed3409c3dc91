import socket
import ssl
import threading

import pytest
import requests
import trustme

from resumable.testing import LoopbackServer
from tests.platforms import needs_resets


def connect(server, request=b"GET / HTTP/1.1\r\n\r\n"):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=5)
    client.sendall(request)
    return client


def read_to_close(server):
    with connect(server, b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n") as client:
        return b"".join(iter(lambda: client.recv(65536), b""))


@pytest.mark.parametrize(
    ("framing", "ending", "rest"),
    [
        ("chunked", "end", b"Transfer-Encoding: chunked\r\n\r\n2\r\n\xc3\xa9\r\n0\r\n\r\n"),
        ("chunked", "cut", b"Transfer-Encoding: chunked\r\n\r\n2\r\n\xc3\xa9\r\n"),
        ("close", "end", b"Connection: close\r\n\r\n\xc3\xa9"),
        (2, "end", b"Content-Length: 2\r\n\r\n\xc3\xa9"),
        (9, "end", b"Content-Length: 9\r\n\r\n\xc3\xa9"),
    ],
)
def test_response_is_exact_to_the_byte(serve, framing, ending, rest):
    def handler(exchange):
        exchange.start(framing=framing)
        exchange.send("é")
        exchange.send("")
        getattr(exchange, ending)()

    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
    assert read_to_close(serve(handler)) == head + rest


@needs_resets
def test_reset_aborts_the_connection(serve):
    with pytest.raises(ConnectionResetError):
        read_to_close(serve(lambda exchange: exchange.reset()))


def test_requests_are_recorded_and_share_a_connection(serve):
    server = serve(lambda exchange: exchange.respond(200, [exchange.number, exchange.query]))
    with requests.Session() as session:
        first = session.post(f"{server.url}/a?b=c", data=iter([b"x", b"y"]))
        session.head(server.url)
        third = session.put(server.url, data=b"z", headers={"Last-Event-ID": "日本".encode()})
    assert (first.json(), third.json()) == ([0, {"b": "c"}], [2, {}])
    assert [request.body for request in server.requests] == [b"xy", None, b"z"]
    assert server.requests[0].url == f"{server.url}/a?b=c"
    assert server.requests[2].headers["last-event-id"] == "日本"
    assert server.connections == 1


def test_stall_lasts_until_the_client_leaves(serve):
    left = threading.Event()
    server = serve(lambda exchange: (exchange.start(), exchange.stall(), left.set()))
    with connect(server) as client:
        client.recv(65536)
        assert not left.is_set()
    assert left.wait(5)


@pytest.mark.parametrize("wait", [lambda x: x.stall(), lambda x: x.pause(60), lambda x: x.end()])
def test_closing_leaves_no_thread_or_port(wait):
    with LoopbackServer(lambda exchange: (exchange.start(), wait(exchange))) as server:
        client = connect(server)
        client.recv(65536)
    client.close()
    assert not [thread for thread in threading.enumerate() if thread.name == repr(server)]
    with pytest.raises(ConnectionRefusedError):
        connect(server)


def test_handlers_own_exception_is_raised_on_exit():
    def handler(exchange):
        raise ConnectionError("the handler's own")

    with pytest.raises(ConnectionError, match="own"), LoopbackServer(handler) as server:
        assert read_to_close(server) == b""


def test_client_that_leaves_ends_the_handler_quietly(serve):
    ended = threading.Event()

    def handler(exchange):
        exchange.start()
        try:
            while True:
                exchange.send("more")
        finally:
            ended.set()

    connect(serve(handler)).close()
    assert ended.wait(5)


def test_tls_serves_on_after_a_client_refuses_the_certificate(serve):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = serve(lambda exchange: exchange.respond(200, "private"), tls=context)
    with pytest.raises(requests.exceptions.SSLError):
        requests.get(server.url)
    with authority.cert_pem.tempfile() as bundle:
        assert requests.get(server.url, verify=bundle).text == "private"
