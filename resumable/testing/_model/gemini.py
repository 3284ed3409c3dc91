"""Gemini's `models/NAME:streamGenerateContent?alt=sse` and `:generateContent`."""

from __future__ import annotations

import json
from collections.abc import Iterator

from resumable.testing._model.generation import (
    Block,
    Failure,
    Generation,
    Json,
    Piece,
    Prompt,
    Turn,
    compact,
    text_of,
)

CONTENT_TYPE = "text/event-stream"

_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS"}
_STATUSES = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 500: "INTERNAL", 503: "UNAVAILABLE"}


def read(body: Json, path: str) -> Prompt:
    model, _, action = path.rpartition("/")[2].rpartition(":")
    config = body.get("generationConfig") or {}
    turns = [
        Turn("assistant" if turn.get("role") == "model" else "user", text_of(turn["parts"]))
        for turn in body["contents"]
    ]
    stream = action == "streamGenerateContent"
    return Prompt.of(body, turns, config, "maxOutputTokens", model=model, stream=stream)


def frames(generation: Generation) -> Iterator[str]:
    blocks = generation.choices[0].blocks
    parts = [part for block in blocks for part in _parts(block, block.pieces)]
    for part in parts:
        yield Piece(f"data: {compact(_response(generation, [part]))}\r\n\r\n")
    yield f"data: {compact(_response(generation, [{'text': ''}], last=True))}\r\n\r\n"


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    # Bare JSON with no `data:`, which a conforming SSE parser drops.
    return json.dumps(error(503 if failure.transient else 400, failure.message), indent=2) + "\n"


def whole(generation: Generation) -> Json:
    parts = [part for block in generation.choices[0].blocks for part in _parts(block, [block.text])]
    return _response(generation, parts, last=True)


def error(status: int, message: str) -> Json:
    name = _STATUSES.get(status, "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


def _parts(block: Block, pieces: list[str]) -> list[Json]:
    if block.kind == "text":
        return [{"text": piece} for piece in pieces]
    if block.kind == "reasoning":
        return [{"text": piece, "thought": True} for piece in pieces]
    if not block.whole:
        return []
    return [{"functionCall": {"id": block.id, "name": block.name, "args": json.loads(block.text)}}]


def _response(generation: Generation, parts: list[Json], last: bool = False) -> Json:
    read, finish = generation.prompt.tokens, generation.choices[0].finish
    candidate: Json = {"content": {"parts": parts, "role": "model"}, "index": 0}
    usage = {"promptTokenCount": read, "totalTokenCount": read}
    if last:
        candidate["finishReason"] = _REASONS.get(finish, finish)
        usage["candidatesTokenCount"] = generation.tokens
        usage["totalTokenCount"] += generation.tokens
    return {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": generation.prompt.model,
        "responseId": generation.id,
    }
