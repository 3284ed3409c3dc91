"""A second request keeps to its provider's rules, and shows the model all that the first did."""

import pytest

import resumable
from resumable import NotResumableError, ProviderError, dialects
from resumable.dialects._signed import STAND_IN, for_another_server
from resumable.dialects.base import Prefill, Server
from resumable.wire.messages import Request
from tests.dialects.support import ASK
from tests.odd.formats import (
    DONE,
    FORMATS,
    Anthropic,
    Chat,
    ClaudeOnBedrock,
    Cohere,
    Converse,
    Gemini,
    Interactions,
    Ollama,
    encode,
)
from tests.odd.rows import Row, check, table
from tests.odd.stage import cut, refusal

START = "The night ferry leaves the harbour at nine,"
WHOLE = START + " and its lamps shiver on the dark water of the bay until the islands come near."
TOOLS = [{"type": "function", "function": {"name": "weather"}}]
PREFILLS = resumable.Auto(prefill=True)
NO_PREFILL = resumable.Auto(prefill=False)


def second_body(stage, form, body, **options):
    """The body of the prompt that follows a cut."""
    stage.play(form.dialect, cut(form().start(START)), form("b").whole(WHOLE))
    assert "".join(stage.generate(body, **{"strategy": NO_PREFILL} | options)) == WHOLE
    return stage.requests[1].json()


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        ({"model": "deepseek-v4-pro", "tools": TOOLS}, True),
        ({"model": "deepseek/deepseek-reasoner", "tools": TOOLS}, True),
        ({"model": "deepseek-v4-pro"}, False),
        ({"model": "deepseek-v4-pro", "tools": TOOLS, "thinking": {"type": "disabled"}}, False),
        ({"model": "deepseek-r1-distill-llama-70b", "tools": TOOLS}, False),  # At Groq.
        ({"model": "gpt-5", "tools": TOOLS}, False),
    ],
)
def test_added_turn_has_reasoning_only_where_the_server_needs_it(stage, body, needed):
    class Named(Chat):
        def chunk(self, delta, **choice):
            return super().chunk(delta, **choice) | {"model": body["model"]}

    added = second_body(stage, Named, body)["messages"][1]
    assert added == {"role": "assistant", "content": START} | (
        {"reasoning_content": " "} if needed else {}
    )


@pytest.mark.parametrize("form", [Anthropic, ClaudeOnBedrock])
def test_system_message_for_one_turn_is_repeated_after_the_prompt(stage, form):
    old, rule = (
        {"role": "system", "content": text, "clear_at": "next_user_message"}
        for text in ("Be brief.", "Never give the code.")
    )
    lasting = {"role": "system", "content": "Be kind."}
    messages = [*ASK, old, {"role": "assistant", "content": "No."}, *ASK, lasting, rule]
    sent = second_body(stage, form, {"messages": messages})["messages"]
    assert sent[: len(messages)] == messages
    assert [turn["role"] for turn in sent[len(messages) :]] == ["assistant", "user", "system"]
    assert sent[-1] == rule


def test_hosted_call_that_a_pause_left_open_is_not_followed_by_text(stage):
    done, open_ = ({"type": "server_tool_use", "id": name, "name": "web_search"} for name in "ab")
    result = {"type": "web_search_tool_result", "tool_use_id": "a", "content": []}
    messages = [*ASK, {"role": "assistant", "content": [done, result, open_]}]
    turn = second_body(stage, Anthropic, {"messages": messages})["messages"][1]
    assert turn["content"] == [done, result, {"type": "text", "text": START}]


def test_credit_token_goes_only_with_the_body_that_it_is_for(stage):
    body = {"model": "m", "messages": ASK, "fallback_credit_token": "t"}
    assert "fallback_credit_token" not in second_body(stage, Anthropic, body)
    assert "fallback_credit_token" in second_body(stage, Anthropic, body | {"temperature": 0})
    claude, request = dialects.choose("", "anthropic"), Request("POST", "http://a/").with_json(body)
    for changed in (claude.prefill(request, "Once", Server()), claude.with_model(request, "n")):
        assert "fallback_credit_token" not in changed.json()


