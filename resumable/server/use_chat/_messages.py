"""The messages that `useChat` sends, which have `parts` in place of `content`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from resumable.errors import UsageError

Part = Mapping[str, Any]

_DENIED = "The user denied this tool call."


class BadMessageError(UsageError):
    """The request is not one that `useChat` sends. `UseChat.respond` answers it with a 400."""


@contextmanager
def malformed_reported() -> Iterator[None]:
    """Blame the request for what goes wrong while its JSON is taken apart."""
    try:
        yield
    except BadMessageError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BadMessageError(
            'Expected JSON such as {"id": "chat", "messages": [{"id": "1", "role": "user", '
            f'"parts": [{{"type": "text", "text": "Hello"}}]}}]}}, but: {cause}.'
        ) from error


def openai_messages(messages: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Convert the messages of `useChat` for a chat completions endpoint.

    Text, attached files, and tool calls that have a result or were denied are kept. Reasoning,
    sources, data and calls without a result are left out, as such an endpoint does not take them.

    Args:
        messages: The `messages` of the request's body.

    Raises:
        UsageError: If a message is malformed. Inside the function that makes the producer, this
            becomes a 400.

    Example:
        >>> openai_messages([{"role": "user", "parts": [{"type": "text", "text": "Hi"}]}])
        [{'role': 'user', 'content': 'Hi'}]
    """
    converted: list[dict[str, Any]] = []
    with malformed_reported():
        for message in messages:
            role, parts = message["role"], message["parts"]
            if role == "assistant":
                for _, step in groupby(parts, lambda part: part["type"] == "step-start"):
                    converted += _step(list(step))
            elif role in ("user", "system"):
                converted.append({"role": role, "content": _content(parts)})
            else:
                raise ValueError("a role is not user, assistant or system")
    return converted


def _content(parts: list[Part]) -> str | list[dict[str, Any]]:
    if not any(part["type"] == "file" for part in parts):
        return _text(parts)
    return [_content_part(part) for part in parts if part["type"] in ("text", "file")]


def _content_part(part: Part) -> dict[str, Any]:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    if part["mediaType"].startswith("image/"):
        return {"type": "image_url", "image_url": {"url": part["url"]}}
    file = {"filename": part.get("filename", "file"), "file_data": part["url"]}
    return {"type": "file", "file": file}


def _text(parts: list[Part]) -> str:
    return "\n\n".join(part["text"] for part in parts if part["type"] == "text")


def _step(parts: list[Part]) -> Iterator[dict[str, Any]]:
    """One turn of the model, and the results of the calls that it made."""
    calls = [part for part in parts if _tool_name(part) and _result(part) is not None]
    text = _text(parts)
    if calls:
        yield {"role": "assistant", "content": text or None, "tool_calls": [*map(_call, calls)]}
    elif text:
        yield {"role": "assistant", "content": text}
    for call in calls:
        yield {"role": "tool", "tool_call_id": call["toolCallId"], "content": _result(call)}


def _result(call: Part) -> str | None:
    """What the model is told of its call, or `None` if that is not known yet."""
    if _is_denied(call):
        reason = call.get("approval", {}).get("reason")
        return f"{_DENIED} {reason}" if reason else _DENIED
    if call["state"] not in ("output-available", "output-error"):
        return None
    result = call["errorText"] if call["state"] == "output-error" else call.get("output")
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def _is_denied(call: Part) -> bool:
    """The page sends a fresh denial as `approval-responded`, for the server to confirm."""
    if call["state"] == "approval-responded":
        return not call["approval"]["approved"]
    return bool(call["state"] == "output-denied")


def _call(part: Part) -> dict[str, Any]:
    function = {"name": _tool_name(part), "arguments": _arguments(part)}
    return {"id": part["toolCallId"], "type": "function", "function": function}


def _tool_name(part: Part) -> str | None:
    kind: str = part["type"]
    if kind == "dynamic-tool":
        return str(part["toolName"])
    return kind.removeprefix("tool-") if kind.startswith("tool-") else None


def _arguments(part: Part) -> str:
    return json.dumps(part.get("input", {}), ensure_ascii=False)


def as_chunks(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The chunks from which the hook builds this message again, without running its tools."""
    if "metadata" in message:
        yield {"type": "message-metadata", "messageMetadata": message["metadata"]}
    for part in message["parts"]:
        kind = part["type"]
        if kind == "step-start":
            yield {"type": "start-step"}
        elif kind in ("text", "reasoning"):
            yield {"type": f"{kind}-start", "id": "earlier"}
            yield {"type": f"{kind}-delta", "id": "earlier", "delta": part["text"]}
            yield {"type": f"{kind}-end", "id": "earlier"}
        elif name := _tool_name(part):
            yield from _tool_chunks(name, part)
        else:
            yield part  # A file, a source or data has the same form in both.


def _tool_chunks(name: str, part: Part) -> Iterator[dict[str, Any]]:
    call = {"toolCallId": part["toolCallId"], "dynamic": part["type"] == "dynamic-tool"}
    # The input goes as a delta, because `tool-input-available` makes the page run the tool.
    yield {"type": "tool-input-start", **call, "toolName": name}
    yield {"type": "tool-input-delta", **call, "inputTextDelta": _arguments(part)}
    denied = _is_denied(part)
    if "approval" in part and (denied or part["state"] == "approval-requested"):
        yield {"type": "tool-approval-request", **call, "approvalId": part["approval"]["id"]}
    if denied:
        yield {"type": "tool-output-denied", **call}
    elif part["state"] == "output-available":
        yield {"type": "tool-output-available", **call, "output": part.get("output")}
    elif part["state"] == "output-error":
        yield {"type": "tool-output-error", **call, "errorText": part["errorText"]}
