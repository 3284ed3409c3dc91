"""A fake model behind a proxy whose faults a test sets as it goes, and a request for each API."""

from collections import deque
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import tenacity

import resumable
from resumable.testing import Cut, FakeModel, FlakyProxy
from resumable.wire.messages import PROBE

TEXT = "Zoë pours strong coffee aboard the night ferry 🌲 today."
THOUGHT = "A story."
CALLS = [("weather", {"at": "Å"}), ("time", {})]
ASK = [{"role": "user", "content": "Tell me a story."}]
NO_WAIT = tenacity.Retrying(sleep=lambda seconds: None)

PATHS = {
    "openai_chat": "/v1/chat/completions",
    "openai_completions": "/v1/completions",
    "openai_responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/m:streamGenerateContent",
    "ollama": "/api/chat",
}
BLOCK_PATHS = {
    "cohere": "/v2/chat",
    "gemini_interactions": "/v1beta/interactions",
    "bedrock_converse": "/model/m%3A0/converse-stream",
    "bedrock_invoke": "/model/m%3A0/invoke-with-response-stream",
}
ALL_PATHS = PATHS | BLOCK_PATHS
SHAPES = {
    "text": {},
    "reasoning": {"reasoning": THOUGHT},
    "tools": {"tool_calls": CALLS},
    "blocks": {"text_blocks": 2},
}
_TOOLS = {
    "openai_chat": [{"type": "function", "function": {"name": "weather"}}],
    "openai_responses": [{"type": "function", "name": "weather", "parameters": {}}],
    "anthropic": [{"name": "weather", "input_schema": {"type": "object"}}],
    "gemini": [{"functionDeclarations": [{"name": "weather"}]}],
    "ollama": [{"type": "function", "function": {"name": "weather"}}],
    "cohere": [{"type": "function", "function": {"name": "weather"}}],
    "gemini_interactions": [{"type": "function", "name": "weather"}],
    "bedrock_converse": [{"toolSpec": {"name": "weather"}}],
    "bedrock_invoke": [{"name": "weather", "input_schema": {"type": "object"}}],
}


def body_for(dialect, shape="text", **extra):
    body = {
        "openai_chat": {"model": "m", "messages": ASK},
        "openai_completions": {"model": "m", "prompt": "Once:"},
        "openai_responses": {"model": "m", "input": "Tell me a story."},
        "anthropic": {"model": "m", "messages": ASK, "max_tokens": 500},
        "gemini": {"contents": [{"parts": [{"text": "Tell me a story."}]}]},
        "ollama": {"model": "m", "messages": ASK},
        "cohere": {"model": "m", "messages": ASK},
        "gemini_interactions": {"model": "m", "input": "Tell me a story."},
        "bedrock_converse": {"messages": [{"role": "user", "content": [{"text": "Tell me."}]}]},
        "bedrock_invoke": {"anthropic_version": "bedrock-2023-05-31", "messages": ASK},
    }[dialect]
    return body | ({"tools": _TOOLS[dialect]} if shape == "tools" else {}) | extra


class CuttingModel(FakeModel):
    """Applies `Cut` and `End` itself, in one write. Several times faster than a proxy."""

    def __post_init__(self):
        self.script, self.faults = deque(), []
        super().__post_init__()

    def _answer(self, exchange):
        if PROBE in exchange.request.headers:
            return super()._answer(exchange)
        fault, frames, send = self.script.popleft() if self.script else None, [], exchange.send
        if exchange.request.method == "GET" and self.expired:  # Polled, so not a stream.
            return super()._answer(exchange)
        exchange.send = lambda data: frames.append(data.encode() if isinstance(data, str) else data)
        super()._answer(exchange)
        if not fault or fault.events >= len(frames):
            return send(b"".join(frames))
        self.faults.append(fault)
        send(b"".join(frames[: fault.events]))
        return exchange.cut() if isinstance(fault, Cut) else exchange.end()


@dataclass
class Rig:
    model: FakeModel
    proxy: FlakyProxy | CuttingModel
    script: deque
    client: resumable.Client

    def plan(self, *faults):
        """Break the next responses in these ways, and forget the earlier ones."""
        self.script.clear()
        self.script.extend(faults)
        for record in (self.model.generations, self.model.requests, self.proxy.faults):
            record.clear()

    def generate(self, dialect, body=None, **options):
        url = self.proxy.url + ALL_PATHS[dialect]
        return self.client.generate(url, json=body or body_for(dialect), **options)


@contextmanager
def rig_up(text=TEXT, *, proxied=True, **behaviour):
    with ExitStack() as stack:
        if proxied:
            script, model = deque(), stack.enter_context(FakeModel(text, **behaviour))
            faults = iter(lambda: script.popleft() if script else None, object())
            proxy = stack.enter_context(FlakyProxy(model.url, faults))
        else:
            proxy = model = stack.enter_context(CuttingModel(text, **behaviour))
            script = model.script
        transport = stack.enter_context(closing(resumable.Urllib3Transport()))
        yield Rig(model, proxy, script, resumable.Client(transport=transport, retry=NO_WAIT))


def every_place(rig):
    """Count the events at which to cut, until a cut no longer falls inside the reply."""
    yield (place := 0)
    while rig.proxy.faults:
        yield (place := place + 1)
    assert place > 5
