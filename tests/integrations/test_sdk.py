"""What the drop-in leaves to the SDK, and what it takes over."""

import gzip
import importlib
import pickle
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
import openai
import pytest
import trustme

import resumable
from resumable.integrations.sdk import http_client
from resumable.integrations.sdk._transport import HttpxTransport
from resumable.testing import Cut, End, Failure, Stall
from resumable.testing.transport_contract import TransportContract
from tests.dialects.support import ASK, NO_WAIT, PATHS, TEXT, body_for
from tests.integrations.support import APIS, TLS, Api

BOTH = pytest.mark.parametrize("name", ["openai_chat", "anthropic"])
SOON = {"retry-after-ms": "1"}
CHAT = (
    'data: {"id":"1","choices":[{"index":0,"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\n'
    "data: [DONE]\n\n"
)


class TestHttpxTransport(TransportContract):
    @pytest.fixture
    def transport(self):
        with httpx2.Client(verify=TLS) as client:
            yield HttpxTransport(httpx2, partial(client.send, stream=True))


def test_bad_certificate_is_not_retried(serve):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    server = serve(lambda exchange: exchange.respond(), tls)
    with httpx2.Client(verify=TLS) as client, pytest.raises(resumable.TransportError) as caught:
        list(
            resumable.events(
                server.url, transport=HttpxTransport(httpx2, partial(client.send, stream=True))
            )
        )
    assert "certificate" in str(caught.value)


@BOTH
def test_sdk_owns_retries_until_a_stream_opens(serve, name):
    server = serve(lambda exchange: exchange.respond(503, {"error": {"message": "Busy."}}, SOON))
    api = Api(name, server.url, {"max_retries": 2}, strategy=resumable.Auto(seed=True))
    for _ in range(2):
        with pytest.raises(api.sdk.InternalServerError, match="Busy"):
            api.create()
    tries = [(request.headers["Resumable-Stream-Id"], request.body) for request in server.requests]
    assert tries == [tries[0]] * 3 + [tries[3]] * 3
    assert tries[0][0] != tries[3][0]
    assert ("seed" in server.requests[0].json()) == (name == "openai_chat")


@BOTH
def test_failure_to_connect_is_the_sdks_own(serve, name):
    server = serve(lambda exchange: exchange.cut())
    api = Api(name, server.url)
    with pytest.raises(api.sdk.APIConnectionError) as caught:
        api.create()
    assert type(caught.value.__cause__) is httpx2.RemoteProtocolError
    assert len(server.requests) == 1


def test_seed_makes_a_sampled_reply_restart_exactly(rig):
    rig = rig()
    rig.plan(Cut(events=8))
    stream = (api := Api("openai_chat", rig.proxy.url, strategy=resumable.Auto(seed=True))).create()
    assert "".join(api.pieces(stream)) == TEXT
    reply = stream.response.extensions["resumable.reply"]
    assert ([r.strategy for r in reply.recoveries], reply.spliced) == (["Restart"], False)
    assert stream.response.elapsed.total_seconds() > 0


@pytest.mark.parametrize("name", APIS)
def test_call_that_does_not_stream_is_untouched(rig, name):
    rig = rig()
    assert TEXT in Api(name, rig.proxy.url).resource.create(**body_for(name)).to_json()
    assert "Resumable-Stream-Id" not in rig.model.requests[0].headers


def test_stream_that_is_retrieved_passes_through(rig):
    api = Api("openai_responses", rig().proxy.url)
    with api.create(background=True) as stream:
        id_ = next(stream).response.id
    assert "".join(api.pieces(api.resource.retrieve(id_, stream=True))) == TEXT


@BOTH
def test_answer_in_one_piece_is_an_error_and_not_an_empty_reply(serve, name):
    server = serve(lambda exchange: exchange.respond(200, {"whole": True}))
    api = Api(name, server.url)
    with pytest.raises(api.sdk.APIConnectionError) as caught:
        api.text()
    assert "may ignore `stream`" in str(caught.value.__cause__)
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", ["text/plain", "application/json", None])
def test_stream_under_another_type_is_healed(serve, kind):
    def answer(exchange):
        exchange.start(content_type=kind)
        exchange.send(CHAT if exchange.number else ": nothing yet\n\n")

    assert Api("openai_chat", serve(answer).url).text() == "Hi"


