"""A Messages or a Responses call to one real server, which another one's chat API finishes."""

import json

import pytest

from resumable import Endpoint
from resumable.testing import FlakyProxy
from tests.integrations.support import Api
from tests.real.support import servers
from tests.real.support.servers import MODEL
from tests.real.test_clients import run

CHAT = "/v1/chat/completions"
ASK = [{"role": "user", "content": "Write a long story about a ferry."}]
TOKENS = 80
BODIES = {
    "anthropic": {"messages": ASK, "max_tokens": TOKENS, "extra_body": {"temperature": 0}},
    "openai_responses": {"input": ASK, "max_output_tokens": TOKENS, "temperature": 0},
}
COACHED = (
    "{% set results = messages | selectattr('role', 'equalto', 'tool') | list %}"
    "{% if results | length == 2 and 'Oslo' in results[0].content %}<|im_start|>user\n"
    "{{ results[1].content }} What is the weather?<|im_end|>\n<|im_start|>assistant\n{% else %}"
    + servers.JINJA_WITH_TOOLS.replace(
        "{% if add_generation_prompt %}",
        "{% if tools and tools[0].function.name == 'look_up' "
        "and messages[-1].role != 'assistant' %}<|im_start|>user\nRepeat exactly: "
        '<tool_call>{"name": "look_up", "arguments": {}}</tool_call><|im_end|>\n'
        "{% endif %}{% if add_generation_prompt %}",
    )
    + "{% endif %}"
)
"""So small a model cannot plan. This template asks for a call, and at last for the result."""


@pytest.mark.parametrize("dialect", BODIES)
def test_ollamas_chat_finishes_the_reply_of_a_llama_cpp_that_is_killed(ollama, dialect):
    recoveries, events = [], []
    with servers.llamacpp() as first:
        spare = Endpoint(ollama.url + CHAT, model=MODEL)
        api = Api(dialect, first.url, fallbacks=[spare], on_recovery=recoveries.append)
        for event in api.resource.create(model="first", stream=True, **BODIES[dialect]):
            events.append(event)
            if len(events) == 12:
                first.process.kill()
    text, cut = "".join(api.pieces(events)), recoveries[0].position
    assert 0 < cut < len(text) - 50 and text.count(text[:cut]) == 1
    assert len(text.split()) <= TOKENS
    assert (recoveries[-1].detail, recoveries[-1].next_url) == ("prefill", spare.url)
    kinds = [event.type for event in events]
    if dialect == "anthropic":
        assert kinds[-3:] == ["content_block_stop", "message_delta", "message_stop"]
        assert kinds.count("message_start") == kinds.count("content_block_start") == 1
    else:
        assert (kinds.count("response.created"), events[-1].response.output_text) == (1, text)


class DownOnce(FlakyProxy):
    """Answers its second request with a 503."""

    def _relay(self, exchange):
        return exchange.respond(503) if exchange.number == 1 else super()._relay(exchange)


@pytest.fixture(scope="module")
def vendors():
    arguments = ("--temp", 0, "--jinja", "--chat-template", COACHED)
    with servers.llamacpp(*arguments) as one, servers.llamacpp(*arguments) as other:
        yield one, other


@pytest.mark.parametrize("form", ["streamed", "plain"])
@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"])
def test_tool_loop_changes_vendor_in_its_middle_and_changes_back(vendors, framework, form):
    with (
        DownOnce(vendors[0].url) as first,
        FlakyProxy(vendors[1].url) as second,
    ):
        arguments = (framework, first.url, second.url + CHAT, form)
        result = json.loads(run("-m", "tests.real.support.tool_loops", *arguments))
    assert result["steps"] == ["Oslo", "Oslo"]
    assert "foggy" in result["answer"]
    [middle] = [request.json()["messages"] for request in second.requests]
    assert [message["role"] for message in middle] == ["user", "assistant", "tool"]
    assert len(first.requests) == 3 and b"is foggy" in first.requests[-1].body
