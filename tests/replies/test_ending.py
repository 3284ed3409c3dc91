"""A reply ends as its dialect says, never because the connection closed."""

import pytest
import tenacity

from resumable import DivergedError, LimitError, ProviderError
from resumable._replies import holdback
from tests.replies.support import (
    DONE,
    OTHER,
    OVERLOADED,
    START,
    TOOLS,
    WHOLE,
    ask,
    call,
    chunks,
    encode,
    finishes,
    refuses,
    says,
    stream,
    until_error,
    ways,
)


def test_tidy_end_before_the_finish_reason_is_a_cut(script):
    reply = ask(script(stream(chunks(START), ending="end"), finishes(WHOLE)), {"seed": 1})
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Restart"])


@pytest.mark.parametrize("ending", ["cut", "end"])
@pytest.mark.parametrize("retry", [None, tenacity.Retrying(retry=tenacity.retry_never)])
def test_cut_after_the_finish_reason_loses_only_metadata(script, ending, retry):
    reply = ask(script(stream(chunks(WHOLE, finish="length")[:-1], ending=ending)), retry=retry)
    assert ("".join(reply), reply.finish_reason, reply.usage) == (WHOLE, "length", None)
    assert (reply.finished, reply.recoveries) == (True, [])


def test_error_followed_by_the_end_marker_is_an_error(script):
    failure = {"error": {"type": "invalid_request_error", "message": "Flagged."}}
    reply = ask(script(stream([*chunks(START), failure, DONE])))
    text, error = until_error(reply, ProviderError)
    assert (text, error.partial, error.error) == (START, START, failure["error"])
    assert not reply.finished


def test_transient_error_needs_a_new_generation_even_with_ids(script):
    server = script(stream(list(enumerate([*chunks(START), OVERLOADED, DONE]))), finishes(WHOLE))
    reply = ask(server, {"seed": 1})
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Restart"])
    assert "Last-Event-ID" not in server.requests[1].headers


def test_204_proves_nothing(script):
    reply = ask(script(refuses(204), finishes(OTHER)))
    assert ("".join(reply), ways(reply)) == (OTHER, ["Replace"])


def test_bare_close_does_not_confirm_a_finish_reason_that_every_chunk_has(script):
    def gemini(text, framing):
        def answer(exchange):
            candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "STOP"}
            exchange.start(framing=framing)
            exchange.send(encode({"candidates": [candidate]}))

        return answer

    server = script(gemini(START, "close"), gemini(WHOLE, "chunked"))
    reply = ask(server, {"contents": []}, path="/models/m:streamGenerateContent")
    assert reply.read() == WHOLE


def test_restart_that_finishes_before_the_cut_has_diverged(always):
    reply = ask(always(says(START), finishes("The night ferry")), {"tools": TOOLS})
    text, error = until_error(reply, DivergedError)
    assert (text, reply.finish_reason, error.checkpoint["finished"]) == (START, None, False)


def test_restart_that_calls_a_tool_before_the_cut_has_diverged(always):
    reply = ask(always(says(START), says("The night", after=[call("{}")])), {"tools": TOOLS})
    assert (until_error(reply, DivergedError)[0], reply.tool_calls) == (START, [])


def test_event_of_another_format_names_the_dialect(script):
    text, error = until_error(ask(script(stream([*chunks(START), "<html>"]))), ProviderError)
    assert (text, "openai_chat" in str(error)) == (START, True)


def test_too_much_to_hold_is_an_error_whose_checkpoint_is_not_finished(script, monkeypatch):
    last = {"choices": [{"delta": {"content": "x" * 9000}, "finish_reason": "stop"}]}
    monkeypatch.setattr(holdback, "MAX_TEXT_CHARS", 9000)
    with pytest.raises(LimitError) as caught:
        ask(script(stream([*chunks(START), last]))).read()
    assert caught.value.partial.startswith(START)
    assert not caught.value.checkpoint["finished"]
