"""Writes a valid stream in each dialect, step by step, so that one oddity can be tried in all."""

import json
import re

from resumable.wire import eventstream
from resumable.wire.event import Event

DONE = "[DONE]"


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


class Format:
    """One generation. Each method gives a list of events."""

    stop, limit, filtered, failed = "stop", "length", "content_filter", "network_error"
    marker = ()
    has_calls = has_opening = has_name = has_fragments = True
    binary = False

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
    dialect = "openai_completions"
    has_calls = has_opening = has_fragments = False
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
    dialect, has_opening, has_fragments = "gemini", False, False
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
    dialect, failed = "ollama", "error"
    has_opening = has_name = has_fragments = False

    def piece(self, text, **message):
        return {"message": {"role": "assistant", "content": text, **message}, "done": False}

    def call_events(self, number, name, arguments):
        function = {"name": name, "arguments": json.loads(arguments)}
        return [self.piece("", tool_calls=[{"function": function}])]

    def finish(self, reason):
        return [self.piece("") | {"done": True, "done_reason": reason}]


class Cohere(Format):
    dialect = "cohere"
    stop, limit, filtered, failed = "COMPLETE", "MAX_TOKENS", "ERROR_TOXIC", "TIMEOUT"

    def at(self, kind, index=0, **message):
        return {"type": kind, "index": index, "delta": {"message": message}}

    def begin(self):
        opening = {"type": "message-start", "id": self.name}
        return [opening, self.at("content-start", content={"type": "text", "text": ""})]

    def piece(self, text):
        return self.at("content-delta", content={"text": text})

    def call_events(self, number, name, arguments):
        opener = {"id": f"c{number}", "function": {"name": name, "arguments": ""}}
        parts = [{"function": {"arguments": part}} for part in (arguments[:3], arguments[3:])]
        return [
            self.at("tool-call-start", number - 1, tool_calls=opener),
            *(self.at("tool-call-delta", number - 1, tool_calls=part) for part in parts),
        ]

    def finish(self, reason):
        end = {"type": "message-end", "delta": {"finish_reason": reason}}
        return [{"type": "content-end", "index": 0}, end]


class Interactions(Format):
    dialect = "gemini_interactions"
    stop, limit, filtered, failed = "completed", "incomplete", "budget_exceeded", "failed"

    def at(self, kind, **fields):
        return {"event_type": kind, **fields}

    def begin(self):
        return [
            self.at("interaction.created", interaction={"id": self.name}),
            self.at("step.start", index=0, step={"type": "model_output"}),
        ]

    def piece(self, text):
        return self.at("step.delta", index=0, delta={"type": "text", "text": text})

    def call_events(self, number, name, arguments):
        step = {"type": "function_call", "id": f"c{number}", "name": name, "arguments": {}}
        parts = [
            {"type": "arguments_delta", "arguments": a} for a in (arguments[:3], arguments[3:])
        ]
        return [
            self.at("step.stop", index=number - 1),
            self.at("step.start", index=number, step=step),
            *(self.at("step.delta", index=number, delta=part) for part in parts),
        ]

    def finish(self, reason):
        return [
            self.at("step.stop", index=len(self.calls)),
            self.at("interaction.completed", interaction={"id": self.name, "status": reason}),
        ]


class Converse(Format):
    """Each event is an object with one member, which is named by the frame's type."""

    dialect, binary, has_name = "bedrock_converse", True, False
    marker = ({"metadata": {"usage": {"outputTokens": 9}}},)
    stop, limit, filtered = "end_turn", "max_tokens", "guardrail_intervened"
    failed = "malformed_tool_use"

    def at(self, kind, index, **fields):
        return {f"contentBlock{kind}": {"contentBlockIndex": index, **fields}}

    def begin(self):
        return [{"messageStart": {"role": "assistant"}}]

    def piece(self, text):
        return self.at("Delta", 0, delta={"text": text})

    def call_events(self, number, name, arguments):
        parts = [{"toolUse": {"input": part}} for part in (arguments[:3], arguments[3:])]
        return [
            self.at("Stop", number - 1),
            self.at("Start", number, start={"toolUse": {"toolUseId": f"c{number}", "name": name}}),
            *(self.at("Delta", number, delta=part) for part in parts),
        ]

    def finish(self, reason):
        return [self.at("Stop", len(self.calls)), {"messageStop": {"stopReason": reason}}]


class ClaudeOnBedrock(Anthropic):
    dialect, binary = "bedrock_invoke", True


FORMATS = (
    *(Chat, Completions, Anthropic, Responses, Gemini, Ollama),
    *(Cohere, Interactions, Converse, ClaudeOnBedrock),
)
BY_DIALECT = {form.dialect: form for form in FORMATS}
TEXT_FORMATS = [form for form in FORMATS if not form.binary]


def data_of(event):
    return event if isinstance(event, str) else json.dumps(event)


def encode(dialect, events):
    """The body. An event is a JSON value, or text for its data, or bytes to send as they are."""
    return b"".join(e if isinstance(e, bytes) else _encode(dialect, e) for e in events)


def _encode(dialect, event):
    fields = event if isinstance(event, dict) else {}
    if dialect == "ollama":
        return f"{data_of(event)}\n".encode()
    if not BY_DIALECT[dialect].binary:
        kind = fields.get("type") or fields.get("event_type")
        return (f"event: {kind}\n" * bool(kind) + f"data: {data_of(event)}\n\n").encode()
    if fields.get("error"):
        return eventstream.as_frames([Event(data_of(event), "error")])
    if dialect == "bedrock_invoke":
        return eventstream.as_chunks([Event(data_of(event))])
    kind, payload = next(iter(fields.items()), ("unknown", event))
    return eventstream.as_frames([Event(json.dumps(payload), kind)])
