"""A second opening is a new generation, and a joined stream is one valid stream."""

import json

import pytest

from resumable import DivergedError, HTTPStatusError, ProviderError
from tests.odd import readers
from tests.odd.formats import (
    DONE,
    FORMATS,
    Anthropic,
    Chat,
    Completions,
    Gemini,
    Responses,
    block_delta,
)
from tests.odd.rows import Row, check, table
from tests.odd.stage import OWN_VIEWS, VIEWS, cut, refusal
from tests.replies.support import LATER

START = "The night ferry leaves the harbour at nine,"
WHOLE = START + " and its lamps shiver." + LATER
OTHER = "A boat sails each evening, and it is never late."
F = ("f", '{"a": 1}')
NAMED = [form for form in FORMATS if form.has_name]
OPENED = [form for form in FORMATS if form.has_opening]
REDRAWN = tuple(view for view in VIEWS if view != "read")


def twice(name, form, first, second, text, calls=(), **options):
    return Row(name, form.dialect, [first + second], text, list(calls), untouched=False, **options)


def renamed(form, events):
    key = "responseId" if form is Gemini else "id"
    return [e | {key: f"id{n}"} if e != DONE else e for n, e in enumerate(events)]


def bare(name, text):
    message = {"type": "message_start", "message": {"id": name, "content": []}}
    return [message, block_delta(0, type="text_delta", text=text)]


def again_and_again(form):
    one = form()
    return [
        *one.start("One"),
        *one.begin()[:1],
        *one.say(" two"),
        *one.finish(one.stop),
        *one.marker,
    ]


def role_between_calls():
    one = Chat()
    events = [*one.begin(), *one.call(*F), *one.begin(), *one.call(*F)]
    return [*events, *one.finish("tool_calls"), DONE]


END_TURN = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
SECOND_OPENINGS = [
    twice("no blocks", Anthropic, bare("a", "One"), [*bare("b", "One two"), END_TURN], "One two"),
    *(twice("a retry", f, f().start(START), f("b").whole(WHOLE), WHOLE) for f in NAMED),
    *(
        twice("a retry after a word", f, f().start("One"), f("b").whole("One two"), "One two")
        for f in NAMED
    ),
    *(
        twice("a retry with the same id", f, f().start(START), f().whole(WHOLE), WHOLE)
        for f in OPENED
    ),
    *(
        twice("a retry with no id", f, f("").start(START), f("").whole(WHOLE), WHOLE)
        for f in OPENED
    ),
    *(
        twice(
            "two retries",
            f,
            f().start("The night") + f("b").start(START),
            f("c").whole(WHOLE),
            WHOLE,
        )
        for f in OPENED
    ),
    *(
        twice(
            f"a retry after the reason, as {name}",
            f,
            f().whole(START)[:-1],
            f(name).whole(WHOLE),
            WHOLE,
        )
        for f in (Chat, Anthropic)
        for name in "ab"
    ),
    *(
        twice(
            "a retry in a call",
            f,
            f().start(START) + f().call(*F)[:-1],
            f("b").whole(START, [F]),
            START,
            [F],
        )
        for f in OPENED
    ),
    *(
        twice(
            "a retry in a lone call",
            f,
            f().begin() + f().call(*F)[:-1],
            f("b").whole("", [F]),
            "",
            [F],
        )
        for f in OPENED
        if f.has_name
    ),
    *(
        Row(
            "a retry in a lone call, with no new id",
            f.dialect,
            [f().begin() + f().call(*F)[:-1] + f().whole("", [F]), f("b").whole("", [F])],
            calls=[F],
        )
        for f in OPENED
    ),
    *(
        twice("other words", f, f().start(START), f("b").whole(OTHER), OTHER, views=("read",))
        for f in NAMED
    ),
    *(
        Row(
            "other words",
            f.dialect,
            [f().start(START) + f("b").whole(OTHER), f("c").whole(WHOLE)],
            WHOLE,
            views=REDRAWN,
        )
        for f in NAMED
    ),
    *(
        Row(
            "an opening before any content",
            f.dialect,
            [f().begin()[:1] + f(name).whole(WHOLE)],
            WHOLE,
        )
        for f in OPENED
        for name in "ab"
    ),
    *(
        Row(
            "a new id in each chunk",
            f.dialect,
            [renamed(f, f().whole("ha ha ha ha", calls))],
            "ha ha ha ha",
            calls,
        )
        for f, calls in [(Chat, [F]), (Completions, []), (Gemini, [F])]
    ),
    *(
        Row(name, Chat.dialect, [first + Chat().whole(*right), Chat("b").whole(*right)], *right)
        for name, first, right in [
            ("the same id after a word", Chat().start("One"), ("One two", [])),
            ("the same id after a call", Chat().begin() + Chat().call(*F), ("", [F])),
        ]
    ),
    *(
        twice(
            "other words after a word",
            f,
            f().start("The"),
            f("b").whole(OTHER),
            OTHER,
            views=("read",),
        )
        for f in NAMED
    ),
    *(
        twice(
            "a null in a retry after a word",
            f,
            f().say("One"),
            [*f("b").say("One"), None, *f("b").whole(" two")],
            "One two",
        )
        for f in (Completions, Gemini)
    ),
    Row(
        "a retry in one event",
        Gemini.dialect,
        [
            [*Gemini().say("The"), Gemini("b").chunk({"text": WHOLE}, finishReason="STOP")],
            Gemini("c").whole(WHOLE),
        ],
        WHOLE,
    ),
    *(
        Row(
            "ids from the clock",
            f.dialect,
            [f("c-1700000000").start("ha") + f("c-1700000001").whole("ha ha")[f.has_opening :]],
            "haha ha",
        )
        for f in (Chat, Completions)
    ),
    Row("the role between calls", Chat.dialect, [role_between_calls()], "", [F, F]),
    Row("the role again", Chat.dialect, [again_and_again(Chat)], "One two"),
    Row(
        "the role in each chunk",
        Chat.dialect,
        [[Chat().chunk({"role": "assistant", "content": " ha"})] * 4 + Chat().whole("")[1:]],
        " ha ha ha ha",
    ),
]