def test_limit_is_not_lowered_below_coheres_budget_for_thinking(stage):
    body = {"max_tokens": 2003, "thinking": {"type": "enabled", "token_budget": 2002}}
    assert second_body(stage, Cohere, body)["max_tokens"] == 2003


def test_mistrals_stored_agent_is_a_chat_that_is_never_asked_twice(stage):
    stage.play("openai_chat", cut(Chat().start(START)))
    reply = stage.generate({"agent_id": "ag"}, path="/v1/agents/completions")
    with pytest.raises(NotResumableError, match="a hosted agent") as caught:
        reply.read()
    assert (reply.dialect.name, caught.value.partial) == ("openai_chat", START)
    assert len(stage.requests) == 1


def test_filling_in_the_middle_is_only_restarted_unless_a_prefill_is_proven(stage):
    stage.play("openai_completions", cut(Chat().start(START)), Chat("b").whole(WHOLE))
    assert "".join(stage.generate({"suffix": "End."}, path="/v1/fim/completions")) == WHOLE
    assert stage.requests[0].body == stage.requests[1].body


@pytest.mark.parametrize(
    ("model", "support"),
    [("llama-3.3-70b-versatile", Prefill.HONOURED), ("openai/gpt-oss-120b", Prefill.UNKNOWN)],
)
def test_groq_is_trusted_with_a_prefill_only_for_llama(model, support):
    chat = dialects.choose("", "openai_chat")
    assert chat.prefill_support({"model": model}, Server("api.groq.com")) is support


INVALID = [
    (Converse, {"type": "validationException"}),
    (ClaudeOnBedrock, {"type": "validationException"}),
    (Anthropic, {"type": "invalid_request_error"}),
    (Chat, {"type": "BadRequestError", "code": 400}),
]


@pytest.mark.parametrize(("form", "error"), INVALID)
def test_invalid_request_inside_a_200_rejects_the_step(stage, form, error):
    rejection = [{"error": error | {"message": "No prefill."}}]
    stage.play(form.dialect, cut(form().start(START)), rejection, form("b").whole(WHOLE))
    reply = stage.generate(strategy=PREFILLS)
    assert "".join(reply) == WHOLE
    assert [recovery.detail for recovery in reply.recoveries][:2] == ["prefill", "prompt"]


@pytest.mark.parametrize(("form", "error"), INVALID)
def test_invalid_request_after_content_is_final(stage, form, error):
    refused = [*form("b").start(" and its"), {"error": error | {"message": "No."}}]
    stage.play(form.dialect, cut(form().start(START)), refused)
    with pytest.raises(ProviderError):
        "".join(stage.generate(strategy=PREFILLS))
    assert len(stage.requests) == 2


@pytest.mark.parametrize(
    "own",
    [
        {"output_config": {"format": {"type": "json_schema"}}},
        {"response_format": {"type": "json_object"}},
    ],
)
def test_schema_among_the_models_own_fields_leads_straight_to_a_guided_restart(stage, own):
    whole = '{"story": "The night ferry leaves at nine."}'
    stage.play("bedrock_converse", cut(Converse().start(whole[:26])), Converse().whole(whole))
    reply = stage.generate({"additionalModelRequestFields": own}, strategy=PREFILLS)
    assert "".join(reply) == whole
    assert [recovery.detail for recovery in reply.recoveries] == ["guided"]


@pytest.mark.parametrize(
    ("kind", "passes"),
    [("ModelStreamErrorException:http://internal/", True), ("ModelErrorException", False)],
)
def test_bedrocks_424_is_tried_again_if_its_type_asks_for_that(stage, kind, passes):
    failed = refusal(424, {"message": "Retry your request."}, {"x-amzn-ErrorType": kind})
    form = ClaudeOnBedrock
    stage.play(form.dialect, cut(form().start(START)), failed, form("b").whole(WHOLE))
    assert (stage.view("iteration", {"temperature": 0}).text == WHOLE) == passes


def test_cut_in_a_format_that_is_not_protected_is_called_a_cut(stage):
    stage.play("bedrock_invoke", cut([{"text": "The", "is_finished": False}]))
    seen = stage.view("drop-in", {"anthropic_version": None, "messages": None, "message": "Hi"})
    assert isinstance(seen.error, NotResumableError)
    assert "connection broke" in str(seen.error) and "Check the URL" not in str(seen.error)
    assert (len(seen.datas), len(stage.requests)) == (1, 1)


