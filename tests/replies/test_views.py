"""What a reply shows, and when."""

import copy
import logging
import pickle
import threading

import pytest

import resumable
from resumable import (
    Auto,
    DivergedError,
    HTTPStatusError,
    Restart,
    RetriesExhaustedError,
    StreamError,
    ToolCall,
    UsageError,
)
from tests.replies.support import (
    CHAT,
    DONE,
    HOSTED,
    LATER,
    LLAMA,
    MESSAGES,
    OTHER,
    OVERLOADED,
    REST,
    START,
    TAIL,
    TOOLS,
    WHOLE,
    ask,
    bodies,
    call,
    chunks,
    finishes,
    hangs_up,
    refuses,
    says,
    stream,
    until_error,
    ways,
)


def thinks(*words):
    return [{"reasoning_content": word} for word in words]


def deltas(events):
    chunks = [event.json() for event in events if event.data != DONE]
    return [choice["delta"] for chunk in chunks for choice in chunk["choices"]]


def test_stream_is_asked_for_without_changing_the_callers_body(script):
    server, body = script(says(START), finishes(TAIL + REST)), {"messages": MESSAGES}
    before = copy.deepcopy(body)
    assert "".join(resumable.generate(server.url + CHAT, json=body, strategy=Auto())) == WHOLE
    assert (body, [sent["stream"] for sent in bodies(server)]) == (before, [True, True])


def test_text_is_what_the_caller_has_taken(script):
    reply = ask(script(finishes(WHOLE)))
    assert (reply.text, next(reply), next(reply), reply.text) == ("", "The", " night", "The night")
    assert (reply.read(), reply.read(), reply.finished) == (WHOLE, WHOLE, True)


def test_read_replaces_a_cut_generation(script):
    reply = ask(script(says(START), finishes(OTHER)))
    assert (reply.read(), ways(reply), reply.spliced) == (OTHER, ["Replace"], False)


def test_read_keeps_what_was_already_taken(script):
    reply = ask(script(says(START), finishes(TAIL + REST)))
    assert (next(reply), reply.read(), reply.spliced) == ("The", WHOLE, True)


def test_read_under_an_explicit_strategy_does_what_that_says(script):
    with pytest.raises(DivergedError):
        ask(script(says(START), finishes(OTHER)), strategy=Restart()).read()


def test_read_of_a_closed_reply_is_an_error(script):
    reply = ask(script(stream(chunks(START), ending="stall")))
    next(reply)
    reply.close()
    with pytest.raises(StreamError, match="closed") as caught:
        reply.read()
    assert caught.value.partial.startswith("The")


def test_hold_releases_only_a_finished_generation(script):
    reply = ask(script(says(START), finishes(OTHER)), strategy=Auto(hold=True))
    assert ("".join(reply), ways(reply)) == (OTHER, ["Replace"])


def test_hold_applies_to_a_request_with_side_effects(script):
    text, error = until_error(
        ask(script(says(START)), HOSTED, strategy=Auto(hold=True)), StreamError
    )
    assert (text, error.partial) == ("", START)


def test_snapshots_start_afresh_after_a_cut(script):
    reply = ask(script(says(START), says(), finishes(OTHER)), {"tools": TOOLS})
    shown = list(reply.snapshots())
    assert START in shown
    assert all(text and (START.startswith(text) or OTHER.startswith(text)) for text in shown)
    assert (shown[-1], reply.text, reply.spliced) == (OTHER, OTHER, False)


def test_last_snapshot_is_empty_if_the_new_generation_only_calls_a_tool(script):
    reply = ask(script(says(START), finishes("", "tool_calls", after=[call("{}")])))
    assert (list(reply.snapshots())[-2:], reply.text) == ([START, ""], "")


@pytest.mark.parametrize(
    ("later", "kind"),
    [([refuses(401)], HTTPStatusError), ([says("A"), *[hangs_up] * 3], RetriesExhaustedError)],
)
def test_error_holds_the_text_of_a_generation_that_was_to_be_replaced(script, later, kind):
    reply = ask(script(says(START), *later))
    with pytest.raises(kind) as caught:
        reply.read()
    assert caught.value.partial == reply.text == START


def test_partial_includes_text_that_waited_behind_a_tool_call(script):
    reply = ask(script(says(START, after=[call("{}"), {"content": REST}]), refuses(401)))
    text, error = until_error(reply, HTTPStatusError)
    assert (text, reply.text, error.partial) == (START, START, WHOLE)


@pytest.mark.parametrize("arguments", ['{"se', '{"seat": 1}'])
def test_tool_call_of_a_cut_generation_is_never_seen(script, arguments):
    again = finishes(START, "tool_calls", after=[call('{"seat": 2}')])
    reply = ask(script(says(START, after=[call(arguments)]), again), {"tools": TOOLS})
    calls = [delta for delta in deltas(reply.events()) if "tool_calls" in delta]
    assert calls == [call('{"seat": 2}')]
    assert (reply.text, reply.tool_calls) == (START, [ToolCall("call_1", "book", '{"seat": 2}')])


