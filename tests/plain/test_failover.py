"""A plain call passes untouched, or moves to a fallback as a stream would."""

import gc
import gzip
import json
import socket
import weakref

import httpx2
import openai
import pytest

from resumable import Endpoint, Restart
from resumable.integrations.sdk import http_client, http_transport
from tests.dialects.support import ALL_PATHS, TEXT, body_for
from tests.integrations.support import APIS, TLS, Api
from tests.plain.support import (
    FOLDED,
    IDLE_PROXY,
    KEY,
    PATHS,
    after_silence,
    client,
    gateway,
    half,
    hang,
    hang_up,
    poster,
    status,
)

HOSTED = body_for("openai_responses", tools=[{"type": "code_interpreter"}])
NO_COUNTS = {"input_tokens": 0, "output_tokens": 0}
NEVER_RAN = {
    "openai_chat": {
        "choices": [{"message": {"content": ""}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0},
    },
    "anthropic": {"content": [], "stop_reason": "end_turn", "usage": NO_COUNTS},
    "openai_responses": {"status": "completed", "output": [], "usage": NO_COUNTS},
    "gemini": {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"totalTokenCount": 0}},
    "gemini_interactions": {"status": "completed", "steps": [], "usage": {"total_tokens": 0}},
    "cohere": {"message": {}, "finish_reason": "COMPLETE", "usage": {"tokens": NO_COUNTS}},
    "bedrock_converse": {
        "output": {"message": {"content": []}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 0, "outputTokens": 0},
    },
    "bedrock_invoke": {"content": [], "stop_reason": "end_turn", "usage": NO_COUNTS},
}
BROKE_DOWN = {
    "openai_chat": {"choices": [{"message": {"content": "The"}, "finish_reason": "error"}]},
    "anthropic": {"content": [], "stop_reason": "schema_enforcement_failed"},
    "gemini": {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},
    "cohere": {"message": {}, "finish_reason": "ERROR"},
    "bedrock_converse": {"output": {"message": {}}, "stopReason": "malformed_model_output"},
}
WRONG_KEY = {"choices": None, "base_resp": {"status_code": 1004, "status_msg": "login fail"}}
FAILURES = {
    "503": status(503),
    "500": status(500),
    "spent quota": status(429, code="insufficient_quota"),
    "long wait": status(429, {"Retry-After": "60"}),
    "retired model": status(404, code="model_not_found", message="The model `m` does not exist."),
    "closed": hang_up,
    "cut body": half("chunked"),
    "cut body that only a close ends": half("close"),
    "only keep-alive bytes": lambda e: e.respond(200, "\n\n", content_type="application/json"),
    "error under a 200": status(200, code=502),
}


def answers(body):
    return lambda exchange: exchange.respond(200, body)


def saying(dialect, text, *before):
    """An answer of Bedrock's, for whose plain paths the fake model has none."""
    if dialect == "bedrock_invoke":
        return {"content": [*before, {"type": "text", "text": text}], "stop_reason": "end_turn"}
    return {"output": {"message": {"content": [*before, {"text": text}]}}, "stopReason": "end_turn"}


def text_of(answer):
    assert answer.status == 200, answer.content
    return answer.json()["choices"][0]["message"]["content"]


def test_healthy_call_and_its_answer_pass_untouched(post, first, spare):
    sent = b'{ "choices" :[{"message":{"content":"Hi"}}], "new": NaN}\n'
    headers = {"X-Request-Id": "7", "Set-Cookie": "a=b"}
    first.then(lambda exchange: exchange.respond(200, sent, headers, "application/json"))
    answer = post(first, fallbacks=[spare.endpoint()])
    assert (answer.content, [answer.headers[name] for name in headers]) == (sent, ["7", "a=b"])
    [request] = first.requests
    assert request.json() == body_for("openai_chat") and spare.requests == []
    assert "Resumable-Stream-Id" not in request.headers
    assert "event-stream" not in request.headers.get("Accept", "")


