"""A plain call that dies in silence is asked for as a stream, and folded."""

import gc
import json
import logging
import threading
import weakref

import anthropic
import openai
import pytest

from resumable.testing import Failure
from tests.dialects.support import CALLS, TEXT, THOUGHT, body_for
from tests.integrations.support import Api
from tests.plain.support import (
    FOLDED,
    IDLE_PROXY,
    SILENCE,
    after_silence,
    async_client,
    cut_after,
    half,
    hang,
    hang_up,
    poster,
    status,
    without_names,
)


def slowly(exchange):
    """A stream that outlasts the silence."""
    start = exchange.start
    exchange.start = lambda *given, **more: (start(*given, **more), exchange.pause(SILENCE * 4))
    exchange.answer()


def stall_in_text(exchange):
    exchange.cut = exchange.stall
    cut_after(5)(exchange)


@pytest.mark.parametrize("dialect", FOLDED)
def test_rescued_answer_is_the_plain_one(call, models, dialect):
    model = models(reasoning=THOUGHT, tool_calls=CALLS).then(None, IDLE_PROXY)
    plain, rescued = (call(model, dialect, body_for(dialect, "tools")) for _ in range(2))
    assert without_names(rescued.json()) == without_names(plain.json())
    assert (rescued.status, rescued.headers["Content-Type"]) == (200, "application/json")
    assert model.streamed == [False, False, True]


@pytest.mark.parametrize("translated", [False, True])
def test_calls_input_that_looks_like_deltas_is_left_as_it_is(call, first, models, translated):
    arguments = {"todos": [{"text": "a"}, {"text": "b"}], "content": 5, "rows": [{"index": 1}] * 2}
    model, body = models(tool_calls=[("f", arguments)]), body_for("anthropic", "tools")
    if translated:
        fallbacks = [model.endpoint(model="other")]
        answer = call(first.then(status(503)), "anthropic", body, fallbacks=fallbacks)
    else:
        answer = call(model.then(IDLE_PROXY), "anthropic", body)
    assert answer.json()["content"][-1]["input"] == arguments


@pytest.mark.parametrize("death", [*map(status, (408, 502, 524)), hang_up, half("chunked")])
def test_each_silent_death_is_rescued_before_a_fallback(call, first, spare, death):
    answer = call(first.then(after_silence(death)), fallbacks=[spare.endpoint()])
    assert answer.json()["choices"][0]["message"]["content"] == TEXT
    assert (first.streamed, spare.requests) == ([False, True], [])


@pytest.mark.parametrize("fault", [status(504), after_silence(status(503))])
def test_other_failure_is_left_to_the_sdk(call, first, fault):
    answer = call(first.then(fault))
    assert answer.status >= 503 and "x-should-retry" not in answer.headers
    assert first.streamed == [False]


def test_fallback_follows_a_rescue_that_fails_and_gets_one_of_its_own(call, first, spare):
    first.then(IDLE_PROXY, status(502))
    assert call(first, fallbacks=[spare.then(IDLE_PROXY).endpoint()]).status == 200
    assert first.streamed == spare.streamed == [False, True]


@pytest.mark.parametrize("dialect", FOLDED)
def test_cut_stream_is_replaced_and_never_joined(call, models, dialect):
    model = models().then(IDLE_PROXY, cut_after(9))
    model.diverge = True
    answer = call(model, dialect)
    assert [generation.mode for generation in model.generations] == ["fresh", "fresh"]
    assert model.generations[1].choices[0].joined("text") in str(answer.json())


def test_later_calls_stay_plain_if_the_stream_was_quick(call, first):
    first.then(after_silence(after_silence(IDLE_PROXY)))
    assert [call(first).status for _ in range(2)] == [200, 200]
    assert first.streamed == [False, True, False]


def test_later_calls_stream_at_once_if_the_stream_outlasted_the_silence(post, first):
    first.then(IDLE_PROXY, slowly)
    answers = [post(first), post(first), post(first, body=body_for("openai_chat", model="other"))]
    assert [answer.status for answer in answers] == [200] * 3
    assert first.streamed == [False, True, True, False]


def test_always_stream_does_so_from_the_first_try(post, first):
    answer = post(first, always_stream=True).json()
    assert answer["choices"][0]["message"]["content"] == TEXT and answer["usage"]
    assert first.streamed == [True]


def test_always_stream_brings_the_stall_limits(call, first, spare):
    options = {"always_stream": True, "progress_timeout": 0.2, "fallbacks": [spare.endpoint()]}
    answer = call(first.then(stall_in_text, stall_in_text), timeout=None, **options)
    assert answer.json()["choices"][0]["message"]["content"] == TEXT
    assert spare.streamed == [True]


def test_wait_for_headers_that_was_given_up_leaves_no_thread(call, first, spare):
    options = {"always_stream": True, "progress_timeout": 0.2, "fallbacks": [spare.endpoint()]}
    before = set(threading.enumerate())
    assert call(first.then(hang), timeout=None, **options).status == 200
    for thread in set(threading.enumerate()) - before:
        if thread.name == "resumable-connect":
            thread.join(10)
            assert not thread.is_alive()


