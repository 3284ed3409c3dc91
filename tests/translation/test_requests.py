"""What a Messages or a Responses request becomes, and what leaves it untranslated."""

import copy

import pytest

from resumable.dialects._translation import TRANSLATIONS
from resumable.dialects._translation.chat import UncarriedError
from tests.translation.chat_types import is_chat_request

CLOSED = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
PNG = "data:image/png;base64,AAAA"
CACHED = {"cache_control": {"type": "ephemeral"}}
HI = {"role": "user", "content": "Hi"}


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


def call(id_, city):
    function = {"name": "weather", "arguments": f'{{"city": "{city}"}}'}
    return {"id": id_, "type": "function", "function": function}


CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [text("Where?"), {"type": "image_url", "image_url": {"url": PNG}}],
        },
        {
            "role": "assistant",
            "content": "I will look.",
            "tool_calls": [call("a", "Zürich"), call("b", "Oslo")],
        },
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
        {"role": "tool", "tool_call_id": "b", "content": "Snow"},
        {"role": "user", "content": "And now?"},
    ],
    "temperature": 0,
    "top_p": 0.9,
    "max_completion_tokens": 50,
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": CLOSED, "strict": True},
    },
    "tools": [
        {
            "type": "function",
            "function": {"name": "weather", "description": "Now.", "parameters": CLOSED},
        }
    ],
    "tool_choice": {"type": "function", "function": {"name": "weather"}},
    "parallel_tool_calls": False,
}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
MESSAGES = {
    "model": "claude",
    "system": [text("Be brief.", **CACHED)],
    "messages": [
        {"role": "user", "content": [text("Where?"), IMAGE]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                {"type": "redacted_thinking", "data": "d"},
                text("I will ", citations=None),
                text("look."),
                {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Zürich"}},
                {"type": "tool_use", "id": "b", "name": "weather", "input": {"city": "Oslo"}}
                | {"caller": {"type": "direct"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": "Rain", "is_error": False},
                {"type": "tool_result", "tool_use_id": "b", "content": [text("Snow")], **CACHED},
                text("And now?"),
            ],
        },
    ],
    "temperature": 0,
    "top_p": 0.9,
    "top_k": 5,
    "max_tokens": 50,
    "stop_sequences": ["END"],
    "output_config": {"format": {"type": "json_schema", "schema": CLOSED}, "effort": "low"},
    "tools": [{"name": "weather", "description": "Now.", "input_schema": CLOSED, **CACHED}],
    "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
    "thinking": {"type": "adaptive"},
    "metadata": {"user_id": "u"},
}
RESPONSES = {
    "model": "gpt",
    "instructions": "Be brief.",
    "input": [
        {
            "role": "user",
            "content": [
                text("Where?", "input_text"),
                {"type": "input_image", "image_url": PNG, "detail": "auto"},
            ],
        },
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"},
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        | {"content": [text("I will look.", "output_text", annotations=[])]},
        {"type": "function_call", "id": "fc_1", "call_id": "a", **call("", "Zürich")["function"]},
        {"type": "function_call", "call_id": "b", **call("", "Oslo")["function"]},
        {"type": "function_call_output", "call_id": "a", "output": "Rain"},
        {"type": "function_call_output", "call_id": "b", "output": [text("Snow", "input_text")]},
        {"role": "user", "content": "And now?"},
    ],
    "temperature": 0,
    "top_p": 0.9,
    "max_output_tokens": 50,
    "parallel_tool_calls": False,
    "text": {"format": {"type": "json_schema", "name": "answer", "schema": CLOSED, "strict": True}},
    "tools": [
        {"type": "function", "name": "weather", "description": "Now.", "parameters": CLOSED}
        | {"strict": False}
    ],
    "tool_choice": {"type": "function", "name": "weather"},
    "store": False,
    "background": False,
    "previous_response_id": None,
    "include": ["reasoning.encrypted_content"],
    "reasoning": {"effort": "low"},
}


def translated(dialect, **fields):
    least = {"messages": [HI], "max_tokens": 9} if dialect == "anthropic" else {"input": "Hi"}
    body = TRANSLATIONS[dialect].request(least | fields)
    assert is_chat_request(body | {"model": "m", "stream": True})
    return body


def objects_in(value):
    """Every object of a request, apart from those that are the caller's own data, or hints."""
    opaque = ("input_schema", "parameters", "schema", "cache_control", "caller")
    hints = ("thinking", "redacted_thinking", "reasoning", "metadata")
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)
    elif isinstance(value, dict) and value.get("type") not in hints:
        yield value
        for key, inner in value.items():
            if key not in (*opaque, *hints) and (key, value.get("type")) != ("input", "tool_use"):
                yield from objects_in(inner)


def test_a_whole_request_of_each_format_becomes_the_same_chat():
    before = copy.deepcopy((MESSAGES, RESPONSES))
    assert translated("anthropic", **MESSAGES) == CHAT | {"stop": ["END"]}
    assert translated("openai_responses", **RESPONSES) == CHAT
    assert before == (MESSAGES, RESPONSES)


def test_the_judge_of_chat_bodies_rejects_wrong_ones():
    good = {"model": "m", "stream": True, "messages": [HI]}
    wrong = [{"top_k": 1}, {"messages": [HI | {"name": 1}]}, {"messages": [{"role": "tool"}]}]
    assert is_chat_request(good)
    assert not any(is_chat_request(good | fields) for fields in wrong)


@pytest.mark.parametrize(
    "dialect, body", [("anthropic", MESSAGES), ("openai_responses", RESPONSES)]
)
def test_an_unknown_field_anywhere_is_never_dropped(dialect, body):
    body = copy.deepcopy(body)
    holders = list(objects_in(body))
    assert len(holders) > 15
    for holder in holders:
        holder["novel"] = False
        with pytest.raises(UncarriedError, match="the field 'novel'"):
            translated(dialect, **body)
        del holder["novel"]


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    "dialect, fields, reason",
    [
        ("anthropic", {"tools": [{"type": "web_search_20250305"}]}, "web_search_20250305"),
        ("anthropic", {"messages": user({"type": "document"})}, "document"),
        ("anthropic", {"messages": user({"type": "image", "source": {"type": "file"}})}, "file"),
        ("anthropic", {"messages": [HI, {"role": "assistant", "content": "{"}]}, "final assistant"),
        ("anthropic", {"inference_geo": "us"}, "inference_geo"),
        ("anthropic", {"container": "c"}, "container"),
        ("openai_responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("openai_responses", {"background": True}, "background"),
        ("openai_responses", {"top_logprobs": 2}, "top_logprobs"),
        ("openai_responses", {"input": [{"id": "msg_1"}, HI]}, "item_reference"),
        ("openai_responses", {"input": user({"type": "input_file"})}, "input_file"),
        ("openai_responses", {"input": user({"type": "input_image", "file_id": "f"})}, "file_id"),
        ("openai_responses", {"tools": [{"type": "custom", "name": "sql"}]}, "custom"),
        ("openai_responses", {"tool_choice": {"type": "allowed_tools"}}, "allowed_tools"),
    ],
)
def test_what_cannot_be_carried_is_named(dialect, fields, reason):
    with pytest.raises(UncarriedError, match=reason):
        translated(dialect, **fields)


def test_a_tools_failure_and_its_images_reach_the_model():
    uses = [{"type": "tool_use", "id": id_, "name": "look", "input": {}} for id_ in "ab"]
    results = user(
        {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]},
        {"type": "tool_result", "tool_use_id": "b", "content": "Too dark", "is_error": True},
    )
    turns = [HI, {"role": "assistant", "content": uses}, *results]
    *_, first, second, shown = translated("anthropic", messages=turns)["messages"]
    assert (first["role"], second["content"]) == ("tool", "Error: Too dark")
    assert (shown["role"], shown["content"][-1]["image_url"]) == ("user", {"url": PNG})


