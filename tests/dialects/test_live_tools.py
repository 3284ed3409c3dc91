"""`live_tools=True`: arguments go as they arrive, and a cut inside them needs an exact restart."""

import json

import pytest

import resumable
from resumable.testing import Cut, End, Stall
from tests.dialects.assemblers import Message, assemble
from tests.dialects.support import BLOCK_PATHS, body_for, every_place
from tests.integrations.support import Api

STREAMING = ["openai_chat", "openai_responses", "anthropic", *BLOCK_PATHS]
CALLS = [("write", {"text": "Dear Zoë"}), ("send", {"to": 7})]


def generate(rig, dialect, **options):
    return rig.generate(dialect, body_for(dialect, "tools"), live_tools=True, **options)


@pytest.mark.parametrize("dialect", STREAMING)
def test_arguments_arrive_before_the_call_has_finished(rig, dialect):
    rig = rig("", tool_calls=[("write", {"text": "x" * 99})])
    rig.plan(Stall(events=9))
    with generate(rig, dialect, total_timeout=10) as reply:
        assert any("xxxxxx" in event.data for event in reply.events())
        assert reply.tool_calls == []


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        *((dialect, "On it.") for dialect in [*STREAMING, "gemini", "ollama"]),
        ("openai_responses", ""),
    ],
)
def test_calls_are_whole_wherever_they_are_cut(rig, dialect, text):
    rig = rig(text, proxied=False, diverge=False, rechunk=True, reasoning="Hm.", tool_calls=CALLS)
    for place in range(9) if dialect not in STREAMING else every_place(rig):
        rig.plan((Cut, End)[place % 2](events=place), *[Cut(events=place + 4)] * (place % 3 == 0))
        reply = generate(rig, dialect, strategy=resumable.Restart())
        assert assemble(dialect, reply.events()) == Message(text, "Hm.", CALLS)
        assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == CALLS


@pytest.mark.parametrize("dialect", STREAMING)
def test_cut_before_the_arguments_is_continued_as_usual(rig, dialect):
    rig = rig("On it.", proxied=False, diverge=False, tool_calls=CALLS)
    for place in range(3, 11):
        rig.plan(Cut(events=place))
        got = assemble(dialect, generate(rig, dialect).events())
        assert got == Message(rig.model.text, "", CALLS)


@pytest.mark.parametrize(
    "change",
    [
        {"tool_calls": [("write", {"other": "x" * 99})]},
        {"tool_calls": [("erase", {"text": "x" * 99})]},
        {"tool_calls": []},
        {"text": "Yes. And more."},
    ],
)
@pytest.mark.parametrize("dialect", STREAMING)
def test_restart_that_differs_raises(rig, dialect, change):
    rig = rig("Yes.", proxied=False, diverge=False, tool_calls=[("write", {"text": "x" * 99})])
    rig.plan(Cut(events=14))
    reply = generate(rig, dialect, on_recovery=lambda _: vars(rig.model).update(change))
    with pytest.raises(resumable.DivergedError):
        list(reply.events())
    assert (reply.text, reply.tool_calls, len(rig.model.generations)) == ("Yes.", [], 2)


def test_view_that_shows_no_calls_still_recovers_from_a_changed_call(rig):
    rig = rig(proxied=False, diverge=True, tool_calls=[("write", {"text": "x" * 99})])
    rig.plan(Cut(events=16))
    reply = generate(
        rig, "openai_chat", on_recovery=lambda _: vars(rig.model).update(tool_calls=CALLS)
    )
    assert "".join(reply) == rig.model.text
    assert [call.name for call in reply.tool_calls] == ["write", "send"]


def test_sdk_answers_a_call_under_the_id_that_the_server_has_stored(rig):
    rig = rig("", proxied=False, diverge=False, tool_calls=CALLS[:1])
    rig.plan(Cut(events=5))
    api = Api("openai_responses", rig.model.url, live_tools=True)
    *_, last = api.create("tools")
    [call] = last.response.output
    cut, finished = (g.choices[0].tool_calls[0].id for g in rig.model.generations)
    assert cut in call.call_id and json.loads(call.arguments) == CALLS[0][1]
    answer = {"type": "function_call_output", "call_id": call.call_id, "output": "Done."}
    list(
        api.resource.create(
            model="m", input=[answer], previous_response_id=last.response.id, stream=True
        )
    )
    assert finished in rig.model.requests[-1].json()["input"][0]["call_id"]
