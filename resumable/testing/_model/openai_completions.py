"""OpenAI's legacy `/v1/completions`, which has only text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from resumable.testing._model import openai_chat
from resumable.testing._model.generation import (
    Choice,
    Generation,
    Json,
    Piece,
    Prompt,
    Turn,
    data_event,
)

CONTENT_TYPE = "text/event-stream"
error = openai_chat.error
failure_frame = openai_chat.failure_frame


def read(body: Json, path: str) -> Prompt:
    settings = openai_chat.read({**body, "messages": []}, path)
    return replace(settings, body=body, turns=[Turn("prompt", "".join(body["prompt"]))])


def frames(generation: Generation) -> Iterator[str]:
    envelope = _envelope(generation)
    choices = [_frames(envelope, index, choice) for index, choice in enumerate(generation.choices)]
    return openai_chat.interleave(generation, envelope, choices)


def whole(generation: Generation) -> Json:
    choices = [
        _entry(index, choice.joined("text"), choice.finish)
        for index, choice in enumerate(generation.choices)
    ]
    return {**_envelope(generation), "choices": choices, "usage": openai_chat.usage(generation)}


def _envelope(generation: Generation) -> Json:
    return {
        "id": f"cmpl-{generation.id}",
        "object": "text_completion",
        "created": generation.created,
        "model": generation.prompt.model,
    }


def _frames(envelope: Json, index: int, choice: Choice) -> Iterator[str]:
    for block in choice.blocks:
        for piece in block.pieces if block.kind == "text" else ():
            yield Piece(data_event({**envelope, "choices": [_entry(index, piece, None)]}))
    yield data_event({**envelope, "choices": [_entry(index, "", choice.finish)]})


def _entry(index: int, text: str, finish: str | None) -> Json:
    reason = "stop" if finish == "tool_calls" else finish
    return {"index": index, "text": text, "logprobs": None, "finish_reason": reason}