@pytest.mark.parametrize("as_transport", [False, True])
def test_healthy_body_can_still_be_read_raw(first, as_transport):
    """A reverse proxy that is built on httpx passes bodies on in that way."""
    packed, headers = gzip.compress(b'{"choices": []}'), {"Content-Encoding": "gzip"}
    first.then(lambda exchange: exchange.respond(200, packed, headers, "application/json"))
    ours = (http_transport if as_transport else http_client)(verify=TLS)
    url, body = first.url + PATHS["openai_chat"], body_for("openai_chat")
    with httpx2.Client(transport=ours) if as_transport else ours as theirs:
        response = theirs.send(theirs.build_request("POST", url, json=body), stream=True)
        assert b"".join(response.iter_raw()) == packed


@pytest.mark.parametrize("failure", FAILURES)
def test_fallback_gets_the_same_plain_request(call, first, spare, failure):
    answer = call(first.then(FAILURES[failure]), fallbacks=[spare.endpoint(model="other")])
    assert (text_of(answer), answer.json()["model"]) == (TEXT, "other")
    assert len(first.requests) == 1
    assert [r.json() for r in spare.requests] == [body_for("openai_chat", model="other")]


@pytest.mark.parametrize("failure", ["503", "cut body"])
def test_every_door_fails_over_and_keeps_credentials_at_home(post, first, spare, failure):
    spare.headers = {"Set-Cookie": "spare=1", "X-Request-Id": "9"}
    answer = post(first.then(FAILURES[failure]), fallbacks=[spare.endpoint()])
    assert (text_of(answer), answer.headers["Content-Type"]) == (TEXT, "application/json")
    assert answer.headers["X-Request-Id"] == "9" and "Set-Cookie" not in answer.headers
    assert "secret" not in str(dict(spare.requests[0].headers))


@pytest.mark.parametrize(("dialect", "failed"), [*NEVER_RAN.items(), *BROKE_DOWN.items()])
def test_answer_that_would_fail_a_stream_moves_on(call, first, spare, models, dialect, failed):
    last = models().then(answers(saying(dialect, TEXT)) if "bedrock" in dialect else None)
    fallbacks = [spare.then(answers(failed)).endpoint(dialect), last.endpoint(dialect)]
    answer = call(first.then(answers(failed)), dialect, fallbacks=fallbacks)
    assert TEXT in str(answer.json())


def test_answer_that_no_model_wrote_is_an_error_that_may_be_retried(post, first):
    answer = post(first.then(answers(NEVER_RAN["openai_chat"])))
    assert answer.status == 502 and "x-should-retry" not in answer.headers
    assert "no model ran" in answer.json()["error"]["message"]


