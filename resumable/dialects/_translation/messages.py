"""Anthropic's Messages: its request as a chat's, and a chat's reply as its events."""

from __future__ import annotations

import json
from typing import Any

from resumable.dialects._ends import Outcome
from resumable.dialects._json import given, typed_event
from resumable.dialects._translation import chat
from resumable.dialects._translation.base import Counts, Transcriber, Translation, new_id
from resumable.dialects._translation.chat import Conversation, check, refuse
from resumable.dialects.base import Json, ToolCall
from resumable.wire.event import Event

_CARRIED = """model stream system messages max_tokens temperature top_p stop_sequences tools
    tool_choice output_config output_format"""
_HINTS = "cache_control thinking metadata top_k service_tier speed anthropic_version"
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def _request(body: Json) -> Json:
    check(body, _CARRIED, _HINTS)
    conversation, turns = Conversation(), body["messages"]
    conversation.say("system", _parts(body.get("system")))
    last_user = max((n for n, turn in enumerate(turns) if turn["role"] == "user"), default=0)
    for number, turn in enumerate(turns):
        check(turn, "role content clear_at", "output_config")
        if turn.get("clear_at") != "next_user_message" or number > last_user:
            _add_turn(conversation, turn)
    settings = {
        **given(body, "temperature", "top_p"),
        "max_completion_tokens": body.get("max_tokens"),
        "stop": body.get("stop_sequences") or None,
        "response_format": _format(body),
    }
    tools = [_tool(tool) for tool in body.get("tools") or ()]
    return conversation.body(settings, tools, _choice(body.get("tool_choice")))


def _add_turn(conversation: Conversation, turn: Json) -> None:
    if isinstance(content := turn.get("content"), str):
        conversation.say(turn["role"], content)
        return
    said = []
    for block in content or ():
        if block["type"] == "tool_use":
            check(block, "type id name input", "cache_control")
            arguments = json.dumps(block["input"], ensure_ascii=False)
            conversation.call(block["id"], block["name"], arguments)
        elif block["type"] == "tool_result":
            check(block, "type tool_use_id content is_error status", "cache_control")
            if (status := block.get("status")) not in (None, "completed", "failed"):
                refuse("a result with the status", status)
            failed = bool(block.get("is_error")) or status == "failed"
            conversation.result(block["tool_use_id"], _parts(block.get("content")), failed=failed)
        elif block["type"] not in ("thinking", "redacted_thinking"):
            said.append(block)
    conversation.say(turn["role"], _parts(said))


def _parts(content: Any) -> chat.Content:
    return content if isinstance(content, str) else [_part(block) for block in content or ()]


def _part(block: Json) -> Json:
    if block["type"] == "text":
        check(block, "type text", "cache_control citations")
        return chat.text_part(block["text"])
    if block["type"] != "image":
        refuse("a block of the type", block["type"])
    check(block, "type source", "cache_control")
    source = block["source"]
    if source["type"] not in ("base64", "url"):
        refuse("an image from the source", source["type"])
    check(source, "type url media_type data")
    url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    return chat.image_part(url)


def _tool(tool: Json) -> Json:
    if tool.get("type") not in (None, "custom"):
        refuse("the tool", tool["type"])
    check(tool, "type name description input_schema strict", "cache_control eager_input_streaming")
    return chat.function_tool(tool, tool["input_schema"])


def _choice(choice: Json | None) -> Json:
    if not choice:
        return {}
    check(choice, "type name disable_parallel_tool_use")
    kind = choice["type"]
    chosen = chat.named_choice(choice["name"]) if kind == "tool" else _CHOICES.get(kind)
    one_call = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    return {"tool_choice": chosen or refuse("the tool choice", kind), **one_call}


def _format(body: Json) -> Json | None:
    config = body.get("output_config") or {}
    check(config, "format", "effort")
    if not (format_ := config.get("format") or body.get("output_format")):
        return None
    if format_["type"] != "json_schema":
        refuse("the format", format_["type"])
    check(format_, "type schema")
    return chat.schema_format(format_ | {"strict": True})


def _usage(counts: Counts) -> Json:
    cached = {"cache_read_input_tokens": counts.cached} if counts.cached else {}
    return {"input_tokens": counts.input - counts.cached, "output_tokens": counts.output, **cached}


class _MessagesTranscriber(Transcriber):
    """A refusal is text here, and only the stop reason tells it from an answer."""

    _index = -1

    def open(self) -> list[Event]:
        message: Json = {
            "id": self.parser.generation or new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(Counts()),
        }
        return [typed_event("message_start", message=message)]

    def begin_text(self, track: str) -> list[Event]:
        return [self._start({"type": "text", "text": ""})]

    def add_text(self, text: str) -> Event:
        return self._delta({"type": "text_delta", "text": text})

    def end_text(self) -> list[Event]:
        return [self._stop()]

    def call(self, call: ToolCall) -> list[Event]:
        # Models write raw line breaks inside strings, at which the SDK's parser would raise.
        arguments = json.dumps(json.loads(call.arguments, strict=False), ensure_ascii=False)
        return [
            self._start({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}),
            self._delta({"type": "input_json_delta", "partial_json": arguments}),
            self._stop(),
        ]

    def close(self, reason: str, usage: Json) -> list[Event]:
        delta = {"stop_reason": reason, "stop_sequence": None}
        return [typed_event("message_delta", delta=delta, usage=usage), typed_event("message_stop")]

    def _start(self, block: Json) -> Event:
        self._index += 1
        return typed_event("content_block_start", index=self._index, content_block=block)

    def _delta(self, delta: Json) -> Event:
        return typed_event("content_block_delta", index=self._index, delta=delta)

    def _stop(self) -> Event:
        return typed_event("content_block_stop", index=self._index)


MESSAGES = Translation(
    _request,
    _MessagesTranscriber,
    _usage,
    {Outcome.FINISHED: "end_turn", Outcome.LIMITED: "max_tokens", Outcome.FILTERED: "refusal"},
    call_reason="tool_use",
    refusal_reason="refusal",
    call_prefix="toolu_",
    parses_arguments=True,
)
