"""OpenAI Chat Completions, and the many servers that imitate it."""

from __future__ import annotations

import json
from dataclasses import replace
from urllib.parse import urlsplit

from resumable.dialects.base import (
    ANSWER,
    REASONING,
    REFUSAL,
    Dialect,
    Frame,
    Json,
    Parser,
    Prefill,
    Server,
    Splicer,
    Traits,
    data_of,
    dig,
    extend_turn,
    is_deterministic,
    with_data,
)
from resumable.errors import LimitError, ProviderError, TransportError
from resumable.wire._status import provider_error
from resumable.wire.event import HEARTBEATS, Event
from resumable.wire.messages import Request

DONE = "[DONE]"

_DEEPSEEK, _MISTRAL = "api.deepseek.com", ("api.mistral.ai", "codestral.mistral.ai")
_PREFILL_BY_HOST = {
    _DEEPSEEK: Prefill.HONOURED,
    "api.groq.com": Prefill.HONOURED,
    "api.openai.com": Prefill.NEVER,
    **dict.fromkeys(_MISTRAL, Prefill.ECHOED),
}
_NO_SWITCH = ("api.groq.com", "api.openai.com", "openrouter.ai", "api.together.xyz")
_SWITCHES = {"continue_final_message": True, "add_generation_prompt": False}
"""vLLM needs both and SGLang the first. llama.cpp takes them, and Ollama ignores them."""