@pytest.mark.parametrize(
    ("dialect", "more", "asked"),
    [
        ("openai_chat", {"usage": {"prompt_tokens": 9, "completion_tokens": 0}}, {}),
        ("openai_chat", {"choices": [{"message": {"content": "Hi"}}]}, {}),
        ("openai_chat", BROKE_DOWN["openai_chat"], {}),
        ("anthropic", {"content": [{"type": "tool_use", "name": "f", "input": {}}]}, {}),
        ("anthropic", {"content": [{"type": "text", "text": "Hi"}]}, {}),
        (
            "openai_responses",
            {"output": [{"type": "function_call", "call_id": "1", "name": "f"}]},
            {},
        ),
        (
            "openai_responses",
            {"output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]},
            {},
        ),
        ("openai_responses", {"id": "resp_1", "status": "queued"}, {"background": True}),
    ],
)
def test_other_answer_with_few_counts_passes_as_it_came(call, first, dialect, more, asked):
    sent = NEVER_RAN[dialect] | more
    assert call(first.then(answers(sent)), dialect, body_for(dialect, **asked)).json() == sent


def test_fallbacks_refusal_under_a_200_is_no_answer(call, first, spare, models):
    fallbacks = [spare.then(answers(WRONG_KEY)).endpoint(), models().endpoint()]
    assert text_of(call(first.then(status(503)), fallbacks=fallbacks)) == TEXT


def test_error_that_is_labelled_as_a_stream_moves_on(post, first, spare):
    first.then(lambda exchange: exchange.respond(503, "Not now.", None, "text/event-stream"))
    assert text_of(post(first, fallbacks=[spare.endpoint()])) == TEXT


@pytest.mark.parametrize("choices", [1, 2])
def test_fallbacks_unasked_stream_is_taken_only_if_it_can_be_folded(call, first, spare, choices):
    always_streams = spare.endpoint(edit=lambda body: body | {"stream": True})
    body = body_for("openai_chat", n=choices)
    answer = call(first.then(status(503)), body=body, fallbacks=[always_streams, spare.endpoint()])
    assert (text_of(answer), len(answer.json()["choices"])) == (TEXT, choices)
    assert spare.streamed == [True, False][:choices]


def test_refused_connection_fails_over(post, spare):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert text_of(post(url, fallbacks=[spare.endpoint()])) == TEXT


def test_fallbacks_key_goes_only_to_it(call, first, models):
    second, third = models().then(status(503)), models()
    spares = [second.endpoint(headers={"Authorization": "Bearer two"}), third.endpoint()]
    assert text_of(call(first.then(IDLE_PROXY, status(503)), fallbacks=spares)) == TEXT
    keys = [[r.headers.get("Authorization") for r in m.requests] for m in (first, second, third)]
    assert keys == [["Bearer first-secret"] * 2, ["Bearer two"], [None]]


def test_timeout_moves_on_without_a_second_wait(post, first, spare):
    if post.door == "gateway":
        pytest.skip("Its callers have no say in its timeout.")
    assert text_of(post(first.then(hang), timeout=0.2, fallbacks=[spare.endpoint()])) == TEXT
    assert first.streamed + spare.streamed == [False, False]


def test_no_timeout_is_ten_minutes_only_with_a_fallback(call, first, spare):
    timeouts = []
    hooks = {"request": [lambda request: timeouts.append(request.extensions["timeout"]["read"])]}
    options = {"timeout": None, "event_hooks": hooks}
    for fallbacks in ([], [spare.endpoint(model={"other": "x"})], [spare.endpoint()]):
        call(first, fallbacks=fallbacks, **options)
    call(first, "anthropic", fallbacks=[spare.endpoint(model="x")], **options)
    call(
        first, "openai_responses", HOSTED, fallbacks=[spare.endpoint("openai_responses")], **options
    )
    assert timeouts == [None, None, 600, 600, None]


@pytest.mark.parametrize("dialect", PATHS)
@pytest.mark.parametrize("paths", [PATHS, ALL_PATHS], ids=["plain URL", "stream's URL"])
def test_every_dialect_with_a_plain_form_fails_over(call, first, spare, dialect, paths):
    body = body_for(dialect) | ({"stream": False} if dialect == "ollama" else {})
    spare.then(lambda exchange: exchange.respond(200, {"said": "Hi", "usage": {"tokens": 1}}))
    fallback = Endpoint(spare.url + paths[dialect], model="other")
    answer = call(first.then(status(503)), dialect, body, fallbacks=[fallback])
    assert answer.json() == {"said": "Hi", "usage": {"tokens": 1}}
    [request] = spare.requests
    if "model" in body:
        assert (request.url, request.json()) == (
            spare.url + PATHS[dialect],
            body | {"model": "other"},
        )
    else:
        path = PATHS[dialect].replace("/m%3A0/", "/other/").replace("/m:", "/other:")
        assert (request.url, request.json()) == (spare.url + path, body)


@pytest.mark.parametrize("code", [400, 404])
def test_requests_own_fault_is_returned_as_it_is(post, first, spare, code):
    answer = post(first.then(status(code)), fallbacks=[spare.endpoint()])
    assert (answer.status, answer.json()) == (code, {"error": {"message": "Not now."}})
    assert spare.requests == [] and "x-should-retry" not in answer.headers


def test_first_failure_is_returned_when_no_fallback_answers(post, first, spare):
    first.then(status(503, {"Retry-After": "0"}, message="First."))
    answer = post(first, fallbacks=[spare.then(status(500)).endpoint()])
    assert (answer.status, answer.json()["error"]["message"]) == (503, "First.")
    assert "x-should-retry" not in answer.headers
    assert len(first.requests) == len(spare.requests) == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/rooms/1/messages", {"text": "Hello", "model": "phone"}),
        ("/v1/threads/t/messages", {"role": "user", "content": "Hello"}),
        ("/mail/messages", {"model": "m", "messages": "all", "max_tokens": 1}),
        ("/survey/responses", {"input": "Yes"}),
        ("/tasks/completions", {"prompt": "Done?"}),
        ("/api/chat", {"messages": [], "stream": False}),
        ("/functions/f/invoke", {"messages": []}),
        ("/v1/chat/completions", [{"model": "m", "messages": []}]),
        ("/v1/embeddings", {"model": "m", "input": "Hello"}),
        ("/v1/messages/count_tokens", body_for("anthropic")),
    ],
)
def test_post_that_is_no_model_call_is_never_repeated_or_moved(call, first, spare, path, body):
    spares = [spare.endpoint(dialect) for dialect in PATHS]
    first.then(IDLE_PROXY)
    answer = call(first, body=body, path=path, fallbacks=spares, always_stream=True)
    assert answer.status == 504 and "x-should-retry" not in answer.headers
    assert [request.json() for request in first.requests] == [body] and spare.requests == []


