"""Ollama's native API, which streams NDJSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import ClassVar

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
    extend_turn,
    is_deterministic,
    posted_object,
    with_data,
)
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

    def asks_for_stream(self, request: Request) -> bool:
        body = posted_object(request)
        return body is not None and body.get("stream") is not False

    def parser(self, body: Json) -> Parser:
        return _OllamaParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return _OllamaSplicer()

    def traits(self, body: Json) -> Traits:
        return Traits(
            deterministic=is_deterministic(body.get("options")),
            tools=bool(body.get("tools")),
            structured=bool(body.get("format")),
            promptable="messages" in body,
        )

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        # It depends on the model's template, and one that closes the turn answers afresh.
        return Prefill.UNKNOWN if "messages" in body else Prefill.NEVER

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        if "messages" not in body:
            return super().prefill(request, text, server)
        extend_turn(body["messages"], text)
        return request.with_json(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        if "messages" not in body:
            super().prompt(body, text, message)
        extend_turn(body["messages"], text)
        body["messages"].append({"role": "user", "content": message})

    def failure(self, message: str) -> Event:
        return Event(json.dumps({"error": f"{STREAM_FAILED}: {message}"}))


class _OllamaParser(Parser):
    def parse(self, event: Event) -> Frame | None:
        if not event.data:
            return None
        data = data_of(event)
        if error := data.get("error"):
            # It has no code. A bad request fails before the stream, so this is the model process.
            raise provider_error(error, transient=not str(error).startswith(STREAM_FAILED))
        message = data.get("message") or data
        texts = {track: "" + message[f] for f, track in _TEXT_FIELDS.items() if message.get(f)}
        if texts:
            self.thinking = ANSWER not in texts
        calls = message.get("tool_calls") or ()
        for call in calls:
            function = call["function"]
            arguments = json.dumps(function.get("arguments") or {})
            self.calls[len(self.calls)] = [str(call.get("id") or ""), function["name"], arguments]
        if not (texts or calls or "done" in data):
            raise ValueError("another format")
        if data.get("done"):
            self.finished = self.ended = True
            self.finish_reason = str(data.get("done_reason") or "stop")
            self.truncated = self.finish_reason == "length"
            self.usage = {k: v for k, v in data.items() if k.endswith("_count")} or None
        return Frame(event, texts, bool(calls))


class _OllamaSplicer(Splicer):
    def rewrite(self, frame: Frame) -> list[Event]:
        if not frame.trimmed:
            return [frame.event]
        data = frame.event.json()
        message = data.get("message") or data
        for field in _TEXT_FIELDS.keys() & message.keys():
            message[field] = frame.texts.get(_TEXT_FIELDS[field], "")
        return [with_data(frame.event, data)]
