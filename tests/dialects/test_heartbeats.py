"""While output is held, or a reply recovers, a forwarded stream is not silent."""

import asyncio
import json
import threading

import pytest
import tenacity
from langchain_openai import ChatOpenAI

import resumable
from resumable import _windows
from resumable.integrations.sdk import async_http_client, http_client
from resumable.testing import Cut, FakeModel
from tests.dialects.support import ALL_PATHS, CALLS, NO_WAIT, TEXT, THOUGHT, body_for
from tests.integrations.support import APIS, TLS, Api
from tests.odd import readers
from tests.odd.formats import Anthropic, encode
from tests.odd.stage import datas_in


@pytest.fixture
def every(monkeypatch):
    def set_to(seconds):
        monkeypatch.setattr("resumable._replies.writer.HEARTBEAT_SECONDS", seconds)
        monkeypatch.setattr("resumable._core.waiting.PULSE_SECONDS", max(seconds / 2, 0.002))

    return set_to


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain_does_not_time_out_while_reasoning_and_a_call_are_held(every, responses):
    """Each is held for longer than LangChain waits for a chunk."""
    every(0.05)
    arguments = {"text": "word " * 35}

    async def run(url):
        async with async_http_client(verify=TLS) as http:
            options = {"stream_chunk_timeout": 0.5, "use_responses_api": responses}
            options |= {"http_async_client": http, "http_client": http_client(verify=TLS)}
            model = ChatOpenAI(base_url=f"{url}/v1", api_key="unused", model="m", **options)
            first, *rest = [chunk async for chunk in model.astream("Hi")]
        return sum(rest, first)

    with FakeModel(
        "Yes.", reasoning="so " * 30, tool_calls=[("f", arguments)], delay=0.02
    ) as model:
        message = asyncio.run(run(model.url))
    assert (message.text, [call["args"] for call in message.tool_calls]) == ("Yes.", [arguments])


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("cut_at", [None, 3, 14], ids=["uncut", "in the reasoning", "in the text"])
def test_sdk_assembles_the_same_message_from_a_stream_with_heartbeats(rig, every, name, cut_at):
    every(0)
    rig = rig(reasoning=THOUGHT * 2, tool_calls=CALLS, diverge=False, delay=0.001)
    rig.plan(Cut(events=cut_at) if cut_at else None)
    api = Api(name, rig.proxy.url)
    message = api.final("tools")
    assert (message.text, message.reasoning, message.calls) == (TEXT, THOUGHT * 2, CALLS)


@pytest.mark.parametrize("name", APIS)
def test_heartbeats_are_of_a_kind_that_the_sdk_yields(rig, every, name):
    model = rig("", tool_calls=CALLS).model
    api = Api(name, model.url)
    without = len(list(api.create("tools")))
    every(0)
    # A heartbeat follows a read that releases nothing, so the reply must take several reads.
    for model.delay in (0.01, 0.05, 0.3):
        if more := len(list(api.create("tools"))) - without:
            break
    assert more > 0


@pytest.mark.parametrize("dialect", ALL_PATHS)
@pytest.mark.parametrize("waiting_for", ["the pause", "the headers", "the text"])
def test_heartbeats_go_on_while_a_recovery_waits(rig, serve, every, dialect, waiting_for):
    """The wait ends only once the caller has seen three events come during it."""
    every(0.004)
    model = rig(proxied=False, prefill="ignore", diverge=False).model
    waiting, seen_enough, threads = threading.Event(), threading.Event(), []

    def wait(moment):
        if moment == waiting_for:
            waiting.set()
            assert seen_enough.wait(20)

    def answer(exchange):
        if "Resumable-Probe" in exchange.request.headers:
            return exchange.respond(404)
        if model.generations:
            wait("the headers")
            start = exchange.start
            exchange.start = lambda *a, **k: (start(*a, **k), wait("the text"))
        return model._answer(exchange)

    model.script.append(Cut(events=7))
    options = {"on_recovery": lambda _: threads.append(threading.current_thread())}
    options["retry"] = tenacity.Retrying(sleep=lambda seconds: wait("the pause"))
    body = body_for(dialect) | ({} if "bedrock" in dialect else {"stream": True})
    url, chunks, during = f"{serve(answer).url}{ALL_PATHS[dialect]}?alt=sse", [], 0
    with (
        http_client(verify=TLS, **options) as http,
        http.stream("POST", url, json=body) as response,
    ):
        for chunk in response.iter_bytes():
            chunks.append(chunk)
            if (during := during + waiting.is_set()) == 3:
                seen_enough.set()
    assert seen_enough.is_set() and set(threads) == {threading.current_thread()}
    assert readers.read(dialect, datas_in(dialect, b"".join(chunks))).text == TEXT


def astream(url, **options):
    async def run():
        async with async_http_client(verify=TLS, **options) as http:
            clients = {"http_async_client": http, "http_client": http_client(verify=TLS)}
            model = ChatOpenAI(base_url=f"{url}/v1", api_key="unused", model="m", **clients)
            return "".join([chunk.text async for chunk in model.astream("Hi")])

    return asyncio.run(run())


