"""Cancels, full gateways and deploys."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import pytest
import requests
from werkzeug.test import EnvironBuilder

import resumable
from resumable.server.gateway import Gateway
from resumable.testing import FakeModel
from tests.platforms import needs_sigterm
from tests.server.gateway.support import BODY, CHAT, KEY
from tests.server.support import eventually, running

HI = 'data: {"choices": [{"index": 0, "delta": {"content": "Hi"}}]}\n\n'
END = 'data: {"choices": [{"index": 0, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


@pytest.fixture
def slow_model():
    with FakeModel("word " * 2000, delay=0.01) as model:
        yield model


@pytest.mark.parametrize("query", ["", "?key=secret"])
def test_cancelling_a_reply_stops_its_generation(gateway, slow_model, query):
    reply = resumable.generate(gateway(slow_model.url) + CHAT + query, json=BODY, headers=KEY)
    next(reply)
    reply.cancel()
    eventually(lambda: not any(t.name == "resumable-producer" for t in threading.enumerate()), 5)
    reply.cancel()
    assert len(slow_model.requests) == 1


def test_cancelling_sends_nothing_to_a_server_that_is_no_gateway(slow_model):
    reply = resumable.generate(slow_model.url + CHAT, json=BODY)
    next(reply)
    reply.cancel()
    assert len(slow_model.requests) == 1


def test_closed_replies_give_their_slots_to_new_callers(gateway, slow_model):
    url = gateway(slow_model.url, max_producers=2, lease=0.6) + CHAT
    for _ in range(4):
        with resumable.generate(url, json=BODY) as reply:
            assert next(reply)


def test_health_and_cancel_answer_when_readers_are_refused(gateway, slow_model):
    url, name = gateway(slow_model.url, max_readers=3, max_connections=6), "Resumable-Stream-Id"
    with ExitStack() as held:

        def read():
            response = requests.post(url + CHAT, json=BODY, headers={name: "s"}, stream=True)
            return held.enter_context(response)

        readers = [read() for _ in range(4)]
        assert [reader.status_code for reader in readers] == [200, 200, 200, 503]
        for _ in range(20):
            held.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        assert requests.get(f"{url}/_resumable/health").ok
        assert requests.post(f"{url}/_resumable/streams/s/cancel").ok
        assert all(b"cancelled" in reader.content for reader in readers[:3])
        eventually(lambda: read().ok)


def test_connection_that_gets_no_thread_is_told_503(gateway, model, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    url = gateway(model.url)
    with monkeypatch.context() as patched:
        patched.setattr(threading.Thread, "start", refuse)
        assert requests.get(url).status_code == 503


@contextmanager
def terminated_in_mid_reply(serve, may_end):
    def upstream(exchange):
        exchange.start()
        exchange.send(HI)
        may_end.wait(20)
        exchange.send(HI + END)

    command = [sys.executable, "-m", "resumable", "gateway", "--port=0"]
    with running([*command, "--upstream", serve(upstream).url], stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().decode().strip()
        reply = resumable.generate(url + CHAT, json=BODY)
        next(reply)
        process.send_signal(signal.SIGTERM)
        eventually(lambda: requests.get(f"{url}/_resumable/health").status_code == 503)
        try:
            yield process, url, reply
        finally:
            may_end.set()


@needs_sigterm
def test_sigterm_refuses_new_generations_and_lets_running_ones_finish(serve):
    with terminated_in_mid_reply(serve, may_end := threading.Event()) as (process, url, reply):
        for body in (BODY, BODY | {"stream": False}):
            refusal = requests.post(url + CHAT, json=body)
            # On the same connection, an SDK's retries would all come back to this gateway.
            assert (refusal.status_code, refusal.headers["Connection"]) == (503, "close")
        may_end.set()
        assert (list(reply), reply.recoveries, process.wait(10)) == (["Hi"], [], 0)


@needs_sigterm
def test_second_signal_stops_at_once(serve):
    with terminated_in_mid_reply(serve, threading.Event()) as (process, _, reply):
        process.send_signal(signal.SIGTERM)
        with pytest.raises(resumable.ProviderError, match="has gone"):
            next(reply)
        assert process.wait(10) == 0


def test_middleware_that_yields_from_a_response_frees_its_place(slow_model):
    app, statuses = Gateway(slow_model.url, max_readers=1), []

    def middleware():
        environ = EnvironBuilder(CHAT, method="POST", json=BODY).get_environ()
        yield from app(environ, lambda status, headers: statuses.append(status))

    with closing(app):
        for _ in range(2):
            with closing(middleware()) as chunks:
                next(chunks)
    assert statuses == ["200 OK"] * 2