def test_no_door_moves_a_post_that_is_no_model_call(post, first, spare):
    first.then(status(503))
    given = {"body": {"text": "Hello"}, "path": "/rooms/1/messages"}
    assert post(first, **given, fallbacks=[spare.endpoint("anthropic")]).status == 503
    assert (len(first.requests), spare.requests) == (1, [])


def test_named_dialect_does_not_make_other_posts_model_calls(call, first, spare):
    first.then(status(503))
    options = {"dialect": "openai_responses", "fallbacks": [spare.endpoint("openai_responses")]}
    assert call(first, "openai_responses", path="/v1/embeddings", **options).status == 503
    assert spare.requests == []


def test_stored_conversation_stays_with_its_provider(call, first, spare):
    body = body_for("openai_responses", previous_response_id="resp_1")
    fallbacks = [spare.endpoint("openai_responses")]
    assert (
        call(first.then(status(503)), "openai_responses", body, fallbacks=fallbacks).status == 503
    )
    assert spare.requests == []


@pytest.mark.parametrize("fault", [IDLE_PROXY, hang_up, half("chunked")])
def test_side_effect_that_may_have_run_is_never_sent_again(post, first, spare, fault):
    fallbacks = [spare.endpoint("openai_responses")]
    answer = post(first.then(fault), "openai_responses", HOSTED, fallbacks=fallbacks)
    assert answer.status >= 500 and answer.headers["x-should-retry"] == "false"
    assert (len(first.requests), spare.requests) == (1, [])


@pytest.mark.parametrize("always_stream", [False, True])
@pytest.mark.parametrize("fault", [status(500), after_silence(hang_up), hang])
def test_sdk_does_not_retry_a_side_effect(first, fault, always_stream):
    given = {"max_retries": 2, "timeout": 0.2}
    api = Api("openai_responses", first.then(fault).url, given, always_stream=always_stream)
    with pytest.raises(openai.InternalServerError):
        api.resource.create(**HOSTED)
    assert len(first.requests) == 1


def test_side_effect_that_was_refused_moves_once(call, first, models):
    second, third = models().then(status(500)), models()
    fallbacks = [model.endpoint("openai_responses") for model in (second, third)]
    answer = call(first.then(status(503)), "openai_responses", HOSTED, fallbacks=fallbacks)
    assert answer.status >= 500 and answer.headers["x-should-retry"] == "false"
    assert [len(model.requests) for model in (first, second, third)] == [1, 1, 0]


def test_side_effect_is_not_moved_by_an_outage_that_others_found_meanwhile(call, first, spare):
    fallbacks = [spare.endpoint("openai_responses")]

    def run_while_another_call_fails(exchange):
        call(first, "openai_responses", fallbacks=fallbacks)
        exchange.respond(500)

    first.then(run_while_another_call_fails, status(429, {"Retry-After": "60"}))
    assert call(first, "openai_responses", HOSTED, fallbacks=fallbacks).status == 500
    assert [request.json().get("tools") for request in spare.requests] == [None]


def test_side_effects_answer_is_never_withheld(call, first):
    first.then(lambda exchange: exchange.respond(200, "Done."))
    assert call(first, "openai_responses", HOSTED).content == b"Done."


def test_stranger_cannot_spend_a_gateways_fallback_key(first, spare):
    post, keyed = poster(gateway), [spare.endpoint(headers={"Authorization": "Bearer paid"})]
    first.then(status(503), None, status(503))
    assert post(first, fallbacks=keyed).status == 503 and spare.requests == []
    assert [post(first, fallbacks=keyed).status for _ in range(2)] == [200, 200]
    assert len(spare.requests) == 1


