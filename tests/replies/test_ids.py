"""Event ids that a model endpoint may ignore, and the id that names a generation to a relay."""

import threading

import pytest

from resumable import GapError, LastEventId, NotResumableError, RetriesExhaustedError
from tests.replies.support import (
    HOSTED,
    OPENING,
    OTHER,
    OVERLOADED,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    chunks,
    encode,
    finishes,
    hangs_up,
    numbered,
    refuses,
    says,
    stream,
    stream_id,
    until_error,
    ways,
)

EVENTS = numbered(chunks(WHOLE, finish="stop"))
CUT = stream(EVENTS[:9])


def second(text, first=1):
    return numbered(chunks(text, finish="stop", name="two"), first)


@pytest.mark.parametrize(
    "events",
    [second(WHOLE), second(WHOLE, 10), second(WHOLE, 50), chunks(WHOLE, finish="stop", name="two")],
    ids=["renumbered", "counting on", "jumping", "without ids"],
)
def test_ignored_id_is_read_as_a_restart(script, events):
    reply = ask(script(CUT, stream(events)))
    assert ("".join(reply), ways(reply)) == (WHOLE, ["LastEventId 9", "Restart"])
    assert [recovery.position for recovery in reply.recoveries] == [len(START)] * 2


def test_ignored_id_replaces_a_reply_that_was_held(script):
    reply = ask(script(CUT, stream(second(OTHER))))
    assert (reply.read(), ways(reply)) == (OTHER, ["LastEventId 9", "Replace"])


def test_id_is_not_tried_again_once_it_was_ignored(script):
    server = script(CUT, stream(second(OTHER)), stream(numbered(chunks(TAIL))), finishes(WHOLE))
    assert "".join(ask(server)) == WHOLE
    assert ["Last-Event-ID" in request.headers for request in server.requests] == [0, 1, 0, 0]


def test_middle_of_another_generation_is_not_joined(script):
    reply = ask(script(CUT, stream(second(OTHER)[9:]), finishes(TAIL + REST)))
    assert ("".join(reply), ways(reply)) == (WHOLE, ["LastEventId 9", "Continuation prompt"])


def test_generation_that_was_hung_up_on_is_counted(script):
    reply = ask(script(CUT, stream(second(OTHER)[9:])), max_generations=1)
    assert until_error(reply, RetriesExhaustedError)[0] == START


def test_refusal_after_an_ignored_id_is_not_counted(script):
    server = script(CUT, stream(second(OTHER)[9:]), refuses(503), finishes(TAIL + REST))
    assert "".join(ask(server, max_generations=2)) == WHOLE


def test_chunk_that_only_looks_like_an_opening_does_not_lose_the_start(script):
    rest = numbered(chunks(REST, finish="stop"), 10)
    assert rest[0][1]["choices"][0]["delta"] == OPENING
    assert ask(script(CUT, stream(rest), finishes(WHOLE))).read() == WHOLE


def test_replay_of_the_same_generation_is_dropped_and_not_counted(script):
    reply = ask(script(CUT, stream(EVENTS)), max_generations=0)
    assert ("".join(reply), ways(reply)) == (WHOLE, ["LastEventId 9"])


def test_replay_of_events_that_came_before_the_first_id_is_dropped(script):
    texts = [{"id": "one", "choices": [{"text": text}]} for text in ("A", "B", "C")]
    last = {"id": "one", "choices": [{"text": "D", "finish_reason": "stop"}]}
    events = [texts[0], (1, texts[1]), (2, texts[2]), (3, last)]
    taken = threading.Event()

    def in_two_reads(exchange):
        exchange.start()
        exchange.send(encode(events[0]))
        taken.wait(5)
        exchange.send("".join(map(encode, events[1:3])))
        exchange.cut()

    reply = ask(script(in_two_reads, stream(events)), {"prompt": ""}, path="/v1/completions")
    assert next(reply) == "A"
    taken.set()
    assert "".join(reply) == "BCD"


def test_jump_within_the_same_generation_is_a_gap(script):
    assert until_error(ask(script(CUT, stream(EVENTS[11:]))), GapError)[0] == START


def test_explicit_last_event_id_does_not_read_a_second_run_of_side_effects(script):
    reply = ask(script(CUT, stream(second(WHOLE))), HOSTED, strategy=LastEventId())
    assert until_error(reply, NotResumableError)[0] == START


@pytest.mark.parametrize("first", [hangs_up, refuses(502), refuses(503)])
def test_stream_id_is_kept_until_a_response_arrives(script, first):
    server = script(first, finishes(WHOLE))
    assert "".join(ask(server)) == WHOLE
    assert len(set(map(stream_id, server.requests))) == 1


def test_each_new_generation_has_a_stream_id_of_its_own(script):
    failed = stream([*numbered(chunks(START)), OVERLOADED], confirm=True)
    server = script(says(), failed, hangs_up, finishes(TAIL + REST))
    assert "".join(ask(server, stream_id="mine")) == WHOLE
    one, two, three, four = map(stream_id, server.requests)
    assert (one, len({one, two, three}), four) == ("mine", 3, three)
    assert not any("Resumable-Resume" in request.headers for request in server.requests)