MAX_CALLS = 1000
"""Each fragment is compared with every call before it."""
_FAILED = frozenset({"error", "abort", "insufficient_system_resource"})
_STOPPED_SHORT = ("length", "model_length", "content_filter")
_HOSTED = ("web_search_options", "plugins", "search_parameters", "data_sources")
_GRAMMARS = (
    *("grammar", "json_schema", "regex", "ebnf", "structured_outputs", "audio"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
_TRACK_FIELDS = {
    "content": ANSWER,
    "refusal": REFUSAL,
    "reasoning": REASONING,
    "reasoning_content": REASONING,
}
_OTHER_OPENINGS = ("message_start", "response.created")
_WHOLE_ONLY = ("tool_calls", "function_call", "audio", "images")


class OpenAIChat(Dialect):
    """`POST /chat/completions`."""

    name = "openai_chat"
    paths = ("/chat/completions",)
    limit_paths = (("max_tokens",), ("max_completion_tokens",), ("n_predict",))
    seed_path = ("seed",)
    ending = Event(DONE)

    def parser(self, body: Json) -> Parser:
        return ChatParser(self.traits(body).choices)

    def splicer(self, written: list[Event]) -> Splicer:
        return _ChatSplicer(written)

    def traits(self, body: Json) -> Traits:
        tools = body.get("tools") or []
        hosted = [key for key in _HOSTED if body.get(key) not in (None, [])]
        hosted += [t["type"] for t in tools if dig(t, "type") not in (None, "function", "custom")]
        return Traits(
            side_effects=f"a hosted tool ({hosted[0]})" if hosted else "",
            deterministic=is_deterministic(body) or body.get("random_seed") is not None,
            tools=bool(tools or body.get("functions")) and body.get("tool_choice") != "none",
            structured=dig(body, "response_format", "type") not in (None, "text")
            or any(body.get(key) for key in _GRAMMARS),
            choices=int(body.get("n") or 1),
        )

    def add_seed(self, body: Json, seed: int) -> bool:
        return body.get("random_seed") is None and super().add_seed(body, seed)

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        default = Prefill.HONOURED if "llama.cpp" in server.software else Prefill.UNKNOWN
        return _PREFILL_BY_HOST.get(server.host, default)

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        messages = body["messages"]
        if server.host in _MISTRAL and messages[-1].get("prefix"):
            messages.pop()  # The caller's own prefill was echoed, so it is in the text.
        turn = extend_turn(messages, text)
        if server.host in (_DEEPSEEK, *_MISTRAL):
            turn["prefix"] = True
        elif server.host not in _NO_SWITCH:
            body |= _SWITCHES
            body.pop("echo", None)
        if server.host == _DEEPSEEK:
            url = urlsplit(request.url)._replace(path="/beta/chat/completions").geturl()
            request = replace(request, url=url)
        return request.with_json(body)

    def prompt(self, body: Json, text: str, message: str) -> None:
        extend_turn(body["messages"], text).pop("prefix", None)
        body["messages"].append({"role": "user", "content": message})
        for switch in _SWITCHES:
            body.pop(switch, None)


class ChatParser(Parser):
    """Also reads legacy completions, whose choices have `text` in place of `delta`."""

    def __init__(self, choices: int) -> None:
        super().__init__()
        self._choices = choices
        self._started: set[int] = set()
        self._stopped: set[int] = set()

    def parse(self, event: Event) -> Frame | None:
        if event.event != "message" and (event.event in HEARTBEATS or not event.event):
            return None
        if event.data.startswith(DONE):
            self._check_done()
            self.finished = self.ended = True
            return Frame(event, {})
        if not event.data:
            return None
        data = data_of(event)
        if error := data.get("error"):
            raise provider_error(error)
        if "choices" not in data and "error" in (event.event, data.get("object")):
            raise provider_error(data)
        if "x_groq" in data and (error := dig(data, "x_groq", "error")):
            raise provider_error(error, transient=True)
        if not self._started and ("candidates" in data or data.get("type") in _OTHER_OPENINGS):
            raise ValueError("another provider's format")
        if not self.generation:  # Azure's first chunks have none.
            self.generation = str(data.get("id") or "")
            self.model = str(data.get("model") or "")
            self.software = "ollama" if data.get("system_fingerprint") == "fp_ollama" else ""
        if usage := data.get("usage") or ("x_groq" in data and dig(data, "x_groq", "usage")):
            self.usage = dict(usage)
        frame = Frame(event, {})
        for choice in data.get("choices") or ():
            self._read_choice(choice, frame)
        return frame

    def _check_done(self) -> None:
        """Some servers never send a finish reason, but proxies also add `[DONE]` to a cut."""
        if not self._started:
            raise ProviderError(
                "The stream ended with no reply in it. If it is not in the openai_chat format, "
                "check the URL, or pass dialect=."
            )
        if not self.finished and (self._stopped or not self.calls_are_whole()):
            raise TransportError("The end marker came before the reply had finished.")

    def _read_choice(self, choice: Json, frame: Frame) -> None:
        index = choice.get("index") or 0
        delta = choice.get("delta") or self._in_place_of_delta(choice, index)
        self._started.add(index)
        if len(delta) == 1 and type(text := delta.get("content")) is str and text and not index:
            frame.texts[ANSWER] = text  # Nearly every chunk.
            self.thinking = False
        else:
            self._read_delta(delta, index, frame)

        if reason := choice.get("finish_reason"):
            if reason in _FAILED:
                failure = choice.get("error") or f"The generation ended with {reason!r}."
                raise provider_error(failure, transient=None if choice.get("error") else True)
            self._stopped.add(index)
            if not index:
                self.finish_reason, self.truncated = str(reason), reason in _STOPPED_SHORT
            self.finished = len(self._stopped) >= max(self._choices, len(self._started))
            frame.blocks = frame.blocks or not self.finished
            frame.opens = False

    def _in_place_of_delta(self, choice: Json, index: int) -> Json:
        """Some servers stream one whole `message`. Beside deltas, it only sums them up."""
        if "delta" in choice or not choice.get("message") or index in self._started:
            return {"content": choice.get("text")}
        if not choice.get("finish_reason"):
            raise ValueError("a message that may or may not be whole")
        return dict(choice["message"])

    def _read_delta(self, delta: Json, index: int, frame: Frame) -> None:
        texts = _texts(delta)
        frame.texts |= {_track(name, index): text for name, text in texts.items()}
        if texts and not index:
            self.thinking = ANSWER not in texts and REASONING in texts
        whole_only = any(map(delta.get, _WHOLE_ONLY))
        frame.blocks = frame.blocks or whole_only
        frame.opens = bool(delta.get("role")) and not (texts or whole_only or index)
        if whole_only and not index:
            old_style = delta.get("function_call")
            for call in [{"function": old_style}] if old_style else delta.get("tool_calls") or ():
                self._read_call(call)

    def _read_call(self, fragment: Json) -> None:
        id_, index = fragment.get("id") or "", fragment.get("index")
        # Some servers leave the index out or always send 0, and then only the id tells calls apart.
        same = [key for key in self.calls if index is None or key[0] == index]
        key = next((k for k in reversed(same) if not id_ or self.calls[k][0] in ("", id_)), None)
        function = fragment.get("function") or fragment.get("custom") or {}
        if key is None and same and not function.get("name"):
            key = same[-1]
        if key is None and len(self.calls) >= MAX_CALLS:
            raise LimitError(f"The reply makes more than {MAX_CALLS:,} tool calls.")
        call = self.calls.setdefault(key or (index, len(self.calls)), ["", ""])
        call[0] = call[0] or str(id_)
        if (name := function.get("name") or "") != call[1]:
            call[1] += name
        arguments = function.get("arguments") or function.get("input") or ""
        call.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


class _ChatSplicer(Splicer):
    def __init__(self, written: list[Event]) -> None:
        chunks = [event.json() for event in written]
        first: Json = next((chunk for chunk in chunks if chunk.get("id")), {})
        self._identity = {key: first[key] for key in ("id", "created", "model") if key in first}
        self._opened = {c.get("index") or 0 for chunk in chunks for c in chunk.get("choices") or ()}

    def rewrite(self, frame: Frame) -> list[Event]:
        if frame.event.data.startswith(DONE):
            return [frame.event]
        chunk = frame.event.json()
        if chunk.get("id"):
            chunk |= self._identity
        for choice in chunk.get("choices") or ():
            index, delta = choice.get("index") or 0, choice.get("delta")
            if delta is not None:
                # SDKs join strings across chunks, so a second role would be appended to the first.
                delta.pop("role", None)
                if index not in self._opened:
                    delta["role"] = "assistant"
            self._opened.add(index)
            if frame.trimmed:
                _trim(choice, index, frame.texts)
        return [with_data(frame.event, chunk)]


def _trim(choice: Json, index: int, texts: dict[str, str]) -> None:
    delta = choice.get("delta") or choice.get("message")
    holder, fields = (delta, _TRACK_FIELDS) if delta else (choice, {"text": ANSWER})
    for field, name in fields.items():
        if holder.get(field):
            holder[field] = texts.get(_track(name, index), "")
    thought = texts.get(_track(REASONING, index), "")
    if thought and not any(map(holder.get, ("reasoning", "reasoning_content"))):  # Mistral.
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
        holder["content"] = [thinking, {"type": "text", "text": holder["content"]}]
    for detail in holder.get("reasoning_details") or ():  # OpenRouter repeats the text here.
        for field in ("text", "summary"):
            if detail.get(field):
                detail[field], thought = thought, ""
    if choice.get("logprobs"):
        choice["logprobs"] = None


def _texts(delta: Json) -> dict[str, str]:
    texts = {}
    for field, name in _TRACK_FIELDS.items():
        value = delta.get(field)
        if field == "content" and isinstance(value, list):  # Mistral's reasoning models.
            thoughts = [inner for part in value for inner in part.get("thinking") or ()]
            texts[REASONING] = "".join(part.get("text") or "" for part in thoughts)
            value = "".join(part.get("text") or "" for part in value)
        if value:
            texts[name] = "" + value
    return {name: text for name, text in texts.items() if text}


def _track(name: str, index: int) -> str:
    return f"{name}.{index}" if index else name
