"""Chat endpoints that reject what their vendors are known to reject, or ignore a schema."""

import json
import logging
import re

import pytest

import resumable
from resumable import Endpoint
from resumable.dialects._translation import portable
from resumable.dialects._translation.json_answers import asks_for_json
from resumable.testing import Cut, FakeModel, FlakyProxy
from tests.dialects.support import NO_WAIT, PATHS, TEXT, body_for
from tests.replies.support import CHAT, ask, bodies, call, chunks, finishes, refuses, says, stream

CALL = {"id": "call_0123456789", "type": "function", "function": {"name": "f", "arguments": "{}"}}
ORDINARY = {
    "messages": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": CALL["id"], "content": "1"},
    ],
    "tools": [{"type": "function", "function": {"name": "f"}}],
    "store": False,
    "metadata": {"a": "b"},
    "max_completion_tokens": 50,
    "temperature": 0.5,
}


def gemini(body):
    if unknown := body.keys() & {"store", "metadata"}:
        return 400, [{"error": {"message": f'Unknown name "{min(unknown)}"'}}]
    if "extra_content" not in body["messages"][2]["tool_calls"][0]:
        return 400, [{"error": {"message": "Function call is missing a thought_signature."}}]
    return None


def mistral(body):
    if extra := body.keys() & {"store", "max_completion_tokens"}:
        return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", n]} for n in extra]}
    _, _, turn, result = body["messages"]
    ids = {turn["tool_calls"][0]["id"], result["tool_call_id"]}
    if len(ids) > 1 or not re.fullmatch("[a-zA-Z0-9]{9}", ids.pop()):
        return 400, {"message": "Tool call id must be a-z, A-Z, 0-9, with a length of 9."}
    return None


def deepseek(body):
    if body["messages"][0]["role"] == "developer":
        return 400, {"error": {"message": "messages[0].role: unknown variant `developer`"}}
    if "reasoning_content" not in body["messages"][2]:
        return 400, {"error": {"message": "The `reasoning_content` must be passed back."}}
    return None


def openai_reasoning(body):
    if "max_tokens" in body:
        return 400, {
            "error": {"message": "'max_tokens' is unsupported. Use 'max_completion_tokens'."}
        }
    if "temperature" in body:
        return 400, {"error": {"message": "Unsupported value: 'temperature' does not support 0.5."}}
    return None


def quotes_the_request(body):
    return (422, {"detail": "Invalid", "input": body}) if "store" in body else None


@pytest.fixture
def down(always):
    return always(refuses(503))


@pytest.fixture
def vendor(serve):
    def start(judge):
        def answer(exchange):
            rejection = judge(exchange.request.json())
            exchange.respond(*rejection) if rejection else finishes("Hello.")(exchange)

        return serve(answer)

    return start


@pytest.mark.parametrize("judge", [gemini, mistral, deepseek, quotes_the_request])
def test_ordinary_body_gets_through_and_what_worked_is_remembered(down, vendor, judge):
    second = vendor(judge)
    spare = [Endpoint(second.url + CHAT, model=f"{judge.__name__}-v4")]
    assert ask(down, ORDINARY, fallbacks=spare).read() == "Hello."
    first, *_, worked = bodies(second)
    assert (first["store"], first["max_completion_tokens"]) == (False, 50)
    assert (worked["max_tokens"], worked["temperature"], "store" in worked) == (50, 0.5, False)
    second.requests.clear()
    assert (ask(down, ORDINARY, fallbacks=spare).read(), bodies(second)) == ("Hello.", [worked])


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_sampling_field_that_the_error_names_is_dropped_with_a_warning(down, vendor, caplog, limit):
    second = vendor(openai_reasoning)
    body = {limit: 50, "temperature": 0.5, "top_p": 1}
    assert ask(down, body, fallbacks=[Endpoint(second.url + CHAT)]).read() == "Hello."
    assert bodies(second)[-1].items() >= {"max_completion_tokens": 50, "top_p": 1}.items()
    warnings = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert sum("without temperature" in warning for warning in warnings) == 1


def test_sampling_field_stays_dropped_only_for_the_value_that_was_rejected(down, vendor):
    too_hot = 400, {"error": {"message": "temperature must be at most 1."}}
    second = vendor(lambda body: too_hot if body.get("temperature", 0) > 1 else None)
    for temperature in (1.5, 0, 1.5):
        ask(down, {"temperature": temperature}, fallbacks=[Endpoint(second.url + CHAT)]).read()
    assert [body.get("temperature") for body in bodies(second)] == [1.5, None, 0, None]


@pytest.mark.parametrize("dialect", ["anthropic", "openai_chat"])
def test_ollama_is_given_the_limit_by_the_one_name_that_it_knows(down, serve, dialect):
    def ollama(exchange):
        limit = exchange.request.json().get("max_tokens")
        *events, end = chunks("a b c d"[: limit and 2 * limit - 1], finish="length")
        marked = [event | {"system_fingerprint": "fp_ollama"} for event in events]
        stream([*marked, end], ending="end")(exchange)

    second, limit = (
        serve(ollama),
        "max_tokens" if dialect == "anthropic" else "max_completion_tokens",
    )
    options = {"json": body_for(dialect, **{limit: 2}), "retry": NO_WAIT}
    options["fallbacks"] = [Endpoint(second.url + CHAT, model="other")]
    for requests in (2, 3):
        text = "".join(resumable.generate(down.url + PATHS[dialect], **options))
        assert (text, len(second.requests)) == ("a b", requests)


