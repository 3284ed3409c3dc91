"""What the module-level calls share, and what they must not."""

import os
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

import resumable
from tests.core.support import eventually
from tests.dialects.support import NO_WAIT, PATHS, body_for


def tells(exchange):
    """The connection's number, and the credentials that came. It sets a cookie."""
    headers = exchange.request.headers
    said = f"{exchange._connection.getpeername()[1]} {headers.get('Cookie')} {headers.get('X-Key')}"
    exchange.respond(200, f"data: {said}\n\n", {"Content-Type": "text/event-stream", **COOKIE})


COOKIE = {"Set-Cookie": "id=1"}


def ask(url, **options):
    [event] = resumable.events(url, until=resumable.Until.EOF, retry=NO_WAIT, **options)
    return event.data.split()


def test_calls_share_a_connection_but_no_cookie_or_key(serve):
    url = serve(tells).url
    port, _, key = ask(url, headers={"X-Key": "a"})
    assert (key, ask(url)) == ("a", [port, "None", "None"])


@pytest.mark.parametrize("unsafe", [{"json": {}}, {"auth": lambda request: request}])
def test_request_that_could_not_be_repeated_or_logs_in_has_its_own(serve, unsafe):
    url = serve(tells).url
    ports = [ask(url)[0], ask(url, **unsafe)[0], ask(url)[0]]
    assert ports[0] != ports[1] and (ports[0] == ports[2]) == ("auth" in unsafe)


def test_connection_that_a_fallback_logged_in_is_not_shared(serve):
    connections = []

    def answers(exchange):
        connections.append(exchange._connection)
        choice = '{"index": 0, "delta": {"content": "a"}, "finish_reason": "stop"}'
        body = f'data: {{"choices": [{choice}]}}\n\ndata: [DONE]\n\n'
        exchange.respond(200, body, {"Content-Type": "text/event-stream"})

    path, body = PATHS["openai_chat"], body_for("openai_chat")
    down, url = serve(lambda exchange: exchange.respond(503)).url + path, serve(answers).url + path
    spare = resumable.Endpoint(url, auth=lambda request: request)
    resumable.generate(down, json=body, fallbacks=[spare]).read()
    resumable.generate(url, json=body).read()
    assert connections[0] is not connections[1]


def test_connections_to_earlier_proxies_do_not_pile_up(serve, monkeypatch):
    connections = []
    proxy = serve(lambda exchange: connections.append(exchange._connection) or tells(exchange))
    monkeypatch.setattr("resumable.transports.requests.HOSTS", 2)
    for user in range(8):
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", f"//user{user}:secret@"))
        ask(proxy.url)
    assert eventually(lambda: sum(each.fileno() >= 0 for each in connections) <= 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_has_its_own(serve):
    url = serve(tells).url
    parents = ask(url)
    if not (child := os.fork()):
        try:
            os._exit(ask(url) == parents)
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], ask(url)) == (0, parents)


def test_proxy_variable_is_followed(serve, monkeypatch):
    server, proxy = serve(tells), serve(tells)
    ask(server.url)
    monkeypatch.setenv("http_proxy", proxy.url)
    ask(server.url)
    assert (len(server.requests), len(proxy.requests)) == (1, 1)


def test_bundle_is_loaded_once_and_a_change_of_it_is_followed(serve, tls, monkeypatch, tmp_path):
    url, loads, load = serve(tells, tls.context).url, [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(
        ssl.SSLContext, "load_verify_locations", lambda *given: loads.append(load(*given))
    )
    bundle = tmp_path / "bundle.pem"
    trustme.CA().cert_pem.write_to_path(bundle)
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    ask(url)
    before = len(loads)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(lambda _: ask(url, json={}), range(8)))) == 8
    assert len(loads) == before
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    with pytest.raises(resumable.TransportError, match="certificate"):
        ask(url)
    with open(tls.ca, "rb") as right:
        bundle.write_bytes(right.read())
    os.utime(bundle, (1, 1))
    assert ask(url)
