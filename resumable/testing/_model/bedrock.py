"""Bedrock's `/converse-stream`, and Claude at `/invoke-with-response-stream`.

Their frames are binary, and stand here as Latin-1 text. Signatures are not checked.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from resumable.testing._model import anthropic
from resumable.testing._model.generation import (
    Block,
    Failure,
    Generation,
    Json,
    Piece,
    Prompt,
    RejectedError,
    compact,
    turns_of,
)
from resumable.wire import eventstream
from resumable.wire.event import Event

CONTENT_TYPE = eventstream.CONTENT_TYPE

_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


def read(body: Json, path: str) -> Prompt:
    if body.keys() & {"model", "stream"}:
        raise RejectedError("Malformed input request: extraneous key is not permitted.")
    model, config = unquote(path.split("/")[-2]), body.get("inferenceConfig") or {}
    if "anthropic_version" in body:
        return replace(anthropic.read(body, path), model=model, stream=True)
    turns = turns_of(body["messages"])
    return Prompt.of(body, turns, config, "maxTokens", model=model, stream=True)


def frames(generation: Generation) -> Iterator[str]:
    if "anthropic_version" not in generation.prompt.body:
        yield from _converse(generation)
        return
    for frame in anthropic.frames(generation):
        if not frame.startswith("event: ping"):
            event = Event(frame.partition("data: ")[2].strip())
            yield type(frame)(eventstream.as_chunks([event]).decode("latin-1"))


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    kind = "serviceUnavailableException" if failure.transient else "validationException"
    return _frame("error", error={"type": kind, "message": failure.message})


def whole(generation: Generation) -> Json:
    raise RejectedError("Both of these paths always stream.")


def error(status: int, message: str) -> Json:
    return {"message": message}


def _converse(generation: Generation) -> Iterator[str]:
    choice = generation.choices[0]
    yield _frame("messageStart", role="assistant")
    for index, block in enumerate(choice.blocks):
        if block.kind == "tool":
            start = {"toolUse": {"toolUseId": f"tooluse_{block.id}", "name": block.name}}
            yield _frame("contentBlockStart", contentBlockIndex=index, start=start)
        for piece in block.pieces:
            delta = _delta(block, piece)
            yield Piece(_frame("contentBlockDelta", contentBlockIndex=index, delta=delta))
        if block.kind == "reasoning":
            delta = {"reasoningContent": {"signature": f"sig_{block.id}"}}
            yield _frame("contentBlockDelta", contentBlockIndex=index, delta=delta)
        yield _frame("contentBlockStop", contentBlockIndex=index)
    yield _frame("messageStop", stopReason=_REASONS.get(choice.finish, choice.finish))
    read, written = generation.prompt.tokens, generation.tokens
    usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
    yield _frame("metadata", usage=usage, metrics={"latencyMs": 1})


def _delta(block: Block, piece: str) -> Json:
    if block.kind == "text":
        return {"text": piece}
    if block.kind == "reasoning":
        return {"reasoningContent": {"text": piece}}
    return {"toolUse": {"input": piece}}


def _frame(name: str, **fields: Any) -> str:
    return eventstream.as_frames([Event(compact(fields), name)]).decode("latin-1")
