"""Plain readers of each format, which share no code with the library.

To add a format, write a function from its JSON events to an `Answer`, and name it in `READERS`.
"""

import json
import re
from base64 import b64decode
from dataclasses import dataclass, field

from botocore.eventstream import EventStreamBuffer


@dataclass
class Answer:
    text: str = ""
    calls: list = field(default_factory=list)
    """Each call's name and arguments."""
    reason: str | None = None
    error: object = None


def payloads(body):
    """The data of each event, of SSE or NDJSON."""
    if body.lstrip().startswith(("{", "null")):
        return [line for line in body.split("\n") if line.strip()]
    blocks = body.replace("\r\n", "\n").split("\n\n")
    found = [re.findall(r"^data: ?(.*)", block, re.MULTILINE) for block in blocks]
    return ["\n".join(lines) for lines in found if lines]


def frames(body):
    """The same for Bedrock. A chunk is unwrapped, and any other frame is named by its type."""
    messages, datas = EventStreamBuffer(), []
    messages.add_data(body)
    for message in messages:
        kind, payload = message.headers.get(":event-type", "error"), json.loads(message.payload)
        is_chunk = kind == "chunk"
        datas.append(
            b64decode(payload["bytes"]).decode() if is_chunk else json.dumps({kind: payload})
        )
    return datas


def read(dialect, datas):
    events = [json.loads(data) for data in datas if data.startswith("{")]
    answer = READERS[dialect](events)
    answer.text = answer.text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    answer.error = answer.error or next((e["error"] for e in events if e.get("error")), None)
    return answer


def parsed(calls):
    """Calls with their arguments as values, so that spacing does not count."""
    return [(name, _value(arguments)) for name, arguments in calls]


def _value(arguments):
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def _string(value):
    if isinstance(value, list):
        return "".join(part.get("text", "") for part in value)
    return "" if value is None else str(value)


def chat(events):
    answer, calls = Answer(), {}
    for choice in (c for event in events for c in event.get("choices") or () if c):
        delta = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
        answer.text += _string(delta.get("content"))
        answer.reason = choice.get("finish_reason") or answer.reason
        old_style = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for part in delta.get("tool_calls") or old_style:
            call = calls.setdefault(part.get("index", part.get("id")), ["", ""])
            function = part.get("function") or {}
            call[0] = call[0] or function.get("name")
            call[1] += _string(function.get("arguments"))
    answer.calls = list(calls.values())
    return answer


def anthropic(events):
    answer, blocks, by_index = Answer(), [], {}
    for event in events:
        delta, message = event.get("delta") or {}, event.get("message") or {}
        answer.reason = delta.get("stop_reason") or message.get("stop_reason") or answer.reason
        opened = [event["content_block"]] if "content_block" in event else message.get("content")
        for block in opened or ():
            blocks.append(block | {"json": ""})
            by_index[event.get("index")] = blocks[-1]
            answer.text += _string(block.get("text"))
        answer.text += _string(delta.get("text"))
        if "partial_json" in delta:
            by_index.get(event["index"], blocks[-1])["json"] += delta["partial_json"]
    answer.calls = [(b["name"], b["json"] or b["input"]) for b in blocks if b["type"] == "tool_use"]
    return answer


def responses(events):
    answer, items, last = Answer(), [], {}
    for event in events:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            answer.text += _string(event["delta"])
        elif kind == "response.output_item.done":
            items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            last = event["response"]
            details = last.get("incomplete_details") or {}
            answer.reason = details.get("reason") or kind.removeprefix("response.")
        elif kind == "error":
            answer.error = event
    items = last.get("output") or items
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    answer.text = answer.text or "".join(part.get("text", "") for part in parts)
    answer.error = answer.error or last.get("error")
    answer.calls = [
        (item["name"], item.get("arguments", item.get("input")))
        for item in items
        if item["type"] in ("function_call", "custom_tool_call")
    ]
    return answer


def gemini(events):
    answer = Answer()
    for candidate in (c for event in events for c in event.get("candidates") or () if c):
        answer.reason = candidate.get("finishReason") or answer.reason
        for part in (candidate.get("content") or {}).get("parts") or ():
            answer.text += "" if part.get("thought") else _string(part.get("text"))
            if (call := part.get("functionCall") or {}).get("name"):
                answer.calls.append((call["name"], call.get("args") or {}))
    return answer


def ollama(events):
    answer = Answer()
    for event in events:
        message = event.get("message") or {"content": event.get("response")}
        answer.text += _string(message.get("content"))
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        answer.calls += [(function["name"], function["arguments"]) for function in functions]
        answer.reason = event.get("done_reason", "stop") if event.get("done") else None
    return answer


def _add_call(answer, by_index, index, name, arguments):
    if name:
        by_index[index] = [name, ""]
        answer.calls.append(by_index[index])
    if index in by_index:
        by_index[index][1] += arguments or ""


def converse(events):
    answer, by_index = Answer(), {}
    for event in events:
        block = event.get("contentBlockStart") or event.get("contentBlockDelta") or {}
        part = block.get("start") or block.get("delta") or {}
        answer.text += _string(part.get("text"))
        if (call := part.get("toolUse")) and call.get("type") != "server_tool_use":
            index = block["contentBlockIndex"]
            _add_call(answer, by_index, index, call.get("name"), call.get("input"))
        answer.reason = event.get("messageStop", {}).get("stopReason", answer.reason)
    return answer


def invoke(inner):
    """Each model has its own format inside Bedrock's envelope."""
    if not any("outputText" in event for event in inner):
        return anthropic(inner) if any("type" in event for event in inner) else converse(inner)
    reasons = [e["completionReason"] for e in inner if e.get("completionReason")]
    if inner[-1].get("amazon-bedrock-guardrailAction") == "INTERVENED":
        reasons = reasons or ["guardrail_intervened"]
    return Answer("".join(e["outputText"] for e in inner), [], reasons[-1] if reasons else None)


def cohere(events):
    answer, by_index = Answer(), {}
    for event in events:
        message = event.get("delta", {}).get("message", {})
        answer.text += _string((message.get("content") or {}).get("text"))
        if function := (message.get("tool_calls") or {}).get("function"):
            _add_call(answer, by_index, event["index"], function.get("name"), function["arguments"])
        answer.reason = event.get("delta", {}).get("finish_reason", answer.reason)
        answer.error = event.get("delta", {}).get("error")
    return answer


def interactions(events):
    answer, by_index = Answer(), {}
    for event in events:
        step, delta = event.get("step", {}), event.get("delta", {})
        answer.text += _string(delta["text"]) if delta.get("type") == "text" else ""
        name = step["name"] if step.get("type") == "function_call" else None
        _add_call(answer, by_index, event.get("index"), name, delta.get("arguments"))
        answer.reason = event.get("interaction", {}).get("status", answer.reason)
    return answer


READERS = {
    "openai_chat": chat,
    "openai_completions": chat,
    "openai_responses": responses,
    "anthropic": anthropic,
    "gemini": gemini,
    "ollama": ollama,
    "bedrock_converse": converse,
    "bedrock_invoke": invoke,
    "cohere": cohere,
    "gemini_interactions": interactions,
}
