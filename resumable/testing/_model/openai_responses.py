"""OpenAI's `/v1/responses`. A frame's position in the stream is its `sequence_number`."""

from __future__ import annotations

from collections.abc import Iterator

from resumable.testing._model import openai_chat
from resumable.testing._model.generation import (
    Block,
    Failure,
    Generation,
    Json,
    Piece,
    Prompt,
    Turn,
    named_event,
    turns_of,
)

CONTENT_TYPE = "text/event-stream"
CURSOR = "starting_after"
error = openai_chat.error

_Events = Iterator[tuple[str, Json]]


def read(body: Json, path: str) -> Prompt:
    given = body["input"]
    turns = [Turn("user", given)] if isinstance(given, str) else turns_of(given)
    return Prompt.of(body, turns, body, "max_output_tokens", seed=None)


def frames(generation: Generation) -> Iterator[str]:
    for number, (name, fields) in enumerate(_events(generation)):
        frame = named_event(f"response.{name}", sequence_number=number, **fields)
        yield Piece(frame) if "delta" in fields else frame


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    if generation.prompt.body.get("background"):
        return named_event("response.failed", sequence_number=sent, response=whole(generation))
    return named_event("error", sequence_number=sent, param=None, **_error(failure))


def whole(generation: Generation) -> Json:
    if generation.failure:
        return {**unfinished(generation, "failed"), "error": _error(generation.failure)}
    choice, read = generation.choices[0], generation.prompt.tokens
    limited = choice.finish == "length"
    return {
        **unfinished(generation, "incomplete" if limited else "completed"),
        "incomplete_details": {"reason": "max_output_tokens"} if limited else None,
        "output": [_item(block, done=True) for block in choice.blocks],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": choice.tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + choice.tokens,
        },
    }


def unfinished(generation: Generation, status: str) -> Json:
    """The response object, with no output."""
    body = generation.prompt.body
    return {
        "id": f"resp_{generation.id}",
        "object": "response",
        "created_at": generation.created,
        "status": status,
        "background": bool(body.get("background")),
        "model": generation.prompt.model,
        "error": None,
        "incomplete_details": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": None,
    }


def _error(failure: Failure) -> Json:
    code = "server_error" if failure.transient else "invalid_prompt"
    return {"code": code, "message": failure.message}


def _events(generation: Generation) -> _Events:
    if generation.prompt.body.get("background"):
        yield "created", {"response": unfinished(generation, "queued")}
        yield "queued", {"response": unfinished(generation, "queued")}
    else:
        yield "created", {"response": unfinished(generation, "in_progress")}
    yield "in_progress", {"response": unfinished(generation, "in_progress")}
    for index, block in enumerate(generation.choices[0].blocks):
        item = _item(block, done=False)
        yield "output_item.added", {"output_index": index, "item": item}
        for name, fields in _CONTENT[block.kind](block):
            yield name, {"item_id": item["id"], "output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": _item(block, done=True)}
    response = whole(generation)
    yield response["status"], {"response": response}


def _text(block: Block) -> _Events:
    at = {"content_index": 0}
    yield "content_part.added", {**at, "part": _text_part("")}
    yield from (("output_text.delta", {**at, "delta": x, "logprobs": []}) for x in block.pieces)
    yield "output_text.done", {**at, "text": block.text, "logprobs": []}
    yield "content_part.done", {**at, "part": _text_part(block.text)}


def _reasoning(block: Block) -> _Events:
    at = {"summary_index": 0}
    yield "reasoning_summary_part.added", {**at, "part": _summary_part("")}
    yield from (("reasoning_summary_text.delta", {**at, "delta": x}) for x in block.pieces)
    yield "reasoning_summary_text.done", {**at, "text": block.text}
    yield "reasoning_summary_part.done", {**at, "part": _summary_part(block.text)}


def _tool(block: Block) -> _Events:
    yield from (("function_call_arguments.delta", {"delta": x}) for x in block.pieces)
    yield "function_call_arguments.done", {"name": block.name, "arguments": block.text}


_CONTENT = {"text": _text, "reasoning": _reasoning, "tool": _tool}


def _item(block: Block, done: bool) -> Json:
    status = ("completed" if block.whole else "incomplete") if done else "in_progress"
    if block.kind == "reasoning":
        summary = [_summary_part(block.text)] if done else []
        return {"id": f"rs_{block.id}", "type": "reasoning", "summary": summary}
    if block.kind == "text":
        return {
            "id": f"msg_{block.id}",
            "type": "message",
            "status": status,
            "role": "assistant",
            "content": [_text_part(block.text)] if done else [],
        }
    return {
        "id": f"fc_{block.id}",
        "type": "function_call",
        "status": status,
        "call_id": f"call_{block.id}",
        "name": block.name,
        "arguments": block.text if done else "",
    }


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}
