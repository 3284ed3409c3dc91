"""The official SDKs judge the formats that they speak."""

import json

import anthropic
import openai
import pytest
import requests
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from resumable.testing import Failure, FakeModel

ASK = [{"role": "user", "content": "Tell me of the ferry."}]
CALLS = [("weather", {"city": "Tromsø"}), ("tide", {"port": "Bodø", "days": 2})]
TEXT, REASONING = "Let me look both of those up, Zoë.", "Two tools will be needed here."
GEMINI = "/v1beta/models/fake:streamGenerateContent?alt=sse"
GEMINI_ASK = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}


@pytest.fixture
def model():
    options = {"reasoning": REASONING, "tool_calls": CALLS, "text_blocks": 2, "diverge": False}
    with FakeModel(TEXT, api_key="key", **options) as server:
        yield server


@pytest.fixture
def gpt(model):
    with openai.OpenAI(base_url=f"{model.url}/v1", api_key="key", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(model):
    with anthropic.Anthropic(base_url=model.url, api_key="key", max_retries=0) as client:
        yield client


def post(model, path, body):
    return requests.post(model.url + path, json=body, headers={"x-goog-api-key": "key"})


def test_chat_streamed_or_not(gpt):
    options = {"model": "m", "messages": ASK, "n": 2}
    with gpt.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    plain = gpt.chat.completions.create(**options)
    for completion in (streamed, plain):
        first, second = (choice.message for choice in completion.choices)
        assert first.content == TEXT != second.content
        assert first.reasoning_content == REASONING
        calls = [call.function for call in first.tool_calls]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
        assert completion.choices[0].finish_reason == "tool_calls"
    assert streamed.usage.total_tokens == plain.usage.total_tokens > 0
    assert streamed.id != plain.id
    ids = {call.id for x in (streamed, plain) for call in x.choices[0].message.tool_calls}
    assert len(ids) == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_streamed_or_not(gpt):
    chunks = list(gpt.completions.create(model="m", prompt="Go:", stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == TEXT
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert gpt.completions.create(model="m", prompt="Go: Let me").choices[0].text == TEXT[6:]


def test_messages_streamed_or_not(claude):
    options = {"model": "m", "messages": ASK, "max_tokens": 99}
    with claude.messages.stream(**options) as stream:
        streamed = stream.get_final_message()
    for message in (streamed, claude.messages.create(**options)):
        thinking, first, second, *calls = message.content
        assert (thinking.thinking, thinking.signature[:4]) == (REASONING, "sig_")
        assert first.text + second.text == TEXT
        assert [(call.name, call.input) for call in calls] == CALLS
        assert message.stop_reason == "tool_use"
    assert list(claude.messages.create(**options, stream=True))[-1].type == "message_stop"


def test_messages_refuse_a_prefill_that_ends_in_whitespace(claude):
    messages = [*ASK, {"role": "assistant", "content": "Let "}]
    with pytest.raises(anthropic.BadRequestError, match="cannot end with trailing whitespace"):
        claude.messages.create(model="m", messages=messages, max_tokens=9)


def test_responses_streamed_or_not(gpt):
    with gpt.responses.stream(model="m", input=ASK) as stream:
        streamed = stream.get_final_response()
    for response in (streamed, gpt.responses.create(model="m", input="Hello")):
        reasoning, _, _, *calls = response.output
        assert (reasoning.summary[0].text, response.output_text) == (REASONING, TEXT)
        assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS


def test_responses_events_have_the_declared_fields(gpt):
    events = list(gpt.responses.create(model="m", input="Hello", stream=True, background=True))
    declared = TypeAdapter(ResponseStreamEvent)
    numbers = [declared.validate_python(event.to_dict()).sequence_number for event in events]
    assert numbers == list(range(len(events)))


def test_background_response_resumes_after_its_cursor(model, gpt):
    events = list(gpt.responses.create(model="m", input="Hello", stream=True, background=True))
    job = events[0].response.id
    assert list(gpt.responses.retrieve(job, stream=True, starting_after=0)) == events[1:]
    assert list(gpt.responses.retrieve(job, stream=True)) == events
    model.expired, model.busy_polls = True, 1
    with pytest.raises(openai.BadRequestError, match="5 minutes"):
        gpt.responses.retrieve(job, stream=True, starting_after=3)
    assert gpt.responses.retrieve(job).status == "in_progress"
    assert gpt.responses.retrieve(job).output_text == TEXT
    assert len(model.generations) == 1


def test_background_response_runs_until_it_is_cancelled(model, gpt):
    model.delay = 60
    with gpt.responses.create(model="m", input="Hello", stream=True, background=True) as stream:
        job = next(stream).response.id
    assert gpt.responses.retrieve(job).status == "in_progress"
    assert gpt.responses.cancel(job).status == gpt.responses.retrieve(job).status == "cancelled"
    assert model.generations[0].cancelled
    with pytest.raises(openai.NotFoundError):
        gpt.responses.retrieve("resp_unknown")


def test_gemini_sends_parts_and_no_end_marker(model):
    *events, rest = post(model, GEMINI, GEMINI_ASK).content.split(b"\r\n\r\n")
    candidates = [json.loads(event.removeprefix(b"data: "))["candidates"][0] for event in events]
    parts = [candidate["content"]["parts"][0] for candidate in candidates]
    assert "".join(part.get("text", "") for part in parts if "thought" not in part) == TEXT
    assert "".join(part["text"] for part in parts if "thought" in part) == REASONING
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    assert [(call["name"], call["args"]) for call in calls] == CALLS
    assert (candidates[-1]["finishReason"], rest) == ("STOP", b"")


def test_ollama_sends_lines(model):
    lines = [json.loads(x) for x in post(model, "/api/chat", {"messages": ASK}).iter_lines()]
    messages = [line["message"] for line in lines]
    assert "".join(message["content"] for message in messages) == TEXT
    calls = [call["function"] for message in messages for call in message.get("tool_calls", [])]
    assert [(call["name"], call["arguments"]) for call in calls] == CALLS
    assert [line["done"] for line in lines[-2:]] == [False, True]
    plain = post(model, "/api/generate", {"prompt": "Hello", "stream": False}).json()
    assert (plain["response"], plain["thinking"], plain["done"]) == (TEXT, REASONING, True)


@pytest.mark.parametrize(
    ("path", "body", "limited", "failed"),
    [
        ("/v1/chat/completions", {"messages": ASK, "max_tokens": 2}, '"length"', "server_error"),
        ("/v1/completions", {"prompt": "Go", "max_tokens": 2}, '"length"', "server_error"),
        ("/v1/messages", {"messages": ASK, "max_tokens": 2}, '"max_tokens"', "overloaded_error"),
        ("/v1/responses", {"input": ASK, "max_output_tokens": 2}, ".incomplete", "event: error"),
        (GEMINI, {**GEMINI_ASK, "generationConfig": {"maxOutputTokens": 2}}, "MAX_T", "UNAVAIL"),
        ("/api/chat", {"messages": ASK, "options": {"num_predict": 2}}, '"length"', '{"error":"'),
    ],
)
def test_every_format_has_limits_failures_and_keys(path, body, limited, failed):
    body = {**body, "stream": True}
    with FakeModel("alpha bravo charlie", api_key="key", failures={1: Failure(after=1)}) as model:
        model.diverge = False
        assert requests.post(model.url + path, json=body).status_code == 401
        assert post(model, path, {}).status_code == 400
        first, second = (post(model, path, body).text for _ in range(2))
    assert [word in first for word in ("bravo", "charlie", limited, failed)] == [1, 0, 1, 0]
    assert [word in second for word in ("alpha", "bravo", limited, failed)] == [1, 0, 0, 1]


def test_sdks_raise_on_a_failure_in_the_stream(model, gpt, claude):
    model.failures = {0: Failure(after=2), 1: Failure(after=0, transient=False)}
    with pytest.raises(openai.APIError, match="overloaded"):
        list(gpt.chat.completions.create(model="m", messages=ASK, stream=True))
    with pytest.raises(anthropic.APIError, match="invalid_request_error"):
        list(claude.messages.create(model="m", messages=ASK, max_tokens=9, stream=True))
