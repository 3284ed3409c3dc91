"""Each row of Auto's table, in order, and the fallbacks from them."""

import pytest

from resumable import (
    Auto,
    DivergedError,
    ExpiredError,
    NotResumableError,
    RetriesExhaustedError,
)
from resumable.testing import Cut, FakeModel, FlakyProxy
from tests.replies.support import (
    HOSTED,
    LATER,
    LLAMA,
    MESSAGES,
    OTHER,
    REST,
    START,
    TAIL,
    TOOLS,
    WHOLE,
    ask,
    bodies,
    chunks,
    finishes,
    hangs_up,
    numbered,
    refuses,
    says,
    stream,
    until_error,
    ways,
)

EVENTS = numbered(chunks(WHOLE, finish="stop"))
BEFORE, AFTER = EVENTS[:9], EVENTS[9:]


@pytest.mark.parametrize("status", [408, 429, 503, 529])
def test_refused_request_is_sent_again_even_with_side_effects(script, status):
    reply = ask(script(refuses(status), finishes(WHOLE)), HOSTED, max_generations=0)
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Resend"])


def test_reply_with_ids_resumes_by_id(script):
    server = script(stream(BEFORE), stream(AFTER))
    reply = ask(server, max_generations=0)
    assert ("".join(reply), ways(reply), reply.spliced) == (WHOLE, ["LastEventId 9"], False)
    assert server.requests[1].headers["Last-Event-ID"] == "9"
    assert server.requests[1].body == server.requests[0].body


def test_side_effects_resume_at_a_location(script):
    server = script(stream(BEFORE, {"Location": "/streams/1"}), stream(AFTER))
    assert "".join(ask(server, HOSTED)) == WHOLE
    assert (server.requests[1].method, server.requests[1].url) == ("GET", f"{server.url}/streams/1")


def test_side_effects_resume_where_the_stream_id_was_confirmed(script):
    server = script(stream(BEFORE, confirm=True), stream(AFTER, confirm=True))
    assert "".join(ask(server, HOSTED)) == WHOLE
    assert server.requests[1].headers["Resumable-Resume"] == "1"


@pytest.mark.parametrize(
    ("expired", "expected"), [(False, ["Cursor 6"]), (True, ["Cursor 6", "Cursor polling"])]
)
def test_background_job_goes_on_by_its_cursor(expired, expected):
    with FakeModel(expired=expired) as model, FlakyProxy(model.url, [Cut(events=7)]) as proxy:
        reply = ask(proxy, {"input": "Hi", "background": True}, path="/v1/responses")
        assert ("".join(reply), ways(reply), len(model.generations)) == (model.text, expected, 1)


@pytest.mark.parametrize(
    ("answer", "partial"),
    [(says(START), START), (stream(BEFORE), START), (hangs_up, ""), (refuses(502), "")],
    ids=["text", "text with ids", "no response", "502"],
)
@pytest.mark.parametrize("view", [iter, lambda reply: reply.read()], ids=["iterate", "read"])
def test_side_effects_are_never_run_twice(script, answer, partial, view):
    with pytest.raises(NotResumableError, match=r"code_interpreter.*Restart\(\)") as caught:
        list(view(ask(script(answer), HOSTED)))
    assert caught.value.partial == partial


@pytest.mark.parametrize(
    "first", [hangs_up, refuses(500), says(), says(before=[{"reasoning": "Hmm"}])]
)
def test_reply_of_which_nothing_was_released_is_replaced(script, first):
    server = script(first, finishes(OTHER))
    reply = ask(server)
    assert ("".join(reply), ways(reply), reply.spliced) == (OTHER, ["Replace"], False)
    assert (reply.reasoning, server.requests[1].body) == ("", server.requests[0].body)


@pytest.mark.parametrize(("headers", "prefill"), [(LLAMA, None), (None, True)])
def test_plain_text_is_prefilled_where_that_is_honoured(script, headers, prefill):
    server = script(says(START, headers), finishes(REST))
    reply = ask(server, {"tools": TOOLS}, strategy=Auto(prefill=prefill))
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Continuation prefill"])
    assert bodies(server)[1]["messages"] == [*MESSAGES, {"role": "assistant", "content": START}]


