import select
import socket
import ssl
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
import trustme

from resumable.transports.base import Abort
from resumable.wire.messages import Headers, Request


@pytest.fixture(autouse=True)
def no_machine_settings(monkeypatch, tmp_path):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A server's `context`, the path of the `ca` that signed it, and a `client` certificate."""
    folder, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    ca.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    context, strict = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
    for each in (context, strict):
        ca.issue_cert("127.0.0.1").configure_cert(each)
    ca.configure_trust(strict)
    strict.verify_mode = ssl.CERT_REQUIRED
    paths = {name: str(folder / f"{name}.pem") for name in ("ca", "client")}
    return SimpleNamespace(context=context, wants_client_certificate=strict, **paths)


@pytest.fixture
def fetch():
    """`fetch(transport, url)` gives a closed response, with its whole `body`."""

    def fetch(transport, url, headers=(), method="GET", abort=None, **fields):
        request = Request(method, url, Headers(headers), **fields)
        with closing(transport.send(request, abort or Abort())) as response:
            response.body = b"".join(iter(response.read, b""))
        return response

    return fetch


@pytest.fixture
def tunnel():
    """The handler of a proxy that serves CONNECT, to loopback only."""

    def tunnel(exchange):
        port = int(exchange.request.url.rpartition(":")[2])
        client = exchange._connection
        with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
            exchange.raw(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)

    return tunnel
