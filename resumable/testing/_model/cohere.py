"""Cohere's `/v2/chat`."""

from __future__ import annotations

from collections.abc import Iterator

from resumable.testing._model.generation import (
    Block,
    Failure,
    Generation,
    Json,
    Piece,
    Prompt,
    named_event,
    turns_of,
)

CONTENT_TYPE = "text/event-stream"

_REASONS = {"stop": "COMPLETE", "length": "MAX_TOKENS", "tool_calls": "TOOL_CALL"}
_FIELDS = {"text": "text", "reasoning": "thinking"}


def read(body: Json, path: str) -> Prompt:
    return Prompt.of(body, turns_of(body["messages"]), body, "max_tokens")


def frames(generation: Generation) -> Iterator[str]:
    choice = generation.choices[0]
    yield named_event("message-start", id=generation.id, delta={"message": {"role": "assistant"}})
    for index, block in enumerate(b for b in choice.blocks if b.kind != "tool"):
        yield _event("content-start", index, content=_content(block, ""))
        for piece in block.pieces:
            yield Piece(_event("content-delta", index, content={_FIELDS[block.kind]: piece}))
        yield named_event("content-end", index=index)
    for index, block in enumerate(choice.tool_calls):
        yield _event("tool-call-start", index, tool_calls=_call(block, ""))
        for piece in block.pieces:
            fragment = {"function": {"arguments": piece}}
            yield Piece(_event("tool-call-delta", index, tool_calls=fragment))
        yield named_event("tool-call-end", index=index)
    yield named_event("message-end", delta=_ending(generation))


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    reason = "ERROR" if failure.transient else "ERROR_TOXIC"
    return named_event("message-end", delta={"finish_reason": reason, "error": failure.message})


def whole(generation: Generation) -> Json:
    choice = generation.choices[0]
    message = {
        "role": "assistant",
        "content": [_content(b, b.text) for b in choice.blocks if b.kind != "tool"],
        "tool_calls": [_call(block, block.text) for block in choice.tool_calls],
    }
    return {"id": generation.id, "message": message, **_ending(generation)}


def error(status: int, message: str) -> Json:
    return {"message": message}


def _event(name: str, index: int, **message: Json) -> str:
    return named_event(name, index=index, delta={"message": message})


def _content(block: Block, text: str) -> Json:
    return {"type": _FIELDS[block.kind], _FIELDS[block.kind]: text}


def _call(block: Block, arguments: str) -> Json:
    function = {"name": block.name, "arguments": arguments}
    return {"id": f"{block.name}_{block.id}", "type": "function", "function": function}


def _ending(generation: Generation) -> Json:
    finish = generation.choices[0].finish
    tokens = {"input_tokens": generation.prompt.tokens, "output_tokens": generation.tokens}
    return {"finish_reason": _REASONS.get(finish, finish), "usage": {"tokens": tokens}}