def test_a_system_message_for_one_turn_is_shown_only_in_that_turn():
    def rule(words):
        return {"role": "system", "content": words, "clear_at": "next_user_message"}

    turns = [HI, rule("Old."), {"role": "assistant", "content": "Hello"}, HI, rule("New.")]
    messages = translated("anthropic", messages=turns)["messages"]
    assert [message["content"] for message in messages] == ["Hi", "Hello", "Hi", "New."]


def test_a_long_call_id_is_shortened_in_the_call_and_in_its_result():
    made = {"type": "function_call", "call_id": "x" * 60, "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "x" * 60, "output": "1"}
    _, turn, answer = translated("openai_responses", input=[HI, made, result])["messages"]
    assert turn["tool_calls"][0]["id"] == answer["tool_call_id"]
    assert len(answer["tool_call_id"]) <= 40


def test_a_schema_with_an_optional_property_is_not_sent_as_strict():
    schema = CLOSED | {
        "properties": {"city": {"type": "array", "items": CLOSED | {"required": []}}}
    }
    body = translated("anthropic", output_format={"type": "json_schema", "schema": schema})
    assert body["response_format"]["json_schema"] == {"name": "answer", "schema": schema}


def test_settings_for_tools_are_not_sent_without_tools():
    body = translated("openai_responses", tools=[], tool_choice="auto", parallel_tool_calls=True)
    assert body.keys() == {"messages"}
