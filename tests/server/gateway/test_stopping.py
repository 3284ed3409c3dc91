"""Early ends, cancels, and what must not leak through them."""

import signal
import subprocess
import sys
import threading

import openai
import pytest
import requests

import resumable
from resumable.server.stores import MemoryStore, StoreError
from resumable.testing import FakeModel
from tests.platforms import needs_sigterm
from tests.server.gateway.support import BODIES, BODY, CHAT, KEY, KEY_ONLY
from tests.server.support import eventually, running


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
    store.append = store.read = store.lookup = fail
    with pytest.raises(openai.APIError, match="had to end before"):
        next(chunks)


def test_our_client_comes_back_when_its_response_ends_early(gateway):
    with FakeModel("One two three four five six.", delay=0.03) as model:
        reply = resumable.generate(gateway(model.url, max_response_time=0.05) + CHAT, json=BODY)
        assert "".join(reply) == model.text
    assert reply.recoveries and len(model.requests) == 1


@needs_sigterm
def test_a_stock_sdk_is_told_when_the_command_is_terminated(serve):
    command = [sys.executable, "-m", "resumable", "gateway", "--port=0", "--grace=0.1"]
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
    resume = name | {"Resumable-Resume": "1"}
    assert requests.get(url, headers=resume).status_code == 410
    assert requests.get(url, headers=name).status_code == requests.get(url).status_code != 200
    for again in (name, resume):
        assert requests.get(url + query, headers=headers | again).status_code == 200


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