@table(SECOND_OPENINGS)
def test_second_opening(stage, row):
    check(stage, row)


@pytest.mark.parametrize("form", [Anthropic, Responses])
def test_two_generations_in_one_body_give_one_opening(stage, form):
    stage.play(form.dialect, form().start(START) + form("b").whole(WHOLE))
    reply = stage.generate()
    kinds = [event.event for event in reply.events()]
    assert kinds == [event["type"] for event in form().whole(WHOLE)]
    assert [generation.id for generation in reply.generations] == ["a", "b"]


FIRST = "The answer is forty-two, and that is all there"
SECOND = "answer is forty-two, and that is all there is to say about it." + LATER
JOINED = FIRST + " is to say about it." + LATER


def with_logprobs(events):
    """Each delta has its own entry, and the closing events have their generation's."""
    entries = []
    for event in events:
        if event == DONE:
            continue
        if text := readers.READERS["openai_chat"]([event]).text:
            event["choices"][0]["logprobs"] = {"content": [{"token": text, "logprob": -1}]}
        elif event.get("type") == "response.output_text.delta":
            event["logprobs"] = [{"token": event["delta"], "logprob": -1}]
            entries += event["logprobs"]
        elif event.get("type") == "response.output_text.done":
            event["logprobs"] = entries
        elif event.get("type") == "response.content_part.done":
            event["part"]["logprobs"] = entries  # The later events share this part.
    return events


def with_new_item_ids(events):
    for number, event in enumerate(events):
        if "item_id" in event:
            event["item_id"] += f"-{number}"
        for item in (
            [event["item"]] if "item" in event else event.get("response", {}).get("output", ())
        ):
            item["id"] += f"-{number}"
    return events


def joined_events(stage, view, form, change):
    stage.play(form.dialect, cut(change(form().start(FIRST))), change(form("b").whole(SECOND)))
    seen = stage.view(view)
    assert (seen.text, seen.error, len(stage.requests)) == (JOINED, None, 2)
    return [json.loads(data) for data in seen.datas if data != DONE]


def tokens(entries):
    return "".join(entry["token"] for entry in entries)


@pytest.mark.parametrize("view", VIEWS[2:])
def test_logprobs_of_a_joined_response_add_up_to_its_text(stage, view):
    events = joined_events(stage, view, Responses, with_logprobs)
    *deltas, text_done, part_done, item_done, completed = events[3:]
    holders = [text_done, part_done["part"], *item_done["item"]["content"]]
    holders += completed["response"]["output"][0]["content"]
    assert [tokens(holder["logprobs"]) for holder in holders] == [JOINED] * 4
    assert "".join(tokens(delta["logprobs"]) for delta in deltas) == JOINED


@pytest.mark.parametrize("view", VIEWS[2:])
def test_logprobs_of_joined_chunks_add_up_to_their_text(stage, view):
    choices = [chunk["choices"][0] for chunk in joined_events(stage, view, Chat, with_logprobs)]
    assert "".join(tokens(c["logprobs"]["content"]) for c in choices if "logprobs" in c) == JOINED


@pytest.mark.parametrize("view", VIEWS[2:])
def test_item_with_a_new_id_in_every_event_is_joined_as_one(stage, view):
    events = joined_events(stage, view, Responses, with_new_item_ids)
    [item] = events[-1]["response"]["output"]
    assert [part["text"] for part in item["content"]] == [JOINED]
    assert [event["type"] for event in events].count("response.output_item.added") == 1


def causes(error):
    return [error, *causes(error.__cause__)] if error else []


@pytest.mark.parametrize("view", OWN_VIEWS)
@pytest.mark.parametrize(("form", "status"), [(Chat, 400), (Chat, 401), (Anthropic, 400)])
def test_first_failure_is_among_the_causes_when_the_recovery_fails_too(stage, view, form, status):
    failure = {"error": {"type": "overloaded_error", "message": "first failure"}}
    stage.play(form.dialect, [*form().start(START), failure], refusal(status, "No."))
    error = stage.view(view).error
    assert isinstance(error, HTTPStatusError)
    assert any(type(c) is ProviderError and c.error == failure["error"] for c in causes(error))


def test_second_generation_that_never_matches_is_an_error(stage):
    stage.play(Chat.dialect, Chat().start(START) + Chat("b").whole(OTHER), Chat("c").whole(OTHER))
    seen = stage.view("iteration")
    assert (seen.text, type(seen.error)) == (START, DivergedError)
