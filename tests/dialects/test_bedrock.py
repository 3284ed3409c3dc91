"""Bedrock's frames, its models' own formats, and what its hosts are known to do."""

import json
import sys

import pytest

import resumable
from resumable import dialects
from resumable.dialects.base import Prefill, Server
from resumable.testing import Cut, Failure
from resumable.wire.event import Event
from resumable.wire.eventstream import CONTENT_TYPE, EventStreamDecoder, as_chunks, as_frames
from tests.dialects.support import ALL_PATHS, ASK, NO_WAIT, TEXT, body_for

BOTH = pytest.mark.parametrize("dialect", ["bedrock_converse", "bedrock_invoke"])
OPENING = bytes.fromhex(
    "0000005500000031c40f9fe80d3a6d6573736167652d747970650700056576656e740b3a6576656e742d7479706507"
    "000c6d65737361676553746172747b22726f6c65223a22617373697374616e74227d2c0201f8"
)
METRICS = {"amazon-bedrock-invocationMetrics": {"outputTokenCount": 2}}
AMAZON = "bedrock-runtime.us-east-1.amazonaws.com"


def chunks(*objects):
    return as_chunks([Event(json.dumps(value)) for value in objects])


def invoke(serve, body, *answers):
    """Each answer but the last is cut."""

    def answer(exchange):
        exchange.start(content_type=CONTENT_TYPE)
        exchange.send(answers[exchange.number])
        exchange.cut() if exchange.number < len(answers) - 1 else exchange.end()

    url = serve(answer).url + ALL_PATHS["bedrock_invoke"]
    return resumable.generate(url, json=body, retry=NO_WAIT)


def test_frames_are_decoded_however_they_are_split():
    error = Event('{"error": {"message": "Slow down.", "type": "throttlingException"}}', "error")
    data = OPENING + as_chunks([Event('{"text":"Å"}'), error])
    for size in range(1, len(data)):
        decoder = EventStreamDecoder()
        events = [e for at in range(0, len(data), size) for e in decoder.feed(data[at : at + size])]
        opening = Event('{"role":"assistant"}', "messageStart")
        assert events == [opening, Event('{"text":"Å"}', "chunk"), error]
        assert not decoder.unfinished


def test_damaged_byte_never_gives_an_event():
    for at in range(len(OPENING)):
        decoder = EventStreamDecoder()
        assert decoder.feed(OPENING[:at] + bytes([OPENING[at] ^ 0x40]) + OPENING[at + 1 :]) == []
        assert decoder.error or decoder.unfinished


@BOTH
@pytest.mark.parametrize("cut", [Cut(events=6), Cut(body_bytes=1001)])
def test_api_key_serves_every_generation(rig, dialect, cut):
    rig = rig(api_key="k", diverge=False)
    rig.plan(cut)
    reply = rig.generate(dialect, headers={"Authorization": "Bearer k"})
    assert "".join(reply) == TEXT
    assert {generation.model for generation in reply.generations} == {"m:0"}
    proven = dialect == "bedrock_converse"
    assert (rig.model.generations[1].mode == "prefill") == proven


@BOTH
def test_exception_in_the_stream_is_a_cut_only_if_it_is_transient(rig, dialect):
    assert "".join(rig(failures={0: Failure(4)}).generate(dialect)) == TEXT
    with pytest.raises(resumable.ProviderError, match="validationException"):
        list(rig(failures={0: Failure(4, transient=False)}).generate(dialect))


def test_nova_is_joined_in_its_own_format(serve):
    def say(index, text):
        at = {"contentBlockIndex": index}
        return [{"contentBlockDelta": at | {"delta": {"text": text}}}, {"contentBlockStop": at}]

    opening = {"messageStart": {"role": "assistant"}}
    end = [
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": {"outputTokens": 2}}},
    ]
    body = body_for("bedrock_converse", inferenceConfig={"temperature": 0})
    first, second = [opening, *say(0, "One")], [opening, *say(0, "One t"), *say(1, "wo"), *end]
    events = invoke(serve, body, chunks(*first), chunks(*second)).events()
    joined = [opening, say(0, "One")[0], *say(0, " t"), *say(1, "wo"), *end]
    assert [event.json() for event in events] == joined


