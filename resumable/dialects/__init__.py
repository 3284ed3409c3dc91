"""Dialects: each provider's format, and which one a URL speaks. None does I/O."""

from __future__ import annotations

from urllib.parse import unquote, urlsplit

from resumable.dialects.anthropic import Anthropic
from resumable.dialects.base import Dialect
from resumable.dialects.bedrock import BedrockConverse, BedrockInvoke
from resumable.dialects.cohere import Cohere
from resumable.dialects.gemini import Gemini
from resumable.dialects.gemini_interactions import GeminiInteractions
from resumable.dialects.ollama import Ollama
from resumable.dialects.openai_chat import OpenAIChat
from resumable.dialects.openai_completions import OpenAICompletions
from resumable.dialects.openai_responses import OpenAIResponses
from resumable.errors import UsageError
from resumable.wire.messages import public_url

DIALECTS: tuple[Dialect, ...] = (
    OpenAIChat(),
    OpenAICompletions(),
    OpenAIResponses(),
    Anthropic(),
    Gemini(),
    GeminiInteractions(),
    Ollama(),
    Cohere(),
    BedrockConverse(),
    BedrockInvoke(),
)


def detect(url: str) -> Dialect | None:
    """The dialect that this URL's path names, if any."""
    path = unquote(urlsplit(url).path).rstrip("/")
    return next((dialect for dialect in DIALECTS if dialect.serves(path)), None)


def choose(url: str, given: Dialect | str | None) -> Dialect:
    """The dialect that the caller gave or named, or else the URL's."""
    if isinstance(given, Dialect):
        return given
    names = {dialect.name: dialect for dialect in DIALECTS}
    if given is not None:
        if isinstance(given, str) and given in names:
            return names[given]
        raise UsageError(f"dialect= takes a Dialect object or one of {', '.join(names)}.")
    if dialect := detect(url):
        return dialect
    raise UsageError(
        f"{public_url(url)} is not a known model endpoint. If it is a base URL, add the path, such "
        f"as /chat/completions. Otherwise pass dialect=, one of {', '.join(names)}."
    )
