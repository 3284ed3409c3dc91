"""Cohere's Chat API, version 2."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from resumable.dialects import _plain
from resumable.dialects._blocks import BlockSplicer, Role
from resumable.dialects._bodies import add_exchange
from resumable.dialects._ends import Outcome, outcome_of
from resumable.dialects._json import dig, listed, text_of, typed_event
from resumable.dialects.base import (
    ANSWER,
    CALLS,
    REASONING,
    Dialect,
    Frame,
    Json,
    JsonParser,
    Parser,
    Splicer,
    Traits,
)
from resumable.wire._status import provider_error
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_FAILED

_TEXT_FIELDS = {"thinking": REASONING, "text": ANSWER}
_ROLES: dict[str, Role] = {
    "message-start": "opening",
    "content-start": "start",
    "content-delta": "delta",
    "content-end": "stop",
}


class Cohere(Dialect):
    """`POST /v2/chat`."""

    name = "cohere"
    paths = ("/v2/chat",)
    limit_paths = (("max_tokens",),)
    seed_path = ("seed",)
    output_paths = (("tokens", "output_tokens"),)

    def parser(self, body: Json) -> Parser:
        return _CohereParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return _CohereSplicer(written)

    def unfold(self, answer: Json) -> list[Json]:
        message = answer["message"]
        parts = [("tool-plan-delta", {"tool_plan": message.get("tool_plan")})]
        parts += [("content-start", {"content": part}) for part in listed(message.get("content"))]
        if calls := message.get("tool_calls"):
            parts.append(("tool-call-start", {"tool_calls": calls}))
        return [
            {"type": "message-start", "id": answer.get("id")},
            *({"type": kind, "delta": {"message": part}} for kind, part in parts),
            {"type": "message-end", "delta": answer},
        ]

    def heartbeat(self, first: Event, last: Event | None) -> Event | None:
        if last:
            return typed_event("debug")
        return first if first.json().get("type", first.event) == "message-start" else None

    def traits(self, body: Json) -> Traits:
        structured = dig(body, "response_format", "type") not in (None, "text")
        return Traits.of(body, body, structured=structured)

    def prompt(self, body: Json, text: str, message: str) -> None:
        add_exchange(body["messages"], text, message)

    def error_event(self, error: Any) -> Event:
        # The format has no event for errors, but only this way to end.
        said = ": ".join(map(str, error.values())) if isinstance(error, dict) else str(error)
        return typed_event("message-end", delta={"finish_reason": "ERROR", "error": said})


class _CohereParser(JsonParser):
    streams_calls = True

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame:
        message, index = dig(data, "delta", "message") or {}, data.get("index")
        if kind in ("content-start", "content-delta"):
            self._read_content(kind, message.get("content") or {}, frame)
        elif kind == "tool-plan-delta":
            plan, self.thinking = text_of(message.get("tool_plan")), True
            frame.texts = {REASONING: plan} if plan else {}
        elif kind in ("tool-call-start", "tool-call-delta"):
            frame.blocks, self.thinking = True, False
            for call in listed(message.get("tool_calls")):
                function = call.get("function") or {}
                take = self.calls.open if kind == "tool-call-start" else self.calls.add
                take(index, call.get("id"), function.get("name"), function.get("arguments"))
        elif kind == "content-end":
            self.thinking = False
        elif kind == "message-start":
            frame.opens = True
            self.note_name(frame, data.get("id"))
        elif kind == "message-end":
            self._finish(data.get("delta") or {})
            return frame
        elif kind not in ("tool-call-end", "citation-start", "citation-end"):
            return frame.as_opaque()
        self.note(frame.texts or frame.blocks)
        return frame

    def _read_content(self, kind: str, content: Json, frame: Frame) -> None:
        said = {field: text for field in _TEXT_FIELDS if (text := text_of(content.get(field)))}
        frame.texts = {_TEXT_FIELDS[field]: text for field, text in said.items()}
        is_thought = content.get("thinking") is not None or content.get("type") == "thinking"
        self.thinking = is_thought and "text" not in said
        if kind == "content-delta" and len(said) == 1:
            decode = _plain.cohere(field := next(iter(said)))
            text_in = attrgetter(f"delta.message.content.{field}")
            self.more_text = _TEXT_FIELDS[field], lambda data: text_in(decode(data))

    def _finish(self, end: Json) -> None:
        reason, said = end.get("finish_reason"), str(end.get("error") or "")
        self.usage = end.get("usage") or None
        if said and outcome_of(reason) in (None, Outcome.FAILED):
            raise provider_error(said, transient=not said.startswith(STREAM_FAILED))
        self.note(False, reason)
        if self.usage:
            self.note_closing_usage()
        self.mark_end()


class _CohereSplicer(BlockSplicer):
    """Citations are numbered apart from the blocks, and hold offsets into the text."""

    roles = _ROLES

    def __init__(self, written: list[Event]) -> None:
        super().__init__(written)
        self._citations = sum(event.json().get("type") == "citation-start" for event in written)

    def answer_in(self, fields: Json) -> str:
        return text_of(dig(fields, "delta", "message", "content", "text"))

    def trim(self, fields: Json, frame: Frame) -> None:
        message = fields["delta"]["message"]
        if call := message.get("tool_calls"):
            call["function"]["arguments"] = frame.texts.get(CALLS, "")
        elif "content" not in message:
            message["tool_plan"] = frame.texts.get(REASONING, "")
        for field in _TEXT_FIELDS.keys() & message.get("content", {}).keys():
            message["content"][field] = frame.texts.get(_TEXT_FIELDS[field], "")

    def adjust(self, fields: Json) -> None:
        if fields.get("type") in ("citation-start", "citation-end"):
            self._citations += fields["type"] == "citation-start"
            fields["index"] = max(0, self._citations - 1)
            for citation in listed(dig(fields, "delta", "message", "citations")):
                for key in citation.keys() & {"start", "end"}:
                    citation[key] = max(0, citation[key] + len(self.answer) - self.skipped)
