"""Amazon Bedrock: ConverseStream, and the models' own formats in InvokeModelWithResponseStream."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from resumable.dialects import _plain
from resumable.dialects._blocks import BlockSplicer, Role
from resumable.dialects._bodies import is_deterministic
from resumable.dialects._chat_events import ChatParser, ChatSplicer
from resumable.dialects._json import dig, listed, posted_fields, text_of, with_data
from resumable.dialects._tools import demands_call, side_effects
from resumable.dialects._unsigners import BlockUnsigner
from resumable.dialects.anthropic import TAKES_PREFILL, Anthropic
from resumable.dialects.base import (
    ANSWER,
    REASONING,
    Dialect,
    Frame,
    Json,
    JsonParser,
    Parser,
    Prefill,
    Server,
    Splicer,
    Traits,
    Unsigner,
)
from resumable.dialects.openai_chat import OpenAIChat
from resumable.wire import eventstream
from resumable.wire.decoder import Decoder
from resumable.wire.event import Event
from resumable.wire.framing import Encoder
from resumable.wire.messages import Head, Request
from resumable.wire.sse import SSEDecoder

_MODEL = re.compile(r"(?<=/model/)[^?]+(?=/(converse|invoke-with-response)-stream)")
_AMAZON = re.compile(r"(^|\.)bedrock-runtime(-fips)?\.[\w.-]+\.(amazonaws\.com|api\.aws)$")
_ROLES: dict[str, Role] = {
    "messageStart": "opening",
    "contentBlockStart": "start",
    "contentBlockDelta": "delta",
    "contentBlockStop": "stop",
    "messageStop": "other",
    "metadata": "other",
}
_TEXT_KEYS = ("outputText", "generation", "completion")
"""Where Titan, Llama and Claude's old format have their text."""
_REASON_KEYS = ("finish_reason", "completionReason", "stop_reason")
_METRICS = "amazon-bedrock-invocationMetrics"


class _Bedrock(Dialect):
    """What both operations share: binary frames, and a URL that names the model and the stream."""

    framing = "eventstream"
    headers: ClassVar[Mapping[str, str]] = {"Accept": eventstream.CONTENT_TYPE}

    def decoder(self, head: Head, start: bytes) -> type[Decoder]:
        # A frame begins with its length. Text is an error page, which the other decoder quotes.
        return eventstream.EventStreamDecoder if start[:1] < b"\x04" else SSEDecoder

    def asks_for_stream(self, request: Request) -> bool:
        return posted_fields(request) is not None and bool(find_spec("botocore"))

    def prepare(self, request: Request) -> Request:
        eventstream.frame_parser()  # Without the extra, nothing may be sent and billed.
        return request

    def model_in_url(self, url: str) -> str:
        return unquote(match[0]) if (match := _MODEL.search(url)) else ""

    def with_model(self, request: Request, model: str) -> Request:
        return replace(request, url=_MODEL.sub(quote(model, safe=""), request.url))

    def error_event(self, error: Any) -> Event:
        return Event(json.dumps({"error": error}), "error")


