"""A request and its reply, in no provider's format."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

Json = dict[str, Any]


def fresh_id() -> str:
    """Always of one length, so that byte offsets mean the same in every generation."""
    return secrets.token_hex(8)


class Turn(NamedTuple):
    """One message. The role `prompt` is the bare text of a completion endpoint."""

    role: str
    text: str


class Failure(NamedTuple):
    """An error that a `FakeModel` sends inside the stream.

    Args:
        after: How many pieces come before it.
        transient: Whether it says that the model is overloaded, or that the prompt was refused.

    Example:
        FakeModel(failures={0: Failure(after=5)})
    """

    after: int = 0
    transient: bool = True

    @property
    def message(self) -> str:
        return "The model is overloaded." if self.transient else "The prompt was not accepted."


class RejectedError(Exception):
    """The request gets a 400 with this message."""


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """What a request asks for."""

    body: Json
    model: str
    turns: list[Turn]
    stream: bool
    limit: int | None = None
    temperature: float | None = None
    seed: int | None = None
    choices: int = 1
    template_tokens: int = 0
    """What a template adds when it closes the last turn, or wraps a bare prompt."""

    @classmethod
    def of(cls, body: Json, turns: list[Turn], settings: Json, limit: str, **other: Any) -> Prompt:
        """`settings` is the part of the body that has the sampling, and the field `limit`."""
        usual: Json = {name: settings.get(name) for name in ("temperature", "seed")}
        usual |= {"model": body.get("model", "fake"), "stream": bool(body.get("stream"))}
        return cls(body=body, turns=turns, limit=settings.get(limit), **usual | other)

    @property
    def tokens(self) -> int:
        return sum(len(turn.text.split()) for turn in self.turns) + self.template_tokens


@dataclass(frozen=True)
class Block:
    """A run of reasoning or of text, or one tool call, whose pieces are its JSON arguments."""

    kind: Literal["reasoning", "text", "tool"]
    pieces: list[str]
    name: str = ""
    whole: bool = True
    """The token limit did not fall inside it."""
    id: str = field(default_factory=fresh_id)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True)
class Choice:
    """One answer. It finishes with `stop`, `length`, `tool_calls` or the model's own reason."""

    blocks: list[Block]
    finish: str
    tokens: int

    def joined(self, kind: str) -> str:
        return "".join(block.text for block in self.blocks if block.kind == kind)

    @property
    def tool_calls(self) -> list[Block]:
        return [block for block in self.blocks if block.kind == "tool"]


@dataclass
class Generation:
    """One run of the model: what a provider would bill."""

    prompt: Prompt
    choices: list[Choice]
    mode: Literal["fresh", "prefill", "prompt", "guided"]
    """Whether it continued a partial reply, and how it was asked to."""
    failure: Failure | None = None
    cancelled: bool = False
    id: str = field(default_factory=fresh_id)
    created: int = field(default_factory=lambda: int(time.time()))

    @property
    def text(self) -> str:
        """The first choice's text, however much of it arrived."""
        return self.choices[0].joined("text")

    @property
    def tokens(self) -> int:
        return sum(choice.tokens for choice in self.choices)


class Piece(str):
    """A frame that carries a piece of the reply. Delays and failures count these."""


class Format(Protocol):
    """One provider's API, as a module. One with jobs also has `CURSOR` and `unfinished`."""

    CONTENT_TYPE: str

    def read(self, body: Json, path: str) -> Prompt: ...

    def frames(self, generation: Generation) -> Iterator[str]:
        """The streamed reply, one event or line at a time."""

    def failure_frame(self, generation: Generation, failure: Failure, sent: int) -> str:
        """What ends a stream that fails after `sent` frames."""

    def whole(self, generation: Generation) -> Json:
        """The reply to a request that does not stream."""

    def error(self, status: int, message: str) -> Json: ...


def text_of(content: str | list[Json] | None) -> str:
    """A message's text, whether it is a string or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def turns_of(messages: list[Json]) -> list[Turn]:
    """Items without a role, such as tool results, count as the turns of a tool."""
    return [Turn(item.get("role", "tool"), text_of(item.get("content"))) for item in messages]


def compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def data_event(value: Json) -> str:
    return f"data: {compact(value)}\n\n"


def named_event(name: str, /, **fields: Any) -> str:
    return f"event: {name}\n{data_event({'type': name, **fields})}"