def test_refusal_under_a_200_does_not_vouch_for_a_stranger(first, spare):
    post, keyed = poster(gateway), [spare.endpoint(headers={"Authorization": "Bearer paid"})]
    first.then(answers(WRONG_KEY), status(503))
    assert [post(first, fallbacks=keyed).status for _ in range(2)] == [200, 503]
    assert spare.requests == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "kept"),
    [
        ({}, True),
        ({"headers": lambda: KEY}, True),
        ({"model": "google/gemini-3"}, False),
        ({"headers": KEY | {"x-api-key": "another"}}, False),
        ({"headers": KEY | {"OpenAI-Organization": "another"}}, False),
        ({"auth": lambda request: request}, False),
    ],
)
def test_signatures_go_only_to_the_same_account_and_maker(call, models, changes, kept, stream):
    router = models(reasoning="Hm.").then(status(503))
    signed = {"type": "thinking", "thinking": "So.", "signature": "earlier"}
    turn = {"role": "assistant", "content": [signed, {"type": "text", "text": "Hello."}]}
    body = body_for("anthropic", model="anthropic/claude-opus", stream=stream)
    body["messages"] = [*body["messages"], turn, *body["messages"]]
    spare = router.endpoint("anthropic", **{"model": "claude-haiku", "headers": KEY} | changes)
    answer = call(router, "anthropic", body, fallbacks=[spare])
    assert answer.status == 200 and (b"signature" in answer.content) == kept
    assert (signed in router.requests[1].json()["messages"][1]["content"]) == kept


def test_redirect_to_another_origin_takes_no_key_along(first, spare):
    first.then(status(307, {"Location": spare.url + PATHS["openai_chat"]}))
    assert text_of(poster(client)(first)) == TEXT
    assert "secret" not in str(dict(spare.requests[0].headers))


def test_restart_is_consent_to_run_a_side_effect_again(call, first, spare):
    options = {"strategy": Restart(), "fallbacks": [spare.endpoint("openai_responses")]}
    assert call(first.then(status(500)), "openai_responses", HOSTED, **options).status == 200


def test_background_call_is_neither_streamed_nor_moved(call, first, spare):
    body = body_for("openai_responses", background=True)
    options = {"always_stream": True, "fallbacks": [spare.endpoint("openai_responses")]}
    first.then(None, status(503))
    assert call(first, "openai_responses", body, **options).json()["status"] == "queued"
    assert call(first, "openai_responses", body, **options).status == 503
    assert (first.streamed, spare.requests) == ([False, False], [])


@pytest.mark.parametrize("name", APIS)
def test_sdk_gets_the_fallbacks_answer(first, spare, name):
    api = Api(name, first.then(status(503)).url, fallbacks=[spare.endpoint(name)])
    assert TEXT in api.resource.create(**body_for(name)).to_json()


def test_endpoint_that_is_down_is_spared(post, first, spare):
    first.then(*[status(503)] * 9)
    for _ in range(5):
        assert text_of(post(first, fallbacks=[spare.endpoint()])) == TEXT
    assert (len(first.requests), spare.streamed) == (3, [False] * 5)


def test_healthy_call_ends_a_run_of_failures(post, first, spare):
    first.then(status(503), status(503), None, status(503), status(503))
    for _ in range(6):
        post(first, fallbacks=[spare.endpoint()])
    assert len(first.requests) == 6


@pytest.mark.parametrize("dialect", [*FOLDED, "gemini", "gemini_interactions", "cohere"])
@pytest.mark.parametrize("fault", [None, status(503)])
def test_on_finish_says_who_answered_and_at_what_cost(call, first, spare, dialect, fault):
    replies = []
    call(first.then(fault), dialect, fallbacks=[spare.endpoint(dialect)], on_finish=replies.append)
    [reply] = replies
    [generation] = reply.generations
    assert generation.url == (spare if fault else first).url + PATHS[dialect]
    assert reply.finished and generation.usage
    assert (reply.text, bool(reply.finish_reason)) == (TEXT, True)


@pytest.mark.parametrize("fault", [None, status(503)])
def test_on_finish_is_called_once_however_the_call_ends(post, first, fault):
    replies = []
    answer = post(first.then(fault), on_finish=replies.append)
    assert [reply.finished for reply in replies] == [answer.status == 200]


