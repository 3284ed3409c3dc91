"""A real model's reply, cut on its way. At temperature 0 the uncut reply is the right answer."""

import functools

import pytest

import resumable
from resumable import Auto, Continuation, Restart
from resumable.testing import Cut, End, FlakyProxy
from tests.dialects.assemblers import assemble
from tests.integrations.support import APIS, Api
from tests.real.support.servers import MODEL

ASK = [{"role": "user", "content": "Explain how TCP works."}]
TOKENS = 24
_CHAT = {"model": MODEL, "temperature": 0, "messages": ASK, "max_tokens": TOKENS}
ENDPOINTS = {
    "openai_chat": ("/v1/chat/completions", _CHAT),
    "anthropic": ("/v1/messages", _CHAT),
    "openai_responses": (
        "/v1/responses",
        {"model": MODEL, "temperature": 0, "input": ASK, "max_output_tokens": TOKENS},
    ),
    "ollama": (
        "/api/chat",
        {"model": MODEL, "messages": ASK, "options": {"temperature": 0, "num_predict": TOKENS}},
    ),
}
FAULTS = [Cut(events=9), End(events=16)]


def generate(base, dialect, **options):
    path, body = ENDPOINTS[dialect]
    return resumable.generate(base + path, json=body, **options)


@functools.cache
def uncut(base, dialect):
    return generate(base, dialect).read()


def recoveries(reply):
    return [(recovery.strategy, recovery.detail) for recovery in reply.recoveries]


@pytest.mark.parametrize("dialect", ENDPOINTS)
def test_restart_on_ollama_gives_the_uncut_text(ollama, dialect):
    whole = uncut(ollama.url, dialect)
    with FlakyProxy(ollama.url, FAULTS) as proxy:
        reply = generate(proxy.url, dialect, strategy=Restart())
        events = list(reply.events())
    assert (reply.text, recoveries(reply)) == (whole, [("Restart", "")] * 2)
    if dialect != "openai_chat":  # Ollama repeats the role in every chunk. The SDK's test has it.
        assert assemble(dialect, events).text == whole


@pytest.mark.parametrize("fault", FAULTS, ids=repr)
@pytest.mark.parametrize("dialect", ["openai_chat", "anthropic", "ollama"])
def test_prefill_on_ollama_gives_the_uncut_text(ollama, dialect, fault):
    whole = uncut(ollama.url, dialect)
    with FlakyProxy(ollama.url, [fault]) as proxy:
        reply = generate(proxy.url, dialect, strategy=Auto(prefill=True))
        assert "".join(reply) == whole
    assert recoveries(reply) == [("Continuation", "prefill")]


@pytest.mark.parametrize("fault", FAULTS, ids=repr)
@pytest.mark.parametrize("dialect", ENDPOINTS)
def test_prompt_on_ollama_gives_a_verified_seam_or_a_correct_prefix(ollama, dialect, fault):
    whole = uncut(ollama.url, dialect)
    with FlakyProxy(ollama.url, [fault]) as proxy:
        reply = generate(proxy.url, dialect, strategy=Continuation())
        try:
            list(reply)
        except resumable.DivergedError as error:
            assert error.partial == whole[: reply.recoveries[0].position] != ""
        else:
            at = reply.recoveries[0].position
            assert (reply.text[:at], reply.spliced) == (whole[:at], True)
            assert reply.text.count(whole[:at]) == 1
    assert recoveries(reply) == [("Continuation", "prompt")]


@pytest.mark.parametrize("dialect", ["openai_chat", "anthropic"])
def test_auto_chooses_a_prefill_on_llama_cpp(llamacpp, dialect):
    # The 16th token is a near tie, which the state of the server's prompt cache decides.
    path, body = ENDPOINTS[dialect][0], _CHAT | {"max_tokens": 15}
    whole = resumable.generate(llamacpp.url + path, json=body).read()
    with FlakyProxy(llamacpp.url, [Cut(events=8), End(events=6)]) as proxy:
        reply = resumable.generate(proxy.url + path, json=body)
        assert assemble(dialect, reply.events()).text == whole
    assert recoveries(reply) == [("Continuation", "prefill")] * 2


@pytest.mark.parametrize("dialect", APIS)
def test_sdk_assembles_the_uncut_text_from_ollama(ollama, dialect):
    whole, body = uncut(ollama.url, dialect), dict(ENDPOINTS[dialect][1])
    body["extra_body"] = {"temperature": body.pop("temperature")}
    with FlakyProxy(ollama.url, FAULTS) as proxy:
        api = Api(dialect, proxy.url)
        with api.resource.stream(**body) as stream:
            stream.until_done()
            if dialect == "openai_chat":
                text = stream.current_completion_snapshot.choices[0].message.content
            elif dialect == "anthropic":
                text = stream.get_final_text()
            else:
                text = stream.get_final_response().output_text
    assert (text, len(proxy.faults)) == (whole, 2)
