"""The interface that a dialect implements: one provider's format, and nothing about recovery."""

from __future__ import annotations

import enum
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from resumable.errors import NotResumableError
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_FAILED, Request

Json = dict[str, Any]
Path = tuple[str, ...]

ANSWER, REASONING, REFUSAL = "text", "reasoning", "refusal"
"""The tracks of a reply. Those of a second choice are `text.1` and so on."""

_decode = json.JSONDecoder().raw_decode


class ToolCall(NamedTuple):
    """A whole call of one of the caller's tools."""

    id: str
    name: str
    arguments: str
    """JSON text."""


@dataclass(frozen=True)
class Traits:
    """What a request asks for, as far as recovery cares."""

    side_effects: str = ""
    """What would happen twice if it were sent twice, in words. Empty if nothing would."""
    deterministic: bool = False
    tools: bool = False
    structured: bool = False
    """The output must fit a grammar or is not text, so half of it cannot be sent back."""
    choices: int = 1
    promptable: bool = True
    """There is a conversation to add a message to."""

    @property
    def plain(self) -> bool:
        """The reply can only be one piece of free text."""
        return not (self.tools or self.structured or self.choices > 1)


class Server(NamedTuple):
    """Who answered."""

    host: str = ""
    software: str = ""
    """What the stream gives away, or failing that the `Server` header."""
    model: str = ""
    """The model as the stream named it."""


class Prefill(enum.Enum):
    """What a server does with a final message of the model's own."""

    NEVER = enum.auto()
    UNKNOWN = enum.auto()
    HONOURED = enum.auto()
    ECHOED = enum.auto()
    """Honoured, and repeated at the start of the reply."""


class Frame:
    """One of a provider's events, with what it adds to the reply."""

    __slots__ = ("blocks", "event", "joins", "opens", "texts", "thinking", "trimmed")

    def __init__(
        self, event: Event, texts: dict[str, str], blocks: bool = False, opens: bool = False
    ) -> None:
        self.event = event
        self.texts = texts
        """New text by track. No value is empty."""
        self.blocks = blocks
        """Neither this nor anything after it is released until the generation has finished."""
        self.opens = opens
        """Only the start of a generation looks like this."""
        self.thinking = False
        """Inside a block of reasoning. The parser's `thinking` is copied here."""
        self.joins = False
        """The first frame after a seam."""
        self.trimmed = False
        """`texts` holds less than the event does, because a seam ran through it."""


class Parser(ABC):
    """Reads the events of one generation."""

    finished = False
    """The content is whole. Only metadata can follow."""
    ended = False
    """Nothing can follow."""
    truncated = False
    """It was stopped short, by a token limit or a filter."""
    thinking = False
    finish_reason: str | None = None
    usage: Json | None = None
    generation = ""
    """The provider's id for it."""
    model = ""
    software = ""
    cursor: int | None = None
    """Where a `Job` resumes."""
    resumed = False
    """Set from outside, once events come from a second connection."""

    def __init__(self) -> None:
        self.calls: dict[Any, list[str]] = {}
        """For each tool call: its id, its name, and the fragments of its arguments."""

    @abstractmethod
    def parse(self, event: Event) -> Frame | None:
        """Return `None` for a heartbeat or a repeat. Raise `ProviderError` for an error.

        An event of the wrong shape may raise what it will, such as `KeyError`.
        """

    def end(self) -> None:  # noqa: B027 (optional)
        """The body ended tidily."""

    def tool_calls(self) -> list[ToolCall]:
        """The calls, without one that a token limit or a filter left unfinished."""
        calls = [ToolCall(id_, name, "".join(rest)) for id_, name, *rest in self.calls.values()]
        if self.truncated and not self.calls_are_whole():
            calls.pop()
        return [call._replace(arguments=call.arguments or "{}") for call in calls]

    def calls_are_whole(self) -> bool:
        """Whether the last call's arguments, if there is one, are JSON."""
        return not self.calls or _is_json("".join(next(reversed(self.calls.values()))[2:]))


class Splicer(ABC):
    """Rewrites the frames after a seam, so that they go on from the events before it."""

    @abstractmethod
    def rewrite(self, frame: Frame) -> list[Event]:
        """The first frame is the one that `joins`. Before a seam, the last event held text."""


class Job(ABC):
    """A generation that goes on at the server while nobody reads it."""

    @abstractmethod
    def resume(self, cursor: int | None) -> Request:
        """Ask for the events after this cursor, or for all."""

    @abstractmethod
    def poll(self) -> Request:
        """Ask for the result, once the events have expired."""

    @abstractmethod
    def replay(self, result: Json) -> list[Event] | None:
        """The events that would have led to this result, or `None` if it is still running."""

    @abstractmethod
    def cancel(self) -> Request:
        """Stop it."""


