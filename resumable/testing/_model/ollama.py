"""Ollama's own `/api/chat` and `/api/generate`, which stream unless they are told not to."""

from __future__ import annotations

import json
import time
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
    turns_of,
)

CONTENT_TYPE = "application/x-ndjson"


def read(body: Json, path: str) -> Prompt:
    options = dict(body.get("options") or {})
    if options.get("num_predict", -1) <= 0:  # These stand for no limit.
        options["num_predict"] = None
    chat = path.endswith("/chat")
    turns = turns_of(body["messages"]) if chat else [Turn("prompt", body["prompt"])]
    return Prompt.of(body, turns, options, "num_predict", stream=body.get("stream") is not False)


def frames(generation: Generation) -> Iterator[str]:
    for block in generation.choices[0].blocks:
        if block.kind == "text":
            lines = [_line(generation, text=piece) for piece in block.pieces]
        elif block.kind == "reasoning":
            lines = [_line(generation, thinking=piece) for piece in block.pieces]
        else:
            lines = [_line(generation, calls=(block,))] if block.whole else []
        yield from (Piece(f"{compact(line)}\n") for line in lines)
    yield f"{compact(_line(generation) | _ending(generation))}\n"


def failure_frame(generation: Generation, failure: Failure, sent: int) -> str:
    died = "an error was encountered while running the model: unexpected EOF"
    return f"{compact({'error': died if failure.transient else failure.message})}\n"


def whole(generation: Generation) -> Json:
    choice = generation.choices[0]
    calls = tuple(block for block in choice.tool_calls if block.whole)
    line = _line(generation, choice.joined("text"), choice.joined("reasoning"), calls)
    return line | _ending(generation)


def error(status: int, message: str) -> Json:
    return {"error": message}


def _line(
    generation: Generation, text: str = "", thinking: str = "", calls: tuple[Block, ...] = ()
) -> Json:
    extras: Json = {"thinking": thinking} if thinking else {}
    if calls:
        extras["tool_calls"] = [_call(generation, block) for block in calls]
    if generation.prompt.turns[-1].role == "prompt":
        said = {"response": text, **extras}
    else:
        said = {"message": {"role": "assistant", "content": text, **extras}}
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(generation.created))
    return {"model": generation.prompt.model, "created_at": created, **said, "done": False}


def _call(generation: Generation, block: Block) -> Json:
    index = generation.choices[0].tool_calls.index(block)
    function = {"index": index, "name": block.name, "arguments": json.loads(block.text)}
    return {"id": f"call_{block.id}", "function": function}


def _ending(generation: Generation) -> Json:
    finish = generation.choices[0].finish
    return {
        "done": True,
        "done_reason": "stop" if finish == "tool_calls" else finish,
        "prompt_eval_count": generation.prompt.tokens,
        "eval_count": generation.tokens,
    }
