"""One suite for every client. `make test-real` runs it where all of them are installed."""

import math
import os
import socket
from importlib.util import find_spec

import httpx
import httpx2
import pytest
import requests

from resumable.testing import Cut, End
from tests.dialects.support import NO_WAIT, TEXT
from tests.integrations.clients import CLIENTS, QUIET

HERE = [name for name, (module, _) in CLIENTS.items() if find_spec(module)]


@pytest.fixture(params=CLIENTS if os.environ.get("EVERY_CLIENT") else HERE)
def client(request, monkeypatch):
    """Fails if the client tries to reach anything but loopback."""
    strangers, look_up = [], socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host in ("127.0.0.1", b"127.0.0.1"):
            return look_up(host, *arguments, **options)
        strangers.append(host)
        raise socket.gaierror("Only loopback may be reached.")

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    yield CLIENTS[request.param][1]
    assert strangers == []


def ours(make, *arguments):
    return make(*arguments, retry=NO_WAIT)


def stock(make, *arguments):
    return None


def test_reply_that_is_cut_twice_arrives_as_one_whole_message(rig, client):
    rig = rig(proxied=False, prefill="ignore")
    rig.plan(Cut(events=8), End(events=7))
    assert client(rig.model.url, ours)[0] == TEXT
    assert len(rig.model.generations) == 4  # The last is a fresh answer, to vouch for the end.


@pytest.fixture
def read_timeouts(monkeypatch):
    """Those of the requests that blocking clients of httpx and httpx2 send."""
    seconds = []
    for kind in (httpx.HTTPTransport, httpx2.HTTPTransport):

        def note(transport, request, send=kind.handle_request):
            seconds.append(request.extensions["timeout"]["read"] or math.inf)
            return send(transport, request)

        monkeypatch.setattr(kind, "handle_request", note)
    return seconds


def test_uncut_reply_is_what_the_stock_client_gives(rig, serve, client, read_timeouts):
    model, recorded = rig(proxied=False).model, []

    def replay(exchange):
        sent = exchange.request
        recorded[:] = recorded or [requests.post(model.url + exchange.path, sent.body)]
        exchange.respond(200, recorded[0].content, content_type=recorded[0].headers["Content-Type"])

    server = serve(replay)
    text, seen = client(server.url, stock)
    assert client(server.url, ours) == (text, seen) and text == TEXT
    first, second = server.requests
    assert (first.url, first.json()) == (second.url, second.json())
    assert ["Resumable-Stream-Id" in sent.headers for sent in (first, second)] == [False, True]
    assert all(seconds >= 60 for seconds in read_timeouts)
