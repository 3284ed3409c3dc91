"""OpenAI Responses: its requests, its events, and its background jobs."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from resumable.dialects._responses_events import (
    TERMINAL,
    TRACKS,
    ResponsesSplicer,
    answer_in,
    events_of,
)
from resumable.dialects.base import (
    ANSWER,
    Dialect,
    Frame,
    Job,
    Json,
    Parser,
    Splicer,
    Traits,
    data_of,
    dig,
    is_deterministic,
)
from resumable.errors import DivergedError
from resumable.wire._status import provider_error
from resumable.wire.event import HEARTBEATS, Event
from resumable.wire.messages import STREAM_FAILED, Request

_CLIENT_TOOLS = {
    *("function", "custom", "namespace", "local_shell", "apply_patch"),
    *("computer", "computer_use_preview"),
}
_CLIENT_CALLS = {
    *("function_call", "custom_tool_call", "local_shell_call", "apply_patch_call"),
    *("computer_call", "shell_call", "mcp_approval_request"),
}
_EFFECTS = {
    "background": "a background job",
    "conversation": "a stored conversation",
    "prompt": "a stored prompt, which may hold hosted tools",
}


class OpenAIResponses(Dialect):
    """`POST /responses`."""

    name = "openai_responses"
    paths = ("/responses",)
    limit_paths = (("max_output_tokens",),)

    def parser(self, body: Json) -> Parser:
        return _ResponsesParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return ResponsesSplicer(written)

    def traits(self, body: Json) -> Traits:
        kinds = [dig(tool, "type") for tool in body.get("tools") or ()]
        effects = [effect for key, effect in _EFFECTS.items() if body.get(key)]
        effects += [f"a hosted tool ({kind})" for kind in kinds if kind not in _CLIENT_TOOLS]
        return Traits(
            side_effects=effects[0] if effects else "",
            deterministic=is_deterministic(body),
            tools=bool(kinds) and body.get("tool_choice") != "none",
            structured=dig(body, "text", "format", "type") not in (None, "text"),
        )

    def prompt(self, body: Json, text: str, message: str) -> None:
        given = body.get("input") or []
        body["input"] = [
            *([{"role": "user", "content": given}] if isinstance(given, str) else given),
            {"role": "assistant", "content": text},
            {"role": "user", "content": message},
        ]

    def lower_limit(self, body: Json, spent: int, least: int) -> None:
        super().lower_limit(body, spent, max(least, 16))  # OpenAI rejects less.

    def job(self, request: Request, generation: str) -> Job | None:
        # Servers that cannot resume send sequence numbers too, so only the request tells.
        return _Background(request, generation) if request.json().get("background") else None

    def failure(self, message: str) -> Event:
        return self.error_event({"code": STREAM_FAILED, "message": message})

    def error_event(self, error: Any) -> Event:
        # Declared flat, but the SDK raises only on a nested error.
        error = error if isinstance(error, dict) else {"message": error}
        flat = {key: error.get(key) for key in ("code", "message", "param")}
        return Event(json.dumps({"type": "error", **flat, "error": error}), "error")


class _ResponsesParser(Parser):
    def __init__(self) -> None:
        super().__init__()
        self._answer: list[str] = []

    def parse(self, event: Event) -> Frame | None:
        if event.event in HEARTBEATS or not event.data or event.data == "[DONE]":
            return None
        data = data_of(event)
        kind = data.get("type") or event.event
        if kind in HEARTBEATS:  # Its number counts its own connection's events.
            return None
        if kind == "error" or data.get("error"):
            raise provider_error(data.get("error") or data)
        if isinstance(number := data.get("sequence_number"), int):
            if self.resumed and self.cursor is not None and number <= self.cursor:
                return None
            self.cursor = number

        frame = Frame(event, {})
        if track := TRACKS.get(kind):
            if data["delta"]:
                frame.texts[track] = "" + data["delta"]
                self._answer += [data["delta"]] if track == ANSWER else []
        elif item := data.get("item"):
            added = kind == "response.output_item.added"
            self.thinking = added and item["type"] == "reasoning"
            frame.blocks = item["type"] in _CLIENT_CALLS
            if not added:
                self._note_call(item)
        elif (response := data.get("response") or {}) or kind in TERMINAL:
            frame.opens = kind == "response.created"
            self.generation = self.generation or str(response.get("id") or "")
            self.model = self.model or str(response.get("model") or "")
            if kind in TERMINAL:
                self._finish(kind, response, frame)
        return frame

    def _finish(self, kind: str, response: Json, frame: Frame) -> None:
        self.usage = dict(response.get("usage") or {}) or None
        if kind in ("response.failed", "response.cancelled"):
            raise provider_error(response.get("error") or f"The response was {kind[9:]}.")
        output = response.get("output") or ()
        whole, seen = answer_in(output), "".join(self._answer)
        if whole and whole != seen:
            if self.resumed:
                raise DivergedError(
                    "The response's final text is not what its events added up to, so the "
                    "reconnect lost or repeated some."
                )
            if not seen:
                frame.texts[ANSWER] = whole
        for item in output:
            self._note_call(item)
        self.finished = self.ended = True
        self.truncated = kind == "response.incomplete"
        self.finish_reason = str(dig(response, "incomplete_details", "reason") or kind[9:])

    def _note_call(self, item: Json) -> None:
        if item["type"] in ("function_call", "custom_tool_call"):
            id_, arguments = (
                str(item.get("call_id") or ""),
                item.get("arguments", item.get("input")),
            )
            self.calls[id_ or item.get("id")] = [id_, str(item["name"]), "" + (arguments or "")]


class _Background(Job):
    def __init__(self, request: Request, generation: str) -> None:
        self._request = request
        self._generation = quote(generation, safe="", errors="replace")

    def resume(self, cursor: int | None) -> Request:
        after = {} if cursor is None else {"starting_after": str(cursor)}
        return self._at("").with_query({"stream": "true", **after})

    def poll(self) -> Request:
        return self._at("").with_headers({"Accept": "application/json"})

    def replay(self, result: Json) -> list[Event] | None:
        return None if result["status"] in ("queued", "in_progress") else events_of(result)

    def cancel(self) -> Request:
        request = self._at("/cancel").with_headers({"Accept": "application/json"})
        return replace(request, method="POST")

    def _at(self, action: str) -> Request:
        url = urlsplit(self._request.url)
        path = f"{url.path.rstrip('/')}/{self._generation}{action}"
        return self._request.as_get(url._replace(path=path).geturl())