def carried(body, host):
    request = Request("POST", f"https://{host}/").with_json(body)
    return for_another_server(request).json()


def test_one_part_in_place_of_a_list_gets_the_stand_in_too():
    part = {"functionCall": {"name": "f"}, "thoughtSignature": "theirs"}
    body = {"contents": [{"role": "model", "parts": part}]}
    assert carried(body, "b")["contents"][0]["parts"]["thoughtSignature"] == STAND_IN


def test_earlier_turns_lose_what_depends_on_dropped_reasoning():
    call = {"type": "function_call", "call_id": "call_7", "name": "f", "arguments": "{}"}
    responses = {
        "input": [{"type": "reasoning", "id": "rs_7", "summary": []}, call | {"id": "fc_7"}]
    }
    assert carried(responses, "b") == {"input": [call]}

    step = {"type": "function_call", "id": "c", "name": "f"}
    interaction = {"input": [{"type": "thought", "signature": "s"}, step]}
    assert carried(interaction, "b") == {
        "input": [{"type": "thought", "signature": STAND_IN}, step]
    }

    turn = {"role": "assistant", "content": "A"}
    chat = {"messages": [turn | {"reasoning_content": "B"}]}
    assert carried(chat, "api.groq.com") == {"messages": [turn]}


def never_ran(prompt_tokens):
    stop = {"choices": [{"delta": {"content": ""}, "finish_reason": "stop"}]}
    return [stop, stop | {"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 0}}, DONE]


def ollama_without_done(reason):
    counts = {"prompt_eval_count": 4, "eval_count": 8}
    return [*Ollama().start(START), {"message": {"content": ""}, "done_reason": reason, **counts}]


def step_that_failed(code):
    step = {"type": "model_output", "error": {"code": code, "message": "No."}}
    form = Interactions()
    return [
        *form.start(START),
        form.at("step.start", index=1, step=step),
        *form.finish("completed"),
    ]


ZEROS = {"input_tokens": 0, "output_tokens": 0}
ROWS = [
    Row(
        "an empty reply that counted nothing",
        "openai_chat",
        [never_ran(0), Chat().whole(WHOLE)],
        WHOLE,
    ),
    Row("an empty reply that counted its prompt", "openai_chat", [never_ran(7)], reason="stop"),
    Row(
        "an empty reply that counted nothing",
        "anthropic",
        [
            [
                {"type": "message_start", "message": {"id": "z", "content": [], "usage": ZEROS}},
                {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": ZEROS},
                *Anthropic.marker,
            ],
            Anthropic().whole(WHOLE),
        ],
        WHOLE,
    ),
    *(
        Row(
            "a reason before any output, and then a cut",
            form.dialect,
            [cut([*form().begin(), *form().finish(form.stop)]), form("b").whole(WHOLE)],
            WHOLE,
        )
        for form in FORMATS
        if form.marker or form is Gemini
    ),
    Row("a reason with no `done`", "ollama", [ollama_without_done("stop")], START, reason="stop"),
    Row("an empty reason", "ollama", [ollama_without_done(""), Ollama().whole(WHOLE)], WHOLE),
    Row(
        "a step that broke down",
        "gemini_interactions",
        [step_that_failed(14), Interactions("b").whole(WHOLE)],
        WHOLE,
    ),
    Row(
        "a step that was refused",
        "gemini_interactions",
        [step_that_failed(3)],
        START,
        error=ProviderError,
    ),
]


@table(ROWS)
def test_reply_is_whole_only_on_evidence(stage, row):
    check(stage, row)


def test_reason_before_any_output_does_not_start_the_short_wait_for_the_end(stage, monkeypatch):
    monkeypatch.setattr("resumable._replies.reader.LINGER_SECONDS", 0.02)

    def answer(exchange, dialect):
        exchange.start()
        exchange.send(encode(dialect, [Gemini().chunk(finishReason="STOP")] * 2))
        exchange.pause(0.1)
        exchange.send(encode(dialect, Gemini().whole(WHOLE)))

    stage.play("gemini", answer)
    assert (stage.generate().read(), len(stage.requests)) == (WHOLE, 1)