@pytest.mark.parametrize("dialect", ["anthropic", "openai_responses"])
@pytest.mark.parametrize("faults", [[], [IDLE_PROXY]], ids=["plain", "rescued"])
def test_chat_fallback_answers_in_the_callers_format(call, first, models, dialect, faults):
    spare = models(tool_calls=[("weather", {"at": "Å"})]).then(*faults)
    body, fallbacks = body_for(dialect, "tools"), [spare.endpoint(model="other")]
    answer = call(first.then(status(503)), dialect, body, fallbacks=fallbacks).json()
    said, called = answer.get("content") or answer["output"]
    assert (said.get("content") or [said])[0]["text"] == TEXT and answer["model"] == "other"
    assert (called.get("input") or json.loads(called["arguments"])) == {"at": "Å"}
    assert answer["usage"]["output_tokens"] and spare.streamed == [False] + [True] * len(faults)


def test_fallbacks_prose_is_no_answer_to_a_call_for_json(call, first, spare, models):
    body = body_for("openai_chat", response_format={"type": "json_object"})
    fallbacks = [spare.endpoint(), models('{"a": 1}').endpoint()]
    assert text_of(call(first.then(status(503)), body=body, fallbacks=fallbacks)) == '{"a": 1}'


@pytest.mark.parametrize(
    ("dialect", "asked"),
    [
        ("cohere", {"response_format": {"type": "json_object"}}),
        ("gemini_interactions", {"response_format": {"mime_type": "application/json"}}),
        ("bedrock_converse", {"outputConfig": {"textFormat": {"type": "json_schema"}}}),
        ("bedrock_invoke", {"output_config": {"format": {"type": "json_schema"}}}),
    ],
)
def test_prose_is_no_answer_for_json_in_any_format(call, first, models, dialect, asked):
    spares, replies = {text: models(text) for text in ("Sure.", '{"a": 1}')}, []
    for text, spare in spares.items():
        spare.then(answers(saying(dialect, text)) if "bedrock" in dialect else None)
    options = {"fallbacks": [spare.endpoint(dialect) for spare in spares.values()]}
    body = body_for(dialect, **asked)
    answer = call(first.then(status(503)), dialect, body, on_finish=replies.append, **options)
    assert '{"a": 1}' in str(answer.json()) and replies[0].text == '{"a": 1}'


@pytest.mark.parametrize(
    ("dialect", "thought"),
    [
        ("bedrock_converse", {"reasoningContent": {"reasoningText": {"signature": "theirs"}}}),
        ("bedrock_invoke", {"type": "thinking", "thinking": "So.", "signature": "theirs"}),
    ],
)
def test_other_regions_signature_is_taken_out_of_its_answer(call, first, spare, dialect, thought):
    spare.then(answers(saying(dialect, TEXT, thought)))
    answer = call(first.then(status(503)), dialect, fallbacks=[spare.endpoint(dialect)])
    assert answer.json() == saying(dialect, TEXT)


@pytest.mark.parametrize("dialect", ["cohere", "gemini_interactions", "bedrock_converse"])
def test_plain_answers_calls_and_reasoning_are_read(call, models, dialect):
    model, replies = models(reasoning="Hm.", tool_calls=[("weather", {"at": "Å"})]), []
    if dialect == "bedrock_converse":
        thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
        use = {"toolUse": {"toolUseId": "1", "name": "weather", "input": {"at": "Å"}}}
        model.then(answers(saying(dialect, TEXT, thought, use)))
    call(model, dialect, body_for(dialect, "tools"), on_finish=replies.append)
    [reply], [made] = replies, replies[0].tool_calls
    assert (reply.text, reply.reasoning) == (TEXT, "Hm.")
    assert (made.name, json.loads(made.arguments)) == ("weather", {"at": "Å"})


def test_fallback_and_its_key_are_not_kept_after_their_client(call, first, spare):
    endpoint = spare.endpoint(headers={"Authorization": "Bearer spare-secret"})
    assert call(first, fallbacks=[endpoint], timeout=None).status == 200
    kept = weakref.ref(endpoint)
    del endpoint
    gc.collect()
    assert kept() is None
