"""Anthropic Messages."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec.structs import replace

from resumable.dialects import _plain
from resumable.dialects._bodies import extend_turn, is_deterministic, model_in_path
from resumable.dialects._json import dig, listed, text_of, with_data
from resumable.dialects._tools import demands_call, side_effects
from resumable.dialects.base import (
    ANSWER,
    CALLS,
    REASONING,
    Dialect,
    Frame,
    Json,
    JsonParser,
    Parser,
    Prefill,
    Server,
    Splicer,
    Traits,
)
from resumable.wire.event import Event
from resumable.wire.messages import Request

TAKES_PREFILL = re.compile(r"claude-(3|(opus|sonnet|haiku)-4([-.][015])?(?![-.]?\d{1,2}(?!\d)))")
"""Claude 4.5 and earlier. Later models answer 400."""
_ON_VERTEX = re.compile(r"/publishers/anthropic/models/[^/]+:streamRawPredict$")
_TEXT_FIELDS = {"text": ANSWER, "thinking": REASONING}


class Anthropic(Dialect):
    """`POST /messages`, and Claude on Vertex."""

    name = "anthropic"
    paths: ClassVar[tuple[str, ...]] = ("/messages",)
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    limit_paths = (("max_tokens",),)
    ending = Event('{"type":"message_stop"}', "message_stop")

    def serves(self, path: str) -> bool:
        return super().serves(path) or bool(_ON_VERTEX.search(path))

    def parser(self, body: Json) -> Parser:
        return MessagesParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return _MessagesSplicer(written)

    def traits(self, body: Json) -> Traits:
        return Traits(
            side_effects=side_effects(body),
            deterministic=is_deterministic(body),
            call_required=demands_call(body),
            structured=bool(body.get("output_format") or dig(body, "output_config", "format")),
            # A resumption token is good only for the request that was paused.
            promptable=not dig(body, "resumption", "token"),
        )

    def with_model(self, request: Request, model: str) -> Request:
        return model_in_path(request, model) or super().with_model(request, model)

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        thinks = dig(body, "thinking", "type") not in (None, "disabled")
        if thinks or dig(body, "resumption", "token"):
            return Prefill.NEVER
        if server.host != "api.anthropic.com":
            return Prefill.UNKNOWN
        model = server.model or str(body.get("model"))
        return Prefill.HONOURED if TAKES_PREFILL.search(model) else Prefill.NEVER

    def probe(self, body: Json) -> Json | None:
        kept = {key: body[key] for key in ("model", "anthropic_version") if key in body}
        return kept | {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        extend_turn(body["messages"], text)
        return request.with_json(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        extend_turn(body["messages"], text)
        body["messages"].append({"role": "user", "content": message})

    def error_event(self, error: Any) -> Event:
        return Event(json.dumps({"type": "error", "error": error}), "error")


class MessagesParser(JsonParser):
    """Reads Messages events, wherever they are served."""

    streams_calls = True

    def __init__(self) -> None:
        super().__init__()
        self._hosted: set[Any] = set()
        """The indexes of blocks whose input is for a tool that the server runs."""

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame:
        index, reason = data.get("index"), None
        if kind == "content_block_delta":
            self._read_delta(index, data.get("delta") or {}, frame)
        elif kind == "content_block_start":
            self._start_block(index, data.get("content_block") or {}, frame)
        elif kind == "content_block_stop":
            self.thinking = False
            if data.get("incomplete"):
                self.calls.vacate(index, void=True)
        elif kind == "message_start":
            message = data.get("message") or {}
            frame.opens = True
            self.note_name(frame, message.get("id"))
            self.model = str(message.get("model") or "")
            self._count(message.get("usage"))
            for number, block in enumerate(listed(message.get("content"))):
                self._start_block(number, block, frame)
            # No block is open that a new generation could go on with, so its text has to wait.
            frame.blocks, self.thinking = frame.blocks or bool(frame.texts), False
            reason = message.get("stop_reason")
        elif kind == "message_delta":
            self._count(data.get("usage"))
            reason = dig(data, "delta", "stop_reason")
            if dig(data, "usage", "output_tokens"):
                self.note_closing_usage()
        elif kind == "message_stop":
            self.mark_end()
            return frame
        else:
            frame.opaque = True
            return frame
        self.note(frame.texts or frame.blocks, reason)
        return frame

    def _read_delta(self, index: Any, delta: Json, frame: Frame) -> None:
        _add_texts(delta, frame)
        if delta.get("partial_json") and index not in self._hosted:
            self.calls.add(index, arguments=delta["partial_json"])
            frame.blocks = True
        elif len(frame.texts) == 1 and not self._ever_stopped:
            field = "text" if ANSWER in frame.texts else "thinking"
            decode, self.thinking = _plain.anthropic(field), field == "thinking"
            self.more_text = _TEXT_FIELDS[field], lambda data: getattr(decode(data).delta, field)

    def _start_block(self, index: Any, block: Json, frame: Frame) -> None:
        _add_texts(block, frame)
        kind = block.get("type")
        self.thinking = kind in ("thinking", "redacted_thinking")
        self.calls.vacate(index)
        self._hosted.discard(index)
        if kind == "tool_use":
            frame.blocks = True
            self.calls.open(index, block.get("id"), block["name"], block.get("input") or "")
        elif kind == "fallback":  # Another model takes over, and the first one's calls are void.
            self.calls.clear()
            self.model = str(dig(block, "to", "model") or "")
        elif kind != "text" and not self.thinking:
            self._hosted.add(index)

    def _count(self, usage: Json | None) -> None:
        # Counts are cumulative, and a later event may leave some out.
        if usage:
            self.usage = (self.usage or {}) | {k: v for k, v in usage.items() if v is not None}


class _MessagesSplicer(Splicer):
    """The block that the seam runs through goes on as the open one. Later ones are renumbered."""

    def __init__(self, written: list[Event]) -> None:
        self._open: int = written[-1].json().get("index") or 0
        self._shift = 0

    def rewrite(self, frame: Frame) -> list[Event]:
        data, events = frame.event.json(), []
        data.setdefault("type", frame.event.event)
        if data["type"] == "message_start":
            return self._unpack(data["message"], frame)
        if frame.joins:
            block = data.get("content_block") or {}
            if block.get("text") or block.get("thinking"):  # A block that opens with its text.
                delta = {"type": f"{block['type']}_delta", block["type"]: block[block["type"]]}
                data = {"type": "content_block_delta", "index": data["index"], "delta": delta}
            if data["type"] == "content_block_delta":
                self._shift = self._open - data.get("index", 0)
            else:
                events.append(_event("content_block_stop", index=self._open))
                self._shift = self._open + 1 - data.get("index", 0)
        if "index" in data:
            data["index"] += self._shift
        if frame.trimmed:
            holder = data.get("delta") or data["content_block"]
            for field in _TEXT_FIELDS.keys() & holder.keys():
                holder[field] = frame.texts.get(_TEXT_FIELDS[field], "")
            if "partial_json" in holder:
                holder["partial_json"] = frame.texts.get(CALLS, "")
            if "delta" in data and not frame.texts:
                return events
        return [*events, with_data(replace(frame.event, event=data["type"]), data)]

    def _unpack(self, message: Json, frame: Frame) -> list[Event]:
        """A stream has one opening, so the content of a later one becomes ordinary events."""
        if not frame.joins:
            return []
        delta = {"type": "text_delta", "text": frame.texts.get(ANSWER, "")}
        events = [_event("content_block_delta", index=self._open, delta=delta)]
        events.append(_event("content_block_stop", index=self._open))
        blocks = listed(message.get("content"))
        calls = [block for block in blocks if block.get("type") == "tool_use"]
        for index, block in enumerate(calls, self._open + 1):
            events.append(_event("content_block_start", index=index, content_block=block))
            events.append(_event("content_block_stop", index=index))
        self._shift = self._open + 1 + len(calls) - len(blocks)
        if reason := message.get("stop_reason"):
            usage = {"output_tokens": 0} | (message.get("usage") or {})
            events.append(_event("message_delta", delta={"stop_reason": reason}, usage=usage))
        return events


def _event(kind: str, **fields: Any) -> Event:
    return Event(json.dumps({"type": kind, **fields}), kind)


def _add_texts(part: Json, frame: Frame) -> None:
    for field, track in _TEXT_FIELDS.items():
        if text := text_of(part.get(field)):
            frame.texts[track] = frame.texts.get(track, "") + text
