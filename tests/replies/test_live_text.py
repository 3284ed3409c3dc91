"""A live reply has one event a read, and its plain text takes a short path through the reader."""

import json

import pytest

import resumable
from resumable._replies.reader import ReplyReader
from resumable.strategies.base import Regeneration
from resumable.strategies.seams import exact
from tests.core.support import InLines
from tests.dialects.support import ALL_PATHS, NO_WAIT, body_for
from tests.odd.formats import FORMATS, Converse, Gemini, encode
from tests.replies.support import (
    LLAMA,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    chunks,
    finishes,
    numbered,
    says,
    stream,
    ways,
)

COUNTED = numbered(chunks(WHOLE, finish="stop"))
HALVES = [{"content": text} for text in (" a\ud83c", " b", " c\ud83c", "\udf32", " d")]
THOUGHTS = [{"reasoning_content": text} for text in "abcd"]
SCRIPTS = {
    "restart": (WHOLE, says(START), finishes(WHOLE)),
    "prompt": (WHOLE, says(START), says(TAIL), finishes(TAIL + REST)),
    "prefill": (WHOLE, says(START, LLAMA), finishes(REST)),
    "echoed prefill": (WHOLE, says(START, LLAMA), finishes(WHOLE)),
    "reasoning": (WHOLE, says(START, before=THOUGHTS), finishes(WHOLE, before=THOUGHTS)),
    "replay": (WHOLE, stream(COUNTED[:9], confirm=True), stream(COUNTED[6:], confirm=True)),
    "second opening": (WHOLE, stream(chunks(START) + chunks(WHOLE, finish="stop"))),
    "halves": (
        START + " a\ufffd b c🌲 d",
        stream([json.dumps(event) for event in chunks(START, after=HALVES, finish="stop")[:-1]]),
    ),
}


def watch(reply, view):
    """What the caller and the loop can see, after each item and at the end."""
    seen, reader = [], reply._reader
    try:
        for item in getattr(reply, view)():
            saved = reply.checkpoint()
            seen.append((item, reply.spliced, saved["position"], saved["tracks"]))
    except resumable.StreamError as error:
        seen.append((type(error), error.partial))
    inside = reader.alive, reader.fresh, reader.state.current.opening
    return [*seen, ways(reply), inside, reply.usage, reply.reasoning, reply.text]


@pytest.fixture
def both_paths(monkeypatch):
    """`both_paths(start, view)` checks that the paths agree, and gives the reply's text."""

    def compare(start, view):
        short = watch(start(), view)
        monkeypatch.setattr(ReplyReader, "_passes_text", lambda reader: False)
        assert short == watch(start(), view)
        return short[-1]

    return compare


@pytest.mark.parametrize("view", ["__iter__", "events", "snapshots"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_around_a_cut_or_an_oddity(always, both_paths, name, view):
    whole, *answers = SCRIPTS[name]
    text = both_paths(lambda: ask(always(*answers), transport=InLines()), view)
    assert text == whole or view == "snapshots"


def test_text_after_a_seam_that_is_found_with_nothing_new(always, both_paths):
    class Echoed(resumable.Continuation):
        def regenerate(self, draft):
            return Regeneration("Echoed", draft.request, exact, "prefill")

    def start():
        return ask(always(says(START), finishes(WHOLE)), strategy=Echoed(), transport=InLines())

    assert both_paths(start, "__iter__") == WHOLE


def in_dialect(serve, dialect, *responses):
    def answer(exchange):
        binary = "bedrock" in dialect
        exchange.start(content_type="application/vnd.amazon.eventstream" if binary else None)
        exchange.send(encode(dialect, responses[min(exchange.number, len(responses) - 1)]))
        exchange.cut()

    url = serve(answer).url + ALL_PATHS[dialect]
    return resumable.generate(url, json=body_for(dialect), retry=NO_WAIT, transport=InLines())


@pytest.mark.parametrize("form", FORMATS)
def test_in_each_dialect(serve, both_paths, form):
    responses = form().start(START), form("b").whole(WHOLE)
    assert both_paths(lambda: in_dialect(serve, form.dialect, *responses), "events") == WHOLE


@pytest.mark.parametrize(
    "odd",
    [
        {"usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 40}},
        {"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}]}}]},
        {"candidates": [{"content": {"parts": [{"text": "A", "functionCall": {"name": "f"}}]}}]},
        {"candidates": [{"content": {"parts": [{"text": " A"}, {"text": " B"}]}}]},
        {"candidates": [{"content": {"parts": [{"text": " A"}]}, "finishReason": "SAFETY"}]},
        {"promptFeedback": {"blockReason": "OTHER"}},
        {"responseId": "another"},
    ],
)
def test_geminis_chunk_that_has_more_than_text(serve, both_paths, odd):
    events = Gemini().start(WHOLE)
    events[5] |= odd
    responses = events, Gemini("b").whole(WHOLE)
    both_paths(lambda: in_dialect(serve, Gemini.dialect, *responses), "__iter__")


def test_text_after_a_second_generation_has_reached_its_limit(serve, both_paths):
    form = Converse()
    limited = [*form.start(WHOLE), *form.finish(form.limit), *form.say(" It is late again.")]
    both_paths(lambda: in_dialect(serve, form.dialect, form.start(START), limited), "__iter__")
