"""The shapes of events that hold one piece of text and nothing else that matters.

Decoding into a shape takes a quarter of the time of decoding any JSON, and fails for every other
event, which then goes to its dialect's parser. So no rule about content or ends is written here.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, get_args

from msgspec import defstruct
from msgspec.json import Decoder

Decode = Callable[[str], Any]

_ABSENT = None | tuple[()]
_EMPTY = Literal["", None]
_CHUNK_KINDS = Literal["chat.completion.chunk", "chat.completion", "text_completion", "", None]
_CHAT_TEXTS = dict.fromkeys(("content", "refusal", "reasoning", "reasoning_content"), _EMPTY)
_CHAT_OTHERS = dict.fromkeys(("tool_calls", "function_call", "audio", "images"), _ABSENT)


def _type_of(shape: Any) -> Any:
    """A dict is an object, and a list an array of one. What may be null may also be absent."""
    if isinstance(shape, list):
        return tuple[_type_of(shape[0])]  # type: ignore[misc]
    if not isinstance(shape, dict):
        return shape
    fields: list[Any] = []
    for name, kind in shape.items():
        optional = kind is None or not {None, type(None)}.isdisjoint(get_args(kind))
        fields.append((name, kind, None) if optional else (name, _type_of(kind)))
    return defstruct("Shape", fields, kw_only=True, gc=False)


def _decoder(shape: dict[str, Any]) -> Decode:
    return Decoder(_type_of({"error": None, "type": None} | shape)).decode


@cache
def chat(field: str, model_is_known: bool) -> Decode:
    """A chunk whose one choice has only this field in its delta, or `text` in place of one."""
    choice: dict[str, Any] = {"index": Literal[0, None], "finish_reason": _EMPTY, "error": None}
    if field == "text":
        choice |= {"text": str, "delta": None, "message": None}
    else:
        choice["delta"] = {**_CHAT_TEXTS, **_CHAT_OTHERS, "role": str | None, field: str}
    rest = {"id": str | None, "object": _CHUNK_KINDS, "usage": None, "x_groq": None}
    return _decoder({"choices": [choice], **rest, **({} if model_is_known else {"model": _EMPTY})})


@cache
def anthropic(field: str) -> Decode:
    """A `text_delta` or a `thinking_delta`."""
    delta = {**dict.fromkeys(("text", "thinking", "partial_json"), _EMPTY), field: str}
    return _decoder({"type": Literal["content_block_delta"], "delta": delta})


@cache
def responses() -> Decode:
    """Any event with a `delta`."""
    return _decoder({"type": str, "delta": str, "sequence_number": int | None})


@cache
def ollama(field: str, nested: bool) -> Decode:
    """A line with only this field, at the top or in its `message`."""
    texts = dict.fromkeys(("content", "response", "thinking"), _EMPTY)
    message = {**texts, "tool_calls": _ABSENT, field: str}
    return _decoder(
        {"done": bool, **({"message": message} if nested else {"message": None, **message})}
    )


@cache
def gemini(thought: bool, model_is_known: bool) -> Decode:
    """A chunk whose one candidate has one part, which is text."""
    part = {
        "text": str,
        "thought": bool if thought else None,
        "functionCall": None,
        "inlineData": None,
    }
    candidate = {"content": {"parts": [part]}, "finishReason": _EMPTY}
    rest = {"responseId": str | None, "usageMetadata": dict | None, "promptFeedback": None}
    model = {} if model_is_known else {"modelVersion": _EMPTY}
    return _decoder({"candidates": [candidate], **rest, **model})


@cache
def interactions() -> Decode:
    """A delta of the type `text`."""
    delta = {"type": Literal["text"], "text": str}
    return _decoder({"event_type": Literal["step.delta"], "delta": delta})


@cache
def cohere(field: str) -> Decode:
    """A `content-delta` with only this field."""
    content = {"text": _EMPTY, "thinking": _EMPTY, field: str}
    return _decoder({"type": Literal["content-delta"], "delta": {"message": {"content": content}}})


@cache
def converse() -> Decode:
    """A delta of text."""
    return _decoder({"delta": {"text": str}})
