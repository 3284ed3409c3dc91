"""Content counts wherever it stands, and what cannot be parsed is never bought again."""

import copy
from dataclasses import replace

import openai
import pytest

from resumable import Auto, ContentTypeError, ProviderError, Restart
from tests.dialects.support import PATHS, body_for
from tests.odd import readers
from tests.odd.formats import (
    DONE,
    FORMATS,
    TEXT_FORMATS,
    Anthropic,
    Chat,
    Gemini,
    Ollama,
    Responses,
    block,
    block_delta,
    data_of,
    encode,
)
from tests.odd.rows import Row, check, same_again, table
from tests.odd.stage import OWN_VIEWS, VIEWS, Sent

F = ("f", '{"a": 1}')
TOOL_USE = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}
FRAGMENT = {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"a": 1}'}}
STOP = {"type": "message_stop"}
COMPLETED = {"type": "response.completed", "response": {"output": []}}
ITEM = {"id": "i", "type": "function_call", "call_id": "a", "name": "f", "arguments": ""}
SSE = [form for form in TEXT_FORMATS if form is not Ollama]


def choice(index, reason=None, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": reason}]}


def opening(*content, reason):
    return {
        "type": "message_start",
        "message": {"id": "a", "content": content, "stop_reason": reason},
    }


def row(name, form, events, text="", calls=(), **options):
    return Row(name, form.dialect, [events], text, list(calls), **options)


def around(form, extra):
    """A whole reply with this event first, and again in its middle."""
    one = form()
    return [extra, *one.start("One"), extra, *one.say(" two"), *one.finish(one.stop), *one.marker]


def of_pieces(form, *pieces):
    one = form()
    said = [event for piece in pieces for event in one.say(piece)]
    one.text = one.text.encode("utf-16", "surrogatepass").decode("utf-16")
    return [*one.begin(), *said, *one.finish(one.stop), *one.marker]


def without(kinds, events):
    return [event for event in events if not event["type"].endswith(kinds)]


def summed_up(text, delta="", **message):
    """A closing chunk that has the whole message."""
    last = choice(0, "stop", role="assistant", content=delta)
    last["choices"][0]["message"] = {"content": text, **message}
    return [last, DONE]


def deltas(*pieces):
    return [choice(0, content=piece) for piece in pieces]


def at_index(index, events):
    events = copy.deepcopy(events)
    for event in events:
        event["candidates"][0]["index"] = index
    return events


PLACES = [
    row(
        "a call in the opening", Anthropic, [opening(TOOL_USE, reason="tool_use"), STOP], calls=[F]
    ),
    row(
        "text in the opening",
        Anthropic,
        [opening({"type": "text", "text": "Hi"}, reason="end_turn"), STOP],
        "Hi",
    ),
    Row(
        "a restart that is all in its opening",
        Anthropic.dialect,
        [
            Anthropic().start("One"),
            [opening({"type": "text", "text": "One two"}, TOOL_USE, reason="tool_use"), STOP],
        ],
        "One two",
        [F],
    ),
    row(
        "content in the blocks' openings",
        Anthropic,
        [
            opening(reason=None),
            block(0, type="text", text="Hi"),
            block(1, **TOOL_USE),
            *Anthropic().finish("tool_use"),
            STOP,
        ],
        "Hi",
        [F],
    ),
    row(
        "a call in deltas only",
        Responses,
        [
            {"type": "response.output_item.added", "item": ITEM},
            {"type": "response.function_call_arguments.delta", "item_id": "i", "delta": '{"a":1}'},
            COMPLETED,
        ],
        calls=[F],
    ),
    row("no deltas", Responses, without(".delta", Responses().whole("Hi", [F])), "Hi", [F]),
    row("only the last event", Responses, Responses().whole("Hi", [F])[-1:], "Hi", [F]),
    row(
        "only closed items",
        Responses,
        [*without((".delta", ".added"), Responses().whole("Hi", [F])[:-1]), COMPLETED],
        "Hi",
        [F],
    ),
    row("index 1", Chat, [choice(1, "stop", content="Hi"), DONE], "Hi"),
    row("index 1", Gemini, at_index(1, Gemini().whole("Hi", [F])), "Hi", [F]),
    row(
        "a counting index",
        Chat,
        [choice(0, content="One"), choice(1, "stop", content=" two"), DONE],
        "One two",
    ),
    row(
        "a call under index 1",
        Chat,
        [choice(0, content="Hi"), choice(1, tool_calls=[FRAGMENT]), choice(0, "tool_calls"), DONE],
        "Hi",
        [F],
    ),
    row(
        "a message in place of a delta",
        Chat,
        [
            {
                "choices": [
                    {
                        "message": {"content": "Hi", "tool_calls": [FRAGMENT]},
                        "finish_reason": "stop",
                    }
                ]
            },
            DONE,
        ],
        "Hi",
        [F],
    ),
    *(
        row(f"a closing message {name}", Chat, events, text, calls, views=VIEWS[:2])
        for name, events, text, *calls in [
            ("beside an empty delta", summed_up("Hi"), "Hi"),
            ("with no more", [*deltas(*"abcd"), *summed_up("abcd")], "abcd"),
            ("with more", [*deltas(*"abcd"), *summed_up("abcdef")], "abcdef"),
            ("with more than its delta", [*deltas(*"abcd"), *summed_up("abcdef", "e")], "abcdef"),
            ("with other text", [*deltas(*"abcd"), *summed_up("Summary")], "abcd"),
            ("after the reason", [choice(0, "stop", content="a"), *summed_up("ab")], "ab"),
            ("after half a character", [*deltas("a", "\ud83d"), *summed_up("a😀b")], "a😀b"),
            (
                "with a call",
                [*deltas("a"), *summed_up("abc", "b", tool_calls=[FRAGMENT])],
                "abc",
                F,
            ),
            ("with reasoning", [*deltas("a"), *summed_up("a", reasoning="Hm.")], "a"),
        ]
    ),
    row(
        "`text` in a delta, alone or beside `content`",
        Chat,
        [choice(0, text="One"), choice(0, "stop", content=" two", text=" two"), DONE],
        "One two",
        views=VIEWS[:2],
    ),
]

VALUES = [
    row("a number", Chat, [choice(0, "stop", content=6)], "6"),
    row("a zero", Chat, [choice(0, "stop", content=0)], "0"),
    row("a null first", Chat, [None, choice(0, "stop", content="Hi")], "Hi"),
    row("a null choice", Chat, [{"choices": [None]}, choice(0, "stop", content="Hi")], "Hi"),
    row("null choices", Chat, around(Chat, {"choices": None}), "One two"),
    row("a null delta", Chat, around(Chat, {"choices": [{"delta": None}]}), "One two"),
    row("a null candidate", Gemini, around(Gemini, {"candidates": [None]}), "One two"),
    row("a null delta", Anthropic, around(Anthropic, block_delta(0) | {"delta": None}), "One two"),
    row("a null delta", Responses, around(Responses, Responses().piece(None)), "One two"),
    row("a null message", Ollama, around(Ollama, {"message": None, "done": False}), "One two"),
    *(row("numbers", f, of_pieces(f, "It is ", 1, 0, 0, "."), "It is 100.") for f in FORMATS),
    *(row("a split character", f, of_pieces(f, "A \ud83d", "\ude00 b"), "A 😀 b") for f in FORMATS),
    *(
        row("a list", f, around(f, [{"type": "source"}, 1]), "One two", views=VIEWS[:2])
        for f in SSE
    ),
    *(row("nulls", f, around(f, None), "One two") for f in FORMATS),
    *(
        row("unknown events", f, around(f, {"type": "billing", "cost": 1}), "One two")
        for f in FORMATS
    ),
    *(
        row("a type that is no text", f, around(f, {"type": None, "x": 1}), "One two")
        for f in FORMATS
    ),
    *(
        row(f"the type {kind}", f, Sent(f().whole("Hi"), content_type=kind), "Hi")
        for f in FORMATS
        for kind in (None, "text/plain", "application/json", "application/x-ndjson")
    ),
]

PAGE = Sent([b"<!doctype html><title>Log in</title>"], content_type="text/html")
DOCUMENT = Sent(
    [b'{\n "choices": [{"message": {"content": "Hi"}}]\n}'], content_type="application/json"
)
UNREADABLE = [
    *(row("an unknown format", f, [{"token": "Hi"}], error=ProviderError) for f in FORMATS),
    *(
        row("the chat format", f, Chat().whole("Hi"), error=ProviderError)
        for f in (Anthropic, Responses, Gemini)
    ),
    row("the Messages format", Chat, Anthropic().whole("Hi"), error=ProviderError),
    row("the Responses format", Chat, Responses().whole("Hi"), error=ProviderError),
    row(
        "an object as text",
        Chat,
        [choice(0, content={"a": 1}), choice(0, "stop"), DONE],
        error=ProviderError,
    ),
    *(row("a page", f, PAGE, error=ContentTypeError) for f in FORMATS),
    *(row("a document", f, DOCUMENT, error=ContentTypeError) for f in SSE),
]


@table(PLACES + VALUES)
def test_content(stage, row):
    check(stage, row)


@table([replace(row, views=OWN_VIEWS) for row in UNREADABLE])
def test_what_cannot_be_parsed_is_an_error_after_one_request(stage, row):
    check(stage, row)


@table([replace(row, views=VIEWS[3:]) for row in UNREADABLE if row.error is ProviderError])
def test_what_cannot_be_parsed_is_handed_on_untouched(stage, row):
    for view in row.views:
        stage.play(row.dialect, *row.responses)
        seen = stage.view(view)
        assert (seen.datas, seen.error) == (list(map(data_of, row.responses[0])), None), view
        assert len(stage.requests) == 1


@pytest.mark.parametrize("form", SSE)
def test_event_in_a_list_is_not_skipped(stage, form):
    one = form()
    stage.play(form.dialect, [*one.start("One"), one.say(" two"), *one.finish(one.stop)])
    assert (type(stage.view("read").error), len(stage.requests)) == (ProviderError, 1)


def test_events_with_no_blank_lines_are_an_error_after_one_request(stage):
    stage.play(Chat.dialect, [encode(Chat.dialect, Chat().whole("Hi")).replace(b"\n\n", b"\n")])
    assert (type(stage.view("read").error), len(stage.requests)) == (ProviderError, 1)


@pytest.mark.parametrize(
    ("strategy", "second"),
    [
        (Restart(), summed_up("One two three")),
        (Restart(), [*deltas("O"), *summed_up("One two three")]),
        (Restart(), [*deltas("One", " two"), *summed_up("One two three")]),
        (Auto(prefill=True), [*deltas(" two"), *summed_up(" two three")]),
        (Auto(prefill=True), [*deltas(" two", " three"), *summed_up(" two three")]),
    ],
)
def test_after_a_seam_the_deltas_and_the_message_each_hold_the_whole_text(stage, strategy, second):
    stage.play(Chat.dialect, Chat().start("One"), second)
    reply = stage.generate({}, strategy=strategy)
    choices = [event.json()["choices"][0] for event in list(reply.events())[:-1]]
    text = "".join(one["delta"].get("content") or "" for one in choices)
    assert reply.text == text == choices[-1]["message"]["content"] == "One two three"


@pytest.mark.parametrize("response", [PAGE, DOCUMENT], ids=["a page", "a document"])
def test_body_that_is_no_stream_is_not_an_empty_reply_to_the_sdk(stage, response):
    stage.play(Chat.dialect, response)
    assert (stage.sdk(stage.drop_in), len(stage.requests)) == ([openai.APIConnectionError], 1)


@pytest.mark.parametrize("form", [Chat, Anthropic, Responses])
def test_sdk_gets_what_came_before_a_permanent_error(stage, form):
    failure = {"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}
    stage.play(form.dialect, [*form().begin(), failure])
    healed = stage.sdk(stage.drop_in)
    assert (healed, len(healed)) == (stage.sdk(stage.stock), len(form().begin()) + 1)


@pytest.mark.parametrize(
    ("form", "label"), [(Chat, "application/x-ndjson"), (Ollama, "text/event-stream")]
)
def test_drop_in_heals_a_stream_under_the_other_framings_label_and_keeps_its_own(
    stage, form, label
):
    first, again = Sent(form().start("One"), content_type=label), form().whole("One two")
    stage.play(form.dialect, first, again)
    body = body_for(form.dialect) | same_again(form.dialect) | {"stream": True}
    with stage.drop_in.stream("POST", stage.server.url + PATHS[form.dialect], json=body) as answer:
        written = answer.read()
    assert written.startswith(encode(form.dialect, first.events))
    assert readers.read(form.dialect, readers.payloads(written.decode())).text == "One two"
