"""The parts of a chat request, and the rule for what goes into one.

Each object of the caller's request is checked against a list. A field is carried, or is known to be
a hint that changes no answer's meaning, or else the request is not translated.
"""

from __future__ import annotations

import hashlib
from functools import cache
from typing import Any, NoReturn

from resumable.dialects._json import Json, given
from resumable.wire._status import quote

MAX_CALL_ID = 40
"""OpenAI's chat API takes no longer id."""

_DEFAULTS = {
    **dict.fromkeys(("background", "async", "defer_loading"), False),
    "top_logprobs": 0,
    "caller": {"type": "direct"},
    "allowed_callers": ["direct"],
}
"""Values that ask for nothing, in fields that could not be carried otherwise."""


Content = str | list[Json]
"""Text, or the parts of a chat's message."""


class UncarriedError(Exception):
    """The request has something that the chat format has no place for. The message names it."""


def refuse(what: str, name: object) -> NoReturn:
    """Give up on the request, because of a thing of this kind and name."""
    raise UncarriedError(f"{what} {quote(str(name))}")


def check(holder: Json, carried: str, hints: str = "") -> None:
    """Refuse any field that asks for something and is in neither of these lists of names."""
    known = _names(carried, hints)
    for name, value in holder.items():
        if name not in known and value not in (None, [], _DEFAULTS.get(name)):
            refuse("the field", name)


@cache
def _names(carried: str, hints: str) -> frozenset[str]:
    return frozenset(f"{carried} {hints}".split())


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str, detail: str | None = None) -> Json:
    settings = {"detail": detail} if detail in ("low", "high") else {}
    return {"type": "image_url", "image_url": {"url": url, **settings}}


def function_tool(tool: Json, schema: Json | None) -> Json:
    function = given(tool, "name", "description")
    if schema is not None:
        function |= {"parameters": schema, **_strictness(schema, tool.get("strict"))}
    return {"type": "function", "function": function}


def named_choice(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def schema_format(format_: Json) -> Json:
    schema = format_["schema"]
    named = {"name": "answer", **given(format_, "name", "description"), "schema": schema}
    return {"type": "json_schema", "json_schema": named | _strictness(schema, format_["strict"])}


class Conversation:
    """Collects turns in the shape that the strictest servers take.

    Text alone is a string, the model has one turn at a time, and results follow their calls.
    """

    def __init__(self) -> None:
        self._messages: list[Json] = []
        self._images: list[Json] = []
        """From tools' results. A result has no place for them, so a user's turn shows them."""

    def say(self, role: str, said: Content) -> None:
        """Add a turn of the system, the user or the model."""
        if not said:
            return
        content = _simplest(said)
        if role != "user" and not isinstance(content, str):
            refuse("an image in a turn of the role", role)
        if role == "assistant":
            text = said if isinstance(said, str) else "".join(part["text"] for part in said)
            turn = self._models_turn()
            turn["content"] = f"{turn['content']}\n\n{text}" if turn["content"] else text
        else:
            self._add({"role": role, "content": content})

    def call(self, id_: str, name: str, arguments: str) -> None:
        """Add a tool call to the model's turn."""
        function = {"name": name, "arguments": arguments}
        call = {"id": _fitting(id_), "type": "function", "function": function}
        self._models_turn().setdefault("tool_calls", []).append(call)

    def result(self, id_: str, said: Content, *, failed: bool = False) -> None:
        """Add what a tool returned."""
        parts = [text_part(said)] if isinstance(said, str) else said
        text = _simplest([part for part in parts if part["type"] == "text"])
        content = f"Error: {text}" if failed else text
        self._messages.append({"role": "tool", "tool_call_id": _fitting(id_), "content": content})
        self._images += [part for part in parts if part["type"] != "text"]

    def body(self, settings: Json, tools: list[Json], choice: Json) -> Json:
        """The whole request. `choice` has the settings that servers reject without tools."""
        self._show_images()
        spoken = [turn["role"] for turn in self._messages if turn["role"] != "system"]
        if spoken[-1:] == ["assistant"]:
            raise UncarriedError("a final assistant turn")
        settings = given(settings, *settings) | ({"tools": tools, **choice} if tools else {})
        return {"messages": self._messages, **settings}

    def _models_turn(self) -> Json:
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self._add({"role": "assistant", "content": ""})
        return self._messages[-1]

    def _add(self, turn: Json) -> None:
        self._show_images()
        self._messages.append(turn)

    def _show_images(self) -> None:
        if self._images:
            caption = text_part("The tools returned these images.")
            self._messages.append({"role": "user", "content": [caption, *self._images]})
            self._images = []


def short_id(id_: str) -> str:
    """Nine letters and digits for a call's id, which is all that Mistral takes."""
    return hashlib.sha256(id_.encode(errors="replace")).hexdigest()[:9]


def _fitting(id_: str) -> str:
    return id_ if len(id_) <= MAX_CALL_ID else short_id(id_)


def _simplest(said: Content) -> Content:
    if isinstance(said, str) or any(part["type"] != "text" for part in said):
        return said
    return "\n\n".join(part["text"] for part in said)


def _strictness(schema: Json, strict: object) -> Json:
    """Claude enforces a schema with optional properties, and OpenAI rejects it if it is strict."""
    return {"strict": True} if strict and _is_closed(schema) else {}


def _is_closed(schema: Any) -> bool:
    """Whether every object in a schema requires all of its properties, and allows no others."""
    if isinstance(schema, list):
        return all(map(_is_closed, schema))
    if not isinstance(schema, dict):
        return True
    properties = schema.get("properties") or {}
    if properties or schema.get("type") == "object":
        optional = properties.keys() - set(schema.get("required") or ())
        if optional or schema.get("additionalProperties") is not False:
            return False
    inner = [value for key, value in schema.items() if key != "properties"]
    return _is_closed([*inner, *properties.values()])
