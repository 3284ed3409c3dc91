"""The interface that a dialect implements: one provider's format, and nothing about recovery."""

from __future__ import annotations

import enum
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from resumable.dialects._bodies import is_deterministic, reasoning_budget
from resumable.dialects._calls import ToolCall
from resumable.dialects._json import Json, dig, fields_in, listed, with_fields
from resumable.dialects._parser import ANSWER, CALLS, REASONING, REFUSAL, Frame, JsonParser, Parser
from resumable.dialects._tools import demands_call, side_effects
from resumable.errors import NotResumableError
from resumable.wire.decoder import Decoder
from resumable.wire.event import Event
from resumable.wire.framing import DECODERS, FRAMINGS, Encoder, as_lines, as_sse
from resumable.wire.messages import STREAM_FAILED, Head, Request

__all__ = [
    "ANSWER",
    "CALLS",
    "REASONING",
    "REFUSAL",
    "Dialect",
    "Frame",
    "Job",
    "Json",
    "JsonParser",
    "Parser",
    "Prefill",
    "Server",
    "Splicer",
    "ToolCall",
    "Traits",
    "Unsigner",
]

Path = tuple[str, ...]

_BODY_START, _BODY_END = 1024, 32 * 1024
_STREAMS = re.compile(rb'[{,]\s*"stream"\s*:\s*true')
_SSE_START = re.compile(rb"[deir:]")
"""The first letter of an SSE field, or a comment."""


@dataclass(frozen=True)
class Traits:
    """What a request asks for, as far as recovery cares."""

    side_effects: str = ""
    """What would happen twice if it were sent twice, in words. Empty if nothing would."""
    deterministic: bool = False
    call_required: bool = False
    """The reply must end in a call of one of the caller's tools."""
    structured: bool = False
    """The output must fit a schema or a grammar, so a new generation cannot begin in its middle."""
    choices: int = 1
    promptable: bool = True
    """There is a conversation, and a message may be added to it."""

    @classmethod
    def of(cls, body: Json, sampling: Any, **own: Any) -> Traits:
        """What all formats show alike, with what a dialect finds in its own way."""
        return replace(
            cls(side_effects(body), is_deterministic(sampling), demands_call(body)), **own
        )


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


class Splicer(ABC):
    """Rewrites the frames after a seam, so that they go on from the events before it."""

    renamed: Mapping[str, str] = {}
    """Once the reply has ended: ids that were written but are no good in the next turn, each with
    its replacement. An empty one says that the item must go without an id."""

    @abstractmethod
    def rewrite(self, frame: Frame) -> list[Event]:
        """The first frame is the one that `joins`. Before a seam, the last event held text."""


class Unsigner(ABC):
    """Takes out of one generation's events what the caller could not send back in its next turn."""

    @abstractmethod
    def keeps(self, frame: Frame, data: Json) -> bool:
        """Change the event's data in place, and say whether the event is to be written at all."""


