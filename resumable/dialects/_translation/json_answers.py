"""Whether a call asks for JSON, and whether an answer is that. Some vendors ignore a schema."""

from __future__ import annotations

import re

from resumable.dialects._json import Json, dig, is_json, listed

_FORMATS = (
    *("response_format", "text.format", "output_format", "output_config.format"),
    *("generationConfig", "generation_config", "outputConfig.textFormat"),
    "additionalModelRequestFields.output_config.format",
)
_KINDS = ("type", "mime_type", "responseMimeType", "response_mime_type")
_SCHEMAS = ("format", "json_schema", "guided_json", "structured_outputs.json")
_OPENING = re.compile(r'\s*(\[\s*)*(\{\s*["}]|\[\s*"|\[\s*-?[\d.]+\s*,)')
"""Prose may begin with a bracket too, as in `[1] Smith` or `{name} wrote`."""


def asks_for_json(body: Json) -> bool:
    """For a request of any dialect."""
    holders = (dig(body, *path.split(".")) for path in _FORMATS)
    formats = (one for holder in holders if type(holder) in (dict, list) for one in listed(holder))
    named = any("json" in str(dig(format_, key)) for format_ in formats for key in _KINDS)
    return named or any(dig(body, *path.split(".")) for path in _SCHEMAS)


def opens_as_json(text: str) -> bool:
    """Whether this start of an answer is surely that of an object or an array."""
    return bool(_OPENING.match(text))


def is_prose(answer: str) -> bool:
    """Whether a whole answer neither opens as JSON, nor is a value such as `42` or `[]`."""
    return not (opens_as_json(answer) or is_json(answer, strict=True))
