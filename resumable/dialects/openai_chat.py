"""OpenAI Chat Completions, and the many servers that imitate it."""

from __future__ import annotations

import re
from dataclasses import replace
from urllib.parse import urlsplit

from resumable.dialects._bodies import is_deterministic
from resumable.dialects._chat_events import ChatParser, ChatSplicer
from resumable.dialects._json import dig
from resumable.dialects._parser import DONE
from resumable.dialects._tools import demands_call, side_effects
from resumable.dialects._turns import add_exchange, extend_turn, fields_of, greeting
from resumable.dialects.base import Dialect, Json, Parser, Prefill, Server, Splicer, Traits
from resumable.wire.event import Event
from resumable.wire.messages import Request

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
_GRAMMARS = (
    *("grammar", "json_schema", "regex", "ebnf", "structured_outputs", "audio"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
_ON_VERTEX = re.compile(r"/publishers/mistralai/models/[^/]+:streamRawPredict$")


class OpenAIChat(Dialect):
    """`POST /chat/completions`."""

    name = "openai_chat"
    paths = ("/chat/completions",)
    limit_paths = (("max_tokens",), ("max_completion_tokens",), ("n_predict",))
    seed_path = ("seed",)
    ending = Event(DONE)

    def serves(self, path: str) -> bool:
        return super().serves(path) or bool(_ON_VERTEX.search(path))

    def parser(self, body: Json) -> Parser:
        return ChatParser(self.choices(body))

    def splicer(self, written: list[Event]) -> Splicer:
        return ChatSplicer(written)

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
        return _PREFILL_BY_HOST.get(server.host, Prefill.UNKNOWN)

    def probe(self, body: Json) -> Json | None:
        kept = fields_of(body, "model", "chat_template_kwargs")
        limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
        return kept | {"messages": greeting(), limit: 1}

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
        add_exchange(body["messages"], text, message).pop("prefix", None)
        for switch in _SWITCHES:
            body.pop(switch, None)
