"""A pooled connection that the server has given up, and a hook that raises, are no outage."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import requests

import resumable
from resumable.testing import FakeModel
from tests.dialects.support import NO_WAIT, PATHS, body_for

PATH, BODY = PATHS["openai_chat"], body_for("openai_chat")
SSE = {"Content-Type": "text/event-stream"}
CHOICE = {"index": 0, "delta": {"content": "first"}, "finish_reason": "stop"}
ANSWER = f"data: {json.dumps({'choices': [CHOICE]})}\n\ndata: [DONE]\n\n"


def hang_up(exchange):
    exchange._connection.shutdown(socket.SHUT_RDWR)


def answers_once(otherwise=hang_up, before=lambda: None):
    """Like a balancer that has forgotten each connection by the time of its second request."""
    used = set()

    def handler(exchange):
        if exchange._connection in used:
            return otherwise(exchange)
        used.add(exchange._connection)
        before()
        return exchange.respond(200, ANSWER, SSE)

    return handler


@pytest.fixture
def fallbacks():
    with FakeModel("second") as spare:
        yield [resumable.Endpoint(spare.url + PATH)]


@pytest.mark.parametrize("secure", [False, True])
def test_reply_stays_at_its_endpoint(transport, serve, fallbacks, tls, monkeypatch, secure):
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    url = serve(answers_once(), tls.context if secure else None).url + PATH
    client = resumable.Client(transport=transport, fallbacks=fallbacks)
    for _ in range(5):
        reply = client.generate(url, json=BODY)
        assert (reply.read(), reply.recoveries) == ("first", [])


def test_reply_without_a_client_stays_too(serve, fallbacks):
    url = serve(answers_once()).url + PATH
    for _ in range(2):
        assert resumable.generate(url, json=BODY, fallbacks=fallbacks).read() == "first"


def test_request_that_cannot_be_repeated_is_sent_once_and_succeeds(transport, serve):
    server, client = serve(answers_once()), resumable.Client(transport=transport)
    for _ in range(2):
        assert len(list(client.events(server.url, json={}))) == 1
        assert client.generate(server.url + PATH, json=BODY, max_generations=0).read() == "first"
    assert len(server.requests) == 4


def test_fallback_with_a_side_effect_is_sent_once(transport, serve):
    down, spare = serve(lambda exchange: exchange.respond(503)), serve(answers_once())
    agent = resumable.Endpoint(spare.url + PATH, model="groq/compound")
    client = resumable.Client(transport=transport, fallbacks=[agent], retry=NO_WAIT)
    assert [client.generate(down.url + PATH, json=BODY).read() for _ in range(2)] == ["first"] * 2
    assert len(spare.requests) == 2


def test_pool_full_of_them_does_not_use_up_the_tries(transport, serve):
    together = [Barrier(4).wait] * 4
    url = serve(answers_once(before=lambda: together and together.pop()(5))).url
    client = resumable.Client(transport=transport, retry=NO_WAIT)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: list(client.events(url)), range(4)))
    stream = client.events(url)
    assert (len(list(stream)), stream.recoveries) == (1, [])


@pytest.mark.parametrize("sign", ["a status", "time"])
def test_server_that_was_at_work_has_failed(transport, serve, fallbacks, monkeypatch, sign):
    def works_and_dies(exchange):
        if sign == "time":
            monkeypatch.setattr("resumable.transports._attempt.STALE_SECONDS", 0.01)
            time.sleep(0.02)
        else:
            exchange.raw(b"HTTP/1.1 200 OK\r\n")
        hang_up(exchange)

    url = serve(answers_once(works_and_dies)).url + PATH
    client = resumable.Client(transport=transport, fallbacks=fallbacks)
    assert [client.generate(url, json=BODY).read() for _ in range(2)] == ["first", "second"]


class ApiError(Exception):
    pass


def raises_its_own(response, **_):
    if not response.ok:
        raise ApiError(response.text)


HOOKS = [lambda response, **_: response.raise_for_status(), raises_its_own]


def hooked(hook):
    session = requests.Session()
    session.hooks["response"].append(hook)
    return resumable.Client(transport=resumable.RequestsTransport(session), retry=NO_WAIT)


@pytest.mark.parametrize("hook", HOOKS)
def test_hook_that_raises_at_a_503_prevents_no_retry(serve, hook):
    server = serve(lambda e: e.respond(200, ANSWER, SSE) if e.number > 1 else e.respond(503))
    assert len(list(hooked(hook).events(server.url))) == 1


@pytest.mark.parametrize("hook", HOOKS)
def test_hook_that_raises_at_a_503_prevents_no_failover(serve, fallbacks, hook):
    url = serve(lambda exchange: exchange.respond(503, "busy")).url + PATH
    assert hooked(hook).generate(url, json=BODY, fallbacks=fallbacks).read() == "second"


def test_503_is_not_the_answer_if_a_hook_has_sent_the_request_again(serve):
    def sends_again(response, **settings):
        return response.connection.send(response.request, **settings)

    server = serve(lambda exchange: hang_up(exchange) if exchange.number else exchange.respond(503))
    with pytest.raises(resumable.NotResumableError):
        list(hooked(sends_again).events(server.url, json={}))
    assert len(server.requests) == 2
