"""What a fold keeps that the fake model never sends."""

import pytest

from resumable.dialects._folding import fold_chat, fold_messages, fold_responses


def chat(*deltas, finish="stop"):
    chunks = [{"id": f"c{n}", "choices": [{"delta": delta}]} for n, delta in enumerate(deltas)]
    return fold_chat([*chunks, {"choices": [{"delta": {}, "finish_reason": finish}]}])


def detail(kind, **fields):
    return {"type": f"reasoning.{kind}", "index": 0, **fields}


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


@pytest.mark.parametrize(
    ("field", "pieces", "whole"),
    [
        ("content", ["ha", "ha"], "haha"),
        ("content", ["It is ", 6], "It is 6"),
        ("content", ["\ud83c", "\udf32"], "🌲"),
        ("role", ["assistant", "assistant"], "assistant"),
        ("new_text", ["a", None, "b"], "ab"),
        ("new_label", ["same", "same"], "same"),
        ("annotations", [[{"url": "a"}], [{"url": "b"}]], [{"url": "a"}, {"url": "b"}]),
        (
            "function_call",
            [{"name": "f", "arguments": "{"}, {"arguments": "}"}],
            {"name": "f", "arguments": "{}"},
        ),
        (
            "content",
            [[thinking("a")], [thinking("b")], "c", "d"],
            [thinking("ab"), {"type": "text", "text": "cd"}],
        ),
        (
            "reasoning_details",
            [[detail("text", text="a")], [detail("text", text="b", signature="s")]],
            [detail("text", text="ab", signature="s")],
        ),
        (
            "reasoning_details",
            [[detail("encrypted", data="x")], [detail("encrypted", data="y")]],
            [detail("encrypted", data="x"), detail("encrypted", data="y")],
        ),
    ],
)
def test_chat_field_adds_up(field, pieces, whole):
    answer = chat(*({field: piece} for piece in pieces))
    assert (answer["id"], answer["choices"][0]["message"][field]) == ("c0", whole)


def test_calls_that_share_an_index_keep_their_own_signatures():
    def call(name, **more):
        return {"id": name, "function": {"name": name, "arguments": '{"a": 1}'}, **more}

    calls = [call("f", extra_content={"google": {"thought_signature": "s"}}), call("g")]
    message = chat(*({"tool_calls": [c | {"index": 0}]} for c in calls))["choices"][0]["message"]
    assert message["tool_calls"] == [c | {"type": "function"} for c in calls]


def test_call_that_a_limit_cut_keeps_its_half():
    half = {"index": 0, "id": "1", "function": {"name": "f", "arguments": '{"a'}}
    [choice] = chat({"tool_calls": [half]}, finish="length")["choices"]
    assert choice["message"]["tool_calls"][0]["function"] == half["function"]


def message(block, *deltas, reason="end_turn", **stop):
    start = {"content": [], "usage": {"input_tokens": 5, "output_tokens": 1}, "new": 1}
    end = {"delta": {"stop_reason": reason}, "usage": {"input_tokens": None, "output_tokens": 9}}
    return fold_messages(
        [
            {"type": "message_start", "message": start},
            {"type": "content_block_start", "index": 0, "content_block": dict(block)},
            *({"type": "content_block_delta", "index": 0, "delta": dict(d)} for d in deltas),
            {"type": "content_block_stop", "index": 0, **stop},
            {"type": "message_delta", **end},
        ]
    )


def test_message_keeps_citations_and_unknown_fields():
    cited = [{"type": "char_location", "cited_text": text} for text in "ab"]
    deltas = [{"type": "citations_delta", "citation": citation} for citation in cited]
    deltas += [{"type": "text_delta", "text": "Hi"}, {"type": "mood_delta", "mood": "calm"}]
    assert message({"type": "text", "text": ""}, *deltas) == {
        "content": [{"type": "text", "text": "Hi", "citations": cited, "mood": "calm"}],
        "usage": {"input_tokens": 5, "output_tokens": 9},
        "stop_reason": "end_turn",
        "new": 1,
    }


USE = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
HALF = {"type": "input_json_delta", "partial_json": '{"a'}


def test_half_a_call_is_an_empty_input_only_after_a_limit():
    assert message(USE, HALF, reason="max_tokens")["content"] == [USE]
    with pytest.raises(ValueError):
        message(USE, HALF, reason="tool_use")


def test_block_that_is_taken_back_is_no_content():
    answer = message(USE, HALF, reason="max_tokens", incomplete=True)
    item = {"type": "incomplete_tool_use", "tool_use_id": "1", "name": "f", "partial_json": '{"a'}
    assert (answer["content"], answer["incomplete_content"]) == ([], [item])


END = {"type": "response.completed", "response": {"id": "r", "output": []}}
CALL = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}


def test_output_that_the_last_event_lacks_comes_from_the_others():
    text = {"type": "response.output_text.delta", "delta": "Hi"}
    output = fold_responses([text, {"type": "response.output_item.done", "item": CALL}, END])[
        "output"
    ]
    assert (output[0], output[1]["content"][0]["text"]) == (CALL, "Hi")


def test_call_is_never_dropped_in_silence():
    with pytest.raises(ValueError):
        fold_responses([{"type": "response.output_item.added", "item": CALL}, END])
