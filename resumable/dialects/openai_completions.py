"""OpenAI's legacy completions: the chat stream's shape, with a prompt in place of messages."""

from __future__ import annotations

from dataclasses import replace

from resumable.dialects._bodies import extend_prompt
from resumable.dialects._json import given
from resumable.dialects.base import Dialect, Json, Prefill, Server, Traits
from resumable.dialects.openai_chat import OpenAIChat
from resumable.wire.messages import Request


class OpenAICompletions(OpenAIChat):
    """`POST /completions`."""

    name = "openai_completions"
    paths = ("/completions",)

    def choices(self, body: Json) -> int:
        prompt = body.get("prompt")
        batch = isinstance(prompt, list) and not all(isinstance(item, int) for item in prompt)
        return super().choices(body) * (len(body["prompt"]) if batch else 1)

    def traits(self, body: Json) -> Traits:
        fills_in = body.get("echo") or body.get("suffix")
        return replace(super().traits(body), promptable=not (fills_in or _prompt(body) is None))

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        if _prompt(body) is None:
            return Prefill.NEVER
        # Many servers wrap the prompt in a chat template, and the model then answers it afresh.
        return Prefill.HONOURED if server.host == "api.openai.com" else Prefill.UNKNOWN

    def probe(self, body: Json) -> Json | None:
        return given(body, "model") | {"prompt": "Hi", "max_tokens": 1}

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        body = request.json()
        prompt = _prompt(body)
        if prompt is None:
            return Dialect.prefill(self, request, text, server)
        echoed = body.pop("echo", False)  # Then the text already starts with the prompt.
        if echoed and not text.startswith(prompt.rstrip()):
            return Dialect.prefill(self, request, text, server)
        return request.with_json(body | {"prompt": text if echoed else prompt + text})

    def prompt(self, body: Json, text: str, message: str) -> None:
        if (prompt := _prompt(body)) is None:
            Dialect.prompt(self, body, text, message)
        else:
            body["prompt"] = extend_prompt(prompt, text, message)


def _prompt(body: Json) -> str | None:
    """The prompt, if it is one text and not tokens or a batch."""
    prompt = body.get("prompt")
    prompt = prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt
    return prompt if isinstance(prompt, str) else None
