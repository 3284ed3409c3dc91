"""Servers that send the least that they can get away with."""

import json
import re

import pytest

from resumable import ContentTypeError, LastEventId, ProviderError
from tests.replies.support import (
    DONE,
    OTHER,
    START,
    WHOLE,
    ask,
    chunks,
    encode,
    numbered,
    stream,
    until_error,
    ways,
)


def bare(text, ids, **fields):
    """Chunks with no role, a word each, under these ids."""
    deltas = [{"delta": {"content": word}} for word in re.findall(r"\s*\S+", text)]
    choices = [*deltas, {"delta": {}, "finish_reason": "stop"}]
    events = [*({"choices": [choice], **fields} for choice in choices), DONE]
    return list(zip(map(ids, range(len(events))), events, strict=True))


def opaque(run):
    return lambda n: f"{n * 7919}-{run}"


@pytest.mark.parametrize("fields", [{}, {"id": "always the same"}], ids=["no name", "one name"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (opaque("a"), opaque("b")),
        (str, lambda n: n + 8),
        (str, lambda n: n + 50),
        (lambda n: "run-a", lambda n: "run-b"),
    ],
    ids=["opaque", "one counter", "one counter that jumps", "an id a generation"],
)
def test_new_generation_with_no_sign_is_not_appended(script, fields, first, second):
    again = stream(bare(WHOLE, second, **fields))
    server = script(stream(bare(WHOLE, first, **fields)[:8]), again, again)
    reply = ask(server, {"temperature": 0})
    assert ("".join(reply), ways(reply)[-1]) == (WHOLE, "Restart")


def test_other_text_that_nothing_ties_to_the_first_is_not_appended(script):
    again = stream(bare(OTHER, opaque("b")))
    assert ask(script(stream(bare(WHOLE, opaque("a"))[:8]), again, again)).read() == OTHER


@pytest.mark.parametrize("text", [WHOLE, "la" + " la" * 30, " no" * 30])
@pytest.mark.parametrize("ids", [str, "job:{}".format, lambda n: 2 * n])
@pytest.mark.parametrize("cut", [1, 8, 11])
def test_ids_that_count_on_resume_for_free(script, text, ids, cut):
    events = bare(text, ids)
    reply = ask(script(stream(events[:cut]), stream(events[cut:])), max_generations=0)
    assert "".join(reply) == text


def test_refrain_after_the_cut_resumes_for_free_if_the_generation_had_an_opening(script):
    events = numbered(chunks(f"{START}\n{START}", finish="stop"))
    events[9][1]["choices"][0]["delta"]["content"] = "The"
    reply = ask(script(stream(events[:9]), stream(events[9:])), max_generations=0)
    assert "".join(reply) == START * 2


def test_last_piece_that_looks_like_the_start_is_not_held_for_ever(script):
    texts = ["```python\nprint(12345)\n", "```"]
    events = numbered([{"choices": [{"text": text}]} for text in texts])
    events[1][1]["choices"][0]["finish_reason"] = "stop"
    last = stream(events[1:], ending="end")
    assert "".join(ask(script(stream(events[:1]), last, last), max_generations=0)) == "".join(texts)


@pytest.mark.parametrize("honoured", [False, True])
def test_empty_chunk_does_not_vouch_for_what_follows_it(script, honoured):
    def generation(name):
        events = [{"id": "", "choices": []}, *chunks(WHOLE, finish="stop", name=name)]
        return [(opaque(name)(n), event) for n, event in enumerate(events)]

    first = generation("a")
    rest = [("x", first[0][1]), *first[9:]] if honoured else generation("b")
    reply = ask(script(stream(first[:9]), stream(rest), stream(generation("c"))), {"seed": 1})
    assert ("".join(reply), ways(reply)[1:]) == (WHOLE, [] if honoured else ["Restart"])


def test_opaque_ids_resume_under_the_generations_name(script):
    events = bare(WHOLE, opaque("a"), id="one")
    assert "".join(ask(script(stream(events[:8]), stream(events[8:])), max_generations=0)) == WHOLE


def test_opaque_ids_resume_on_the_callers_word(script):
    events = bare(WHOLE, opaque("a"))
    reply = ask(script(stream(events[:8]), stream(events[8:])), strategy=LastEventId())
    assert "".join(reply) == WHOLE


def test_whole_message_in_place_of_deltas_is_the_answer(script):
    whole = {"choices": [{"message": {"content": WHOLE}, "finish_reason": "stop"}]}
    assert ask(script(stream([whole, DONE]))).read() == WHOLE
    assert ask(script(stream([*bare(WHOLE, str)[:-2], whole, DONE]))).read() == WHOLE


@pytest.mark.parametrize("end", ["\n", ""])
def test_end_marker_without_its_blank_line_ends_the_reply(script, end):
    def answer(exchange):
        exchange.start()
        text, usage = {"choices": [{"delta": {"content": START}}]}, {"usage": {"total_tokens": 9}}
        exchange.send(encode(text) + encode(usage) + f"data: [DONE]{end}")

    assert ask(script(answer), max_generations=0).read() == START


def test_terminal_event_with_no_response_ends_the_reply(script):
    events = [{"type": "response.output_text.delta", "delta": "Hi"}, {"type": "response.completed"}]
    assert ask(script(stream(events)), path="/v1/responses", max_generations=0).read() == "Hi"


@pytest.mark.parametrize(
    "events", [[{"type": "message_start", "message": {}}], [{"candidates": []}]]
)
def test_stream_with_no_chat_in_it_is_not_generated_again(script, events):
    server = script(stream(events))
    assert "dialect=" in str(until_error(ask(server), ProviderError)[1])
    assert len(server.requests) == 1


def test_json_under_a_streams_type_is_named(script):
    server = script(lambda x: x.respond(200, '{"choices": []}', content_type="text/event-stream"))
    assert "may ignore `stream`" in str(until_error(ask(server), ContentTypeError)[1])


def test_character_split_between_two_pieces_is_joined(script):
    halves = ["A \ud83c", "\udf32", " and \ud83c", "\udf32."]
    pieces = [json.dumps({"choices": [{"delta": {"content": half}}]}) for half in halves]
    answer = stream([*pieces, *chunks(finish="stop")[1:]])
    reply = ask(script(answer))
    assert (list(reply), reply.text) == (["A ", "🌲", " and ", "🌲."], "A 🌲 and 🌲.")
    assert list(ask(script(answer)).snapshots())[-1] == "A 🌲 and 🌲."
