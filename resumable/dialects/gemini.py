"""Gemini's `streamGenerateContent`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from resumable.dialects import _plain
from resumable.dialects._bodies import model_in_path
from resumable.dialects._ends import Outcome, outcome_of
from resumable.dialects._json import dig, given, listed, posted_fields, text_of, with_data
from resumable.dialects._parser import track_of
from resumable.dialects._unsigners import GeminiUnsigner
from resumable.dialects.base import (
    ANSWER,
    REASONING,
    Dialect,
    Frame,
    Json,
    JsonParser,
    Parser,
    Splicer,
    Traits,
    Unsigner,
)
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_FAILED, Request

_CONFIGS = ("generationConfig", "generation_config")
_STEP = re.compile(r"""\[(\d{1,6})\]|\['([^']*)'\]|\["([^"]*)"\]|\.([^.\[]+)""")
"""One step of a JSON path: an index, or a key in any of its three spellings."""


class Gemini(Dialect):
    """`POST /models/{model}:streamGenerateContent`. The API takes both spellings of each key."""

    name = "gemini"
    paths = (":streamGenerateContent",)
    limit_paths = tuple((c, k) for c in _CONFIGS for k in ("maxOutputTokens", "max_output_tokens"))
    output_paths = (("candidatesTokenCount",), ("totalTokenCount",))

    def asks_for_stream(self, request: Request) -> bool:
        as_sse = ("alt", "sse") in parse_qsl(urlsplit(request.url).query)
        return as_sse and posted_fields(request) is not None

    def prepare(self, request: Request) -> Request:
        return request.with_query({"alt": "sse"})

    def parser(self, body: Json) -> Parser:
        return _GeminiParser(int(_settings(body).get("candidatecount") or 1))

    def splicer(self, written: list[Event]) -> Splicer:
        return _GeminiSplicer(written)

    def unsigner(self, body: Json) -> Unsigner:
        return GeminiUnsigner()

    def heartbeat(self, first: Event, last: Event | None) -> Event:
        # The SDK leaves a turn out of a chat's history if one of its chunks has no part.
        candidate = {"content": {"role": "model", "parts": [{"text": ""}]}, "index": 0}
        identity = given(first.json(), "responseId", "modelVersion")
        return Event(json.dumps({"candidates": [candidate], **identity}))

    def traits(self, body: Json) -> Traits:
        config = _settings(body)
        modalities = {str(kind).upper() for kind in config.get("responsemodalities") or ()}
        return Traits.of(
            body,
            config,
            structured=config.get("responsemimetype") not in (None, "text/plain")
            or bool(config.get("responseformat")),
            choices=int(config.get("candidatecount") or 1),
            promptable=modalities <= {"TEXT"},
        )

    def with_model(self, request: Request, model: str) -> Request:
        return model_in_path(request, model) or request

    def add_seed(self, body: Json, seed: int) -> bool:
        if dig(body, key := _config(body), "seed") is not None:
            return False
        body[key] = (body.get(key) or {}) | {"seed": seed}
        return True

    def prompt(self, body: Json, text: str, message: str) -> None:
        turns = body["contents"] = [{"role": "user"} | turn for turn in listed(body["contents"])]
        if turns[-1]["role"] != "model":
            turns.append({"role": "model", "parts": []})
        turns[-1]["parts"] = [*listed(turns[-1]["parts"]), {"text": text}]
        turns.append({"role": "user", "parts": [{"text": message}]})

    def failure(self, message: str) -> Event:
        error = {"code": 500, "status": "ABORTED", "type": STREAM_FAILED, "message": message}
        return Event(json.dumps({"error": error}))


