"""A translated call through every way in, plain and streamed."""

import json

import anthropic
import openai
import pytest

from resumable import Endpoint
from resumable.testing import FakeModel
from resumable.wire.sse import SSEDecoder
from tests.dialects.assemblers import assemble
from tests.dialects.support import CALLS, PATHS, TEXT, body_for
from tests.integrations.support import Api
from tests.plain import support
from tests.replies.support import CHAT, refuses

both = pytest.mark.parametrize("dialect", ["anthropic", "openai_responses"])


@pytest.fixture(scope="module")
def model():
    with FakeModel(TEXT, reasoning="Hm.", tool_calls=CALLS, diverge=False) as model:
        yield model


def said(dialect, answer):
    """The text and the calls of a plain answer, which the SDK's types must accept."""
    if dialect == "anthropic":
        text, *calls = anthropic.types.Message.model_validate(answer).content
        return text.text, [(call.name, call.input) for call in calls]
    response = openai.types.responses.Response.model_validate(answer)
    return response.output_text, [(c.name, json.loads(c.arguments)) for c in response.output[1:]]


@both
@pytest.mark.parametrize("door", support.DOORS)
def test_caller_gets_its_own_format(always, model, door, dialect):
    down, options = always(refuses(503)), {"fallbacks": [Endpoint(model.url + CHAT, model="o")]}
    plain, streamed = (
        door(down.url, PATHS[dialect], body_for(dialect, "tools", **form), 10, options)
        for form in ({}, {"stream": True})
    )
    assert (said(dialect, plain.json()), plain.json()["model"]) == ((TEXT, CALLS), "o")
    message = assemble(dialect, SSEDecoder().feed(streamed.content))
    assert (message.text, message.calls) == (TEXT, CALLS)
    assert [bool(request.json().get("stream")) for request in model.requests[-2:]] == [False, True]


@both
def test_plain_call_gets_the_portable_body_the_edit_and_the_check_for_json(always, dialect):
    def strict(exchange):
        if "max_completion_tokens" in exchange.request.json():
            return exchange.respond(422, {"detail": "extra_forbidden"})
        message = {"content": exchange.request.json()["answer"]}
        return exchange.respond(200, {"choices": [{"message": message, "finish_reason": "stop"}]})

    def saying(answer):
        return Endpoint(always(strict).url + CHAT, model="o", edit=lambda b: b | {"answer": answer})

    schema = {"format": {"type": "json_schema", "schema": {}}}
    asks = (
        {"output_config": schema}
        if dialect == "anthropic"
        else {"text": {"format": {"type": "json_object"}}, "max_output_tokens": 50}
    )
    options = {"fallbacks": [saying("Prose."), saying('{"a": 1}')]}
    down = always(refuses(503))
    answer = support.client(down.url, PATHS[dialect], body_for(dialect, **asks), 10, options)
    assert said(dialect, answer.json()) == ('{"a": 1}', [])


@both
@pytest.mark.parametrize("place", [{}, {"index": 0}])
@pytest.mark.parametrize(("names", "arguments"), [("fg", ""), ("ff", '{"a": 1}')])
def test_each_call_of_a_plain_answer_stays_a_call(always, dialect, place, names, arguments):
    functions = [{"name": name, "arguments": arguments} for name in names]
    calls = [{"id": "same", "function": each, **place} for each in functions]
    message = {"content": "On it.", "tool_calls": calls}
    whole = {"choices": [{"message": message, "finish_reason": "tool_calls"}]}
    spare = Endpoint(always(lambda exchange: exchange.respond(200, whole)).url + CHAT, model="o")
    down, options = always(refuses(503)), {"fallbacks": [spare]}
    answer = support.client(down.url, PATHS[dialect], body_for(dialect), 10, options)
    assert [call[0] for call in said(dialect, answer.json())[1]] == list(names)


@both
@pytest.mark.parametrize("text", ["", "Yes."])
def test_held_output_of_the_chat_endpoint_is_not_silence(always, monkeypatch, dialect, text):
    monkeypatch.setattr("resumable._replies.writer.HEARTBEAT_SECONDS", 0)
    with FakeModel(text, reasoning="so " * 9, tool_calls=CALLS, diverge=False) as model:
        api = Api(
            dialect, always(refuses(503)).url, fallbacks=[Endpoint(model.url + CHAT, model="o")]
        )
        # A heartbeat follows a read that releases nothing, so the reply must take several reads.
        for model.delay in (0.003, 0.03, 0.3):
            if beats := {"ping", "keepalive"} & {event.type for event in api.create("tools")}:
                break
        assert beats
        message = api.final("tools")
    assert (message.text, message.calls) == (text, CALLS)
