"""Dialects: each provider's format, and which one a URL speaks. None does I/O."""

from __future__ import annotations

from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from resumable.errors import UsageError
from resumable.wire.messages import public_url

# Loading this package imports none of its modules, or two threads could deadlock at a first use.
if TYPE_CHECKING:
    # These are named for tools that bundle a program by its imports, such as PyInstaller.
    from resumable.dialects import (  # noqa: F401
        anthropic,
        bedrock,
        cohere,
        gemini,
        gemini_interactions,
        ollama,
        openai_chat,
        openai_completions,
        openai_responses,
    )
    from resumable.dialects.base import Dialect

DIALECTS = {
    "openai_chat": "openai_chat.OpenAIChat",
    "openai_completions": "openai_completions.OpenAICompletions",
    "openai_responses": "openai_responses.OpenAIResponses",
    "anthropic": "anthropic.Anthropic",
    "gemini": "gemini.Gemini",
    "gemini_interactions": "gemini_interactions.GeminiInteractions",
    "ollama": "ollama.Ollama",
    "cohere": "cohere.Cohere",
    "bedrock_converse": "bedrock.BedrockConverse",
    "bedrock_invoke": "bedrock.BedrockInvoke",
}
"""Each dialect's module and class. It is imported when it is first needed."""


@cache
def _named(name: str) -> Dialect:
    module, kind = DIALECTS[name].split(".")
    dialect: Dialect = getattr(import_module(f"{__name__}.{module}"), kind)()
    return dialect


def detect(url: str, given: Dialect | None = None) -> Dialect | None:
    """The dialect that this URL's path names, if any. The caller's own is asked first."""
    path = unquote(urlsplit(url).path).rstrip("/")
    return given if given and path.endswith(given.paths) else _serving(path)


@lru_cache(maxsize=64)
def _serving(path: str) -> Dialect | None:
    return next((dialect for dialect in map(_named, DIALECTS) if dialect.serves(path)), None)


def choose(url: str, given: Dialect | str | None) -> Dialect:
    """The dialect that the caller gave or named, or else the URL's."""
    from resumable.dialects.base import Dialect

    if isinstance(given, Dialect):
        return given
    if given is not None:
        if isinstance(given, str) and given in DIALECTS:
            return _named(given)
        raise UsageError(f"dialect= takes a Dialect object or one of {', '.join(DIALECTS)}.")
    if dialect := detect(url):
        return dialect
    raise UsageError(
        f"{public_url(url)} is not a known model endpoint. If it is a base URL, add the path, such "
        f"as /chat/completions. Otherwise pass dialect=, one of {', '.join(DIALECTS)}."
    )
