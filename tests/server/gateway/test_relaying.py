import http.client
import json
import threading
from contextlib import closing
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
import requests

import resumable
from resumable.integrations.sdk import http_client
from resumable.server.gateway import Gateway
from resumable.testing import Cut, End, Failure, FakeModel, FeedServer, FlakyProxy, Reset
from resumable.wire.sse import SSEDecoder
from tests.server.gateway.support import BODIES, BODY, CHAT, KEY, MESSAGES, NO_WAIT
from tests.server.support import eventually, free_port, gunicorn


def raw(url, method, target, headers=(), body=None):
    """A request whose target no client library tidies up."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, target, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read()


@pytest.mark.parametrize("path", BODIES)
def test_a_reader_that_keeps_dropping_costs_one_generation(gateway, model, path):
    script = [Cut(bytes=40), Cut(events=0), *[Cut(events=2), Reset(events=1), End(events=2)] * 4]
    with FlakyProxy(gateway(model.url), script) as proxy:
        reply = resumable.generate(proxy.url + path, json=BODIES[path], retry=NO_WAIT)
        assert "".join(reply) == model.text
    assert len(proxy.faults) >= 10
    assert len(model.requests) == 1
    assert not reply.spliced


@pytest.mark.parametrize("path", BODIES)
def test_the_upstream_leg_is_healed(gateway, path):
    with FakeModel(diverge=False) as model, FlakyProxy(model.url, [Cut(events=9)]) as upstream:
        reply = resumable.generate(gateway(upstream.url) + path, json=BODIES[path])
        assert "".join(reply) == model.text
    assert (len(model.generations), reply.recoveries) == (2, [])


@pytest.mark.parametrize("path", BODIES)
def test_only_ids_are_added_to_what_the_provider_sends(gateway, model, path):
    def events(base):
        response = requests.post(base + path, json=BODIES[path], headers=accept)
        if "ndjson" in response.headers["Content-Type"]:
            return [resumable.Event(line) for line in response.text.splitlines()]
        return SSEDecoder().feed(response.content)

    def shape(event):
        return event.event, event.data if event.data == "[DONE]" else sorted(event.json())

    accept, model.diverge = {"Accept": "text/event-stream"}, False
    direct, relayed = events(model.url), events(gateway(model.url))
    assert list(map(shape, relayed)) == [shape(e) for e in direct if e.event != "ping"]
    assert len({event.id for event in relayed if not event.inherited} - {None}) == len(relayed)


def test_stock_sdks_read_it_through_heartbeats(gateway):
    with FakeModel("One two three.", delay=0.02, diverge=False) as model:
        url = gateway(model.url, heartbeat=0.005)
        with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client:
            with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
                assert stream.get_final_completion().choices[0].message.content == model.text
            with client.responses.stream(model="m", input="Hello") as stream:
                assert stream.get_final_response().output_text == model.text
        with (
            anthropic.Anthropic(base_url=url, api_key="k") as client,
            client.messages.stream(model="m", messages=MESSAGES, max_tokens=99) as stream,
        ):
            assert stream.get_final_text() == model.text


def test_the_drop_in_resumes_through_it(gateway, model):
    with FlakyProxy(gateway(model.url), [Cut(events=2)] * 10) as proxy:
        sdk = openai.OpenAI(
            base_url=f"{proxy.url}/v1", api_key="k", http_client=http_client(retry=NO_WAIT)
        )
        with sdk, sdk.chat.completions.stream(model="m", messages=MESSAGES) as stream:
            assert stream.get_final_completion().choices[0].message.content == model.text
    assert (len(proxy.faults), len(model.requests)) == (10, 1)


@pytest.mark.parametrize("path", BODIES)
def test_an_upstream_failure_is_an_error_that_is_not_generated_again(
    gateway, model, path, monkeypatch
):
    monkeypatch.setattr("resumable._core.retry.Budget.sleep", lambda budget, closing: None)
    model.failures = {0: Failure(after=4, transient=False)}
    if path == "/api/chat":  # Its errors have no code, so the gateway tries all its generations.
        model.diverge, model.failures = False, dict.fromkeys(range(9), Failure(after=8))
    url = gateway(model.url, strategy=resumable.Restart() if path == "/api/chat" else None)
    with pytest.raises(resumable.ProviderError, match="inside the stream") as caught:
        "".join(resumable.generate(url + path, json=BODIES[path]))
    assert caught.value.partial and model.text.startswith(caught.value.partial)
    assert len(model.generations) == (5 if path == "/api/chat" else 1)


def test_stock_sdks_raise_at_an_upstream_failure(gateway, model):
    model.failures = dict.fromkeys(range(3), Failure(after=2, transient=False))
    url = gateway(model.url)
    with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client:
        with pytest.raises(openai.APIError, match="not accepted"):
            list(client.chat.completions.create(**BODY))
        with pytest.raises(openai.APIError, match="not accepted"):
            list(client.responses.create(**BODIES["/v1/responses"]))
    with (
        anthropic.Anthropic(base_url=url, api_key="k") as client,
        pytest.raises(anthropic.APIError, match="not accepted"),
    ):
        list(client.messages.create(**BODIES["/v1/messages"]))


def test_a_refusal_passes_through_once_and_leaves_the_id_free(gateway, serve):
    def upstream(exchange):
        exchange.respond(429, {"error": {"message": "Slow down."}}, {"Retry-After": "7"})

    server = serve(upstream)
    url, headers = gateway(server.url) + CHAT, {"Resumable-Stream-Id": "mine"}
    for count in (1, 2):
        response = requests.post(url, json=BODY, headers=headers)
        assert (response.status_code, response.headers["Retry-After"]) == (429, "7")
        assert response.json() == {"error": {"message": "Slow down."}}
        assert len(server.requests) == count


def test_other_requests_pass_through(gateway, serve):
    server = serve(lambda x: x.respond(201, x.request.body or b"none", {"X-Request-Id": "r1"}))
    url = gateway(f"{server.url}/base/?version=1")
    for method, path, body in [
        ("GET", "/v1/models?after=a%20b", b""),
        ("POST", CHAT + "?x=0", json.dumps(BODY | {"tools": 5}).encode()),
        ("PUT", "/v1/files/org%2Fcaf%C3%A9%3F", b"\x00\xff"),
        ("POST", CHAT + "?x=1", json.dumps(BODY | {"stream": False}).encode()),
        ("POST", CHAT + "?x=2", b"{not json"),
    ]:
        response = requests.request(method, url + path, data=body, headers=KEY)
        assert (response.status_code, response.content) == (201, body or b"none")
        assert response.headers["X-Request-Id"] == "r1"
        sent = server.requests[-1]
        start, _, query = path.partition("?")
        assert sent.url.endswith(f"/base{start}?version=1{query and '&'}{query}")
        assert (sent.method, sent.headers["Authorization"]) == (method, KEY["Authorization"])
        assert sent.headers["Host"] == urlsplit(server.url).netloc


@pytest.mark.parametrize("path", ["/rooms/1/messages", "/polls/1/responses", "/api/chat"])
@pytest.mark.parametrize("cut", [Cut(body_bytes=0), Cut(events=2)])
def test_a_feed_at_a_models_path_passes_through(gateway, path, cut):
    with FeedServer(5) as feed, FlakyProxy(gateway(feed.url), [cut]) as proxy:
        stream = resumable.events(proxy.url.rstrip("/") + path, retry=NO_WAIT)
        assert [event.data for event in stream] == feed.events
    assert len(stream.recoveries) == 1


def test_a_body_that_breaks_upstream_breaks_downstream(gateway, serve):
    def upstream(exchange):
        exchange.start()
        exchange.send("data: half\n\n")
        exchange.cut()

    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        requests.get(gateway(serve(upstream).url) + "/feed")


def test_a_path_cannot_lead_elsewhere(gateway, serve):
    server, other = serve(lambda x: x.respond(200, "ok")), serve(lambda x: x.respond(200, "no"))
    url, elsewhere = gateway(f"{server.url}/v1"), urlsplit(other.url).netloc
    for target in ["/../admin", "/a/%2e%2e/%2E%2E/admin", "/..%2fadmin", "/..;/a", "/a%5c..%5cb"]:
        assert raw(url, "GET", target)[0] == 400, target
    for target in [f"//{elsewhere}/", f"/@{elsewhere}/", f"{other.url}/x", "/%252e%252e/x"]:
        assert raw(url, "GET", target, {"Host": elsewhere}) == (200, b"ok"), target
    assert all(urlsplit(request.url).path.startswith("/v1/") for request in server.requests)
    assert other.requests == []


def test_an_oversized_body_gets_413_before_it_is_read(gateway, model):
    started = []
    with closing(Gateway(model.url)) as app:
        environ = {"REQUEST_METHOD": "POST", "PATH_INFO": CHAT, "CONTENT_LENGTH": str(2**26 + 1)}
        app(environ, lambda status, headers: started.append(status))
    status, _ = raw(gateway(model.url), "POST", CHAT, {"Content-Length": str(2**26 + 1)})
    assert (started[0][:3], status, model.requests) == ("413", 413, [])


def test_credentials_go_upstream_own_the_stream_and_are_not_stored(gateway, tmp_path):
    with FakeModel(api_key="sk-first-secret") as model:
        url = gateway(model.url, f"sqlite:///{tmp_path}/streams.db") + CHAT
        events = SSEDecoder().feed(requests.post(url, json=BODY, headers=KEY).content)
        after = {"Last-Event-ID": events[2].id}
        rest = SSEDecoder().feed(requests.get(url, headers=KEY | after).content)
        assert rest == events[3:]
        for stranger in ({"Authorization": "Bearer sk-other"}, {}):
            assert requests.get(url, headers=stranger | after).status_code == 410
            assert requests.post(url, json=BODY, headers=stranger | after).status_code == 410
    assert len(model.requests) == 1
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"chat.completion.chunk" in stored and b"first-secret" not in stored


def test_the_same_id_with_another_model_is_a_conflict(gateway, model):
    url, headers = gateway(model.url) + CHAT, {"Resumable-Stream-Id": "mine"}
    assert requests.post(url, json=BODY, headers=headers).status_code == 200
    assert requests.post(url, json=BODY | {"model": "n"}, headers=headers).status_code == 409


def test_its_owner_can_cancel_a_stream_and_the_upstream_is_let_go(gateway, serve):
    left = threading.Event()

    def upstream(exchange):
        exchange.start()
        exchange.send('data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n')
        try:
            exchange.stall()
        finally:
            left.set()

    url = gateway(serve(upstream).url)
    cancel = f"{url}/_resumable/streams/mine/cancel"
    reply = resumable.generate(url + CHAT, json=BODY, headers=KEY, stream_id="mine")
    assert next(reply) == "Hi"
    assert requests.post(cancel, headers={"Authorization": "Bearer other"}).status_code == 404
    assert requests.post(cancel, headers=KEY).json() == {"cancelled": True}
    with pytest.raises(resumable.ProviderError, match="cancelled"):
        next(reply)
    eventually(left.is_set)


def test_a_client_that_reads_only_ndjson_gets_ndjson(gateway):
    with FakeModel(diverge=False) as model, FlakyProxy(model.url, [Cut(events=9)]) as upstream:
        body = {"model": "m", "messages": MESSAGES}
        response = requests.post(gateway(upstream.url) + "/api/chat", json=body)
    lines = [json.loads(line) for line in response.content.splitlines()]
    assert "".join(line["message"]["content"] for line in lines) == model.text
    assert [line["done"] for line in lines].count(True) == 1


def test_an_upstream_that_is_down_gets_503_and_health_stays_ok(gateway):
    url = gateway(f"http://127.0.0.1:{free_port()}")
    assert requests.post(url + CHAT, json=BODY).status_code == 503
    assert requests.get(f"{url}/_resumable/health").json() == {"status": "ok"}


@pytest.mark.parametrize("upstream", ["api.example", "ftp://x", "http://u:p@x", "http://x:port"])
def test_a_bad_upstream_is_named(upstream):
    with pytest.raises(resumable.UsageError, match="upstream URL"):
        Gateway(upstream)


def test_gunicorn_workers_share_its_streams(model, tmp_path):
    app = f"resumable.server.gateway:Gateway({model.url!r}, 'sqlite:///{tmp_path}/streams.db')"
    with (
        gunicorn(app, "--workers=3", "--threads=4", "--preload") as url,
        FlakyProxy(url, [Cut(events=2)] * 10) as proxy,
    ):
        reply = resumable.generate(proxy.url + CHAT, json=BODY, retry=NO_WAIT)
        assert "".join(reply) == model.text
    assert (len(proxy.faults), len(model.requests)) == (10, 1)