def test_async_call_that_failed_over_is_not_kept_alive(first, spare):
    replies, before = weakref.WeakSet(), set(threading.enumerate())
    options = {"fallbacks": [spare.endpoint()], "on_finish": replies.add}
    logging.disable()  # pytest keeps each record, and with it the recovery.
    try:
        assert poster(async_client)(first.then(hang_up), **options).status == 200
    finally:
        logging.disable(logging.NOTSET)
    for thread in set(threading.enumerate()) - before:
        if thread.name == "resumable-stream":
            thread.join(10)
    gc.collect()
    assert not replies


def test_stall_limits_spare_an_answer_that_comes_whole(call, first, spare):
    slow = after_silence(after_silence(lambda exchange: exchange.answer()))
    first.then(slow, status(503)), spare.then(slow)
    options = {"progress_timeout": SILENCE, "first_token_timeout": SILENCE}
    spares = [spare.endpoint(), spare.endpoint(model="other")]
    assert [call(first, fallbacks=spares, **options).status for _ in range(2)] == [200, 200]
    assert (len(first.requests), len(spare.requests)) == (2, 1)


@pytest.mark.parametrize(
    ("dialect", "extra"),
    [
        ("openai_chat", {"n": 2}),
        ("openai_chat", {"logprobs": True}),
        ("openai_chat", {"audio": {"voice": "alloy", "format": "wav"}}),
        ("openai_responses", {"top_logprobs": 2}),
        ("openai_responses", {"include": ["message.output_text.logprobs"]}),
        ("openai_completions", {}),
        ("cohere", {}),
    ],
)
def test_call_that_cannot_be_folded_is_never_streamed(call, first, spare, dialect, extra):
    options = {"always_stream": True, "fallbacks": [spare.endpoint(dialect)]}
    assert (
        call(first.then(IDLE_PROXY), dialect, body_for(dialect, **extra), **options).status == 200
    )
    assert first.streamed + spare.streamed == [False, False]


def test_server_that_refuses_to_stream_is_asked_plainly(post, first):
    answer = post(first.then(status(400, param="stream")), always_stream=True)
    assert answer.json()["choices"][0]["message"]["content"] == TEXT
    assert first.streamed == [True, False]
    assert first.requests[1].json() == body_for("openai_chat")


def test_bad_request_gets_the_plain_calls_error(post, first):
    first.then(status(400, message="As a stream."), status(400, message="Plain."))
    answer = post(first, always_stream=True)
    assert (answer.status, answer.json()) == (400, {"error": {"message": "Plain."}})


def test_refused_rescue_leaves_the_first_failure(call, first):
    answer = call(first.then(IDLE_PROXY, status(400, param="stream"), IDLE_PROXY))
    assert answer.status == 504 and first.streamed[:2] == [False, True]
    assert first.streamed.count(True) == 1


@pytest.mark.parametrize("code", [429])
def test_always_stream_leaves_a_refusal_as_it_came(post, first, code):
    answer = post(first.then(status(code, {"Retry-After": "7"})), always_stream=True)
    assert (answer.status, answer.headers["Retry-After"]) == (code, "7")
    assert answer.json() == {"error": {"message": "Not now."}}
    assert "x-should-retry" not in answer.headers and len(first.requests) == 1


@pytest.mark.parametrize("dialect", FOLDED)
def test_json_from_a_server_that_ignores_stream_passes_as_it_is(call, first, dialect):
    sent = json.dumps({"id": "1", "said": "Hi"}, indent=1).encode()
    first.then(lambda exchange: exchange.respond(200, sent, content_type="application/json"))
    assert call(first, dialect, always_stream=True).content == sent


@pytest.mark.parametrize("name", FOLDED)
def test_error_inside_the_stream_is_the_plain_calls_error(models, name):
    model = models(failures=dict.fromkeys(range(2), Failure(3, transient=False)))
    errors = []
    for always_stream in (False, True):
        api = Api(name, model.url, {"max_retries": 2}, always_stream=always_stream)
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as caught:
            api.resource.create(**body_for(name))
        errors.append(caught.value)
    assert model.failures[0].message in str(errors[1].body)
    assert name == "openai_responses" or errors[0].body == errors[1].body
    assert len(model.generations) == 2


@pytest.mark.parametrize(("later", "most"), [(cut_after(3), 6), (IDLE_PROXY, 4)])
def test_sdks_retries_and_ours_do_not_multiply(first, later, most, monkeypatch):
    monkeypatch.setattr(openai.OpenAI, "_calculate_retry_timeout", lambda *given, **more: 0)
    api = Api("openai_chat", first.then(IDLE_PROXY, *[later] * 30).url, {"max_retries": 2})
    with pytest.raises(openai.InternalServerError):
        api.resource.create(**body_for("openai_chat"))
    assert 3 <= len(first.requests) <= most


def test_sdks_retry_is_rescued_too(first):
    first.then(status(503, {"retry-after-ms": "1"}), IDLE_PROXY)
    api = Api("openai_chat", first.url, {"max_retries": 1})
    assert api.resource.create(**body_for("openai_chat")).choices[0].message.content == TEXT
