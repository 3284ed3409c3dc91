"""OpenAI Chat Completions, and the many servers that imitate it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import ClassVar
from urllib.parse import urlsplit

from resumable.dialects._bodies import add_exchange, extend_turn, greeting, is_deterministic
from resumable.dialects._chat_events import ChatParser, ChatSplicer
from resumable.dialects._json import dig, given, with_data
from resumable.dialects._parser import DONE
from resumable.dialects._signed import fill_reasoning
from resumable.dialects._tools import demands_call, side_effects
from resumable.dialects._unsigners import ChatUnsigner
from resumable.dialects.base import (
    Dialect,
    Json,
    Parser,
    Prefill,
    Server,
    Splicer,
    Traits,
    Unsigner,
)
from resumable.wire.event import Event
from resumable.wire.messages import Request

_DEEPSEEK, _MISTRAL = "api.deepseek.com", ("api.mistral.ai", "codestral.mistral.ai")
_PREFILL_BY_HOST = {
    _DEEPSEEK: Prefill.HONOURED,
    "api.openai.com": Prefill.NEVER,
    **dict.fromkeys(_MISTRAL, Prefill.ECHOED),
}
_NO_SWITCH = ("api.groq.com", "api.openai.com", "openrouter.ai", "api.together.xyz")
_SWITCHES = {"continue_final_message": True, "add_generation_prompt": False}
"""vLLM needs both and SGLang the first. llama.cpp takes them, and Ollama ignores them."""
_GRAMMARS = (
    *("grammar", "json_schema", "regex", "ebnf", "structured_outputs", "audio"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
_ON_VERTEX = re.compile(r"/publishers/mistralai/models/[^/]+:streamRawPredict$")


class OpenAIChat(Dialect):
    """`POST /chat/completions`."""

    name = "openai_chat"
    paths: ClassVar[tuple[str, ...]] = ("/chat/completions", "/agents/completions")
    limit_paths = (("max_tokens",), ("max_completion_tokens",), ("n_predict",))
    seed_path = ("seed",)
    ending = Event(DONE)
    output_paths = (("completion_tokens",), ("total_tokens",))

    def serves(self, path: str) -> bool:
        return super().serves(path) or bool(_ON_VERTEX.search(path))

    def parser(self, body: Json) -> Parser:
        return ChatParser(self.choices(body))

    def splicer(self, written: list[Event]) -> Splicer:
        return ChatSplicer(written)

    def unsigner(self, body: Json) -> Unsigner:
        return ChatUnsigner(body)

    def heartbeat(self, first: Event, last: Event | None) -> Event:
        chunk = first.json()
        nothing: Json = {"text": ""} if self.name == "openai_completions" else {"delta": {}}
        choices = [{"index": 0, **nothing, "finish_reason": None}]
        identity = given(chunk, "id", "object", "created", "model")
        return with_data(Event("", first.event), identity | {"choices": choices})

    def choices(self, body: Json) -> int:
        """How many answers the request asks for."""
        return int(body.get("n") or 1)

    def traits(self, body: Json) -> Traits:
        return Traits(
            side_effects=side_effects(body),
            deterministic=is_deterministic(body) or body.get("random_seed") is not None,
            call_required=demands_call(body),
            structured=dig(body, "response_format", "type") not in (None, "text")
            or any(body.get(key) for key in _GRAMMARS),
            choices=self.choices(body),
            promptable=not body.get("audio"),
        )

    def add_seed(self, body: Json, seed: int) -> bool:
        return body.get("random_seed") is None and super().add_seed(body, seed)

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        # Groq documents a prefill for Llama. A model with hidden reasoning may answer afresh.
        if server.host == "api.groq.com" and "llama" in str(body.get("model")):
            return Prefill.HONOURED
        return _PREFILL_BY_HOST.get(server.host, Prefill.UNKNOWN)

    def probe(self, body: Json) -> Json | None:
        kept = given(body, "model", "chat_template_kwargs")
        limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
        return kept | {"messages": greeting(), limit: 1}

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        messages = body["messages"]
        if server.host in _MISTRAL and messages[-1].get("prefix"):
            messages.pop()  # The caller's own prefill was echoed, so it is in the text.
        turn = extend_turn(messages, text)
        fill_reasoning(turn, body)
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
        turn = add_exchange(body["messages"], text, message)
        turn.pop("prefix", None)
        fill_reasoning(turn, body)
        for switch in _SWITCHES:
            body.pop(switch, None)