class BedrockConverse(_Bedrock):
    """`POST /model/MODEL/converse-stream`."""

    name = "bedrock_converse"
    paths: ClassVar[tuple[str, ...]] = ("/converse-stream",)
    limit_paths = (("inferenceConfig", "maxTokens"), ("inferenceConfig", "max_new_tokens"))
    output_paths = (("outputTokens",), ("totalTokens",))

    def encoder(self, decoder: type[Decoder] | None) -> Encoder:
        return eventstream.as_frames

    def parser(self, body: Json) -> Parser:
        return _ConverseParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return _ConverseSplicer(written)

    def unsigner(self, body: Json) -> Unsigner:
        return BlockUnsigner("contentBlockIndex", lambda e, data: _unwrapped(e.event, data)[1])

    def unfold(self, answer: Json) -> list[Json]:
        message = answer["output"]["message"]
        events: list[Json] = [{"type": "messageStart", "message": message}]
        for block in listed(message.get("content")):
            thought = {"reasoningContent": dig(block, "reasoningContent", "reasoningText")}
            cited = listed(dig(block, "citationsContent", "content"))
            deltas = [thought] if "reasoningContent" in block else cited or [block]
            events.append({"type": "contentBlockStart", "start": block})
            events += [{"type": "contentBlockDelta", "delta": delta} for delta in deltas]
        return [*events, answer | {"type": "metadata"}]

    def heartbeat(self, first: Event, last: Event | None) -> Event | None:
        if last is None:
            return first if _unwrapped(first.event, first.json())[0] == "messageStart" else None
        fields = _unwrapped(last.event, data := last.json())[1]
        if dig(fields, "delta", "text") is None:
            return None  # The format has no empty event but a piece of an open text.
        fields["delta"] = {"text": ""}
        return with_data(last, data)

    def traits(self, body: Json) -> Traits:
        own = body.get("additionalModelRequestFields") or {}
        return Traits(
            side_effects=side_effects(body) or side_effects(own),
            deterministic=is_deterministic(body.get("inferenceConfig")),
            call_required=demands_call(body),
            # The model's own fields may hold a schema, in Claude's way or in OpenAI's.
            structured=bool(dig(body, "outputConfig", "textFormat"))
            or any(dialect.traits(own).structured for dialect in (Anthropic(), OpenAIChat())),
            promptable=bool(body.get("messages")),
        )

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        own = body.get("additionalModelRequestFields") or {}
        settings = [own[key] for key in own if re.match("thinking|reasoning", key)]
        thinks = any(dig(setting, "type") != "disabled" for setting in settings)
        # A router may pick another model for the next request than it did for a probe.
        if thinks or "prompt-router" in server.model or not body.get("messages"):
            return Prefill.NEVER
        return _by_name(server)

    def probe(self, body: Json) -> Json | None:
        # The path makes this stream too, but its counts stand as plain JSON inside the last frame.
        asked = [{"role": "user", "content": [{"text": "Hi"}]}]
        return {"messages": asked, "inferenceConfig": {"maxTokens": 1}}

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        _extend_turn(body["messages"], text)
        return request.with_json(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        _extend_turn(body["messages"], text)
        body["messages"].append({"role": "user", "content": [{"text": message}]})


class BedrockInvoke(_Bedrock):
    """`POST /model/MODEL/invoke-with-response-stream`. The body shows which model's format it is.

    This class itself reads the formats that are only text, which can be restarted.
    """

    name = "bedrock_invoke"
    paths: ClassVar[tuple[str, ...]] = ("/invoke-with-response-stream",)
    output_paths = (("outputTokenCount",),)

    def for_body(self, body: Json) -> Dialect:
        if "anthropic_version" in body and "messages" in body:
            return _Claude()
        blocks = [dig(turn, "content") for turn in body.get("messages") or ()]
        untyped = any(isinstance(b, list) and b and not dig(b[0], "type") for b in blocks)
        return _Nova() if untyped else _Chat() if blocks else self

    def encoder(self, decoder: type[Decoder] | None) -> Encoder:
        return eventstream.as_chunks

    def parser(self, body: Json) -> Parser:
        return _OwnFormatParser(int(body.get("n") or 1))

    def splicer(self, written: list[Event]) -> Splicer:
        return _OwnFormatSplicer(written)

    def traits(self, body: Json) -> Traits:
        deterministic = is_deterministic(body.get("textGenerationConfig") or body)
        return Traits(side_effects(body), deterministic, promptable=False)


class _Claude(_Bedrock, Anthropic):
    name, paths, encoder = BedrockInvoke.name, BedrockInvoke.paths, BedrockInvoke.encoder

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        never = super().prefill_support(body, server) is Prefill.NEVER
        return Prefill.NEVER if never else _by_name(server)

    def probe(self, body: Json) -> Json | None:
        return None  # Its counts would come in base64.


class _Chat(BedrockInvoke):
    """OpenAI's chat format, which most other models take. No `[DONE]` ends it."""

    limit_paths = OpenAIChat.limit_paths

    def traits(self, body: Json) -> Traits:
        return OpenAIChat().traits(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        OpenAIChat().prompt(body, text, message)


class _Nova(BedrockConverse):
    """Converse's format, with each event under its name."""

    name, paths, encoder = BedrockInvoke.name, BedrockInvoke.paths, BedrockInvoke.encoder

    def probe(self, body: Json) -> Json | None:
        return None


def _by_name(server: Server) -> Prefill:
    """At Amazon's own host, Claude treats a prefill as it does at Anthropic's."""
    if not (_AMAZON.search(server.host) and "claude" in server.model):
        return Prefill.UNKNOWN
    return Prefill.HONOURED if TAKES_PREFILL.search(server.model) else Prefill.NEVER


def _extend_turn(messages: list[Json], text: str) -> None:
    if messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": []})
    messages[-1]["content"].append({"text": text})


def _unwrapped(kind: str, data: Json) -> tuple[str, Json]:
    name = next((name for name in _ROLES if name in data), None) if kind == "chunk" else None
    return (name, data[name]) if name else (kind, data)


class _ConverseParser(JsonParser):
    """`metadata` comes last, and is the end marker. No event names the generation."""

    streams_calls = True

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame:
        wrapped, (kind, data) = kind == "chunk", _unwrapped(kind, data)
        index = data.get("contentBlockIndex")
        if kind not in _ROLES:
            return frame.as_opaque()
        frame.opens = kind == "messageStart"
        if kind == "contentBlockDelta":
            self._read_delta(index, data.get("delta") or {}, frame)
            if ANSWER in frame.texts and not (wrapped or self.stopped):
                decode = _plain.converse()
                self.more_text = ANSWER, lambda data: decode(data).delta.text
        else:
            self.thinking = False
        if kind == "contentBlockStart":
            call = dig(data, "start", "toolUse")
            self.calls.vacate(index)
            if call and call.get("type") != "server_tool_use":
                self.calls.open(index, call.get("toolUseId"), call["name"])
            frame.blocks = self.calls.holds(index) or bool(dig(data, "start", "image"))
        self.note(frame.texts or frame.blocks, data.get("stopReason"))
        if kind == "metadata":
            self.usage = data.get("usage") or {}
        if self.stopped and self.usage is not None:
            self.mark_end()
        return frame

    def _read_delta(self, index: Any, delta: Json, frame: Frame) -> None:
        self.thinking = "reasoningContent" in delta
        if text := text_of(dig(delta, "reasoningContent", "text") or delta.get("text")):
            frame.texts[REASONING if self.thinking else ANSWER] = text
        if "toolUse" in delta and self.calls.holds(index):
            self.calls.add(index, arguments=delta["toolUse"].get("input"))
            frame.blocks = True


class _ConverseSplicer(BlockSplicer):
    index = "contentBlockIndex"

    def __init__(self, written: list[Event]) -> None:
        super().__init__(written)
        self._wrapped = written[0].event == "chunk"

    def describe(self, event: Event, data: Json) -> tuple[Role, Json]:
        kind, fields = _unwrapped(event.event, data)
        return _ROLES.get(kind, "other"), fields

    def answer_in(self, fields: Json) -> str:
        return text_of(dig(fields, "delta", "text"))

    def trim(self, fields: Json, frame: Frame) -> None:
        delta = fields["delta"]
        holder = delta.get("reasoningContent") or delta.get("toolUse") or delta
        holder["input" if "toolUse" in delta else "text"] = "".join(frame.texts.values())

    def stop(self, index: int) -> Event:
        name, fields = "contentBlockStop", {self.index: index}
        if self._wrapped:
            return Event(json.dumps({name: fields}), "chunk")
        return Event(json.dumps(fields), name)


class _OwnFormatParser(ChatParser):
    """Reads each format as a chat's chunk. Bedrock adds its metrics to any model's last event."""

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame:
        holders = _holders(data)
        if not (holders or "choices" in data or (self.understood and _METRICS in data)):
            return frame.as_opaque()
        guarded = data.get("amazon-bedrock-guardrailAction") == "INTERVENED"
        choices = [_as_choice(holder, "guardrail_intervened" * guarded) for holder in holders]
        super().parse_object(data | {"choices": choices}, kind, frame)
        self.more_text = None  # That shortcut would miss the metrics.
        if metrics := data.get(_METRICS):
            self.usage = self.usage or metrics
            self.note_closing_usage()
            self.mark_end()
        return frame


class _OwnFormatSplicer(ChatSplicer):
    def rewrite(self, frame: Frame) -> list[Event]:
        data = frame.event.json()
        if "choices" in data:
            return super().rewrite(frame)
        for holder in _holders(data):
            for key in holder.keys() & {"text", *_TEXT_KEYS}:
                holder[key] = frame.texts.get(ANSWER, "")
        return [with_data(frame.event, data)]


def _holders(data: Json) -> list[Json]:
    """The objects in which an event has its text and its finish reason."""
    if data.keys() & _TEXT_KEYS:
        return [data]
    return listed(data.get("choices") or data.get("outputs"))


def _as_choice(holder: Json, fallback_reason: str) -> Json:
    text = next((holder[key] for key in ("text", *_TEXT_KEYS) if key in holder), None)
    reason = next(filter(None, map(holder.get, _REASON_KEYS)), fallback_reason)
    delta = holder.get("delta") or holder.get("message") or {"content": text}
    return {"index": holder.get("index"), "delta": delta, "finish_reason": reason}