@pytest.mark.parametrize("opened", [False, True])
def test_fallback_takes_a_silent_call_before_langchain_gives_up(serve, rig, monkeypatch, opened):
    def silent(exchange):
        if opened:
            exchange.start()
        exchange.stall()

    monkeypatch.setattr("resumable.integrations.sdk._sending.LANGCHAIN_SILENCE", 0.1)
    spare = resumable.Endpoint(rig(proxied=False).model.url + ALL_PATHS["openai_chat"])
    assert astream(serve(silent).url, fallbacks=[spare]) == TEXT


def test_langchain_still_waits_for_a_slow_model_that_has_no_fallback(rig, monkeypatch):
    monkeypatch.setattr("resumable.integrations.sdk._sending.LANGCHAIN_SILENCE", 0.001)
    model = rig("Yes, so.", proxied=False, delay=0.02).model
    assert (astream(model.url), len(model.generations)) == ("Yes, so.", 1)


def test_providers_own_pings_reach_a_client_that_waits_while_they_come(serve, every):
    """The server goes on only once the caller has seen three events come for its pings."""
    every(0)
    seen_enough = threading.Event()
    opening, *rest = (encode("anthropic", [event]) for event in Anthropic().whole("Yes."))

    def answer(exchange):
        exchange.start()
        exchange.send(opening)
        for _ in range(2000):
            if seen_enough.wait(0.005):
                return exchange.send(b"".join(rest))
            exchange.send('event: ping\ndata: {"type": "ping"}\n\n')
        return None

    url, body, data = serve(answer).url + ALL_PATHS["anthropic"], body_for("anthropic"), b""
    with (
        http_client(verify=TLS, max_generations=0) as http,
        http.stream("POST", url, json=body | {"stream": True}) as response,
    ):
        for chunk in response.iter_bytes():
            if (data := data + chunk).count(b'"ping"') >= 3:
                seen_enough.set()
    assert readers.read("anthropic", datas_in("anthropic", data)).text == "Yes."


def test_comments_alone_bring_no_heartbeat(serve, every):
    """So a framework's own limit still ends a stream that has stalled."""
    every(0)

    def answer(exchange):
        exchange.start()
        for text, reason in (("Yes", None), (".", "stop")):
            choice = {"index": 0, "delta": {"content": text}, "finish_reason": reason}
            exchange.send(f"data: {json.dumps({'choices': [choice]})}\n\n")
            for _ in range(5 * (not reason)):
                exchange.pause(0.005)
                exchange.send(": ping\n\n")

    chunks = list(Api("openai_chat", serve(answer).url).create())
    assert [chunk.choices[0].delta.content for chunk in chunks[:2]] == ["Yes", "."]


def test_stream_that_is_closed_at_a_heartbeat_ends_its_reconnect(rig, serve, every):
    every(0.004)
    model, hung_up = rig(proxied=False).model, threading.Event()

    def answer(exchange):
        if not model.generations:
            return model._answer(exchange)
        exchange.start()
        try:
            while True:
                exchange.send(": ping\n\n")
                exchange.pause(0.01)
        finally:
            hung_up.set()

    model.script.append(Cut(events=4))
    server = serve(answer)
    with Api("openai_chat", server.url, retry=NO_WAIT).create(temperature=0) as stream:
        next(c for c in stream if not c.choices[0].delta.to_dict() and len(server.requests) > 1)
    assert hung_up.wait(20)


@pytest.mark.parametrize("kind", [TimeoutError, KeyboardInterrupt])
@pytest.mark.parametrize("waiting_for", ["the headers", "the text"])
def test_signal_during_a_recovery_is_raised_and_is_no_end(
    rig, serve, monkeypatch, kind, waiting_for
):
    """A soft time limit raises from a signal's handler, in the caller's thread."""
    model, reached, wait = rig(proxied=False).model, threading.Event(), _windows.wait
    caller, over = threading.current_thread(), threading.Event()

    def interrupted(event, seconds):
        while threading.current_thread() is caller and not event.wait(0.05):
            if reached.is_set():
                raise kind
        return wait(event, seconds)

    def answer(exchange):
        if not model.generations:
            return model._answer(exchange)
        if waiting_for == "the text":
            exchange.start()
        reached.set()
        return over.wait(20)

    monkeypatch.setattr(_windows, "wait", interrupted)
    model.script.append(Cut(events=4))
    url = f"{serve(answer).url}/v1/chat/completions"
    body = body_for("openai_chat", stream=True, temperature=0)
    with http_client(verify=TLS, retry=NO_WAIT) as http, pytest.raises(kind):
        http.post(url, json=body)
    for thread in threading.enumerate():
        if thread.name == "resumable-wait":
            thread.join(10)
            assert not thread.is_alive()
    over.set()
