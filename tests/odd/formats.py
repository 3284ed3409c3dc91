"""Writes a valid stream in each dialect, step by step, so that one oddity can be tried in all."""

import json
import re

DONE = "[DONE]"


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


class Format:
    """One generation. Each method gives a list of events."""

    stop, limit, filtered, failed = "stop", "length", "content_filter", "network_error"
    marker = ()
    has_calls = has_opening = True

    def __init__(self, name="a"):
        self.name, self.text, self.calls = name, "", []

    def begin(self):
        return []

    def say(self, text):
        self.text += text if isinstance(text, str) else str(text)
        pieces = words(text) if isinstance(text, str) else [text]
        return [self.piece(piece) for piece in pieces]

    def call(self, name, arguments):
        self.calls.append((name, arguments))
        return self.call_events(len(self.calls), name, arguments)

    def start(self, text):
        """What a generation has sent when it is cut after this text."""
        return [*self.begin(), *self.say(text)]

    def whole(self, text, calls=(), reason=None):
        events = self.start(text) + [event for call in calls for event in self.call(*call)]
        return [*events, *self.finish(reason or self.stop), *self.marker]


class Chat(Format):
    dialect, marker = "openai_chat", (DONE,)

    def chunk(self, delta, **choice):
        return {"id": self.name, "model": "m", "choices": [{"index": 0, "delta": delta, **choice}]}

    def begin(self):
        return [self.chunk({"role": "assistant", "content": ""})]

    def piece(self, text):
        return self.chunk({"content": text})

    def call_events(self, number, name, arguments):
        opener = {"id": f"c{number}", "function": {"name": name, "arguments": ""}}
        parts = [opener, *({"function": {"arguments": a}} for a in (arguments[:3], arguments[3:]))]
        return [self.chunk({"tool_calls": [{"index": number - 1, **part}]}) for part in parts]

    def finish(self, reason):
        return [self.chunk({}, finish_reason=reason)]


class Completions(Chat):
    dialect, has_calls, has_opening = "openai_completions", False, False
    begin = Format.begin

    def chunk(self, delta, **choice):
        choice = {"index": 0, "text": delta.get("content", ""), **choice}
        return {"id": self.name, "model": "m", "choices": [choice]}


class Anthropic(Format):
    dialect, marker = "anthropic", ({"type": "message_stop"},)
    stop, limit, filtered, failed = "end_turn", "max_tokens", "refusal", "schema_enforcement_failed"

    def begin(self):
        message = {"id": self.name, "model": "m", "content": [], "usage": {"output_tokens": 1}}
        return [{"type": "message_start", "message": message}, block(0, type="text", text="")]

    def piece(self, text):
        return block_delta(0, type="text_delta", text=text)

    def call_events(self, number, name, arguments):
        return [
            {"type": "content_block_stop", "index": number - 1},
            block(number, type="tool_use", id=f"c{number}", name=name, input={}),
            block_delta(number, type="input_json_delta", partial_json=arguments[:3]),
            block_delta(number, type="input_json_delta", partial_json=arguments[3:]),
        ]

    def finish(self, reason):
        closing = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}}
        stop = {"type": "content_block_stop", "index": len(self.calls)}
        return [stop, {"type": "message_delta", **closing}]


def block(index, **content):
    return {"type": "content_block_start", "index": index, "content_block": content}


def block_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


class Responses(Format):
    dialect = "openai_responses"
    stop, limit, failed = "completed", "max_output_tokens", "server_error"

    def at(self, kind, index=0, **fields):
        where = {"output_index": index}
        where |= {} if "item" in fields else {"item_id": f"{self.name}{index}"}
        where |= {} if "item" in fields or index else {"content_index": 0}
        return {"type": f"response.{kind}", **where, **fields}

    def message(self, *parts):
        return {"id": f"{self.name}0", "type": "message", "role": "assistant", "content": [*parts]}

    def item(self, number, name, arguments):
        ids = {"id": f"{self.name}{number}", "call_id": f"c{number}"}
        return {"type": "function_call", **ids, "name": name, "arguments": arguments}

    def begin(self):
        return [
            {"type": "response.created", "response": {"id": self.name, "output": []}},
            self.at("output_item.added", item=self.message()),
            self.at("content_part.added", part={"type": "output_text", "text": ""}),
        ]

    def piece(self, text):
        return self.at("output_text.delta", delta=text)

    def call_events(self, number, name, arguments):
        return [
            self.at("output_item.added", number, item=self.item(number, name, "")),
            self.at("function_call_arguments.delta", number, delta=arguments[:3]),
            self.at("function_call_arguments.delta", number, delta=arguments[3:]),
            self.at("output_item.done", number, item=self.item(number, name, arguments)),
        ]

    def finish(self, reason):
        part, status = {"type": "output_text", "text": self.text}, "completed"
        calls = [self.item(number, *call) for number, call in enumerate(self.calls, 1)]
        response = {"id": self.name, "output": [self.message(part), *calls]}
        if reason == self.failed:
            status, response["error"] = "failed", {"code": reason, "message": "Down."}
        elif reason != self.stop:
            status, response["incomplete_details"] = "incomplete", {"reason": reason}
        return [
            self.at("output_text.done", text=self.text),
            self.at("content_part.done", part=part),
            self.at("output_item.done", item=self.message(part)),
            {"type": f"response.{status}", "response": response | {"status": status}},
        ]


class Gemini(Format):
    dialect, has_opening = "gemini", False
    stop, limit, filtered, failed = "STOP", "MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL"

    def chunk(self, *parts, **candidate):
        content = {"role": "model", "parts": list(parts)}
        return {"responseId": self.name, "candidates": [{"content": content, **candidate}]}

    def piece(self, text):
        return self.chunk({"text": text})

    def call_events(self, number, name, arguments):
        return [self.chunk({"functionCall": {"name": name, "args": json.loads(arguments)}})]

    def finish(self, reason):
        return [self.chunk({"text": ""}, finishReason=reason)]


class Ollama(Format):
    dialect, has_opening, failed = "ollama", False, "error"

    def piece(self, text, **message):
        return {"message": {"role": "assistant", "content": text, **message}, "done": False}

    def call_events(self, number, name, arguments):
        function = {"name": name, "arguments": json.loads(arguments)}
        return [self.piece("", tool_calls=[{"function": function}])]

    def finish(self, reason):
        return [self.piece("") | {"done": True, "done_reason": reason}]


FORMATS = (Chat, Completions, Anthropic, Responses, Gemini, Ollama)


def data_of(event):
    return event if isinstance(event, str) else json.dumps(event)


def encode(dialect, events):
    """The body. An event is a JSON value, or text for its data, or bytes to send as they are."""
    pieces = []
    for event in events:
        if isinstance(event, bytes):
            pieces.append(event.decode())
        elif dialect == "ollama":
            pieces.append(f"{data_of(event)}\n")
        else:
            kind = event.get("type") if isinstance(event, dict) else None
            pieces.append(f"event: {kind}\n" * bool(kind) + f"data: {data_of(event)}\n\n")
    return "".join(pieces).encode()