@BOTH
def test_reconnect_has_the_calls_options_and_timeout(rig, name):
    rig, hooked = rig(), []
    rig.plan(Stall(events=8))
    api = Api(name, rig.proxy.url, event_hooks={"request": [hooked.append]})
    assert api.text(timeout=0.3, extra_headers={"X-Team": "a"}, extra_query={"v": "1"}) == TEXT
    assert [request.extensions["timeout"]["read"] for request in hooked] == [0.3] * 4  # Two probe.
    first, *_, second = rig.model.requests
    assert second.url == first.url and second.url.endswith("?v=1")
    assert second.headers["X-Team"] == "a"
    assert "sk-secret-key" in str(dict(second.headers))


def test_sdks_default_timeouts_stand(rig):
    rig, hooked = rig(), []
    Api("openai_chat", rig.proxy.url, event_hooks={"request": [hooked.append]}).text()
    assert hooked[0].extensions["timeout"] == openai.DEFAULT_TIMEOUT.as_dict()


@BOTH
@pytest.mark.parametrize("stall", [Stall(bytes=0), Stall(events=8)])
def test_total_timeout_is_the_sdks_timeout_error(rig, name, stall):
    rig = rig()
    rig.plan(stall)
    api = Api(name, rig.proxy.url, total_timeout=0.2)
    with pytest.raises(api.sdk.APITimeoutError):
        api.text()
    assert len(rig.model.requests) == 1


def test_total_timeout_spans_the_sdks_retries(rig, monkeypatch):
    rig = rig()
    rig.plan(Stall(bytes=0))
    api = Api("openai_chat", rig.proxy.url, {"max_retries": 2}, total_timeout=0.2)
    monkeypatch.setattr(api.client, "_sleep_for_retry", lambda **_: None)
    with pytest.raises(openai.APITimeoutError):
        api.text()
    assert len(rig.proxy.requests) == 1


def test_compressed_stream_loses_the_headers_of_its_encoding(serve):
    headers = {"Content-Encoding": "gzip", "x-request-id": "req_1"}
    packed = gzip.compress(CHAT.encode())
    server = serve(lambda exchange: exchange.respond(200, packed, headers, "text/event-stream"))
    stream = (api := Api("openai_chat", server.url)).create()
    assert "".join(api.pieces(stream)) == "Hi"
    assert set(stream.response.headers) == {"content-type", "x-request-id"}


