"""Reading and changing the JSON that providers send and take."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import msgspec
from msgspec.structs import replace

from resumable.errors import UsageError
from resumable.wire.event import Event
from resumable.wire.messages import Request

Json = dict[str, Any]

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def dig(value: Any, *keys: str) -> Any:
    """The value at this path, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def given(holder: Json, *names: str) -> Json:
    """Those of these fields that have a value."""
    return {name: holder[name] for name in names if holder.get(name) is not None}


def is_json(text: str, *, strict: bool = False) -> bool:
    """Unless `strict`, a string may hold raw line breaks, as models write them."""
    try:
        json.loads(text, strict=strict)
    except (ValueError, RecursionError):
        return False
    return True


def listed(value: Any) -> list[Any]:
    """The members of a list, without nulls. Some APIs take one object in place of a list."""
    return [value] if isinstance(value, dict) else [item for item in value or () if item]


def text_of(value: Any) -> str:
    """A piece of text. Some servers parse each token as JSON, so that `6` arrives as a number."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return json.dumps(value)
    if value:
        raise TypeError(f"{type(value).__name__} in place of text")
    return ""


def paired(text: str) -> str:
    """The text with its surrogate halves joined. JavaScript servers split them between pieces."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def with_data(event: Event, data: Json) -> Event:
    """The event with this JSON."""
    return replace(event, data=json.dumps(data, separators=(",", ":")))


def typed_event(kind: str, **fields: Any) -> Event:
    """An event that has its kind both as its name and as its `type`."""
    return Event(json.dumps({"type": kind, **fields}), kind)


def posted_object(request: Request) -> Json:
    """A model call's body, parsed."""
    try:
        try:
            body = msgspec.json.decode(request.body or b"null")
        except ValueError:  # As in `fields_in`. The standard library takes several times as long.
            body = request.json()
    except json.JSONDecodeError as error:
        raise UsageError(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise UsageError("generate() needs the provider's request body as a dict, in json=.")
    return body


def fields_in(body: bytes) -> dict[str, Any] | None:
    """An object's members as bytes, if it is one. Most calls have no need of them parsed."""
    try:
        try:
            return _split(body)
        except ValueError:  # Only the standard library takes lone surrogates, and `-Infinity`.
            return {name: json.dumps(value).encode() for name, value in json.loads(body).items()}
    except (ValueError, AttributeError, RecursionError):
        return None


def posted_fields(request: Request) -> dict[str, Any] | None:
    """The same, for the body of a POST."""
    return fields_in(request.body or b"") if request.method == "POST" else None


def with_fields(request: Request, changes: Json) -> Request:
    """The request with these members of its body set. A long conversation is not parsed for it."""
    try:
        fields: Json = _split(request.body or b"")
    except (ValueError, RecursionError):  # It is not plain UTF-8, or has `NaN` or the like.
        return request.with_json(posted_object(request) | changes)
    fields |= {name: json.dumps(value).encode() for name, value in changes.items()}
    members = (b"%s: %s" % (json.dumps(name).encode(), value) for name, value in fields.items())
    return dataclasses.replace(request, body=b"{%s}" % b", ".join(members))


def last_logprobs(entries: Any, text: str) -> list[Json]:
    """The entries for the end of a piece, `text`, when a seam has dropped the piece's start."""
    kept: list[Json] = []
    left = len(text)
    for entry in reversed(listed(entries)):
        if left <= 0:
            break
        token = entry.get("token") or ""
        if len(token) > left:
            entry = entry | {"token": token[-left:]}
            if entry.get("bytes"):
                entry["bytes"] = list(token[-left:].encode(errors="replace"))
        kept.append(entry)
        left -= len(token)
    return kept[::-1]
