"""Random replies come from a chat endpoint, and the real SDKs' stream helpers read them back.

Each reply is begun by the first vendor or not, and is cut anywhere, also at the chat endpoint. Its
reasoning has no signature, so that is read from the reply and not from the events.
"""

import json
import os
import random

import pytest

from resumable import Auto, Endpoint
from resumable.testing import Cut, End, forget
from tests.dialects.support import CuttingModel, body_for
from tests.integrations.support import Api

SEEDS = range(1000 if os.environ.get("THOROUGH") else 40)
WORDS = ["ferry", "Zoë", "night", "港", "🌲", '"quoted"', "a\\b", "line\n", "lamps,", "tide", "42"]
REASONS = {
    "stop": ("end_turn", None),
    "tool_calls": ("tool_use", None),
    "length": ("max_tokens", "max_output_tokens"),
    "content_filter": ("refusal", "content_filter"),
}
"""A chat's, with that of Messages, and why a response is incomplete."""


class Vendor(CuttingModel):
    """Is down once its script of faults has run out, if it `dies`."""

    dies = False

    def _answer(self, exchange):
        if self.dies and not self.script:
            return exchange.respond(503, {"error": {"message": "Down."}})
        return super()._answer(exchange)


def sentence(rng, least):
    words = [f"{n}{rng.choice(WORDS)}" for n in range(rng.randint(least, 14))]
    return " ".join(words) + "." * bool(words)


def read_messages(api, body):
    with api.resource.stream(**body) as stream:
        events = list(stream)
        message = stream.get_final_message()
    type(message).model_validate(message.to_dict())
    starts, stops = (
        [e.index for e in events if e.type == f"content_block_{x}"] for x in ("start", "stop")
    )
    assert starts == stops == list(range(len(message.content)))
    assert all(block.signature for block in message.content if block.type == "thinking")
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"]
    return events, text, calls, message.stop_reason


def read_responses(api, body):
    with api.resource.stream(**body) as stream:
        events = list(stream)
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == f"response.{response.status}"
    done = [event.item.type for event in events if event.type == "response.output_item.done"]
    assert done == [item.type for item in response.output]
    made = [item for item in response.output if item.type == "function_call"]
    calls = [(item.call_id, item.name, json.loads(item.arguments)) for item in made]
    reason = response.incomplete_details and response.incomplete_details.reason
    return events, response.output_text, calls, reason


@pytest.mark.parametrize("dialect", ["anthropic", "openai_responses"])
def test_sdk_reads_back_what_the_chat_endpoint_wrote(dialect):
    read = read_messages if dialect == "anthropic" else read_responses
    with Vendor(diverge=False) as first, Vendor(diverge=False) as second:
        first.dies, joined, replies = True, 0, []
        spare = Endpoint(f"{second.url}/v1/chat/completions", model="other")
        apis = [
            Api(
                dialect,
                first.url,
                fallbacks=[spare],
                strategy=Auto(prefill=prefill),
                on_finish=replies.append,
            )
            for prefill in (True, False)
        ]
        for seed in SEEDS:
            rng = random.Random(seed)
            finish = rng.choice(list(REASONS))
            count = rng.randint(1, 3) if finish == "tool_calls" else 0
            calls = [(f"tool{n}", {"q": sentence(rng, 0)} if n != 1 else {}) for n in range(count)]
            text, reasoning = sentence(rng, 0 if calls else 6), rng.choice(["", sentence(rng, 1)])
            for vendor in (first, second):
                vendor.text, vendor.reasoning, vendor.tool_calls = text, reasoning, calls
                vendor.script.clear()
                vendor.generations.clear()
                cuts = rng.choice([0, 1, 1])
                vendor.script += [rng.choice([Cut, End])(events=rng.randrange(30))] * cuts
            second.finish_reason = finish
            forget()
            api = rng.choice(apis)
            events, said, made, reason = read(api, body_for(dialect, "tools"))
            assert said == "".join(api.pieces(events)) == text, seed
            assert replies[-1].reasoning.startswith(reasoning), seed
            assert [call[1:] for call in made] == calls, seed
            assert len({call[0] for call in made}) == len(calls), seed
            if replies[-1].generations[-1].url == spare.url:
                assert reason == REASONS[finish][dialect != "anthropic"], seed
                joined += any(g.mode != "fresh" for g in second.generations)
    assert joined >= len(SEEDS) // 10
