"""Anthropic's `/v1/messages`."""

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
    RejectedError,
    named_event,
    turns_of,
)

CONTENT_TYPE = "text/event-stream"

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_ERRORS = {401: "authentication_error", 404: "not_found_error", 500: "api_error"}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "tool": ("input_json_delta", "partial_json"),
}


def read(body: Json, path: str) -> Prompt:
    turns = [turn for turn in turns_of(body["messages"]) if turn.role != "system"]
    role, text = turns[-1]
    if role == "assistant" and text != text.rstrip():
        raise RejectedError("messages: final assistant content cannot end with trailing whitespace")
    if role == "assistant" and (body.get("thinking") or {}).get("type", "disabled") != "disabled":
        raise RejectedError("This model does not support assistant message prefill with thinking.")
    return Prompt.of(body, turns, body, "max_tokens", seed=None)


def frames(generation: Generation) -> Iterator[str]:
    yield named_event("message_start", message=_opening(generation))
    yield named_event("ping")
    for index, block in enumerate(generation.choices[0].blocks):
        yield named_event("content_block_start", index=index, content_block=_content(block, ""))
        kind, field = _DELTAS[block.kind]
        for piece in block.pieces:
            delta = {"type": kind, field: piece}
            yield Piece(named_event("content_block_delta", index=index, delta=delta))
        if block.kind == "reasoning":
            delta = {"type": "signature_delta", "signature": f"sig_{block.id}"}
            yield named_event("content_block_delta", index=index, delta=delta)
        yield named_event("content_block_stop", index=index)
    usage = {"input_tokens": generation.prompt.tokens, "output_tokens": generation.tokens}
    yield named_event("message_delta", delta=_ending(generation), usage=usage)
    yield named_event("message_stop")


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    kind = "overloaded_error" if failure.transient else "invalid_request_error"
    return named_event("error", error={"type": kind, "message": failure.message})


def whole(generation: Generation) -> Json:
    return {
        **_opening(generation),
        **_ending(generation),
        "content": [_content(block, block.text) for block in generation.choices[0].blocks],
        "usage": {"input_tokens": generation.prompt.tokens, "output_tokens": generation.tokens},
    }


def error(status: int, message: str) -> Json:
    kind = _ERRORS.get(status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _opening(generation: Generation) -> Json:
    return {
        "id": f"msg_{generation.id}",
        "type": "message",
        "role": "assistant",
        "model": generation.prompt.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": generation.prompt.tokens, "output_tokens": 1},
    }


def _ending(generation: Generation) -> Json:
    finish = generation.choices[0].finish
    return {"stop_reason": _STOP_REASONS.get(finish, finish), "stop_sequence": None}


def _content(block: Block, text: str) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": text and f"sig_{block.id}"}
    arguments = json.loads(text) if text and block.whole else {}
    return {"type": "tool_use", "id": f"toolu_{block.id}", "name": block.name, "input": arguments}
