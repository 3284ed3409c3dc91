import pytest

import resumable
from resumable.dialects.anthropic import Anthropic
from resumable.dialects.base import Prefill, Server
from resumable.testing import Cut, Failure
from tests.dialects.assemblers import Message, assemble
from tests.dialects.support import TEXT, THOUGHT, body_for

OLD = [
    *("claude-3-haiku-20240307", "claude-3-7-sonnet-latest", "claude-sonnet-4-20250514"),
    *("claude-opus-4-1-20250805", "claude-haiku-4-5", "claude-opus-4-5@20251101"),
    *("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "anthropic/claude-sonnet-4.5"),
]
NEW = ["claude-opus-4-6", "claude-sonnet-4.6", "claude-opus-4-10", "claude-haiku-5-5", "qwen3"]


@pytest.mark.parametrize("model", OLD + NEW)
def test_only_older_models_are_known_to_take_a_prefill(model):
    support = Anthropic().prefill_support({"model": model}, Server("api.anthropic.com"))
    assert (support is Prefill.HONOURED) == (model in OLD)
    assert Anthropic().prefill_support({"model": model}, Server("other.example")) is Prefill.UNKNOWN


@pytest.mark.parametrize(
    ("extra", "prefill", "mode"),
    [
        ({"model": "claude-haiku-4-5"}, "continue", "prefill"),
        ({"model": "claude-haiku-4-5"}, "ignore", "prompt"),
        ({"model": "claude-opus-5"}, "reject", "prompt"),
        ({"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}, "continue", "prompt"),
    ],
)
def test_overload_under_a_200_is_continued_as_the_model_allows(rig, extra, prefill, mode):
    rig = rig(prefill=prefill, failures={0: Failure(after=7)})
    reply = rig.generate("anthropic", body_for("anthropic", **extra))
    assert assemble("anthropic", reply.events()) == Message(TEXT)
    assert [generation.mode for generation in rig.model.generations[:2]] == ["fresh", mode]


def test_half_a_thought_is_never_released_and_the_signature_is_its_own(rig):
    rig = rig(reasoning=THOUGHT, diverge=False)
    rig.plan(Cut(events=5))
    events = list(rig.generate("anthropic").events())
    assert assemble("anthropic", events) == Message(TEXT, THOUGHT)
    signed = f"sig_{rig.model.generations[1].choices[0].blocks[0].id}"
    assert signed in "".join(event.data for event in events)


def test_pause_turn_is_an_end(rig):
    rig = rig(finish_reason="pause_turn")
    reply = rig.generate("anthropic")
    assert (reply.read(), reply.finish_reason, reply.recoveries) == (TEXT, "pause_turn", [])


def test_call_that_a_refusal_stopped_is_left_out(scripted):
    block = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    server = scripted(
        [
            {"type": "message_start", "message": {"id": "m"}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"a'}},
            {"type": "message_delta", "delta": {"stop_reason": "refusal"}},
        ]
    )
    reply = resumable.generate(f"{server.url}/v1/messages", json=body_for("anthropic"))
    assert (reply.read(), reply.tool_calls, reply.finish_reason) == ("", [], "refusal")


def test_token_limit_stays_above_the_thinking_budget():
    body = {"max_tokens": 1100, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    Anthropic().lower_limit(body, spent=500, least=1)
    assert body["max_tokens"] == 1025