def test_events_have_one_opening_one_id_and_one_ending(script):
    last = stream(
        chunks("harbour at nine, and its lamps shiver." + LATER, finish="stop", name="c")[:-1]
    )
    reply = ask(script(says(START), says(TAIL + " and its", name="b"), last))
    *events, end = reply.events()
    assert ({event.json()["id"] for event in events}, end.data) == ({"one"}, DONE)
    assert [bool(delta.get("role")) for delta in deltas(events)].count(True) == 1
    assert "".join(delta.get("content", "") for delta in deltas(events)) == WHOLE == reply.text


def test_events_need_the_reply_from_its_start(script):
    reply = ask(script(finishes(WHOLE)))
    next(reply)
    with pytest.raises(UsageError, match="from its start"):
        reply.events()


def test_whole_reasoning_stands_and_the_next_generations_is_dropped(script):
    first, second = says(START, LLAMA, before=thinks("A", " boat")), thinks("Go on")
    reply = ask(script(first, finishes(TAIL + REST, before=second)))
    assert ("".join(reply), reply.reasoning) == (WHOLE, "A boat")
    assert ways(reply) == ["Continuation prompt"]


def test_live_reasoning_is_released_at_once_and_verified_after_a_cut(script):
    server = script(says(before=thinks("A", " bo")), finishes(START, before=thinks("A boat")))
    reply = ask(server, live_reasoning=True)
    seen = [delta.get("reasoning_content") for delta in deltas(reply.events())]
    assert list(filter(None, seen)) == ["A", " bo", "at"]
    assert (reply.reasoning, reply.text, ways(reply)) == ("A boat", START, ["Restart"])


def test_live_reasoning_that_differs_is_an_error(script):
    server = script(says(before=thinks("A boat")), finishes(START, before=thinks("A ship")))
    reply = ask(server, live_reasoning=True)
    assert (until_error(reply, DivergedError)[0], reply.reasoning) == ("", "A boat")


def test_refusal_is_kept_apart_and_restarted(script):
    words = [{"refusal": "I can"}, {"refusal": "not."}]
    reply = ask(script(says(headers=LLAMA, after=words[:1]), finishes(after=words)))
    assert ("".join(reply), reply.refusal, ways(reply)) == ("", "I cannot.", ["Restart"])


def test_usage_adds_up_the_generations_with_an_estimate_for_one_that_reported_none(script):
    def usage(tokens):
        counts = {"completion_tokens": tokens, "total_tokens": tokens + 5}
        return counts | {"details": {"cached": 1}, "tier": "free"}

    failed = stream([*chunks(START, usage=usage(10)), OVERLOADED])
    reply = ask(script(failed, says(START), finishes(WHOLE, usage=usage(15))))
    assert reply.read() == WHOLE
    assert [generation.estimated for generation in reply.generations] == [False, True, False]
    counts = {"completion_tokens": 33, "total_tokens": 43}
    assert reply.usage == counts | {"details": {"cached": 2}, "tier": "free"}


@pytest.mark.parametrize(
    ("body", "headers", "second", "spliced", "level"),
    [
        ({"seed": 1}, None, WHOLE, False, logging.INFO),
        ({}, None, TAIL + REST, True, logging.WARNING),
        ({}, LLAMA, REST, True, logging.WARNING),
    ],
    ids=["restart", "prompt", "prefill"],
)
def test_recovery_is_listed_passed_on_and_logged(
    script, caplog, body, headers, second, spliced, level
):
    caplog.set_level(logging.INFO, "resumable")
    heard = []
    reply = ask(script(says(START, headers), finishes(second)), body, on_recovery=heard.append)
    assert ("".join(reply), reply.spliced) == (WHOLE, spliced)
    [recovery] = reply.recoveries
    assert (heard, recovery.position) == ([recovery], len(START))
    assert isinstance(recovery.cause, resumable.TransportError)
    assert [record.levelno for record in caplog.records] == [level]


def test_seam_that_failed_is_no_splice(always):
    reply = ask(always(says(START), finishes(OTHER)))
    assert (until_error(reply, DivergedError)[0], reply.spliced) == (START, False)


@pytest.mark.parametrize("last", [finishes(OTHER), refuses(401), stream([{"error": "Flagged."}])])
def test_error_pickles_with_its_partial_text_and_checkpoint(always, last):
    _, error = until_error(ask(always(says(START), last)), StreamError)
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), str(twin), twin.partial) == (type(error), str(error), START)
    assert twin.checkpoint == error.checkpoint is not None


def test_close_from_another_thread_starts_no_generation(script):
    server = script(stream(chunks("The"), ending="stall"))
    reply = ask(server)
    assert next(reply) == "The"
    threading.Timer(0.02, reply.close).start()
    assert (list(reply), reply.finished, len(server.requests)) == ([], False, 1)
