import http.client
import json
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
import requests
import tenacity
from waitress.server import create_server

import resumable
from resumable.integrations.sdk import http_client
from resumable.server.gateway import Gateway
from resumable.server.stores import MemoryStore, StoreError
from resumable.testing import Cut, End, Failure, FakeModel, FlakyProxy, Reset
from resumable.wire.sse import SSEDecoder
from tests.server.support import eventually, free_port, gunicorn, running

NO_WAIT = tenacity.Retrying(sleep=lambda seconds: None)
MESSAGES = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"
BODY = {"model": "m", "messages": MESSAGES, "stream": True}
BODIES = {
    CHAT: BODY,
    "/v1/completions": {"model": "m", "prompt": "Hello", "stream": True},
    "/v1/messages": BODY | {"max_tokens": 500},
    "/v1/responses": {"model": "m", "input": "Hello", "stream": True},
    "/v1beta/models/m:streamGenerateContent?alt=sse": {"contents": [{"parts": [{"text": "Hi"}]}]},
    "/api/chat": BODY,
}
KEY_ONLY = "sk-first-secret"
KEY = {"Authorization": f"Bearer {KEY_ONLY}"}


@pytest.fixture
def gateway():
    """`gateway(upstream_url)` serves one with waitress, and gives its URL."""
    with ExitStack() as stack:

        def start(upstream, *arguments, **options):
            app = Gateway(upstream, *arguments, **options)
            server = create_server(app, host="127.0.0.1", port=0)
            thread = threading.Thread(target=server.run)
            thread.start()

            @stack.callback
            def stop():
                app.close()
                server.task_dispatcher.shutdown()
                # waitress has no way to stop from another thread, but its loop ends with its map.
                channels = dict(server._map)
                server.trigger.pull_trigger(server._map.clear)
                thread.join()
                server.asyncore.close_all(channels)

            return f"http://127.0.0.1:{server.effective_port}"

        yield start


@pytest.fixture
def model():
    with FakeModel() as server:
        yield server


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
def test_an_upstream_failure_is_an_error_that_is_not_generated_again(gateway, model, path):
    model.failures = {0: Failure(after=4, transient=False)}
    if path == "/api/chat":  # Its errors have no code, so the gateway tries all its generations.
        model.diverge, model.failures = False, dict.fromkeys(range(9), Failure(after=8))
    url = gateway(model.url, strategy=resumable.Restart() if path == "/api/chat" else None)
    with pytest.raises(resumable.ProviderError, match="inside the stream") as caught:
        "".join(resumable.generate(url + path, json=BODIES[path]))
    assert caught.value.partial and model.text.startswith(caught.value.partial)
    assert len(model.generations) == (4 if path == "/api/chat" else 1)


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
    assert (started[0][:3], model.requests) == ("413", [])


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


def test_the_command_serves_it(model):
    command = [sys.executable, "-m", "resumable", "gateway", "--upstream", model.url, "--port=0"]
    with running(command, stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().strip()
        assert resumable.generate(url + CHAT, json=BODY).read() == model.text
        assert raw(url, "POST", CHAT, {"Content-Length": str(2**26 + 1)})[0] == 413


def test_gunicorn_workers_share_its_streams(model, tmp_path):
    app = f"resumable.server.gateway:Gateway({model.url!r}, 'sqlite:///{tmp_path}/streams.db')"
    with (
        gunicorn(app, "--workers=3", "--threads=4", "--preload") as url,
        FlakyProxy(url, [Cut(events=2)] * 10) as proxy,
    ):
        reply = resumable.generate(proxy.url + CHAT, json=BODY, retry=NO_WAIT)
        assert "".join(reply) == model.text
    assert (len(proxy.faults), len(model.requests)) == (10, 1)


def hanging(exchange):
    exchange.start(headers={"X-Request-Id": "r1", "X-Auth-Token": "fresh-one", "X-Echo": KEY_ONLY})
    exchange.send('data: {"choices": [{"index": 0, "delta": {"content": "Hi"}}]}\n\n')
    exchange.stall()


def stock_chunks(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY_ONLY)
    chunks = iter(client.chat.completions.create(**BODY))
    assert next(chunks).choices[0].delta.content == "Hi"
    return chunks


def test_a_stock_sdk_raises_when_its_response_ends_early(gateway, serve):
    chunks = stock_chunks(gateway(serve(hanging).url, max_response_time=0.2))
    with pytest.raises(openai.APIError, match="had to end before"):
        next(chunks)


def test_a_stock_sdk_raises_when_the_store_fails(gateway, serve):
    def fail(*arguments):
        raise StoreError("It is down.")

    store = MemoryStore()
    chunks = stock_chunks(gateway(serve(hanging).url, store, lease=0.2))
    store.read = store.lookup = fail
    with pytest.raises(openai.APIError, match="had to end before"):
        next(chunks)


def test_our_client_comes_back_when_its_response_ends_early(gateway):
    with FakeModel("One two three four five six.", delay=0.03) as model:
        reply = resumable.generate(gateway(model.url, max_response_time=0.05) + CHAT, json=BODY)
        assert "".join(reply) == model.text
    assert reply.recoveries and len(model.requests) == 1


def test_a_stock_sdk_is_told_when_the_command_is_terminated(serve):
    command = [sys.executable, "-m", "resumable", "gateway", "--port=0"]
    with running([*command, "--upstream", serve(hanging).url], stdout=subprocess.PIPE) as process:
        chunks = stock_chunks(process.stdout.readline().decode().strip())
        process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match=r"has gone|had to end before"):
            next(chunks)