class Dialect(ABC):
    """One provider's format. Methods that take a `body` are given a copy, to change in place."""

    name: ClassVar[str]
    paths: ClassVar[tuple[str, ...]] = ()
    """How its URLs' paths end."""
    framing: ClassVar[str] = "sse"
    """How the provider itself streams."""
    headers: ClassVar[Mapping[str, str]] = {}
    """Sent unless the caller gives others."""
    limit_paths: ClassVar[tuple[Path, ...]] = ()
    """Where a body may hold its token limit."""
    seed_path: ClassVar[Path] = ()
    ending: ClassVar[Event | None] = None
    """The end marker, if it comes after the finish reason."""

    @abstractmethod
    def parser(self, body: Json) -> Parser:
        """A parser for one generation."""

    @abstractmethod
    def traits(self, body: Json) -> Traits:
        """Describe a request."""

    def splicer(self, written: list[Event]) -> Splicer:
        """Only `reply.events()` needs this."""
        raise NotResumableError(f"The {self.name} dialect cannot join two generations' events.")

    def asks_for_stream(self, request: Request) -> bool:
        """Whether this request, which may be any at all, is one for a streamed reply."""
        return dig(posted_object(request), "stream") is True

    def prepare(self, request: Request) -> Request:
        """Ask for a stream."""
        body = request.json()
        return request if body.get("stream") is True else request.with_json(body | {"stream": True})

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        """What this server is known to do with a prefill of this request."""
        return Prefill.NEVER

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        """The request, with `text` as the start of the model's turn."""
        raise NotResumableError(f"The {self.name} dialect has no prefill.")

    def prompt(self, body: Json, text: str, message: str) -> None:
        """Add `text` as the model's turn, and `message` as the user's."""
        raise NotResumableError(f"The {self.name} dialect cannot be continued by a prompt.")

    def pin(self, body: Json, server: Server) -> None:
        """Name the model that answered, since an alias may lead elsewhere next time."""
        if server.model and "model" in body:
            body["model"] = server.model

    def lower_limit(self, body: Json, spent: int, least: int) -> None:
        """Lower whichever token limit the caller set."""
        for *parents, key in self.limit_paths:
            limit = dig(body, *parents, key)
            if isinstance(limit, int) and limit > 0:
                dig(body, *parents)[key] = min(limit, max(limit - spent, least))

    def add_seed(self, body: Json, seed: int) -> bool:
        """Set a seed, if the format has one and the body does not."""
        if not self.seed_path or dig(body, *self.seed_path) is not None:
            return False
        *parents, key = self.seed_path
        for parent in parents:
            body[parent] = body.get(parent) or {}
            body = body[parent]
        body[key] = seed
        return True

    def job(self, request: Request, generation: str) -> Job | None:
        """The job that this request started, if it did."""
        return None

    def failure(self, message: str) -> Event:
        """The provider's own way to end a stream with a permanent error."""
        return self.error_event({"type": STREAM_FAILED, "message": message})

    def error_event(self, error: Any) -> Event:
        """The event that carries this `ProviderError.error`, such that an SDK raises it."""
        return Event(json.dumps({"error": error}))


def data_of(event: Event) -> Any:
    """The event's JSON. `json.loads` spends a third of a token's time looking for whitespace."""
    text = event.data.strip(" \t\r\n")
    value, end = _decode(text)
    if end != len(text):
        raise ValueError("there is more after the JSON")
    return value


def dig(value: Any, *keys: str) -> Any:
    """The value at this path, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def posted_object(request: Request) -> Json | None:
    """The body of a POST, if it is a JSON object."""
    try:
        body = request.json() if request.method == "POST" else None
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict) else None


def is_deterministic(settings: Any) -> bool:
    """Whether these sampling settings ask for the same text each time."""
    seed = dig(settings, "seed")  # Some servers take -1 for "random".
    return bool(dig(settings, "temperature") == 0 or (seed is not None and seed != -1))


def with_data(event: Event, data: Json) -> Event:
    """The event with this JSON."""
    return event._replace(data=json.dumps(data, separators=(",", ":")))


def extend_turn(messages: list[Json], text: str) -> Json:
    """Add to the model's final turn, which is made if need be: two in a row are rejected."""
    if not messages or messages[-1].get("role") != "assistant":
        messages.append({"role": "assistant"})
    turn = messages[-1]
    content: Any = turn.get("content") or ""
    turn["content"] = content + (
        [{"type": "text", "text": text}] if isinstance(content, list) else text
    )
    return turn


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
