"""Signed reasoning is good only in its account, for its maker's models and after its messages.

It is taken out of a request that goes to another server, and out of the events of a generation
that had another server or other messages than the caller's next turn will have. What depends on it
goes too: OpenAI pairs an item's id with its reasoning, and Gemini wants a signature on a call.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlsplit

from resumable.dialects._json import Json, dig, listed, posted_object
from resumable.wire.messages import Request

STAND_IN = "skip_thought_signature_validator"
"""What Google documents in place of a signature that cannot be had."""
NO_REASONING = " "
"""Stands for the reasoning of a turn, where the server demands some."""

_SIGNED_KEYS = (
    *("thoughtSignature", "thought_signature", "extra_content"),
    *("reasoning_details", "thinking_blocks", "reasoning_opaque"),
)
_REASONING_TYPES = ("reasoning", "thinking", "redacted_thinking")
_PAIRED_TYPES = ("message", "function_call", "custom_tool_call")
_NESTED = ("content", "parts", "tool_calls")
_DEEPSEEK_MODEL = re.compile(r"(deepseek/)?deepseek-(v\d|chat|reasoner|flash|pro)")
_FAMILY = re.compile("claude|gemini|gpt|grok|deepseek")
_REJECTS_REASONING = ("api.groq.com",)


def for_another_server(request: Request) -> Request:
    """The request, with earlier turns that are good at its host and for its model."""
    body, host = posted_object(request), urlsplit(request.url).hostname
    body.pop("fallback_credit_token", None)
    for key in ("messages", "input", "contents"):
        if isinstance(body.get(key), list):
            body[key] = _unsigned(body[key])
    for turn in listed(body.get("contents")):
        sign_first_call(listed(dig(turn, "parts")))
    for turn in listed(body.get("messages")):
        if dig(turn, "role") == "assistant":
            unsign_message(turn, body)
            fill_reasoning(turn, body)
            if host in _REJECTS_REASONING:
                turn.pop("reasoning_content", None)
    return request if body == posted_object(request) else request.with_json(body)


def maker_of(model: str) -> str:
    """Names the models that take each other's signatures. A router serves several such families."""
    found = _FAMILY.search(model.lower())
    return found[0] if found else ""


def is_reasoning(block: Any) -> bool:
    """Whether this block, item or delta holds reasoning, in Anthropic's, OpenAI's or AWS's way."""
    return dig(block, "type") in _REASONING_TYPES or dig(block, "reasoningContent") is not None


def sign_first_call(parts: list[Json]) -> bool:
    """Give the first of Gemini's calls among these parts the stand-in. Say if there was one."""
    for part in parts:
        if dig(part, "functionCall", "name") or dig(part, "function_call", "name"):
            part["thoughtSignature"] = STAND_IN
            return True
    return False


def unsign_message(message: Json, body: Json) -> None:
    """Make a chat's message or delta good for the model that `body` names."""
    details = listed(message.get("reasoning_details"))
    calls = listed(message.get("tool_calls"))
    for holder in (message, *calls):
        for key in _SIGNED_KEYS:
            holder.pop(key, None)
    if "gemini" not in str(body.get("model")):
        return
    for call in calls:
        if dig(call, "function", "name"):
            call["extra_content"] = {"google": {"thought_signature": STAND_IN}}
    # OpenRouter carries Google's signature here.
    if signatures := [detail | {"data": STAND_IN} for detail in details if detail.get("data")]:
        message["reasoning_details"] = signatures


def needs_reasoning(body: Json) -> bool:
    """With tools, DeepSeek's thinking models reject a turn of theirs that has no reasoning."""
    thinks = dig(body, "thinking", "type") != "disabled"
    return bool(thinks and body.get("tools") and _DEEPSEEK_MODEL.match(str(body.get("model"))))


def fill_reasoning(turn: Json, body: Json) -> None:
    """Give a chat's assistant turn some reasoning, only if its server needs that."""
    # Anthropic's format has no such field, and its tools have no `function`.
    if needs_reasoning(body) and dig(body["tools"][0], "function"):
        turn["reasoning_content"] = turn.get("reasoning_content") or NO_REASONING


def _unsigned(items: list[Any]) -> list[Any]:
    kept = []
    for item in items:
        if isinstance(item, dict):
            if is_reasoning(item) or (item.get("encrypted_content") and "role" not in item):
                continue
            item = {key: value for key, value in item.items() if key not in _SIGNED_KEYS}
            if item.get("signature"):  # A step of Gemini's Interactions.
                item["signature"] = STAND_IN
            if item.get("type") in _PAIRED_TYPES and item.keys() & {"call_id", "role"}:
                item.pop("id", None)  # A call in Interactions has no `call_id`, and keeps its id.
            lists = [key for key in _NESTED if type(item.get(key)) is list]
            had_parts = any(item[key] for key in lists)
            item |= {key: _unsigned(item[key]) for key in lists}
            if had_parts and not any(map(item.get, _NESTED)):
                continue
        kept.append(item)
    return kept
