"""Ollama's native API, which streams NDJSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from resumable.dialects import _plain
from resumable.dialects._bodies import (
    add_exchange,
    extend_prompt,
    extend_turn,
    greeting,
    is_deterministic,
)
from resumable.dialects._ends import outcome_of
from resumable.dialects._json import given, listed, posted_fields, text_of, with_data
from resumable.dialects._tools import side_effects
from resumable.dialects.base import (
    ANSWER,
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
from resumable.errors import ProviderError
from resumable.wire._status import provider_error
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_FAILED, Request

_TEXT_FIELDS = {"content": ANSWER, "response": ANSWER, "thinking": REASONING}


class Ollama(Dialect):
    """`POST /api/chat` and `/api/generate`."""

    name = "ollama"
    paths = ("/api/chat", "/api/generate")
    framing = "ndjson"
    # A gateway can put ids only on SSE.
    headers: ClassVar[Mapping[str, str]] = {"Accept": "application/x-ndjson, text/event-stream"}
    limit_paths = (("options", "num_predict"),)
    seed_path = ("options", "seed")
    output_paths = (("eval_count",),)

    def asks_for_stream(self, request: Request) -> bool:
        body = posted_fields(request)
        # Many other apps have an `/api/chat`, but Ollama's always names a model.
        return body is not None and "model" in body and bytes(body.get("stream", b"")) != b"false"

    def parser(self, body: Json) -> Parser:
        return _OllamaParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return _OllamaSplicer()

    def heartbeat(self, first: Event, last: Event | None) -> Event:
        line, said = first.json(), {"role": "assistant", "content": ""}
        nothing: Json = {"message": said} if "message" in line else {"response": ""}
        return Event(json.dumps(given(line, "model", "created_at") | nothing | {"done": False}))

    def traits(self, body: Json) -> Traits:
        return Traits(
            side_effects=side_effects(body),
            deterministic=is_deterministic(body.get("options")),
            structured=bool(body.get("format")),
            promptable=not (body.get("raw") or body.get("suffix")),
        )

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        # It depends on the model's template, and one that closes the turn answers afresh.
        return Prefill.UNKNOWN if "messages" in body else Prefill.NEVER

    def probe(self, body: Json) -> Json | None:
        # Other options would make the server load the model again.
        kept = given(body, "model", "keep_alive", "think")
        options = (body.get("options") or {}) | {"num_predict": 1}
        return kept | {"messages": greeting(), "stream": False, "options": options}

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        if "messages" not in body:
            return super().prefill(request, text, server)
        extend_turn(body["messages"], text)
        return request.with_json(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        if "messages" not in body:
            body["prompt"] = extend_prompt(body["prompt"], text, message)
            return
        add_exchange(body["messages"], text, message)

    def failure(self, message: str) -> Event:
        return Event(json.dumps({"error": f"{STREAM_FAILED}: {message}"}))


class _OllamaParser(JsonParser):
    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame:
        message = data["message"] if isinstance(data.get("message"), dict) else data
        fields = [field for field in _TEXT_FIELDS if text_of(message.get(field))]
        frame.texts = {_TEXT_FIELDS[field]: text_of(message[field]) for field in fields}
        if fields:
            self.thinking = ANSWER not in frame.texts
        for call in listed(message.get("tool_calls")):
            function, frame.blocks = call["function"], True
            self.calls.open(None, call.get("id"), function["name"], function.get("arguments") or {})
        # Some servers leave `done` out, and give only the reason.
        done = outcome_of(data.get("done_reason")) if data.get("done") is None else data["done"]
        frame.opaque = not (fields or frame.blocks or done or "done" in data)
        if done:
            self.note(False, data.get("done_reason") or "stop")
            self.mark_end()
            self.usage = {k: v for k, v in data.items() if k.endswith("_count")} or None
        elif len(fields) == 1:
            field, nested = fields[0], message is not data
            decode = _plain.ollama(field, nested)

            def text_in(text: str) -> str | None:
                line = decode(text)
                return None if line.done else getattr(line.message if nested else line, field)

            self.more_text = _TEXT_FIELDS[field], text_in
        return frame

    def error(self, error: Any) -> ProviderError:
        # It has no code. A bad request fails before the stream, so this is the model process.
        return provider_error(error, transient=not str(error).startswith(STREAM_FAILED))


class _OllamaSplicer(Splicer):
    def rewrite(self, frame: Frame) -> list[Event]:
        if not frame.trimmed:
            return [frame.event]
        data = frame.event.json()
        message = data.get("message") or data
        for field in _TEXT_FIELDS.keys() & message.keys():
            message[field] = frame.texts.get(_TEXT_FIELDS[field], "")
        return [with_data(frame.event, data)]
