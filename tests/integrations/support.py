"""The official SDKs, pointed at a loopback server, behind one interface."""

import json
import ssl

import anthropic
import openai

from resumable.integrations.sdk import http_client
from tests.dialects.assemblers import Message
from tests.dialects.support import NO_WAIT, body_for

APIS = ("openai_chat", "openai_responses", "anthropic")
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the system's certificates is slow.


class Api:
    def __init__(self, name, url, sdk_options=(), **options):
        self.name = name
        given = {"api_key": "sk-secret-key", "max_retries": 0, **dict(sdk_options)}
        given["http_client"] = http_client(**{"retry": NO_WAIT, "verify": TLS, **options})
        if name == "anthropic":
            self.sdk, self.client = anthropic, anthropic.Anthropic(base_url=url, **given)
            self.resource = self.client.messages
        else:
            self.sdk, self.client = openai, openai.OpenAI(base_url=f"{url}/v1", **given)
            chat = name == "openai_chat"
            self.resource = self.client.chat.completions if chat else self.client.responses

    def create(self, shape="text", **extra):
        return self.resource.create(**body_for(self.name, shape), stream=True, **extra)

    def pieces(self, stream):
        for event in stream:
            if self.name == "openai_chat":
                yield from (choice.delta.content or "" for choice in event.choices)
            elif event.type == "response.output_text.delta":
                yield event.delta
            elif event.type == "content_block_delta" and event.delta.type == "text_delta":
                yield event.delta.text

    def text(self, shape="text", **extra):
        return "".join(self.pieces(self.create(shape, **extra)))

    def final(self, shape="text", **extra):
        """What `.stream()` assembles, which its deltas must add up to."""
        body = body_for(self.name, shape) | extra
        if self.name == "openai_chat" and shape == "tools":
            body["tools"] = [{"type": "function", "function": {"name": "weather", "strict": True}}]
        with self.resource.stream(**body) as stream:
            chat = self.name == "openai_chat"
            events = [e.chunk for e in stream if e.type == "chunk"] if chat else list(stream)
            message = getattr(self, f"_{self.name}")(stream)
        assert "".join(self.pieces(events)) == message.text
        return message

    def _openai_chat(self, stream):
        [choice] = stream.get_final_completion().choices
        message = choice.message
        assert message.role == "assistant"
        assert choice.finish_reason == ("tool_calls" if message.tool_calls else "stop")
        calls = [call.function for call in message.tool_calls or ()]
        return Message(
            message.content,
            getattr(message, "reasoning_content", ""),
            [(call.name, json.loads(call.arguments)) for call in calls],
        )

    def _openai_responses(self, stream):
        response = stream.get_final_response()
        items = response.output
        return Message(
            response.output_text,
            "".join(part.text for i in items if i.type == "reasoning" for part in i.summary),
            [(i.name, json.loads(i.arguments)) for i in items if i.type == "function_call"],
        )

    def _anthropic(self, stream):
        message = stream.get_final_message()
        blocks = message.content
        assert message.stop_reason in ("end_turn", "tool_use")
        return Message(
            "".join(block.text for block in blocks if block.type == "text"),
            "".join(b.thinking for b in blocks if b.type == "thinking" and b.signature),
            [(block.name, block.input) for block in blocks if block.type == "tool_use"],
        )
