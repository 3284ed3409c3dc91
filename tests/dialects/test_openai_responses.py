import pytest

import resumable
from resumable._replies import reader
from resumable.testing import Cut, Failure, Stall
from tests.dialects.assemblers import Message, assemble
from tests.dialects.support import CALLS, NO_WAIT, TEXT, body_for, every_place

NAME = "openai_responses"
BACKGROUND = body_for(NAME, background=True)
CREATED = {"type": "response.created", "sequence_number": 0, "response": {"id": "r1"}}


def delta(number, text):
    return {"type": "response.output_text.delta", "sequence_number": number, "delta": text}


def completed(text):
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    return {"type": "response.completed", "response": {"id": "r1", "output": output}}


def ask(server):
    return resumable.generate(f"{server.url}/v1/responses", json=BACKGROUND, retry=NO_WAIT)


def test_keepalive_does_not_move_the_cursor_and_repeats_are_dropped(scripted):
    keepalive = {"type": "keepalive", "sequence_number": 466}
    server = scripted(
        [CREATED, delta(1, "a"), keepalive], [delta(1, "a"), delta(2, "b"), completed("ab")]
    )
    assert list(ask(server)) == ["a", "b"]
    resume = server.requests[1]
    assert (resume.method, resume.body) == ("GET", None)
    assert resume.url == f"{server.url}/v1/responses/r1?stream=true&starting_after=1"


def test_resume_that_skips_text_is_caught_by_the_final_event(scripted):
    server = scripted([CREATED, delta(1, "a")], [delta(3, "c"), completed("abc")])
    with pytest.raises(resumable.DivergedError):
        list(ask(server))


def test_cut_before_the_jobs_id_is_not_sent_again(scripted):
    server = scripted([])
    with pytest.raises(resumable.NotResumableError, match="background job"):
        list(ask(server))
    assert len(server.requests) == 1


def test_sequence_numbers_alone_do_not_make_a_resume(rig):
    rig = rig()
    rig.plan(Cut(events=11))
    assert "".join(rig.generate(NAME)) == TEXT
    assert {request.method for request in rig.model.requests} == {"POST"}


def test_expired_stream_is_polled_until_the_job_is_done(rig, monkeypatch):
    monkeypatch.setattr(reader, "POLL_SECONDS", 0)
    rig = rig(expired=True, busy_polls=2)
    rig.plan(Cut(events=9))
    reply = rig.generate(NAME, BACKGROUND)
    assert ("".join(reply), reply.spliced) == (TEXT, False)
    assert ["stream=" in request.url for request in rig.model.requests[1:]] == [True] + [False] * 3


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_only_cancel_stops_the_job(rig, how):
    rig = rig()
    rig.plan(Stall(events=7))
    reply = rig.generate(NAME, BACKGROUND)
    next(reply)
    getattr(reply, how)()
    assert rig.model.generations[0].cancelled == (how == "cancel")


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize("transient", [False, True])
def test_failed_job_is_raised_and_not_started_again(rig, transient, expired):
    failure = Failure(2, transient)
    rig = rig(failures={0: failure}, expired=expired)
    rig.plan(Cut(events=6))
    with pytest.raises(resumable.StreamError, match=failure.message) as caught:
        list(rig.generate(NAME, BACKGROUND))
    assert caught.value.partial == ("Zoë" if expired else "Zoë pours")
    assert len(rig.model.generations) == 1


def test_token_limit_is_an_end(rig):
    reply = rig().generate(NAME, body_for(NAME, max_output_tokens=2))
    assert (reply.read(), reply.finish_reason) == ("Zoë pours", "max_output_tokens")


def test_joined_response_names_the_generation_that_finished_it(rig):
    rig = rig()
    rig.plan(Cut(events=11))
    response = list(rig.generate(NAME).events())[-1].json()["response"]
    ids = [f"resp_{generation.id}" for generation in rig.model.generations]
    first, ending, _fresh_answer = ids
    assert (response["id"], response["last_generation_id"]) == (first, ending)


@pytest.mark.parametrize("calls", [[], CALLS])
def test_own_prefill_joins_without_an_overlap(rig, calls):
    def build(body, text):
        turns = [("user", body["input"]), ("assistant", text)]
        return body | {"input": [{"role": role, "content": said} for role, said in turns]}

    rig = rig("One two three.", tool_calls=calls, diverge=False)
    for place in every_place(rig):
        rig.plan(Cut(events=place))
        reply = rig.generate(NAME, strategy=resumable.Continuation(build=build))
        assert assemble(NAME, reply.events()) == Message("One two three.", "", calls)
