"""Changes to a chat body that one vendor takes and another rejects.

A rejection leads to one more change, until the endpoint answers or nothing is left to change. The
portable body is the usual one. The rest are made only if the error names their field.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from resumable.dialects._json import Json, listed
from resumable.dialects._translation.chat import short_id

PORTABLE, OLDER_LIMIT = "portable", "max_tokens"
SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty"),
    *("seed", "reasoning_effort", "verbosity"),
)
"""An answer without these is still an answer to the same question."""

_BOOKKEEPING = (
    *("store", "metadata", "user", "safety_identifier", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_IGNORE_THE_NEWER_LIMIT = ("api.deepseek.com", "ollama.com", 11434, "ollama")
"""By host, port or software. They say nothing of it, and write on past `max_completion_tokens`."""

Changes = frozenset[str]
"""The names of the changes that a body gets."""


def changed(body: Json, changes: Changes) -> Json:
    """A copy of the body with these changes."""
    body = copy.deepcopy(body)
    for name, change in _CHANGES.items():
        if name in changes:
            change(body)
    return body


def at_first(url: str) -> Changes:
    """The changes that an endpoint's address shows it to need."""
    address = urlsplit(url)
    ignores = address.hostname in _IGNORE_THE_NEWER_LIMIT or address.port in _IGNORE_THE_NEWER_LIMIT
    return frozenset([OLDER_LIMIT] if ignores else [])


def lessons(changes: Changes, body: Json) -> Json:
    """What to remember of these changes: each one's name, with the value that was rejected.

    A server that refuses `temperature=1.5` may well take 0. A seed differs from call to call.
    """
    values = {name: body.get(name) for name in SAMPLING if name != "seed"}
    return {name: values.get(name) for name in changes}


def recalled(learned: Json, body: Json) -> Changes:
    """Those of the remembered changes that this body needs."""
    now = lessons(frozenset(learned), body)
    return frozenset(name for name in learned if learned[name] == now[name])


def ignores_limit(software: str, body: Json, changes: Changes) -> bool:
    """Whether a server that has begun to answer this body will not keep to its token limit."""
    if software not in _IGNORE_THE_NEWER_LIMIT:
        return False
    return changed(body, changes | {OLDER_LIMIT}) != changed(body, changes)


def after_rejection(body: Json, changes: Changes, error: str) -> Changes | None:
    """The changes to try next, given the error that these got. `None` if none is left."""
    sent, words = changed(body, changes), set(re.findall(r"\w+", error))
    named = [name for name in _CHANGES if name in words and name != PORTABLE]
    # Some errors quote the whole request, and so name sampling fields that are not at fault.
    quotes_all = {"model", "messages", "role"} <= words
    for name in [PORTABLE, *named] if quotes_all else [*named, PORTABLE]:
        if changed(body, changes | {name}) != sent:
            return changes | {name}
    return None


def _make_portable(body: Json) -> None:
    for name in _BOOKKEEPING:
        _drop(name, body)
    _CHANGES[OLDER_LIMIT](body)
    for message in listed(body.get("messages")):
        if message.get("role") == "developer":
            message["role"] = "system"
        if message.get("tool_call_id"):
            message["tool_call_id"] = short_id(message["tool_call_id"])
        for call in listed(message.get("tool_calls")):
            call["id"] = short_id(call.get("id") or "")


def _drop(name: str, body: Json) -> None:
    body.pop(name, None)


def _rename(old: str, new: str, body: Json) -> None:
    if (value := body.pop(old, None)) is not None:
        body[new] = value


_CHANGES: dict[str, Callable[[Json], None]] = {
    PORTABLE: _make_portable,
    OLDER_LIMIT: partial(_rename, "max_completion_tokens", "max_tokens"),
    # OpenAI's reasoning models reject `max_tokens`, and say what they take in its place.
    "max_completion_tokens": partial(_rename, "max_tokens", "max_completion_tokens"),
    **{name: partial(_drop, name) for name in ("stream_options", *SAMPLING)},
}
"""Apart from the first, each has the name of the field that an error mentions."""
