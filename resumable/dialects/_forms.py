"""A request's two forms: the plain one, whose answer comes whole, and the one for a stream.

One table serves every dialect. Dialects themselves know only the URLs that stream.
"""

from __future__ import annotations

import json
import re
from dataclasses import replace

from resumable.dialects._folding import FOLDS
from resumable.dialects._json import Json, fields_in, with_fields
from resumable.wire.messages import Request

_CHAT, _PROMPT, _INPUT = {"model", "messages"}, {"model", "prompt"}, {"model", "input"}
_REQUIRED = {
    "openai_chat": [_CHAT],
    "openai_completions": [_PROMPT],
    "openai_responses": [_INPUT],
    "anthropic": [_CHAT | {"max_tokens"}, {"anthropic_version", "messages"}],
    "gemini": [{"contents"}],
    "gemini_interactions": [_INPUT],
    "ollama": [_CHAT | {"stream"}, _PROMPT | {"stream"}],  # It streams unless it is told not to.
    "cohere": [_CHAT],
    "bedrock_converse": [{"messages"}],
    "bedrock_invoke": [{"messages"}],  # Its other bodies may ask for an image or an embedding.
}
"""A plain call has all the fields of one of these sets."""
_STARTS = {"model": b'"', "messages": b"[", "stream": b"fn"}
"""The bytes that these fields' JSON may begin with. `stream` is false or null."""
_ACTIONS = {
    "generateContent": "streamGenerateContent",
    "rawPredict": "streamRawPredict",
    "converse": "converse-stream",
    "invoke": "invoke-with-response-stream",
}
"""At Google and Amazon, the URL says which form it is."""
_PLAIN_ACTIONS = {stream: plain for plain, stream in _ACTIONS.items()}
_ACTION = re.compile(r"^([^?]*(?:/model/[^?]+/|/models/[^/?]+(?::|%3A)))([A-Za-z-]+)(?=\?|$)")


def stream_url(url: str) -> str:
    """Where the same call streams."""
    return _with_action(url, _ACTIONS)


def plain_url(url: str) -> str:
    """Where the same call is answered whole."""
    return _with_action(url, _PLAIN_ACTIONS)


def _with_action(url: str, actions: dict[str, str]) -> str:
    found = "/model" in url and _ACTION.match(url)
    return found[1] + actions.get(found[2], found[2]) + url[found.end() :] if found else url


def is_plain_body(dialect: str, body: bytes) -> bool:
    """Whether this body, which may be any at all, asks a model for a whole answer."""
    fields = fields_in(body) or {}
    for name, starts in _STARTS.items():
        if name in fields and memoryview(fields[name])[0] not in starts:
            return False
    return any(map(set(fields).issuperset, _REQUIRED.get(dialect, ())))


def model_in(body: bytes) -> str:
    """The model that the body of a plain call names, if any."""
    return str(json.loads(bytes((fields_in(body) or {}).get("model", b'""'))))


def as_plain(dialect: str, request: Request) -> Request:
    """The plain form of a request for a stream."""
    body = {k: v for k, v in request.json().items() if k not in ("stream", "stream_options")}
    body |= {"stream": False} if dialect == "ollama" else {}
    request = replace(request, url=plain_url(request.url)).with_query({"alt": None})
    return request.with_json(body).with_headers({"Accept": "application/json"})


def as_stream(dialect: str, request: Request) -> Request:
    """The request for a stream that has all that a plain answer has. See `can_fold`."""
    counts = {"stream_options": {"include_usage": True}} if dialect == "openai_chat" else {}
    return with_fields(replace(request, url=stream_url(request.url)), {"stream": True, **counts})


def can_fold(dialect: str, body: Json) -> bool:
    """Whether the stream for this request would add up to its plain answer."""
    unfolded = ("audio", "logprobs", "top_logprobs", "background")
    special = any(map(body.get, unfolded)) or "logprobs" in str(body.get("include"))
    return dialect in FOLDS and not special and body.get("n") in (None, 1)
