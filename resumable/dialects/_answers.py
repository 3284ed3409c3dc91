"""What shows that the body of a plain answer is no answer."""

from __future__ import annotations

import json
import re
from functools import lru_cache

from resumable.dialects._ends import Outcome, outcome_of
from resumable.dialects._json import Json, fields_in
from resumable.errors import ContentTypeError, StreamError, TransportError
from resumable.wire._status import provider_error, quote

_REASON = re.compile(rb'eason": ?"(\w{1,40})"')
"""Finds `finish_reason`, `finishReason` and `stop_reason` in one quick pass."""
_COUNT = re.compile(rb":\s*[1-9]|^null")
"""Is not found in counts that are all zero."""
_PARTS = (
    *("choices", "content", "output", "candidates", "message", "steps"),
    *("usage", "usageMetadata", "promptFeedback"),
)
"""An answer of any format has one of these as an object or a list."""


def may_have_failed(answer: bytes) -> bool:
    """A quick look, which spares a healthy answer the parser. Only that one can be sure."""
    if (fields := fields_in(answer)) is None or _member(fields, "error"):
        return True
    usage = fields.get("usage") or fields.get("usageMetadata")
    if usage and not _COUNT.search(usage):
        return True
    return any(map(_is_failure, _REASON.findall(answer)))


def fault_in(answer: bytes, *, of_fallback: bool) -> StreamError | None:
    """What is wrong with a body whose status says that all is well.

    The first endpoint's may be any object. A fallback's must look like an answer, since some
    vendors report a wrong key under a 200, in words of their own.
    """
    if (fields := fields_in(answer)) is None and answer.lstrip()[:1] in b"{":
        return TransportError("The body ended before the answer had.")
    if fields and (error := _member(fields, "error")):
        return provider_error(error)
    if fields is None or (of_fallback and not _is_answer(fields)):
        start = quote(answer.decode(errors="replace"))
        return ContentTypeError(f"The body is not a model's answer in JSON: {start}")
    return None


@lru_cache(maxsize=64)
def _is_failure(reason: bytes) -> bool:
    return outcome_of(reason.decode()) is Outcome.FAILED


def _is_answer(fields: Json) -> bool:
    """Ollama's may have only text and `done`, and a job that has just begun only its state."""
    has_part = any(isinstance(_member(fields, name), dict | list) for name in _PARTS)
    return has_part or "done" in fields or {"id", "status"} <= fields.keys()


def _member(fields: Json, name: str) -> object:
    return json.loads(bytes(fields[name])) if name in fields else None
