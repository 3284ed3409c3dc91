"""Reading and changing request bodies, in the ways that dialects share."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from resumable.dialects._json import Json, dig, listed
from resumable.wire.messages import Request

_BUDGET = re.compile(
    r"(^|\.)(budget_?tokens|(thinking|reasoning)(_?|\.token_)budget|reasoning\.max_tokens)$"
)
_EFFORT = re.compile(r"(^|\.)(reasoning[._]effort|reasoning\.enabled|thinking_?level)$")
_NOT_SETTINGS = ("messages", "input", "contents", "tools", "response_format", "metadata")
_TOOLS = ("tools", "functions", "toolConfig", "mcp_servers", "web_search_options")
_STORED = (
    *("previous_response_id", "previous_message_id", "previous_interaction_id"),
    *("conversation", "prompt.id", "cachedContent", "cached_content"),
)


def is_deterministic(settings: Any) -> bool:
    """Whether these sampling settings ask for the same text each time."""
    seed = dig(settings, "seed")  # Some servers take -1 for "random".
    return bool(dig(settings, "temperature") == 0 or (seed is not None and seed != -1))


def reasoning_budget(settings: Json, path: str = "") -> float:
    """The tokens that a request sets aside for reasoning, however it spells that.

    It is infinite for an effort such as `high`, which a router turns into a budget of its own.
    """
    budget = 0.0
    for key, value in settings.items():
        here = f"{path}.{key}".lower()
        if isinstance(value, dict) and key not in _NOT_SETTINGS and here.count(".") < 4:
            budget = max(budget, reasoning_budget(value, here))
        elif isinstance(value, int | float) and _BUDGET.search(here):
            budget = max(budget, value)
        elif value not in (None, False, "none") and _EFFORT.search(here):
            return float("inf")
    return budget


def offers_tools(body: Json) -> bool:
    """Whether the model may call a tool, the caller's or the provider's."""
    return any(body.get(key) not in (None, []) for key in _TOOLS)


def stored_context(body: Json) -> str:
    """What names earlier turns that the provider keeps. Ollama would answer without them."""
    names = [name for name in _STORED if dig(body, *name.split("."))]
    names += ["item_reference" for item in listed(body.get("input")) if _is_reference(item)]
    return names[0] if names else ""


def _is_reference(item: Any) -> bool:
    return dig(item, "type") == "item_reference" or (type(item) is dict and item.keys() == {"id"})


def model_in_path(request: Request, model: str) -> Request | None:
    """The request for another model, if its URL names the model, as Google's do."""
    name = quote(model.removeprefix("models/"), "@")
    url, found = re.subn(r"(?<=/models/)[^/:?]+(?=(:|%3A)stream)", name, request.url, count=1)
    return replace(request, url=url) if found else None


def greeting() -> list[Json]:
    """The conversation of a probe."""
    return [{"role": "user", "content": "Hi"}]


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