class _GeminiParser(JsonParser):
    """There is no end marker, and some versions put a finish reason on every chunk."""

    has_openings = False

    def __init__(self, choices: int) -> None:
        super().__init__(choices)
        self._arguments: Json | None = None
        """Those of a call that Vertex is still sending in parts."""
        self._strings: dict[str, list[str]] = {}

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame:
        if data.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata")):
            return frame.as_opaque()
        self.note_name(frame, data.get("responseId"))
        frame.opens = frame.renamed == "after_many"
        self.model = self.model or str(data.get("modelVersion") or "")
        if usage := data.get("usageMetadata"):
            self.usage = dict(usage)
        for candidate in listed(data.get("candidates")):
            self._read_candidate(candidate, frame)
        if outcome_of(blocked := dig(data, "promptFeedback", "blockReason")):
            self.note(False, "other")
            self.finished, self.finish_reason = True, str(blocked)
        plain = len(frame.texts) == self._choices == 1 and not (frame.blocks or self._ever_stopped)
        if plain and self.name_is_settled(frame):
            self.more_text = next(iter(frame.texts)), self._same_again(frame.name)
        return frame

    def _same_again(self, name: str) -> Callable[[str], str | None]:
        thinking, names = self.thinking, (name, name or None)
        decode = _plain.gemini(thinking, bool(self.model))

        def text_in(data: str) -> str | None:
            chunk = decode(data)
            part = chunk.candidates[0].content.parts[0]
            renamed = chunk.responseId not in names and not self._name_varies
            if renamed or bool(part.thought) != thinking:
                return None
            self.usage = chunk.usageMetadata or self.usage
            text: str = part.text
            return text

        return text_in

    def _read_candidate(self, candidate: Json, frame: Frame) -> None:
        index = (candidate.get("index") or 0) if self._choices > 1 else 0
        content = False
        for part in listed(dig(candidate, "content", "parts")):
            if text := text_of(part.get("text")):
                track = _track(part, index)
                frame.texts[track] = frame.texts.get(track, "") + text
                self.thinking = bool(part.get("thought"))
            call = part.get("functionCall")
            whole_only = call is not None or part.get("inlineData") is not None
            frame.blocks, content = frame.blocks or whole_only, content or whole_only or bool(text)
            if call is not None and not index:
                self._read_call(call)
        reason = candidate.get("finishReason")
        if self._arguments is not None and not index and outcome_of(reason) is Outcome.FINISHED:
            reason = None  # A model does not end its turn in the middle of a call.
        self.note(content, reason, index)
        frame.blocks = frame.blocks or (self._choices > 1 and index in self._stopped)

    def _read_call(self, call: Json) -> None:
        if call.get("name") and (self._arguments is None or not call.get("partialArgs")):
            self._close_call()
            self.calls.open(None, call.get("id"), call["name"], "{")
            self._arguments = {}
        if self._arguments is None:
            if call:
                raise ValueError("part of a call that was never begun")
            return
        self._arguments |= call.get("args") or {}
        for item in listed(call.get("partialArgs")):
            path = item["jsonPath"]
            if "stringValue" in item:
                if path not in self._strings:
                    _put(self._arguments, path, "")
                self._strings.setdefault(path, []).append(item["stringValue"])
            elif value := item.keys() & {"numberValue", "boolValue", "nullValue"}:
                _put(self._arguments, path, None if "nullValue" in value else item[value.pop()])
        if not call.get("willContinue"):
            self._close_call()

    def _close_call(self) -> None:
        if self._arguments is not None:
            for path, pieces in self._strings.items():
                _put(self._arguments, path, "".join(pieces))
            self.calls.close(None, "", "", self._arguments)
        self._arguments, self._strings = None, {}


class _GeminiSplicer(Splicer):
    def __init__(self, written: list[Event]) -> None:
        self._id = written[0].json().get("responseId")

    def rewrite(self, frame: Frame) -> list[Event]:
        data = frame.event.json()
        if self._id:
            data["responseId"] = self._id
        if frame.trimmed:
            left, candidates = dict(frame.texts), listed(data.get("candidates"))
            alone = len(candidates) < 2 and not any("." in track for track in left)
            for candidate in candidates:
                index = 0 if alone else candidate.get("index") or 0
                parts = dig(candidate, "content", "parts") or []
                for part in listed(parts):
                    if text_of(part.get("text")):
                        part["text"] = left.pop(_track(part, index), "")
                parts[:] = [p for p in listed(parts) if p.get("text") or not p.get("thought")]
        return [with_data(frame.event, data)]


def _put(root: Json, path: str, value: Any) -> None:
    """Set the value at a path such as `$.a.b[0].c`, making the objects and lists on the way."""
    steps = [int(at) if at else a or b or c for at, a, b, c in _STEP.findall(path)]
    holder: Any = root
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(holder, list) and step == len(holder):
            holder.append(None)
        if following is None:
            holder[step] = value
        elif (holder[step] if isinstance(holder, list) else holder.get(step)) is None:
            holder[step] = [] if isinstance(following, int) else {}
        holder = holder[step]


def _track(part: Json, index: int) -> str:
    return track_of(REASONING if part.get("thought") else ANSWER, index)


def _config(body: Json) -> str:
    return next((key for key in _CONFIGS if key in body), _CONFIGS[0])


def _settings(body: Json) -> Json:
    """The generation config, with its keys in lower case and without underscores."""
    return {k.replace("_", "").lower(): v for k, v in (body.get(_config(body)) or {}).items()}