@pytest.mark.parametrize("key", ["outputText", "generation", "completion"])
def test_format_of_plain_text_is_restarted(serve, key):
    second = chunks({key: "One t"}, {key: "wo"} | METRICS)
    reply = invoke(serve, {"prompt": "Count."}, chunks({key: "One"}), second)
    assert [event.json()[key] for event in reply.events()] == ["One", " t", "wo"]


SHAPES = {
    "outputs": lambda text, end: {"outputs": [{"text": text, "stop_reason": end}]},
    "text": lambda text, end: {"choices": [{"text": text, "stop_reason": end}]},
    "message": lambda text, end: {"choices": [{"message": {"content": text}, "stop_reason": end}]},
    "delta": lambda text, end: {"choices": [{"delta": {"content": text}, "finish_reason": end}]},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("body", [{"prompt": "Count."}, {"messages": ASK, "temperature": 0}])
def test_format_with_a_list_of_choices_is_restarted(serve, shape, body):
    say = SHAPES[shape]
    first, last = [say("O", None), say("ne", None)], say("wo", "stop") | METRICS
    reply = invoke(serve, body, chunks(*first), chunks(say("One t", None), last))
    assert [event.json() for event in reply.events()] == [*first, say(" t", None), last]
    assert (reply.text, reply.finish_reason) == ("One two", "stop")


def test_chat_format_is_continued_and_gives_its_calls(serve):
    say, call = (
        SHAPES["delta"],
        {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}},
    )
    end = {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    second = chunks(say(TEXT, None), end, {"choices": []} | METRICS)
    reply = invoke(serve, {"messages": ASK}, chunks(say(TEXT[:35], None)), second)
    assert ("".join(reply), [call.name for call in reply.tool_calls]) == (TEXT, ["f"])
    assert reply.recoveries[0].strategy == "Continuation"


def test_format_of_another_model_is_an_error_and_not_an_empty_reply(serve):
    with pytest.raises(resumable.ProviderError, match="not in the bedrock_invoke format"):
        invoke(serve, {"prompt": "Count."}, chunks({"words": ["One"]} | METRICS)).read()


def test_hosted_tool_is_no_call_for_the_caller(serve):
    start = {"toolUse": {"toolUseId": "1", "name": "nova_grounding", "type": "server_tool_use"}}
    events = {
        "contentBlockStart": {"contentBlockIndex": 0, "start": start},
        "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}},
        "messageStop": {"stopReason": "end_turn"},
    }
    frames = as_frames([Event(json.dumps(data), name) for name, data in events.items()])
    server = serve(lambda exchange: exchange.respond(200, frames, content_type=CONTENT_TYPE))
    name = "bedrock_converse"
    reply = resumable.generate(server.url + ALL_PATHS[name], json=body_for(name))
    assert (reply.read(), reply.tool_calls, reply.finish_reason) == ("", [], "end_turn")


@pytest.mark.parametrize(
    ("host", "model", "own", "support"),
    [
        (AMAZON, "us.anthropic.claude-haiku-4-5-20251001-v1:0", {}, "HONOURED"),
        (AMAZON, "anthropic.claude-haiku-4-5", {"thinking": {"type": "enabled"}}, "NEVER"),
        (AMAZON, "anthropic.claude-opus-4-6-v1", {}, "NEVER"),
        (AMAZON, "amazon.nova-micro-v1:0", {}, "UNKNOWN"),
        (AMAZON, "arn:aws:bedrock:us-east-1:1:default-prompt-router/meta.llama:1", {}, "NEVER"),
        ("127.0.0.1", "anthropic.claude-haiku-4-5", {}, "UNKNOWN"),
    ],
)
def test_prefill_is_known_only_at_amazons_host(host, model, own, support):
    body = body_for("bedrock_converse", additionalModelRequestFields=own)
    dialect = dialects.choose("", "bedrock_converse")
    assert dialect.prefill_support(body, Server(host, model=model)) is Prefill[support]


def test_fallback_has_its_model_in_its_path(rig, serve):
    rig, path = rig(), ALL_PATHS["bedrock_converse"]
    down = serve(lambda exchange: exchange.respond(503))
    spare = resumable.Endpoint(rig.model.url + path, model="other:1")
    body = body_for("bedrock_converse")
    assert resumable.generate(down.url + path, json=body, fallbacks=[spare]).read() == TEXT
    assert rig.model.generations[0].prompt.model == "other:1"


def test_missing_extra_is_named_before_anything_is_sent(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[bedrock\]"):
        rig().generate("bedrock_converse")
