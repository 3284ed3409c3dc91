"""What is particular to Cohere's format, and to Gemini's Interactions."""

import pytest

import resumable
from resumable.testing import Failure, Stall
from tests.dialects.support import ALL_PATHS, NO_WAIT, TEXT, body_for

GEMINI = "gemini_interactions"
CREATED = {"event_type": "interaction.created", "interaction": {"id": "i1"}}
START = {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}}
COMPLETED = {"event_type": "interaction.completed", "interaction": {"status": "completed"}}


def generate(server, dialect, **extra):
    body = body_for(dialect, **extra)
    return resumable.generate(server.url + ALL_PATHS[dialect], json=body, retry=NO_WAIT)


def say(text, **fields):
    return {
        "event_type": "step.delta",
        "index": 0,
        "delta": {"type": "text", "text": text},
    } | fields


def cohere(kind, index=0, **message):
    return {"type": kind, "index": index, "delta": {"message": message}}


@pytest.mark.parametrize("dialect", ["cohere", GEMINI])
def test_failure_inside_the_stream_is_a_cut(rig, dialect):
    assert "".join(rig(failures={0: Failure(4)}).generate(dialect)) == TEXT


def test_citation_after_a_seam_points_into_the_joined_text(scripted):
    opening = [{"type": "message-start"}, cohere("content-start", content={"type": "text"})]
    first = "Long ago, and far away from here, the language that we now call Ruby was made by"
    tail = "that we now call Ruby was made by"

    def piece(text):
        return cohere("content-delta", content={"text": text})

    def cite(text, word):
        at = text.index(word)
        return cohere("citation-start", citations={"start": at, "end": at + len(word)})

    end = {"type": "message-end", "delta": {"finish_reason": "COMPLETE"}}
    server = scripted(
        [*opening, cite(first, "Ruby"), piece(first)],
        [*opening, piece(second := f"{tail} Matz."), cite(second, "Matz"), end],
    )
    reply = generate(server, "cohere")
    notes = [e.json() for e in reply.events() if "citation-start" in e.data]
    spans = [(note["index"], note["delta"]["message"]["citations"]) for note in notes]
    assert [(n, reply.text[s["start"] : s["end"]]) for n, s in spans] == [(0, "Ruby"), (1, "Matz")]


@pytest.mark.parametrize(
    "again",
    [
        [say(" two"), say(" two"), say(" three")],
        [say(" two t"), say("wo th"), say("ree")],
        [CREATED, START, say("One two two three")],
    ],
    ids=["as before", "split elsewhere", "cursor ignored"],
)
def test_events_after_the_last_id_are_not_repeated(scripted, again):
    first = [CREATED, START, say("One", event_id="e1"), say(" two"), say(" two")]
    server = scripted(first, again[:1], [*again, COMPLETED])
    events = [event.json() for event in generate(server, GEMINI, background=True).events()]
    assert events[:2] == [CREATED, START] and events[-1] == COMPLETED
    assert "".join(event["delta"]["text"] for event in events[2:-1]) == "One two two three"
    assert server.requests[2].url.endswith("/interactions/i1?stream=true&last_event_id=e1")


def test_resume_that_contradicts_what_was_delivered_raises(scripted):
    server = scripted([CREATED, START, say("One", event_id="e1"), say(" two")], [say(" four")])
    with pytest.raises(resumable.DivergedError) as caught:
        list(generate(server, GEMINI, background=True))
    assert caught.value.partial == "One two"


def test_stream_that_times_out_is_resumed_while_its_run_goes_on(scripted):
    timeout = {"event_type": "error", "error": {"code": "gateway_timeout"}}
    server = scripted([CREATED, START, say("One", event_id="e1"), timeout], [say("!"), COMPLETED])
    assert "".join(generate(server, GEMINI, background=True)) == "One!"


def test_resumed_stream_that_stalls_gives_way_to_polling(rig):
    rig = rig()
    rig.plan(Stall(events=5), Stall(events=0))
    reply = rig.generate(GEMINI, body_for(GEMINI, background=True), timeout=0.2)
    assert "".join(reply) == TEXT
    assert reply.recoveries[-1].detail == "polling"


@pytest.mark.parametrize("status", ["cancelled", "failed"])
def test_completed_event_of_a_run_that_did_not_finish_is_no_end(scripted, status):
    ended = COMPLETED | {"interaction": {"status": status}}
    with pytest.raises(resumable.StreamError) as caught:
        list(generate(scripted([CREATED, START, say("One"), ended]), GEMINI, background=True))
    assert caught.value.partial == "One"


def test_cancel_stops_the_run(rig):
    rig = rig(delay=0.01)
    reply = rig.generate(GEMINI, body_for(GEMINI, background=True))
    next(iter(reply))
    reply.cancel()
    assert rig.model.generations[0].cancelled


@pytest.mark.parametrize("thought", ["", "Hm."])
def test_cohere_delta_with_thinking_and_text_loses_neither(scripted, thought):
    def delta(**content):
        return {"type": "content-delta", "index": 0, "delta": {"message": {"content": content}}}

    deltas = [delta(thinking="A."), delta(thinking=thought, text="One"), delta(text=" two")]
    deltas += [delta(thinking=thought, text=" three"), delta(text=".")]
    end = {"type": "message-end", "delta": {"finish_reason": "COMPLETE"}}
    server = scripted([{"type": "message-start", "id": "1"}, *deltas, end], tidy=True)
    reply = resumable.generate(f"{server.url}/v2/chat", json={"model": "m", "messages": []})
    assert (reply.read(), reply.reasoning) == ("One two three.", f"A.{thought * 2}")