def test_address_shows_who_else_ignores_the_newer_name():
    urls = ("https://api.deepseek.com", "http://127.0.0.1:11434", "https://api.openai.com")
    sent = [portable.changed({"max_completion_tokens": 5}, portable.at_first(url)) for url in urls]
    assert sent == [{"max_tokens": 5}, {"max_tokens": 5}, {"max_completion_tokens": 5}]


def test_first_endpoint_gets_the_callers_body_only(vendor, script):
    first = vendor(mistral)
    with pytest.raises(resumable.HTTPStatusError):
        ask(first, ORDINARY, fallbacks=[Endpoint(script().url + CHAT)]).read()
    assert len(first.requests) == 1


def test_endpoint_that_rejects_every_body_is_left_and_nothing_is_remembered(down, always):
    stubborn, third = always(refuses(400, "No stop sequences.")), always(finishes("Hello."))
    spares = [Endpoint(server.url + CHAT) for server in (stubborn, third)]
    for _ in range(2):
        assert ask(down, ORDINARY | {"stop": ["."]}, fallbacks=spares).read() == "Hello."
    assert [("store" in b, "stop" in b) for b in bodies(stubborn)] == [
        (True, True),
        (False, True),
    ] * 2


def test_continuation_is_made_portable_too():
    class Strict(FakeModel):
        def _answer(self, exchange):
            if "max_completion_tokens" in exchange.request.json():
                return exchange.respond(422, {"detail": "extra_forbidden"})
            return super()._answer(exchange)

    faults = [Cut(events=10), Cut(bytes=0)]
    with FakeModel(TEXT) as one, Strict(TEXT) as two, FlakyProxy(one.url, faults) as proxy:
        spare, url = Endpoint(two.url + CHAT, model="other"), proxy.url + PATHS["anthropic"]
        reply = resumable.generate(
            url, json=body_for("anthropic"), fallbacks=[spare], retry=NO_WAIT
        )
        assert ("".join(reply), reply.spliced) == (TEXT, True)


SCHEMA = {"type": "json_schema", "schema": {"type": "object"}}
ASKS = {
    "openai_chat": {"response_format": {"type": "json_object"}},
    "anthropic": {"output_config": {"format": SCHEMA}},
    "openai_responses": {"text": {"format": SCHEMA | {"name": "n"}}},
}


def for_json(down, dialect, *servers):
    spares = [Endpoint(server.url + CHAT, model="other") for server in servers]
    url, body = down.url + PATHS[dialect], body_for(dialect, **ASKS[dialect])
    return resumable.generate(url, json=body, fallbacks=spares, retry=NO_WAIT)


@pytest.mark.parametrize("dialect", ASKS)
@pytest.mark.parametrize(
    "prose",
    ["Sure, it is Oslo. " * 20, '```json\n{"a": 1}\n```', "[1] Smith says so.", "42 is it", ""],
)
def test_prose_fails_that_endpoint_and_none_of_it_is_delivered(down, script, dialect, prose):
    reply = for_json(down, dialect, script(finishes(prose)), script(finishes(' { "a": 1}')))
    assert json.loads("".join(reply)) == {"a": 1}


def test_prose_from_the_last_endpoint_is_named_in_the_error(down, script):
    with pytest.raises(resumable.StreamError, match="asked for JSON"):
        for_json(down, "openai_chat", script(finishes("It is Oslo."))).read()


@pytest.mark.parametrize(
    "text, options",
    [
        ("42", {}),
        ("[ ]", {}),
        ("Let me look.", {"after": [call("{}")]}),
        ("", {"after": [{"refusal": "No."}]}),
        ("Well, it", {"finish": "length"}),
    ],
)
def test_values_calls_refusals_and_limits_pass(down, script, text, options):
    assert "".join(for_json(down, "openai_chat", script(finishes(text, **options)))) == text


def test_json_is_delivered_as_it_comes_once_it_has_opened(down, script):
    reply = for_json(down, "openai_chat", script(says('{ "a": 1,'), refuses(401)))
    assert "".join(next(reply) for _ in range(3)) == '{ "a": 1,'


def test_first_endpoints_answer_is_not_judged(script):
    assert ask(script(finishes("Prose.")), ASKS["openai_chat"]).read() == "Prose."


@pytest.mark.parametrize(
    "body, asks",
    [
        ({"generationConfig": {"responseMimeType": "application/json"}}, True),
        (
            {"generationConfig": {"responseMimeType": "text/x.enum", "responseJsonSchema": {}}},
            False,
        ),
        ({"response_format": [{"type": "text", "mime_type": "application/json"}]}, True),
        ({"outputConfig": {"textFormat": {"type": "json_schema"}}}, True),
        ({"format": "json"}, True),
        ({"response_format": {"type": "text"}, "grammar": "root ::= json"}, False),
    ],
)
def test_what_asks_for_json(body, asks):
    assert asks_for_json(body) is asks
