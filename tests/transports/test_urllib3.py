import copy
import threading
from contextlib import closing

import pytest
import urllib3

from resumable.errors import TransportError, UsageError
from resumable.transports.base import Abort
from resumable.transports.urllib3 import Urllib3Transport
from resumable.wire.messages import Request


def hello(exchange):
    exchange.respond(200, "hello")


def using(pool):
    return closing(Urllib3Transport(pool))


def test_headers_of_the_pool_are_added_except_to_a_foreign_request(serve, fetch):
    server = serve(hello)
    with using(urllib3.PoolManager(headers={"X-Api-Key": "key", "X-Mode": "pool"})) as transport:
        response = fetch(transport, server.url, {"x-mode": "request"})
        fetch(transport, server.url, foreign=True)
    own, foreign = server.requests
    assert (own.headers["X-Api-Key"], own.headers["X-Mode"]) == ("key", "request")
    assert response.sent.headers["X-Api-Key"] == "key"
    assert "X-Api-Key" not in foreign.headers


def test_pool_does_not_retry_and_is_not_changed(serve, fetch):
    pool, server = urllib3.PoolManager(retries=5), serve(lambda exchange: exchange.cut())
    before = copy.copy(pool.connection_pool_kw), copy.copy(pool.pool_classes_by_scheme)
    with using(pool) as transport, pytest.raises(TransportError):
        fetch(transport, server.url)
    assert len(server.requests) == 1
    assert (pool.connection_pool_kw, pool.pool_classes_by_scheme) == before
    assert len(pool.pools) == 0


def test_certificates_of_the_pool_win(serve, fetch, tls, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    server = serve(hello, tls.wants_client_certificate)
    with using(urllib3.PoolManager(ca_certs=tls.ca, cert_file=tls.client)) as transport:
        assert fetch(transport, server.url).body == b"hello"


def test_wrong_fingerprint_is_permanent(serve, fetch, tls):
    pool = urllib3.PoolManager(ca_certs=tls.ca, assert_fingerprint="00" * 32)
    with using(pool) as transport, pytest.raises(TransportError) as caught:
        fetch(transport, serve(hello, tls.context).url)
    assert not caught.value.transient


def test_proxy_of_the_pool_wins(serve, fetch, monkeypatch):
    server, proxy = serve(hello), serve(lambda exchange: exchange.respond(200, "proxy"))
    monkeypatch.setenv("http_proxy", server.url)
    with using(urllib3.ProxyManager(proxy.url)) as transport:
        assert fetch(transport, server.url).body == b"proxy"


def test_blocking_pool_waits_until_aborted_or_given_a_connection(serve, fetch):
    server, abort = serve(hello), Abort()
    with using(urllib3.PoolManager(maxsize=1, block=True)) as transport:
        holder = transport.send(Request("GET", server.url), Abort())
        threading.Timer(0.06, abort.fire).start()
        with pytest.raises(TransportError) as caught:
            fetch(transport, server.url, abort=abort)
        assert caught.value.refused
        holder.close()
        assert fetch(transport, server.url).body == b"hello"


def test_auth_callable_is_refused_clearly(serve, fetch):
    with pytest.raises(UsageError, match="RequestsTransport"):
        fetch(Urllib3Transport(), serve(hello).url, auth=lambda request: request)


def test_pool_for_one_host_is_refused_clearly():
    with pytest.raises(UsageError, match="PoolManager"):
        Urllib3Transport(urllib3.HTTPConnectionPool("127.0.0.1"))
