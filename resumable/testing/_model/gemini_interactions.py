"""Gemini's `/interactions`. In a background run only every third event has an id."""

from __future__ import annotations

import json
from collections.abc import Iterator

from resumable.testing._model import gemini
from resumable.testing._model.generation import (
    Block,
    Failure,
    Generation,
    Json,
    Piece,
    Prompt,
    Turn,
    data_event,
    text_of,
)

CONTENT_TYPE = "text/event-stream"
CURSOR = "last_event_id"

_STATUSES = {"stop": "completed", "length": "incomplete", "tool_calls": "requires_action"}
_ROLES = {"user_input": "user", "model_output": "assistant", "text": "user"}

error = gemini.error


def read(body: Json, path: str) -> Prompt:
    config, given = body.get("generation_config") or {}, body["input"]
    steps = [{"type": "text", "text": given}] if isinstance(given, str) else given
    turns = [Turn(_ROLES.get(s["type"], "tool"), text_of(s.get("content") or [s])) for s in steps]
    return Prompt.of(body, turns, config, "max_output_tokens")


def frames(generation: Generation) -> Iterator[str]:
    for number, (kind, fields) in enumerate(_events(generation)):
        if generation.prompt.body.get("background") and number % 3 == 2:
            fields["event_id"] = str(number)
        frame = _frame(kind, fields)
        is_piece = kind == "step.delta" and "signature" not in fields["delta"]
        yield Piece(frame) if is_piece else frame


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    code = "unavailable" if failure.transient else "invalid_argument"
    return _frame("error", {"error": {"code": code, "message": failure.message}})


def whole(generation: Generation) -> Json:
    return _ending(generation) | {"steps": [_step(b) for b in generation.choices[0].blocks]}


def unfinished(generation: Generation, status: str) -> Json:
    return {"id": generation.id, "model": generation.prompt.model, "status": status}


def _events(generation: Generation) -> Iterator[tuple[str, Json]]:
    yield "interaction.created", {"interaction": unfinished(generation, "in_progress")}
    for index, block in enumerate(generation.choices[0].blocks):
        step = _step(block)
        start = {key: step[key] for key in ("type", "id", "name") if key in step}
        empty: Json = {"arguments": {}} if block.kind == "tool" else {}
        yield "step.start", {"index": index, "step": start | empty}
        for piece in block.pieces:
            yield "step.delta", {"index": index, "delta": _delta(block, piece)}
        if block.kind == "reasoning":
            delta = {"type": "thought_signature", "signature": step["signature"]}
            yield "step.delta", {"index": index, "delta": delta}
        yield "step.stop", {"index": index}
    yield "interaction.completed", {"interaction": _ending(generation)}


def _step(block: Block) -> Json:
    parts = [{"type": "text", "text": block.text}]
    if block.kind == "text":
        return {"type": "model_output", "content": parts}
    if block.kind == "reasoning":
        return {"type": "thought", "summary": parts, "signature": f"sig_{block.id}"}
    arguments = json.loads(block.text) if block.whole else {}
    return {"type": "function_call", "id": block.id, "name": block.name, "arguments": arguments}


def _delta(block: Block, piece: str) -> Json:
    text = {"type": "text", "text": piece}
    if block.kind == "reasoning":
        return {"type": "thought_summary", "content": text}
    return text if block.kind == "text" else {"type": "arguments_delta", "arguments": piece}


def _ending(generation: Generation) -> Json:
    finish = generation.choices[0].finish
    read, written = generation.prompt.tokens, generation.tokens
    usage = {"total_input_tokens": read, "total_output_tokens": written}
    return unfinished(generation, _STATUSES.get(finish, finish)) | {"usage": usage}


def _frame(kind: str, fields: Json) -> str:
    return f"event: {kind}\n{data_event(fields | {'event_type': kind})}"
