"""Rules for request bodies that hold in every dialect."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from resumable.dialects._json import Json, dig, listed
from resumable.wire.messages import Request

_BUDGET = re.compile(r"(^|\.)(budget_?tokens|(thinking|reasoning)_?budget|reasoning\.max_tokens)$")
_EFFORT = re.compile(r"(^|\.)(reasoning[._]effort|reasoning\.enabled|thinking_?level)$")
_NOT_SETTINGS = ("messages", "input", "contents", "tools", "response_format", "metadata")
_SIGNED_KEYS = (
    *("thoughtSignature", "thought_signature", "extra_content"),
    *("reasoning_details", "thinking_blocks", "reasoning_opaque"),
)
_TOOLS = ("tools", "functions", "toolConfig", "mcp_servers", "web_search_options")
_STORED = (
    *("previous_response_id", "previous_message_id", "previous_interaction_id"),
    *("conversation", "prompt.id", "cachedContent", "cached_content"),
)


def is_deterministic(settings: Any) -> bool:
    """Whether these sampling settings ask for the same text each time."""
    seed = dig(settings, "seed")  # Some servers take -1 for "random".
    return bool(dig(settings, "temperature") == 0 or (seed is not None and seed != -1))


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


def extend_prompt(prompt: str, text: str, message: str) -> str:
    """A bare prompt that also shows the model its text and a message, for want of turns."""
    return f"{prompt}\n\nYour answer so far:\n{text}\n\n---\n{message}"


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


def drop_signed_reasoning(body: Json) -> None:
    """Take out of the earlier turns what only the provider that signed it can read."""
    for key in ("messages", "input", "contents"):
        if isinstance(body.get(key), list):
            body[key] = _unsigned(body[key])


def _unsigned(items: list[Any]) -> list[Any]:
    kept = []
    for item in items:
        if isinstance(item, dict):
            signed = item.get("signature") or item.get("encrypted_content")
            if (signed and "role" not in item) or item.get("type") == "redacted_thinking":
                continue
            if "reasoningContent" in item:
                continue
            item = {key: value for key, value in item.items() if key not in _SIGNED_KEYS}
            lists = [
                key for key in ("content", "parts", "tool_calls") if type(item.get(key)) is list
            ]
            had_parts = any(item[key] for key in lists)
            item |= {key: _unsigned(item[key]) for key in lists}
            if had_parts and not any(map(item.get, ("content", "parts", "tool_calls"))):
                continue
        kept.append(item)
    return kept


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


def job_request(request: Request, job: str, action: str = "") -> Request:
    """A GET of a job, which lives under the path that it was posted to."""
    url, name = urlsplit(request.url), quote(job, safe="", errors="replace")
    return request.as_get(url._replace(path=f"{url.path.rstrip('/')}/{name}{action}").geturl())
