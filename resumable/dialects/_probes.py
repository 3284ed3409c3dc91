"""Reads the answer to a probe, in whichever format it comes."""

from __future__ import annotations

import re

from resumable.dialects.base import Server

_ROUTERS = ("openrouter.ai", "router.huggingface.co", "ai-gateway.vercel.sh", "router.requesty.ai")
_PROMPT_TOKENS = re.compile(r'"(?:prompt_tokens|input_?[tT]okens|prompt_eval_count)":\s*(\d{1,9})')
_CACHED_TOKENS = re.compile(r'"cache_(?:read|creation)_input_tokens":\s*(\d{1,9})')


def is_router(server: Server) -> bool:
    """Whether each request may reach another backend."""
    return server.host in _ROUTERS or server.software == "router"


def prompt_size(answer: str) -> int:
    """Anthropic's format counts the cached part of a prompt apart, and the others within it."""
    counts = [int(count) for count in _PROMPT_TOKENS.findall(answer)]
    cached = [] if '"prompt_tokens"' in answer else _CACHED_TOKENS.findall(answer)
    return max(counts) + sum(map(int, set(cached))) if counts else 0


def models_in(answer: str) -> list[str]:
    return re.findall(r'"model":\s*"([^"]*)"', answer)


def begins_with(answer: str, word: str) -> bool:
    return bool(re.search(rf'"(?:content|text)":\s*"{word}', answer))
