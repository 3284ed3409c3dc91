"""The shapes of events that hold one piece of text and nothing else that matters.

Decoding into a shape takes a quarter of the time of decoding any JSON, and fails for every other
event, which then goes to its dialect's parser. So no rule about content or ends is written here.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct, defstruct
from msgspec.json import Decoder

_ABSENT = None | tuple[()]
_EMPTY = Literal["", None]
_CHUNK_KINDS = Literal["chat.completion.chunk", "chat.completion", "text_completion", "", None]
_CHAT_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_CHAT_OTHERS = ("tool_calls", "function_call", "audio", "images")


def _shape(required: dict[str, Any], **optional: Any) -> Any:
    fields: list[Any] = [
        *required.items(),
        *((name, kind, None) for name, kind in optional.items()),
    ]
    return defstruct("Shape", fields, gc=False)


@cache
def chat(field: str, model_is_known: bool) -> Callable[[str], Any]:
    """A chunk whose one choice has only this field in its delta, or `text` in place of one."""
    others = dict.fromkeys(set(_CHAT_TEXTS) - {field}, _EMPTY)
    delta = _shape({field: str}, **others, **dict.fromkeys(_CHAT_OTHERS, _ABSENT), role=str | None)
    rest = {"index": Literal[0, None], "finish_reason": _EMPTY, "error": None}
    if field == "text":
        choice = _shape({"text": str}, **rest, delta=None, message=None)
    else:
        choice = _shape({"delta": delta}, **rest)
    chunk = _shape(
        {"choices": tuple[choice]},  # type: ignore[valid-type]
        id=str | None,
        usage=None,
        error=None,
        x_groq=None,
        type=None,
        object=_CHUNK_KINDS,
        **({} if model_is_known else {"model": _EMPTY}),
    )
    return Decoder(chunk).decode


@cache
def anthropic(field: str) -> Callable[[str], Any]:
    """A `text_delta` or a `thinking_delta`."""
    others = dict.fromkeys({"text", "thinking", "partial_json"} - {field}, _EMPTY)
    event = {"type": Literal["content_block_delta"], "delta": _shape({field: str}, **others)}
    return Decoder(_shape(event, error=None)).decode


@cache
def ollama(field: str, nested: bool) -> Callable[[str], Any]:
    """A line with only this field, at the top or in its `message`."""
    others: dict[str, Any] = dict.fromkeys({"content", "response", "thinking"} - {field}, _EMPTY)
    others["tool_calls"] = _ABSENT
    if nested:
        message = _shape({field: str}, **others)
        return Decoder(_shape({"message": message, "done": bool}, error=None, type=None)).decode
    return Decoder(
        _shape({field: str, "done": bool}, **others, message=None, error=None, type=None)
    ).decode


@cache
def text_at(*path: str, kind: str | None = None) -> Callable[[str], Any]:
    """Gives the text at this path of an event, whose `type` must be `kind` if that is given."""
    shape: Any = str
    for key in reversed(path[1:]):
        shape = _shape({key: shape})
    typed = {"type": Literal[kind]} if kind else {}
    decode = Decoder(_shape({path[0]: shape, **typed}, error=None)).decode
    text_in = attrgetter(".".join(path))
    return lambda data: text_in(decode(data))


class _ResponsesDelta(Struct, gc=False):
    type: str
    delta: str
    sequence_number: int | None = None
    error: None = None


responses = Decoder(_ResponsesDelta).decode
"""Any event with a `delta`."""