def test_prefill_can_be_ruled_out(script):
    reply = ask(script(says(START, LLAMA), finishes(TAIL + REST)), strategy=Auto(prefill=False))
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Continuation prompt"])


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ({"temperature": 0}, None),
        ({"seed": 7}, None),
        ({"seed": 7, "response_format": {"type": "json_object"}}, LLAMA),
        ({"audio": {"voice": "a"}}, LLAMA),
    ],
)
def test_deterministic_or_uncontinuable_reply_is_restarted(script, body, headers):
    server = script(says(START, headers), finishes(WHOLE))
    reply = ask(server, body)
    assert ("".join(reply), ways(reply), reply.spliced) == (WHOLE, ["Restart"], False)
    assert server.requests[1].body == server.requests[0].body


def test_several_choices_are_restarted():
    model = FakeModel(diverge=False, rechunk=True, headers=LLAMA)
    with model, FlakyProxy(model.url, [Cut(events=13)]) as proxy:
        reply, texts = ask(proxy, {"n": 2}), ["", ""]
        for event in list(reply.events())[:-1]:
            for choice in event.json()["choices"]:
                texts[choice["index"]] += choice["delta"].get("content", "")
    assert texts == [choice.joined("text") for choice in model.generations[0].choices]
    assert (reply.text, ways(reply)) == (texts[0], ["Restart"])


def test_any_other_reply_is_continued_by_prompt(script):
    server = script(says(START), finishes(TAIL + REST))
    reply = ask(server)
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Continuation prompt"])
    *earlier, said, asked = bodies(server)[1]["messages"]
    assert (earlier, said) == (MESSAGES, {"role": "assistant", "content": START})
    assert (asked["role"], asked["content"].endswith(f'"{TAIL}"')) == ("user", True)


def test_second_continuation_is_built_from_the_first_request(script):
    last = "harbour at nine, and its end." + LATER
    server = script(says(START), says(TAIL + " and its"), finishes(last))
    assert "".join(ask(server)) == START + " and its end." + LATER
    assert bodies(server)[2]["messages"][1:-1] == [
        {"role": "assistant", "content": START + " and its"}
    ]


def test_legacy_completion_goes_on_from_a_longer_prompt():
    with FakeModel() as model, FlakyProxy(model.url, [Cut(events=8)]) as proxy:
        reply = ask(proxy, {"prompt": "A story: "}, path="/v1/completions")
        assert ("".join(reply), ways(reply)) == (model.text, ["Continuation prefill"])
        assert bodies(model)[-1]["prompt"] == f"A story: {START}"


def test_legacy_completion_is_not_prefilled_on_ollama_behind_a_proxy(script):
    def completion(*choices):
        events = [{"id": "a", "system_fingerprint": "fp_ollama", "choices": [c]} for c in choices]
        return stream(events, {"Server": "nginx"})

    server = script(completion({"text": START}), completion({"text": OTHER}))
    reply = ask(server, {"prompt": "A story: ", "suffix": "End."}, path="/v1/completions")
    assert (until_error(reply, DivergedError)[0], ways(reply)) == (START, ["Restart"])


def test_rejected_prefill_goes_on_by_prompt_and_is_not_counted(script):
    server = script(says(START, LLAMA), refuses(400), finishes(TAIL + REST))
    reply = ask(server, max_generations=1)
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Continuation prefill", "Continuation prompt"])


def test_diverged_restart_goes_on_by_prompt_from_then_on(script):
    answers = says(START), finishes(OTHER), says(), finishes(TAIL + REST)
    reply = ask(script(*answers), {"temperature": 0})
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Restart", *["Continuation prompt"] * 2])


@pytest.mark.parametrize("status", [204, 404, 410])
def test_lost_position_is_an_error_and_no_new_generation(script, status):
    text, _ = until_error(ask(script(stream(BEFORE), refuses(status))), ExpiredError)
    assert text == START


@pytest.mark.parametrize(("limit", "requests"), [(None, 16), (0, 1), (6, 7), (20, 21)])
def test_extra_generations_are_limited_even_while_each_adds_text(serve, limit, requests):
    server = serve(lambda exchange: says(f" word{exchange.number}", LLAMA)(exchange))
    text, error = until_error(ask(server, max_generations=limit), RetriesExhaustedError)
    assert text == "".join(f" word{number}" for number in range(requests))
    assert (len(server.requests), "max_generations" in str(error)) == (requests, True)
