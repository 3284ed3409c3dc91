"""Adding turns to a conversation whose messages have a `role` and a `content`."""

from __future__ import annotations

from typing import Any

from resumable.dialects._json import Json


def greeting() -> list[Json]:
    """The conversation of a probe."""
    return [{"role": "user", "content": "Hi"}]


def fields_of(body: Json, *keys: str) -> Json:
    """Those of these fields that the body has."""
    return {key: body[key] for key in keys if key in body}


def extend_turn(messages: list[Json], text: str) -> Json:
    """Add to the model's final turn, which is made if need be: two in a row are rejected."""
    if not messages or messages[-1].get("role") != "assistant":
        messages.append({"role": "assistant"})
    turn = messages[-1]
    content: Any = turn.get("content") or ""
    turn["content"] = content + (
        [{"type": "text", "text": text}] if isinstance(content, list) else text
    )
    return turn


def add_exchange(messages: list[Json], text: str, message: str) -> Json:
    """Add the model's text and the user's message after it. Return the model's turn."""
    turn = extend_turn(messages, text)
    messages.append({"role": "user", "content": message})
    return turn


def extend_prompt(prompt: str, text: str, message: str) -> str:
    """A bare prompt that also shows the model its text and a message, for want of turns."""
    return f"{prompt}\n\nYour answer so far:\n{text}\n\n---\n{message}"