def test_credentials_in_response_headers_are_not_kept(gateway, serve):
    with requests.post(
        gateway(serve(hanging).url) + CHAT, json=BODY, headers=KEY, stream=True
    ) as r:
        assert {"X-Request-Id", "X-Auth-Token", "X-Echo"} & set(r.headers) == {"X-Request-Id"}


@pytest.mark.parametrize(
    ("headers", "query"),
    [
        *(({name: "alice"}, "") for name in ("X-App-Key", "Cf-Access-Jwt-Assertion", "Cookie")),
        ({}, "?key=alice&next=/a?b"),
    ],
)
def test_any_kind_of_credential_keeps_strangers_out(gateway, model, headers, query):
    url, name = gateway(model.url) + CHAT, {"Resumable-Stream-Id": "mine"}
    requests.post(url + query, json=BODY, headers=headers | name | {"Idempotency-Key": "1"})
    assert requests.get(url, headers=name).status_code == 410
    again = requests.get(url + query, headers=headers | name | {"Resumable-Resume": "1"})
    assert again.status_code == 200


def test_a_cancel_before_the_upstream_answers_lets_it_go(gateway, serve):
    left = threading.Event()

    def upstream(exchange):
        try:
            requests.post(f"{url}/_resumable/streams/mine/cancel").raise_for_status()
            exchange.stall()
        finally:
            left.set()

    server = serve(upstream)
    url = gateway(server.url, lease=0.4)
    with pytest.raises(resumable.ProviderError, match="cancelled"):
        resumable.generate(url + CHAT, json=BODY, stream_id="mine").read()
    eventually(left.is_set)
    assert len(server.requests) == 1


@pytest.mark.parametrize("cancelled", [False, True])
def test_only_a_cancel_stops_a_background_job(gateway, serve, cancelled):
    left = threading.Event()

    def upstream(exchange):
        if exchange.path.endswith("/cancel"):
            return exchange.respond(200, {})
        exchange.start()
        exchange.send('data: {"type": "response.created", "response": {"id": "r"}}\n\n')
        try:
            return exchange.stall()
        finally:
            left.set()

    server = serve(upstream)
    url = gateway(server.url, lease=0.4, heartbeat=0.02, max_unread_time=9 if cancelled else 0.1)
    body = BODIES["/v1/responses"] | {"background": True}
    with resumable.generate(f"{url}/v1/responses", json=body, stream_id="mine") as reply:
        next(reply.events())
    if cancelled:
        requests.post(f"{url}/_resumable/streams/mine/cancel")
    eventually(left.is_set)
    eventually(lambda: not any(t.name == "resumable-close" for t in threading.enumerate()))
    assert len(server.requests) == 1 + cancelled


def test_a_permanent_upstream_error_keeps_its_code(gateway, serve):
    def upstream(exchange):
        exchange.start()
        exchange.send('data: {"error": {"code": "content_filter", "message": "No."}}\n\n')

    client = openai.OpenAI(base_url=f"{gateway(serve(upstream).url)}/v1", api_key="k")
    with client, pytest.raises(openai.APIError) as caught:
        list(client.chat.completions.create(**BODY))
    assert caught.value.code == "content_filter"


def test_live_reasoning_is_passed_on_before_the_answer(gateway, serve):
    def upstream(exchange):
        exchange.start()
        exchange.send('data: {"choices": [{"delta": {"reasoning": "Hm"}}]}\n\n')
        exchange.stall()

    url = gateway(serve(upstream).url, live_reasoning=True)
    with resumable.events(url + CHAT, json=BODY) as stream:
        assert next(stream).json()["choices"][0]["delta"] == {"reasoning": "Hm"}
