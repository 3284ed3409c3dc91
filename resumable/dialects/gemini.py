"""Gemini's `streamGenerateContent`."""

from __future__ import annotations

import json
from urllib.parse import parse_qsl, urlsplit

from resumable.dialects.base import (
    ANSWER,
    REASONING,
    Dialect,
    Frame,
    Json,
    Parser,
    Splicer,
    Traits,
    data_of,
    dig,
    is_deterministic,
    posted_object,
    with_data,
)
from resumable.wire._status import provider_error
from resumable.wire.event import HEARTBEATS, Event
from resumable.wire.messages import STREAM_FAILED, Request

_CLIENT_TOOLS = {"functionDeclarations", "function_declarations", "computerUse", "computer_use"}
_CONFIGS = ("generationConfig", "generation_config")


class Gemini(Dialect):
    """`POST /models/{model}:streamGenerateContent`. The API takes both spellings of each key."""

    name = "gemini"
    paths = (":streamGenerateContent",)
    limit_paths = tuple((c, k) for c in _CONFIGS for k in ("maxOutputTokens", "max_output_tokens"))

    def asks_for_stream(self, request: Request) -> bool:
        as_sse = ("alt", "sse") in parse_qsl(urlsplit(request.url).query)
        return as_sse and posted_object(request) is not None

    def prepare(self, request: Request) -> Request:
        return request.with_query({"alt": "sse"})

    def parser(self, body: Json) -> Parser:
        return _GeminiParser(self.traits(body).choices)

    def splicer(self, written: list[Event]) -> Splicer:
        return _GeminiSplicer(written)

    def traits(self, body: Json) -> Traits:
        tools = [kind for tool in _listed(body.get("tools")) for kind in tool]
        hosted = [kind for kind in tools if kind not in _CLIENT_TOOLS]
        given = body.get(_config(body)) or {}
        config = {key.replace("_", "").lower(): value for key, value in given.items()}
        modalities = {str(kind).upper() for kind in config.get("responsemodalities") or ()}
        return Traits(
            side_effects=f"a hosted tool ({hosted[0]})" if hosted else "",
            deterministic=is_deterministic(config),
            tools=bool(tools),
            structured=config.get("responsemimetype") not in (None, "text/plain")
            or bool(modalities - {"TEXT"}),
            choices=int(config.get("candidatecount") or 1),
        )

    def add_seed(self, body: Json, seed: int) -> bool:
        if dig(body, key := _config(body), "seed") is not None:
            return False
        body[key] = (body.get(key) or {}) | {"seed": seed}
        return True

    def prompt(self, body: Json, text: str, message: str) -> None:
        turns = body["contents"] = [{"role": "user"} | turn for turn in _listed(body["contents"])]
        if turns[-1]["role"] != "model":
            turns.append({"role": "model", "parts": []})
        turns[-1]["parts"] = [*_listed(turns[-1]["parts"]), {"text": text}]
        turns.append({"role": "user", "parts": [{"text": message}]})

    def failure(self, message: str) -> Event:
        error = {"code": 500, "status": "ABORTED", "type": STREAM_FAILED, "message": message}
        return Event(json.dumps({"error": error}))


class _GeminiParser(Parser):
    """There is no end marker, and some versions put a finish reason on every chunk.

    So a reason counts at once only after a chunk without one, and otherwise at a tidy end.
    """

    def __init__(self, choices: int) -> None:
        super().__init__()
        self._choices = choices
        self._stopped: set[int] = set()
        self._reasons_are_final = False

    def parse(self, event: Event) -> Frame | None:
        if event.event in HEARTBEATS or not event.data or event.data == "[DONE]":
            return None
        data = data_of(event)
        if error := data.get("error"):
            raise provider_error(error)
        self.generation = self.generation or str(data.get("responseId") or "")
        self.model = self.model or str(data.get("modelVersion") or "")
        if usage := data.get("usageMetadata"):
            self.usage = dict(usage)
        frame = Frame(event, {})
        for candidate in data.get("candidates") or ():
            self._read_candidate(candidate, frame)
        if blocked := dig(data, "promptFeedback", "blockReason"):
            self.finished, self.finish_reason = True, str(blocked)
        elif self._reasons_are_final and len(self._stopped) >= self._choices:
            self.finished = True
        return frame

    def end(self) -> None:
        self.finished = self.ended = self.finished or len(self._stopped) >= self._choices

    def _read_candidate(self, candidate: Json, frame: Frame) -> None:
        index = candidate.get("index") or 0
        for part in dig(candidate, "content", "parts") or ():
            if part.get("text"):
                track = _track(part, index)
                frame.texts[track] = frame.texts.get(track, "") + part["text"]
                self.thinking = bool(part.get("thought"))
            frame.blocks = frame.blocks or "functionCall" in part or "inlineData" in part
            if (call := part.get("functionCall")) and not index:
                fields = (call.get("id") or "", call["name"], json.dumps(call.get("args") or {}))
                self.calls[len(self.calls)] = list(map(str, fields))
        reason = candidate.get("finishReason")
        if not reason or reason == "FINISH_REASON_UNSPECIFIED":
            self._reasons_are_final = True
            self._stopped.discard(index)
            return
        self._stopped.add(index)
        frame.blocks = frame.blocks or self._choices > 1
        if not index:
            self.finish_reason = str(reason)
            self.truncated = reason != "STOP"


class _GeminiSplicer(Splicer):
    def __init__(self, written: list[Event]) -> None:
        self._id = written[0].json().get("responseId")

    def rewrite(self, frame: Frame) -> list[Event]:
        data = frame.event.json()
        if self._id:
            data["responseId"] = self._id
        if frame.trimmed:
            left = dict(frame.texts)
            for candidate in data.get("candidates") or ():
                index, parts = candidate.get("index") or 0, dig(candidate, "content", "parts") or []
                for part in parts:
                    if part.get("text"):
                        part["text"] = left.pop(_track(part, index), "")
                parts[:] = [part for part in parts if part.get("text") or not part.get("thought")]
        return [with_data(frame.event, data)]


def _track(part: Json, index: int) -> str:
    name = REASONING if part.get("thought") else ANSWER
    return f"{name}.{index}" if index else name


def _config(body: Json) -> str:
    return next((key for key in _CONFIGS if key in body), _CONFIGS[0])


def _listed(value: Json | list[Json] | None) -> list[Json]:
    """The API takes one object where it declares a list."""
    return [value] if isinstance(value, dict) else value or []