@BOTH
def test_finished_stream_leaves_its_connection_for_the_next(rig, name):
    sockets = []

    def note(response):
        sockets.append(response.extensions["network_stream"].get_extra_info("socket"))

    api = Api(name, rig(diverge=False).model.url, event_hooks={"response": [note]})
    assert [api.text(), api.text()] == [TEXT] * 2
    assert sockets[0] is sockets[1]
    assert sockets[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@BOTH
@pytest.mark.parametrize("faults", [[Stall(events=8)], [Cut(events=8), Stall(bytes=0)]])
def test_closing_from_another_thread_ends_the_stream(rig, name, faults):
    rig, stalled = rig(), threading.Event()
    rig.plan(*faults)
    rig.proxy._on_fault = lambda injection: isinstance(injection.fault, Stall) and stalled.set()
    stream = (api := Api(name, rig.proxy.url)).create()
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(lambda: "".join(api.pieces(stream)))
        assert stalled.wait(10)
        stream.close()
        assert TEXT.startswith(reading.result(10))
    assert len(rig.model.generations) == len(faults)


@BOTH
@pytest.mark.parametrize("how", ["close", "drop"])
def test_stream_that_is_let_go_unread_hangs_up(serve, name, how):
    left = threading.Event()
    server = serve(lambda exchange: (exchange.start(), exchange.stall(), left.set()))
    stream = (api := Api(name, server.url)).create()
    if how == "close":
        stream.close()
    del stream
    assert left.wait(10)
    api.client.close()


def test_closed_client_does_not_reconnect(rig):
    rig = rig()
    rig.plan(Cut(events=3))
    api = Api("openai_chat", rig.proxy.url, on_recovery=lambda _: api.client.close())
    with pytest.raises(openai.APIConnectionError) as caught:
        api.text()
    assert "closed" in str(caught.value.__cause__)


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("transient", [False, True])
def test_providers_error_is_the_sdks_usual_one(rig, name, transient):
    failure = Failure(3, transient)
    rig = rig(failures=dict.fromkeys(range(9), failure))
    api = Api(name, rig.proxy.url, max_generations=1)
    with pytest.raises(api.sdk.APIError, match=failure.message) as caught:
        api.final()
    assert not isinstance(caught.value, api.sdk.APIConnectionError)
    assert failure.message in str(caught.value.body)
    assert len(rig.model.generations) == 1 + transient


@pytest.mark.parametrize("name", APIS)
def test_our_error_is_the_cause_of_the_sdks(rig, name):
    rig = rig(diverge=True)
    rig.plan(End(events=9))
    api, pieces = Api(name, rig.proxy.url, strategy=resumable.Restart()), []
    with pytest.raises(api.sdk.APIConnectionError) as caught:
        pieces.extend(api.pieces(api.create()))
    ours = caught.value.__cause__
    assert isinstance(ours, resumable.DivergedError)
    assert ours.partial == "".join(pieces) != ""
    assert b"sk-secret-key" not in (pickled := pickle.dumps(ours))
    assert pickle.loads(pickled).partial == ours.partial


@pytest.mark.parametrize("stream", [False, True])
def test_redirect_is_followed_and_keys_stay_at_their_origin(rig, serve, stream):
    rig, path = rig(), PATHS["openai_chat"]
    rig.plan(*[Cut(events=8)] * stream)

    def redirect(exchange):
        there = rig.proxy.url + path if "moved" in exchange.query else f"{path}?moved"
        exchange.respond(307, headers={"Location": there})

    home, keys = serve(redirect), {"x-api-key": "k1", "api-key": "k2", "X-Own-Token": "k3"}
    api = Api("openai_chat", home.url, {"default_headers": keys})
    if stream:
        assert api.text() == TEXT
    else:
        assert api.resource.create(model="m", messages=ASK).choices[0].message.content == TEXT
    secret = [*keys, "Authorization"]
    assert len(home.requests) == 2 * len(rig.model.requests) == (6 if stream else 2)
    assert all(name in request.headers for request in home.requests for name in secret)
    assert not any(name in request.headers for request in rig.model.requests for name in secret)


def test_azure_client_is_healed(rig):
    rig = rig()
    rig.plan(Cut(events=8))
    client = openai.AzureOpenAI(
        azure_endpoint=rig.proxy.url,
        api_key="k",
        api_version="2025-01-01",
        http_client=http_client(retry=NO_WAIT, verify=TLS),
    )
    chunks = client.chat.completions.create(model="m", messages=ASK, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == TEXT
    assert [request.headers["api-key"] for request in rig.model.requests] == ["k"] * 4


def test_proxy_variables_apply(serve, monkeypatch):
    proxy = serve(lambda exchange: exchange.respond(200, CHAT, content_type="text/event-stream"))
    unused = serve(lambda exchange: exchange.respond(500))
    monkeypatch.setenv("http_proxy", proxy.url)
    assert Api("openai_chat", unused.url).text() == "Hi"


def test_dialect_option_serves_an_unknown_path(scripted):
    server = scripted([], [CHAT])
    client = http_client(dialect="openai_chat", retry=NO_WAIT, verify=TLS)
    with client.stream("POST", f"{server.url}/ask", json={"stream": True}) as response:
        assert response.read().decode() == CHAT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stratgy": 1}, "Did you mean strategy="),
        ({"strategy": resumable.Restart}, "a strategy object"),
        ({"dialect": "claude"}, "anthropic"),
        ({"headers": dict}, "httpx2"),
    ],
)
def test_wrong_option_is_named_at_once(options, message):
    with pytest.raises(resumable.UsageError, match=message):
        http_client(**options)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx2", None)
    for name in [name for name in sys.modules if name.startswith("resumable.integrations.sdk")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(resumable.integrations, "sdk")
    with pytest.raises(ModuleNotFoundError, match=r"pip install '\.\[sdk\]'"):
        importlib.import_module("resumable.integrations.sdk").http_client()
