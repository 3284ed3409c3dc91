"""A real model's reply, cut on its way. At temperature 0 the uncut reply is the right answer."""

import functools
from contextlib import suppress

import pytest

import resumable
from resumable import Continuation, Restart
from resumable.dialects.base import Prefill
from resumable.testing import Cut, End, FlakyProxy, LoopbackServer
from tests.dialects.assemblers import assemble
from tests.integrations.support import APIS, Api
from tests.real.support import servers
from tests.real.support.servers import MODEL
from tests.replies import support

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
        reply = generate(proxy.url, dialect, strategy=Continuation(prefill=True))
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
            assert reply.text[:at] == whole[:at] and (reply.spliced or reply.text == whole)
            assert reply.text.count(whole[:at]) == 1
    assert recoveries(reply)[0] == ("Continuation", "prompt")


ASKED_IN_WORDS = {"prompt", "guided"}


def probed(server, dialect):
    """How Auto goes on with a sampled reply, and whether its text survives."""
    path, body = ENDPOINTS.get(dialect) or ("/v1/completions", {"model": MODEL, "prompt": "TCP is"})
    body = {key: value for key, value in body.items() if key != "temperature"}
    body |= {"options": {"num_predict": TOKENS}} if dialect == "ollama" else {"max_tokens": TOKENS}
    with FlakyProxy(server.url, [Cut(events=5)]) as proxy:
        reply = resumable.generate(proxy.url + path, json=body, max_generations=1)
        with suppress(resumable.DivergedError):
            list(reply)
    return reply.recoveries[0].detail


@pytest.mark.parametrize("dialect", ["openai_chat", "anthropic", "openai_completions"])
def test_probe_proves_llama_cpps_prefill(llamacpp, dialect):
    assert probed(llamacpp, dialect) == "prefill"


@pytest.mark.parametrize("dialect", ["openai_chat", "anthropic"])
def test_probe_finds_no_echo_in_llama_cpps_stream(llamacpp, dialect):
    class Asks(resumable.Auto):
        def recover(self, draft):
            found.add(draft.prefill_support())
            return super().recover(draft)

    found = set()
    with FlakyProxy(llamacpp.url, FAULTS[:1]) as proxy:
        generate(proxy.url, dialect, strategy=Asks()).read()
    assert found == {Prefill.HONOURED}


def test_probe_finds_llama_cpps_prefill_switched_off():
    with servers.llamacpp("--no-prefill-assistant") as server:
        assert probed(server, "anthropic") in ASKED_IN_WORDS


@pytest.mark.parametrize("dialect", ["openai_chat", "anthropic", "ollama"])
def test_probe_proves_an_open_template(ollama, dialect):
    assert probed(ollama, dialect) == "prefill"


@pytest.mark.parametrize("server", ["ollama", "llamacpp"])
def test_prefill_that_goes_on_without_the_line_break_is_sent_again_with_it(request, server):
    text = "The capital of France is the city of\n"
    cut, busy = support.says(text, model=MODEL), support.refuses(503)
    path, body = ENDPOINTS["openai_chat"][0], _CHAT | {"temperature": 0.1}
    spare = resumable.Endpoint(request.getfixturevalue(server).url + path)
    with LoopbackServer(lambda x: (busy if x.number else cut)(x)) as down:
        reply = resumable.generate(down.url + path, json=body, fallbacks=[spare])
        assert "".join(reply).startswith(text)
    assert recoveries(reply)[-2:] == [("Continuation", "prefill")] * 2


def test_probe_finds_a_closed_template_and_a_wrapped_prompt():
    with servers.ollama(servers.CLOSED_TURN_TEMPLATE) as server:
        found = [probed(server, d) for d in ("openai_chat", "anthropic", "ollama")]
        assert {*found, probed(server, "openai_completions")} <= ASKED_IN_WORDS


@pytest.mark.parametrize("through", ["generate", "openai"])
def test_reply_finishes_on_ollama_when_llama_cpp_is_killed(ollama, through):
    path, body = ENDPOINTS["openai_chat"][0], _CHAT | {"temperature": 0.8, "max_tokens": 150}
    spare, text = resumable.Endpoint(ollama.url + path), ""
    with servers.llamacpp() as first:
        if through == "generate":
            pieces = reply = resumable.generate(first.url + path, json=body, fallbacks=[spare])
        else:
            api = Api("openai_chat", first.url, fallbacks=[spare])
            stream = api.resource.create(**body, stream=True)
            pieces, reply = api.pieces(stream), stream.response.extensions["resumable.reply"]
        for number, piece in enumerate(pieces):
            text += piece
            if number == 4:
                first.process.kill()
    assert reply.generations[-1].url == spare.url
    assert reply.generations[0].url == first.url + path
    assert (reply.text, reply.spliced, reply.recoveries[-1].detail) == (text, True, "prefill")
    assert reply.finish_reason and len(text) > reply.recoveries[0].position > 0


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
