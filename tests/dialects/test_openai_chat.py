"""The servers that imitate OpenAI's chat API, each in its own way."""

import pytest

import resumable
from resumable.dialects.base import Prefill, Server
from resumable.dialects.openai_chat import OpenAIChat
from resumable.wire.messages import Request
from tests.dialects.support import ASK, NO_WAIT, body_for

DONE = "data: [DONE]\n\n"


def chunk(delta, finish=None, index=0, **extra):
    delta = {"content": delta} if isinstance(delta, str) else delta
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return {"id": "c1", "model": "m", "choices": [choice], **extra}


def call(arguments, index=0, id_=None, name=None):
    function = {"name": name, "arguments": arguments}
    return chunk({"tool_calls": [{"index": index, "id": id_, "function": function}]})


START = [chunk({"role": "assistant"}), chunk("One"), chunk(" two")]
WHOLE = [*START, chunk(" three"), chunk({}, "stop"), DONE]


def ask(server, body=(), dialect=None, **options):
    body = body_for("openai_chat", temperature=0) | dict(body)
    url = f"{server.url}/v1/chat/completions"
    return resumable.generate(url, json=body, dialect=dialect, retry=NO_WAIT, **options)


def test_azures_empty_chunks_are_kept_and_name_nothing(scripted):
    first = {"id": "", "model": "", "choices": [], "prompt_filter_results": [{}]}
    verdict = {"id": "", "choices": [{"index": 0, "content_filter_results": {}}]}
    again = [event if event == DONE else event | {"id": "c2"} for event in WHOLE]
    server = scripted([first, *START, verdict], [first, *again[:4], verdict, *again[4:]])
    reply = ask(server)
    chunks = [event.json() for event in list(reply.events())[:-1]]
    assert reply.text == "One two three"
    assert (chunks.count(first), chunks.count(verdict)) == (1, 1)
    assert {chunk["id"] for chunk in chunks} == {"", "c1"}


@pytest.mark.parametrize(
    "failure",
    [
        chunk("", "error", error={"code": 502, "message": "OpenRouter's, with a number"}),
        chunk("", "error", error={"code": "server_error", "message": "OpenRouter's"}),
        {"error": {"type": "InternalServerError", "code": 500, "message": "vLLM's"}},
        {"object": "error", "code": 500, "message": "An older vLLM's"},
        chunk("", x_groq={"error": "over_capacity"}),
        *(chunk("", reason) for reason in ("error", "abort", "insufficient_system_resource")),
    ],
)
def test_failure_followed_by_done_is_a_cut(scripted, failure):
    reply = ask(scripted([": OPENROUTER PROCESSING\n\n", *START, failure, DONE], WHOLE))
    assert ("".join(reply), reply.finish_reason) == ("One two three", "stop")
    assert [type(recovery.cause) for recovery in reply.recoveries] == [resumable.ProviderError]


@pytest.mark.parametrize(
    "error",
    [
        {"code": 402, "message": "No credit."},
        {"type": "BadRequestError", "code": 400, "message": "Too long."},
        {"type": "insufficient_quota", "code": 429, "message": "No quota."},
    ],
)
def test_permanent_error_is_raised_with_the_text(scripted, error):
    server = scripted([*START, {"error": error}, DONE])
    with pytest.raises(resumable.ProviderError) as caught:
        list(ask(server))
    assert (caught.value.error, caught.value.partial, len(server.requests)) == (error, "One two", 1)


def prefilled(host, software=""):
    body = body_for("openai_chat", echo=True)
    request = Request("POST", f"https://{host}/v1/chat/completions").with_json(body)
    dialect, server = OpenAIChat(), Server(host, software)
    return dialect.prefill_support(body, server), dialect.prefill(request, "One", server)


@pytest.mark.parametrize(
    ("host", "support", "path", "prefix", "switches"),
    [
        ("api.deepseek.com", Prefill.HONOURED, "/beta/chat/completions", True, False),
        ("api.mistral.ai", Prefill.ECHOED, "/v1/chat/completions", True, False),
        ("api.groq.com", Prefill.UNKNOWN, "/v1/chat/completions", False, False),
        ("api.openai.com", Prefill.NEVER, "/v1/chat/completions", False, False),
        ("openrouter.ai", Prefill.UNKNOWN, "/v1/chat/completions", False, False),
        ("vllm.example", Prefill.UNKNOWN, "/v1/chat/completions", False, True),
    ],
)
def test_prefill_is_asked_for_in_the_hosts_way(host, support, path, prefix, switches):
    known, request = prefilled(host)
    turn = {"role": "assistant", "content": "One"} | ({"prefix": True} if prefix else {})
    vllm = {"continue_final_message": True, "add_generation_prompt": False}
    assert (known, request.url) == (support, f"https://{host}{path}")
    assert request.json() == {"model": "m", "messages": [*ASK, turn]} | (
        vllm if switches else {"echo": True}
    )


