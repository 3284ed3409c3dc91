"""OpenAI's Responses: its request as a chat's, and a chat's reply as its events."""

from __future__ import annotations

import itertools
import time
from typing import Any

from resumable.dialects._ends import Outcome
from resumable.dialects._json import given, typed_event
from resumable.dialects._responses_events import steps_of
from resumable.dialects._translation import chat
from resumable.dialects._translation.base import (
    Counts,
    Transcriber,
    TranslatedParser,
    Translation,
    new_id,
)
from resumable.dialects._translation.chat import Conversation, check, refuse
from resumable.dialects.base import ANSWER, Json, ToolCall
from resumable.wire.event import Event

_CARRIED = """model stream instructions input max_output_tokens temperature top_p tools tool_choice
    parallel_tool_calls text"""
_HINTS = """reasoning include metadata store stream_options service_tier truncation user
    safety_identifier prompt_cache_key prompt_cache_options prompt_cache_retention"""
_ECHOED = ("instructions", "max_output_tokens", "metadata", "temperature", "top_p", "text")
_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}


def _request(body: Json) -> Json:
    check(body, _CARRIED, _HINTS)
    conversation, items = Conversation(), body["input"]
    conversation.say("system", _parts(body.get("instructions")))
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        _add_item(conversation, item)
    settings = {
        **given(body, "temperature", "top_p"),
        "max_completion_tokens": body.get("max_output_tokens"),
        "response_format": _format(body.get("text") or {}),
    }
    tools = [_tool(tool) for tool in body.get("tools") or ()]
    choice = given(body, "tool_choice", "parallel_tool_calls")
    if isinstance(named := choice.get("tool_choice"), dict):
        if named["type"] != "function":
            refuse("the tool choice", named["type"])
        check(named, "type name")
        choice["tool_choice"] = chat.named_choice(named["name"])
    return conversation.body(settings, tools, choice)


def _add_item(conversation: Conversation, item: Json) -> None:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        check(item, "type role content", "id status phase")
        role = _ROLES.get(item["role"]) or refuse("the role", item["role"])
        conversation.say(role, _parts(item["content"]))
    elif kind == "function_call":
        check(item, "type call_id name arguments", "id status")
        conversation.call(item["call_id"], item["name"], item["arguments"])
    elif kind == "function_call_output":
        check(item, "type call_id output", "id status name")
        conversation.result(item["call_id"], _parts(item["output"]))
    elif kind != "reasoning":
        refuse("an item of the type", kind)


def _parts(content: Any) -> chat.Content:
    return content if isinstance(content, str) else [_part(part) for part in content or ()]


def _part(part: Json) -> Json:
    if part["type"] in ("input_text", "output_text", "refusal"):
        check(part, "type text refusal", "annotations logprobs prompt_cache_breakpoint")
        return chat.text_part(part["refusal" if part["type"] == "refusal" else "text"])
    if part["type"] != "input_image":
        refuse("a part of the type", part["type"])
    check(part, "type image_url detail", "prompt_cache_breakpoint")
    return chat.image_part(part["image_url"], part.get("detail"))


def _tool(tool: Json) -> Json:
    if tool["type"] != "function":
        refuse("the tool", tool["type"])
    check(tool, "type name description parameters strict")
    return chat.function_tool(tool, tool.get("parameters"))


def _format(text: Json) -> Json | None:
    check(text, "format", "verbosity")
    format_ = text.get("format") or {"type": "text"}
    check(format_, "type name description schema strict")
    if format_["type"] == "json_schema":
        return chat.schema_format({"strict": False} | format_)
    if format_["type"] not in ("text", "json_object"):
        refuse("the format", format_["type"])
    return None if format_["type"] == "text" else {"type": "json_object"}


def _usage(counts: Counts) -> Json:
    return {
        "input_tokens": counts.input,
        "input_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": 0},
        "output_tokens": counts.output,
        "output_tokens_details": {"reasoning_tokens": counts.reasoning},
        "total_tokens": counts.input + counts.output,
    }


class _ResponsesTranscriber(Transcriber):
    """Each text is a message of one part."""

    def __init__(self, parser: TranslatedParser, opened: bool, goes_on: str | None) -> None:
        super().__init__(parser, opened, goes_on)
        self._identity = {"id": new_id("resp_"), "created_at": int(time.time())}
        self._numbers = itertools.count()
        self._output: list[Json] = []
        self._pieces: list[str] = []
        self._is_answer = True

    def open(self) -> list[Event]:
        response = self._response("in_progress")
        return [self._event(kind, response=response) for kind in ("created", "in_progress")]

    def begin_text(self, track: str) -> list[Event]:
        self._pieces, self._is_answer = [], track == ANSWER
        self._output.append({"id": new_id("msg_"), "type": "message", "role": "assistant"})
        return self._steps(self._message("in_progress"), ".added")

    def add_text(self, text: str) -> Event:
        self._pieces.append(text)
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        if self._is_answer:
            return self._event(
                "output_text.delta", **place, content_index=0, delta=text, logprobs=[]
            )
        return self._event("refusal.delta", **place, content_index=0, delta=text)

    def end_text(self) -> list[Event]:
        self._output[-1] = self._message("incomplete" if self.parser.truncated else "completed")
        return self._steps(self._output[-1], ".done")

    def call(self, call: ToolCall) -> list[Event]:
        item = {"id": new_id("fc_"), "type": "function_call", "status": "completed"}
        item |= {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        self._output.append(item)
        return self._steps(item)

    def close(self, reason: str, usage: Json) -> list[Event]:
        status = "completed" if reason == "completed" else "incomplete"
        details = None if reason == "completed" else {"reason": reason}
        response = self._response(status) | {"incomplete_details": details, "usage": usage}
        return [self._event(status, response=response)]

    def _message(self, status: str) -> Json:
        text = "".join(self._pieces)
        answer = {"type": "output_text", "text": text, "annotations": []}
        part = answer if self._is_answer else {"type": "refusal", "refusal": text}
        return self._output[-1] | {"status": status, "content": [part]}

    def _steps(self, item: Json, suffix: str = "") -> list[Event]:
        """Those events of the latest item whose type ends so."""
        index = len(self._output) - 1
        steps = (step for step in steps_of(item) if step[0].endswith(suffix))
        return [self._event(kind, output_index=index, **fields) for kind, fields in steps]

    def _response(self, status: str) -> Json:
        asked = self.parser.asked
        return {
            **self._identity,
            "object": "response",
            "status": status,
            "model": self.model,
            "output": self._output,
            "error": None,
            "store": False,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            **given(asked, "tools", "tool_choice", "parallel_tool_calls", *_ECHOED),
        }

    def _event(self, kind: str, **fields: Any) -> Event:
        return typed_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)


RESPONSES = Translation(
    _request,
    _ResponsesTranscriber,
    _usage,
    {
        Outcome.FINISHED: "completed",
        Outcome.LIMITED: "max_output_tokens",
        Outcome.FILTERED: "content_filter",
    },
    call_reason="completed",
    refusal_reason="completed",
    call_prefix="call_",
)
