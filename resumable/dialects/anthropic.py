"""Anthropic Messages."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, ClassVar

from msgspec.structs import replace

from resumable.dialects import _plain
from resumable.dialects._blocks import BlockSplicer, Role
from resumable.dialects._bodies import (
    add_exchange,
    extend_turn,
    greeting,
    model_in_path,
)
from resumable.dialects._json import dig, given, listed, posted_fields, text_of, typed_event
from resumable.dialects._unsigners import BlockUnsigner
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
    Unsigner,
)
from resumable.wire.event import Event
from resumable.wire.messages import Request

TAKES_PREFILL = re.compile(r"claude-(3|(opus|sonnet|haiku)-4([-.][015])?(?![-.]?\d{1,2}(?!\d)))")
"""Claude 4.5 and earlier. Later models answer 400."""
_ON_VERTEX = re.compile(r"/publishers/anthropic/models/[^/]+:streamRawPredict$")
_TEXT_FIELDS = {"text": ANSWER, "thinking": REASONING}
_ROLES: dict[str, Role] = {
    "message_start": "opening",
    "content_block_start": "start",
    "content_block_delta": "delta",
    "content_block_stop": "stop",
}


class Anthropic(Dialect):
    """`POST /messages`, and Claude on Vertex."""

    name = "anthropic"
    paths: ClassVar[tuple[str, ...]] = ("/messages",)
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    limit_paths = (("max_tokens",),)
    ending = Event('{"type":"message_stop"}', "message_stop")
    output_paths = (("output_tokens",),)

    def serves(self, path: str) -> bool:
        return super().serves(path) or bool(_ON_VERTEX.search(path))

    def parser(self, body: Json) -> Parser:
        return MessagesParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return _MessagesSplicer(written)

    def unsigner(self, body: Json) -> Unsigner:
        return BlockUnsigner("index", lambda event, data: data)

    def unfold(self, answer: Json) -> list[Json]:
        return [{"type": "message_start", "message": answer}]

    def heartbeat(self, first: Event, last: Event | None) -> Event | None:
        if last:  # The SDK drops an event that is named `ping`. Other readers go by its type.
            return Event('{"type":"ping"}', "keepalive")
        message = first.json().get("message")
        return first if message and not message.get("content") else None

    def traits(self, body: Json) -> Traits:
        structured = body.get("output_format") or dig(body, "output_config", "format")
        paused = dig(body, "resumption", "token")  # That is good only for the request as it was.
        return Traits.of(body, body, structured=bool(structured), promptable=not paused)

    def with_model(self, request: Request, model: str) -> Request:
        if "fallback_credit_token" in (posted_fields(request) or ()):
            body = request.json()
            del body["fallback_credit_token"]
            request = request.with_json(body)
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
        kept = given(body, "model", "anthropic_version")
        return kept | {"messages": greeting(), "max_tokens": 1}

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        _make_room(body)
        extend_turn(body["messages"], text)
        return request.with_json(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        _make_room(body)
        messages = body["messages"]
        this_turn = list(takewhile(lambda turn: turn.get("role") != "user", reversed(messages)))
        add_exchange(messages, text, message)
        # Our message ends the turn that these were for, and would hide them from the model.
        messages += [t for t in reversed(this_turn) if t.get("clear_at") == "next_user_message"]

    def error_event(self, error: Any) -> Event:
        return typed_event("error", error=error)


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
            return frame.as_opaque()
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


class _MessagesSplicer(BlockSplicer):
    roles = _ROLES

    def answer_in(self, fields: Json) -> str:
        return text_of(_holder(fields).get("text"))

    def trim(self, fields: Json, frame: Frame) -> None:
        holder = _holder(fields)
        for field, track in (_TEXT_FIELDS | {"partial_json": CALLS}).items():
            if field in holder:
                holder[field] = frame.texts.get(track, "")

    def rewrite(self, frame: Frame) -> list[Event]:
        data = frame.event.json()
        if data.setdefault("type", frame.event.event) == "message_start":
            return self._unpack(data["message"], frame)
        block = data.get("content_block") or {}
        if frame.joins and (block.get("text") or block.get("thinking")):  # It opens with its text.
            delta = {"type": f"{block['type']}_delta", block["type"]: block[block["type"]]}
            data = {"type": "content_block_delta", "index": data["index"], "delta": delta}
        return self.move(frame, replace(frame.event, event=data["type"]), data)

    def _unpack(self, message: Json, frame: Frame) -> list[Event]:
        """A stream has one opening, so the content of a later one becomes ordinary events."""
        if not frame.joins:
            return []
        if self.last_text is None and not message.get("content"):  # Only an opening was written.
            self.shift = 0
            return []
        joined, blocks = self.last_text or 0, listed(message.get("content"))
        delta = {"type": "text_delta", "text": frame.texts.get(ANSWER, "")}
        events = [typed_event("content_block_delta", index=joined, delta=delta), self.stop(joined)]
        calls = [block for block in blocks if block.get("type") == "tool_use"]
        for index, block in enumerate(calls, joined + 1):
            events.append(typed_event("content_block_start", index=index, content_block=block))
            events.append(self.stop(index))
        self.shift = joined + 1 + len(calls) - len(blocks)
        if reason := message.get("stop_reason"):
            usage = {"output_tokens": 0} | (message.get("usage") or {})
            events.append(typed_event("message_delta", delta={"stop_reason": reason}, usage=usage))
        return events


def _make_room(body: Json) -> None:
    """Take out what is good only while nothing is added to the messages."""
    body.pop("fallback_credit_token", None)
    turns = [turn for turn in body["messages"] if isinstance(turn.get("content"), list)]
    answered = {block.get("tool_use_id") for turn in turns for block in turn["content"]}
    for turn in turns:  # After `pause_turn`, a hosted tool's call may still lack its result.
        turn["content"] = [
            block
            for block in turn["content"]
            if block.get("type") != "server_tool_use" or block.get("id") in answered
        ]


def _holder(data: Json) -> Json:
    """The object in which an event has its text."""
    return data.get("delta") or data.get("content_block") or {}


def _add_texts(part: Json, frame: Frame) -> None:
    for field, track in _TEXT_FIELDS.items():
        if text := text_of(part.get(field)):
            frame.texts[track] = frame.texts.get(track, "") + text