def test_servers_name_proves_no_prefill():
    assert prefilled("localhost", "llama.cpp")[0] is Prefill.UNKNOWN


def test_mistrals_echo_is_dropped_however_short(scripted):
    class AsMistral(OpenAIChat):
        def prefill_support(self, body, server):
            return super().prefill_support(body, Server("api.mistral.ai"))

    server = scripted(START, [chunk("One two"), *WHOLE[3:]])
    reply = ask(server, {"temperature": 1}, dialect=AsMistral())
    assert ("".join(reply), reply.recoveries[0].detail) == ("One two three", "prefill")


def mistral_thought(text):
    return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}


def openrouter_thought(text):
    return {"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "text": text}]}


@pytest.mark.parametrize("thought", [mistral_thought, openrouter_thought])
def test_seam_inside_live_reasoning_repeats_none_of_it(scripted, thought):
    server = scripted([chunk(thought("Let"))], [chunk(thought("Let me")), *WHOLE[1:]])
    reply = ask(server, live_reasoning=True)
    data = "".join(event.data for event in reply.events())
    assert (reply.reasoning, reply.text) == ("Let me", "One two three")
    assert '" me"' in data and "Let me" not in data


def test_refusal_is_no_answer_and_is_restarted(scripted):
    start = [chunk({"role": "assistant", "refusal": ""}), chunk({"refusal": "I can"})]
    reply = ask(scripted(start, [chunk({"refusal": "I cannot."}), chunk({}, "stop"), DONE]))
    deltas = [event.json()["choices"][0]["delta"] for event in list(reply.events())[:-1]]
    assert "".join(delta.get("refusal", "") for delta in deltas) == "I cannot."
    assert (reply.text, reply.refusal) == ("", "I cannot.")


@pytest.mark.parametrize("ending", [[], [DONE]])
def test_reply_is_not_whole_until_every_choice_is(scripted, ending):
    start = [chunk("A"), chunk("B", index=1), chunk({}, "stop")]
    whole = [*start, chunk("b", "stop", index=1), DONE]
    reply = ask(scripted([*start, *ending], whole), {"n": 2})
    choices = [event.json()["choices"][0] for event in list(reply.events())[:-1]]
    texts = [
        "".join(c["delta"].get("content", "") for c in choices if c["index"] == i) for i in (0, 1)
    ]
    assert (texts, [c["index"] for c in choices if c["finish_reason"]]) == (["A", "Bb"], [0, 1])


def test_done_in_the_middle_of_a_tool_call_is_a_cut(scripted):
    half = [call('{"a"', id_="1", name="f")]
    reply = ask(scripted([*half, DONE], [*half, call(":1}"), chunk({}, "tool_calls"), DONE]))
    reply.read()
    assert (reply.tool_calls, len(reply.recoveries)) == ([("1", "f", '{"a":1}')], 1)


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_call_that_was_stopped_short_is_left_out(scripted, reason):
    events = [call("{}", 0, "1", "f"), call('{"a"', 1, "2", "g"), chunk({}, reason), DONE]
    (reply := ask(scripted(events))).read()
    assert (reply.tool_calls, reply.finish_reason) == ([("1", "f", "{}")], reason)


@pytest.mark.parametrize("index", [None, 0])
def test_calls_that_share_an_index_are_told_apart_by_id(scripted, index):
    events = [call("{", index, "1", "f"), call("}", index), call("[]", index, "2", "g")]
    (reply := ask(scripted([*events, chunk({}, "tool_calls"), DONE]))).read()
    assert reply.tool_calls == [("1", "f", "{}"), ("2", "g", "[]")]


def test_cut_after_the_finish_reason_is_not_regenerated(scripted):
    server = scripted(WHOLE[:-1])
    assert list(ask(server).events())[-1].data == "[DONE]"
    assert len(server.requests) == 1
