"""What a plain answer says, read without the library or an SDK."""

import json

from tests.odd import readers


def text_and_calls(dialect, answer):
    if dialect == "openai_chat":
        message = answer["choices"][0]["message"]
        parts = message["content"] or ""
        parts = [{"type": "text", "text": parts}] if isinstance(parts, str) else parts
        functions = [
            call.get("function") or call["custom"] for call in message.get("tool_calls", ())
        ]
    elif dialect == "anthropic":
        parts = answer["content"]
        uses = [part for part in parts if part["type"] == "tool_use"]
        functions = [use | {"input": json.dumps(use["input"])} for use in uses]
    else:
        items = answer["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        functions = [
            item for item in items if item["type"] in ("function_call", "custom_tool_call")
        ]
    text = "".join(part["text"] for part in parts if part["type"] in ("text", "output_text"))
    calls = [(call["name"], call.get("arguments", call.get("input"))) for call in functions]
    return text, readers.parsed(calls)
