"""Each way to read a model's reply. Each yields its characters, and then its tool calls.

The SDKs are read through their `stream()` helpers up to the final message, which gives them their
best chance to notice that a reply is incomplete. They keep their default of two retries.
"""

import json
from functools import partial

import anthropic
import openai

import resumable
from resumable.integrations.sdk import http_client
from tests.benchmarks.compare.verdict import TIMEOUT

ASK = {"model": "m", "messages": [{"role": "user", "content": "Tell a story."}], "max_tokens": 500}
SCHEMA = {"type": "object"}
OPENAI_TOOLS = [{"type": "function", "function": {"name": "book", "parameters": SCHEMA}}]
ANTHROPIC_TOOLS = [{"name": "book", "input_schema": SCHEMA}]


def extras(scenario, tools):
    return {"temperature": scenario.temperature} | ({"tools": tools} if scenario.tools else {})


def ours(url, scenario):
    body = ASK | extras(scenario, OPENAI_TOOLS) | {"stream": True}
    with resumable.generate(f"{url}/v1/chat/completions", json=body, timeout=TIMEOUT) as reply:
        for text in reply:
            yield from text
    for call in reply.tool_calls:
        yield call.name, call.arguments


def openai_sdk(url, scenario, drop_in=False):
    http = http_client() if drop_in else None
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="k", timeout=TIMEOUT, http_client=http)
    with client.chat.completions.stream(**ASK, extra_body=extras(scenario, OPENAI_TOOLS)) as stream:
        for event in stream:
            if event.type == "content.delta":
                yield from event.delta
        message = stream.get_final_completion().choices[0].message
    for call in message.tool_calls or ():
        yield call.function.name, call.function.arguments


def anthropic_sdk(url, scenario, drop_in=False):
    http = http_client() if drop_in else None
    client = anthropic.Anthropic(base_url=url, api_key="k", timeout=TIMEOUT, http_client=http)
    with client.messages.stream(**ASK, extra_body=extras(scenario, ANTHROPIC_TOOLS)) as stream:
        for text in stream.text_stream:
            yield from text
        message = stream.get_final_message()
    for block in message.content:
        if block.type == "tool_use":
            yield block.name, json.dumps(block.input)


CLIENTS = {
    "`generate`": ours,
    "openai": openai_sdk,
    "openai, drop-in": partial(openai_sdk, drop_in=True),
    "anthropic": anthropic_sdk,
    "anthropic, drop-in": partial(anthropic_sdk, drop_in=True),
}
