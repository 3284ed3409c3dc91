"""OpenAI's `/v1/chat/completions`. Reasoning is `reasoning_content`, as DeepSeek sends it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from resumable.testing._model.generation import (
    Block,
    Choice,
    Failure,
    Generation,
    Json,
    Piece,
    Prompt,
    data_event,
    turns_of,
)

CONTENT_TYPE = "text/event-stream"
DONE = "data: [DONE]\n\n"


def read(body: Json, path: str) -> Prompt:
    limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
    return Prompt.of(body, turns_of(body["messages"]), body, limit, choices=body.get("n") or 1)


def frames(generation: Generation) -> Iterator[str]:
    envelope = _envelope(generation, "chat.completion.chunk")
    choices = [_frames(envelope, index, choice) for index, choice in enumerate(generation.choices)]
    return interleave(generation, envelope, choices)


def interleave(
    generation: Generation, envelope: Json, choices: list[Iterator[str]]
) -> Iterator[str]:
    """The choices' frames in turn, and then the stream's ending."""
    for turn in zip_longest(*choices):
        yield from filter(None, turn)
    if (generation.prompt.body.get("stream_options") or {}).get("include_usage"):
        yield data_event({**envelope, "choices": [], "usage": usage(generation)})
    yield DONE


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    # vLLM follows its error with the end marker, which is the harder case for a client.
    return data_event(error(500 if failure.transient else 400, failure.message)) + DONE


def whole(generation: Generation) -> Json:
    choices = [
        {"index": index, "message": _message(choice), "finish_reason": choice.finish}
        for index, choice in enumerate(generation.choices)
    ]
    envelope = _envelope(generation, "chat.completion")
    return {**envelope, "choices": choices, "usage": usage(generation)}


def error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def usage(generation: Generation) -> Json:
    read, written = generation.prompt.tokens, generation.tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _envelope(generation: Generation, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{generation.id}",
        "object": kind,
        "created": generation.created,
        "model": generation.prompt.model,
    }


def _frames(envelope: Json, index: int, choice: Choice) -> Iterator[str]:
    def chunk(delta: Json, finish: str | None = None) -> str:
        entry = {"index": index, "delta": delta, "finish_reason": finish}
        return data_event({**envelope, "choices": [entry]})

    yield chunk({"role": "assistant", "content": ""})
    for block in choice.blocks:
        if block.kind != "tool":
            name = "content" if block.kind == "text" else "reasoning_content"
            yield from (Piece(chunk({name: piece})) for piece in block.pieces)
    for slot, block in enumerate(choice.tool_calls):
        yield chunk({"tool_calls": [{"index": slot, **_call(block, "")}]})
        for piece in block.pieces:
            yield Piece(chunk({"tool_calls": [{"index": slot, "function": {"arguments": piece}}]}))
    yield chunk({}, choice.finish)


def _message(choice: Choice) -> Json:
    optional = {
        "reasoning_content": choice.joined("reasoning"),
        "tool_calls": [_call(block, block.text) for block in choice.tool_calls],
    }
    present = {name: value for name, value in optional.items() if value}
    return {"role": "assistant", "content": choice.joined("text") or None, **present}


def _call(block: Block, arguments: str) -> Json:
    function = {"name": block.name, "arguments": arguments}
    return {"id": f"call_{block.id}", "type": "function", "function": function}
