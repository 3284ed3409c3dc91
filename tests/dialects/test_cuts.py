"""Every dialect, cut after every event: one valid reply, or a typed error with what arrived."""

import json

import pytest

from resumable import Auto, Continuation, NotResumableError, Restart
from resumable.testing import Cut, End
from tests.dialects.assemblers import Message, assemble
from tests.dialects.support import (
    ALL_PATHS,
    BLOCK_PATHS,
    CALLS,
    SHAPES,
    TEXT,
    THOUGHT,
    body_for,
    every_place,
)

HAS_BLOCKS = ("anthropic", "openai_responses", *BLOCK_PATHS)
HAS_PREFILL = (
    "openai_chat",
    "openai_completions",
    "anthropic",
    "ollama",
    "bedrock_converse",
    "bedrock_invoke",
)
RECOVERIES = {
    "replace": ({"strategy": Auto(hold=True)}, {}),
    "restart": ({"strategy": Restart()}, {"rechunk": True}),
    "prefill": ({"strategy": Continuation(prefill=True)}, {}),
    "prompt": ({"strategy": Continuation()}, {}),
    "live": ({"strategy": Restart(), "live_reasoning": True}, {"rechunk": True}),
}


def applies(dialect, shape, recovery):
    if dialect == "openai_completions":
        return shape == "text" and recovery in ("replace", "restart", "prefill")
    if dialect == "bedrock_invoke":  # Its events are Anthropic's.
        return shape == "tools" and recovery != "live"
    return (
        (shape != "blocks" or (dialect in HAS_BLOCKS and recovery != "replace"))
        and (recovery != "prefill" or dialect in HAS_PREFILL)
        and (recovery != "live" or shape == "reasoning")
    )


CASES = [(d, s, r) for d in ALL_PATHS for s in SHAPES for r in RECOVERIES if applies(d, s, r)]


def expected(shape):
    return Message(TEXT, THOUGHT * (shape == "reasoning"), CALLS * (shape == "tools"))


def check_whole(reply, dialect, shape):
    want = expected(shape)
    assert assemble(dialect, reply.events()) == want
    calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    assert Message(reply.text, reply.reasoning, calls) == want


@pytest.mark.parametrize(("dialect", "shape", "recovery"), CASES)
def test_reply_is_whole_wherever_it_is_cut(rig, dialect, shape, recovery):
    options, behaviour = RECOVERIES[recovery]
    rig = rig(proxied=False, diverge=False, **SHAPES[shape], **behaviour)
    forms = set()
    for place in every_place(rig):
        # Neighbouring recoveries take turns, so that each place meets both endings.
        # Every third reply is cut twice.
        first, second = (Cut, End) if (place + list(RECOVERIES).index(recovery)) % 2 else (End, Cut)
        rig.plan(first(events=place), *[second(events=place // 2 + 3)] * (place % 3 == 0))
        reply = rig.generate(dialect, body_for(dialect, shape), **options)
        check_whole(reply, dialect, shape)
        assert len(rig.model.generations) == 1 + len(reply.recoveries)
        forms |= {generation.mode for generation in rig.model.generations}
    assert forms == {"fresh"} | ({recovery} & {"prefill", "prompt"})


@pytest.mark.parametrize("prefill", ["continue", "ignore"])
@pytest.mark.parametrize("dialect", [name for name in ALL_PATHS if name != "openai_completions"])
def test_sampled_reply_with_tools_is_whole_wherever_it_is_cut(rig, dialect, prefill):
    rig = rig(proxied=False, diverge=True, prefill=prefill, **SHAPES["tools"])
    for place in every_place(rig):
        rig.plan(Cut(events=place))
        reply = rig.generate(dialect, body_for(dialect, "tools"))
        got, last = assemble(dialect, reply.events()), rig.model.generations[-1]
        assert got == Message(last.text if last.mode == "fresh" else TEXT, "", CALLS)
        assert len(rig.model.generations) <= 2


@pytest.mark.parametrize(
    ("dialect", "extra"),
    [
        ("openai_chat", {"model": "groq/compound"}),
        ("openai_responses", {"tools": [{"type": "mcp", "server_label": "shop"}]}),
        ("openai_responses", {"conversation": "conv_1"}),
        ("anthropic", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        ("anthropic", {"mcp_servers": [{"type": "url", "name": "shop"}]}),
        ("gemini", {"tools": [{"codeExecution": {}}]}),
        ("gemini_interactions", {"tools": [{"type": "mcp_server", "name": "shop"}]}),
        ("bedrock_converse", {"toolConfig": {"tools": [{"systemTool": {"name": "run_code"}}]}}),
    ],
)
def test_request_with_side_effects_is_never_sent_twice(rig, dialect, extra):
    rig, refusals = rig(proxied=False), 0
    for place in every_place(rig):
        rig.plan((Cut, End)[place % 2](events=place))
        reply = rig.generate(dialect, body_for(dialect, **extra))
        try:
            assert "".join(reply) == TEXT
        except NotResumableError as error:
            refusals += 1
            assert TEXT.startswith(error.partial) and error.partial == reply.text
        assert len(rig.model.requests) == 1
    assert refusals > 10


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dialect", ["openai_responses", "gemini_interactions"])
def test_background_response_is_followed_and_never_started_again(rig, dialect, shape, expired):
    rig = rig(proxied=False, expired=expired, **SHAPES[shape])
    body = body_for(dialect, shape, background=True)
    for place in every_place(rig):
        rig.plan((Cut, End)[place % 2](events=place + 1), Cut(events=2))
        check_whole(rig.generate(dialect, body), dialect, shape)
        assert [request.method for request in rig.model.requests].count("POST") == 1
