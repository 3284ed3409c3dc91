"""Anthropic Messages."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from resumable.dialects.base import (
    ANSWER,
    REASONING,
    Dialect,
    Frame,
    Json,
    Parser,
    Prefill,
    Server,
    Splicer,
    Traits,
    data_of,
    dig,
    extend_turn,
    is_deterministic,
    with_data,
)
from resumable.wire._status import provider_error
from resumable.wire.event import HEARTBEATS, Event
from resumable.wire.messages import Request

_TAKES_PREFILL = re.compile(r"claude-(3|(opus|sonnet|haiku)-4([-.][015])?(?![-.]?\d{1,2}(?!\d)))")
"""Claude 4.5 and earlier. Later models answer 400."""
_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")
_NATURAL_ENDS = ("end_turn", "stop_sequence", "tool_use", "pause_turn")
_TEXT_FIELDS = {"text": ANSWER, "thinking": REASONING}


class Anthropic(Dialect):
    """`POST /messages`."""

    name = "anthropic"
    paths = ("/messages",)
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    limit_paths = (("max_tokens",),)
    ending = Event('{"type":"message_stop"}', "message_stop")

    def parser(self, body: Json) -> Parser:
        return _MessagesParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return _MessagesSplicer(written)

    def traits(self, body: Json) -> Traits:
        tools = body.get("tools") or []
        kinds = [str(dig(tool, "type") or "custom") for tool in tools]
        hosted = [kind for kind in kinds if not kind.startswith(_CLIENT_TOOLS)]
        hosted += [key for key in ("mcp_servers", "container") if body.get(key)]
        return Traits(
            side_effects=f"a hosted tool ({hosted[0]})" if hosted else "",
            deterministic=is_deterministic(body),
            tools=bool(tools) and dig(body, "tool_choice", "type") != "none",
            structured=bool(body.get("output_format") or dig(body, "output_config", "format")),
        )

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        model = server.model or str(body.get("model"))
        if dig(body, "thinking", "type") not in (None, "disabled"):
            return Prefill.NEVER
        if _TAKES_PREFILL.search(model) or "llama.cpp" in server.software:
            return Prefill.HONOURED
        return Prefill.UNKNOWN

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        extend_turn(body["messages"], text)
        return request.with_json(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        extend_turn(body["messages"], text)
        body["messages"].append({"role": "user", "content": message})

    def lower_limit(self, body: Json, spent: int, least: int) -> None:
        budget = dig(body, "thinking", "budget_tokens")  # The limit must stay above it.
        super().lower_limit(body, spent, least + (budget if isinstance(budget, int) else 0))

    def error_event(self, error: Any) -> Event:
        return Event(json.dumps({"type": "error", "error": error}), "error")


class _MessagesParser(Parser):
    def __init__(self) -> None:
        super().__init__()
        self._whole_inputs: dict[int, str] = {}

    def parse(self, event: Event) -> Frame | None:
        if event.event in HEARTBEATS or not event.data or event.data == "[DONE]":
            return None
        data = data_of(event)
        kind = data.get("type") or event.event
        frame = Frame(event, {})
        if kind == "content_block_delta":
            delta = data["delta"]
            frame.texts = _texts(delta)
            if data.get("index") in self.calls and delta.get("partial_json"):
                self.calls[data["index"]].append("" + delta["partial_json"])
                frame.blocks = True
        elif kind == "content_block_start":
            self._start_block(data["index"], data["content_block"], frame)
        elif kind == "content_block_stop":
            self.thinking = False
            if len(call := self.calls.get(data["index"], [])) == 2:
                call.append(self._whole_inputs[data["index"]])
        elif kind == "message_start":
            message, frame.opens = data["message"], True
            self.generation = str(message.get("id") or "")
            self.model = str(message.get("model") or "")
            self._count(message.get("usage"))
        elif kind == "message_delta":
            self._count(data.get("usage"))
            if reason := dig(data, "delta", "stop_reason"):
                self.finished, self.finish_reason = True, str(reason)
                self.truncated = reason not in _NATURAL_ENDS
        elif kind == "message_stop":
            self.finished = self.ended = True
        elif kind == "error" or data.get("error"):
            raise provider_error(data.get("error") or data)
        elif kind in HEARTBEATS:
            return None
        return frame

    def _start_block(self, index: int, block: Json, frame: Frame) -> None:
        frame.texts = _texts(block)
        self.thinking = block["type"] in ("thinking", "redacted_thinking")
        if block["type"] == "tool_use":
            frame.blocks = True
            self.calls[index] = [str(block.get("id") or ""), str(block["name"])]
            self._whole_inputs[index] = json.dumps(block["input"]) if block.get("input") else ""

    def _count(self, usage: Json | None) -> None:
        # Counts are cumulative, and a later event may leave some out.
        if usage:
            self.usage = (self.usage or {}) | {k: v for k, v in usage.items() if v is not None}


class _MessagesSplicer(Splicer):
    """The block that the seam runs through goes on as the open one. Later ones are renumbered."""

    def __init__(self, written: list[Event]) -> None:
        self._open: int = written[-1].json()["index"]
        self._shift = 0

    def rewrite(self, frame: Frame) -> list[Event]:
        data, events = frame.event.json(), []
        if frame.joins:
            block = data.get("content_block") or {}
            if block.get("text") or block.get("thinking"):  # A block that opens with its text.
                delta = {"type": f"{block['type']}_delta", block["type"]: block[block["type"]]}
                data = {"type": "content_block_delta", "index": data["index"], "delta": delta}
            if data["type"] == "content_block_delta":
                self._shift = self._open - data["index"]
            else:
                stop = {"type": "content_block_stop", "index": self._open}
                events.append(Event(json.dumps(stop), "content_block_stop"))
                self._shift = self._open + 1 - data.get("index", 0)
        if "index" in data:
            data["index"] += self._shift
        if frame.trimmed:
            holder = data.get("delta") or data["content_block"]
            for field in _TEXT_FIELDS.keys() & holder.keys():
                holder[field] = frame.texts.get(_TEXT_FIELDS[field], "")
            if "delta" in data and not frame.texts:
                return events
        return [*events, with_data(frame.event._replace(event=data["type"]), data)]


def _texts(part: Json) -> dict[str, str]:
    return {track: "" + part[field] for field, track in _TEXT_FIELDS.items() if part.get(field)}