class Job(ABC):
    """A generation that goes on at the server while nobody reads it."""

    expired_statuses: ClassVar[tuple[int, ...]] = (400,)
    """Beside 404 and 410, how the server says that the events have expired. OpenAI answers 400."""

    @abstractmethod
    def resume(self, cursor: Any) -> Request:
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
    """One provider's format. It does no I/O, and only `name`, `parser` and `traits` are required.

    Methods that take a `body` are given a copy, to change in place.

    Example:
        class Tokens(resumable.Dialect):
            name = "tokens"

            def parser(self, body):
                return TokenParser()

            def traits(self, body):
                return Traits(promptable=False)

        resumable.generate(url, json=body, dialect=Tokens())
    """

    name: ClassVar[str]
    paths: ClassVar[tuple[str, ...]] = ()
    """How its URLs' paths end."""
    framing: ClassVar[str] = "sse"
    """How the provider itself streams."""
    headers: ClassVar[Mapping[str, str]] = {}
    """Sent unless the caller gives others."""
    limit_paths: ClassVar[tuple[Path, ...]] = ()
    """Where a body may hold its token limit."""
    least_limit: ClassVar[int] = 1
    """The lowest token limit that the provider takes."""
    seed_path: ClassVar[Path] = ()
    ending: ClassVar[Event | None] = None
    """The end marker, if it comes after the finish reason."""
    output_paths: ClassVar[tuple[Path, ...]] = ()
    """The counts of a usage object that include the output. An estimate is added to each."""
    pairs_items: ClassVar[bool] = False
    """An item is good only beside its reasoning, which even a restart's seam drops."""

    @abstractmethod
    def parser(self, body: Json) -> Parser:
        """A parser for one generation."""

    @abstractmethod
    def traits(self, body: Json) -> Traits:
        """Describe a request."""

    def serves(self, path: str) -> bool:
        """Whether a URL with this path speaks the dialect."""
        return path.endswith(self.paths)

    def for_body(self, body: Json) -> Dialect:
        """The dialect for this request, where one URL serves several formats."""
        return self

    def model_in_url(self, url: str) -> str:
        """The model, if the URL names it and the stream may not."""
        return ""

    def decoder(self, head: Head, start: bytes) -> type[Decoder]:
        """What turns this response into events, given the first bytes of its body.

        Those count for more than the content type, which servers and proxies often get wrong.
        """
        labelled = FRAMINGS.get(head.content_type)
        if _SSE_START.match(start):
            return DECODERS["sse"]
        if start.startswith(b"{") and self.framing == "ndjson":
            return DECODERS["ndjson"]
        return DECODERS[labelled or ("sse" if start.startswith(b"<") else self.framing)]

    def encoder(self, decoder: type[Decoder] | None) -> Encoder:
        """What writes the events that this decoder has read, for an SDK to read them again."""
        return as_lines if (decoder or DECODERS.get(self.framing)) is DECODERS["ndjson"] else as_sse

    def splicer(self, written: list[Event]) -> Splicer:
        """Only `reply.events()` needs this."""
        raise NotResumableError(f"The {self.name} dialect cannot join two generations' events.")

    def unsigner(self, body: Json) -> Unsigner | None:
        """For a generation that had another server or other messages than this body's."""
        return None

    def unfold(self, answer: Json) -> list[Json]:
        """A plain answer as the data of events, for the parser. Most formats' are one as they are.

        The first holds the answer's own objects, so that the unsigner can change those.
        """
        for choice in listed(answer.get("choices")):
            choice["finish_reason"] = choice.get("finish_reason") or "stop"
        return [answer]

    def heartbeat(self, first: Event, last: Event | None) -> Event | None:
        """An event that adds nothing, and that an SDK yields. `last` is the latest one written.

        If none was, and the format needs its opening first, that is the generation's `first` event.
        """
        return None

    def asks_for_stream(self, request: Request) -> bool:
        """Whether this request, which may be any at all, is one for a streamed reply."""
        return _sets_stream(request)

    def prepare(self, request: Request) -> Request:
        """Ask for a stream."""
        return request if _sets_stream(request) else with_fields(request, {"stream": True})

    def with_model(self, request: Request, model: str) -> Request:
        """The request, for another model."""
        return with_fields(request, {"model": model})

    def prefill_support(self, body: Json, server: Server) -> Prefill:
        """What the provider's own docs say that this host does with a prefill of this request."""
        return Prefill.NEVER

    def prefill(self, request: Request, text: str, server: Server) -> Request:
        """The request, with `text` as the start of the model's turn."""
        raise NotResumableError(f"The {self.name} dialect has no prefill.")

    def probe(self, body: Json) -> Json | None:
        """A body for the same model that says `Hi`, does not stream, and takes one token.

        With it, a server whose `prefill_support` is unknown can be tested.
        """
        return None

    def prompt(self, body: Json, text: str, message: str) -> None:
        """Add `text` as the model's turn, and `message` as the user's."""
        raise NotResumableError(f"The {self.name} dialect cannot be continued by a prompt.")

    def pin(self, body: Json, server: Server) -> None:
        """Name the model that answered, since an alias may lead elsewhere next time."""
        # A suffix such as `:nitro` or `@preset/name` holds settings, which the stream leaves out.
        suffixes = re.findall(r"[:@][^:@]*", str(body.get("model")))
        if server.model and "model" in body and all(s in server.model for s in suffixes):
            body["model"] = server.model

    def lower_limit(self, body: Json, spent: int, least: int) -> bool:
        """Lower whichever token limit the caller set, and say whether there was one to lower."""
        floor, lowered = max(least + reasoning_budget(body), self.least_limit), False
        for *parents, key in self.limit_paths:
            limit = dig(body, *parents, key)
            if isinstance(limit, int) and (new := max(limit - spent, floor)) < limit:
                dig(body, *parents)[key], lowered = int(new), True
        return lowered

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


def _sets_stream(request: Request) -> bool:
    """SDKs put it just before the conversation or after it, which then need not be scanned.

    The body up to a member, or from one, makes an object only if that member is at the top level.
    """
    body = (request.body or b"") if request.method == "POST" else b""
    if (early := _STREAMS.search(body, 0, _BODY_START)) and fields_in(body[: early.end()] + b"}"):
        return True
    before, key, after = body[-_BODY_END:].rpartition(b'"stream"')
    is_key = before.rstrip().endswith(b",")
    fields = (is_key and fields_in(b"{" + key + after)) or fields_in(body) or {}
    return bytes(fields.get("stream", b"")) == b"true"
