"""What a producer yields, as the chunks of the AI SDK's UI message stream.

The hook takes any end of a response for success. So `finish` is sent only after the producer has
finished. A reply that was stopped ends with an `abort` chunk, and any other with an `error` chunk.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from resumable._core.stream import Stream
from resumable._replies.reply import Reply
from resumable.dialects._ends import Outcome, outcome_of
from resumable.dialects.base import REASONING, ToolCall
from resumable.errors import UsageError
from resumable.server._ending import Ending, Failed
from resumable.server._production import Item, Source
from resumable.wire.event import Event

Chunk = dict[str, Any]

EARLIER = "earlier"
"""The name of the events that rebuild the parts that a message had before this reply."""

_FINISH_REASONS: dict[Outcome | None, str] = {
    Outcome.FINISHED: "stop",
    Outcome.LIMITED: "length",
    Outcome.FILTERED: "content-filter",
}
"""The protocol's word for each way to end. The hook rejects any word but its own."""


def _error(code: str, message: str) -> Event:
    return Event(json.dumps({"type": "error", "errorText": f"{message} ({code})"}))


ABORT = Event(json.dumps({"type": "abort"}))
ENDING = Ending(None, lambda code, message: ABORT if code == "cancelled" else _error(code, message))


class Chunks:
    """One reply. Text and reasoning come in parts, and a new step begins after a tool call."""

    def __init__(self, source: Source, message_id: str | None, earlier: list[Chunk]) -> None:
        self._source = source
        self._message_id = message_id
        self._earlier = earlier
        self._finish: Chunk = {"type": "finish", "finishReason": "stop"}
        self._failure: Chunk | None = None
        self._open_part: str | None = None
        self._parts = 0
        self._called = False
        self._reply: Reply | None = None
        self._stopped = False

    def source(self) -> Source:
        """The producer to give to the relay."""
        close, cancel = self._source.close, self._source.cancel or self._source.close
        return replace(
            self._source,
            items=self._items(),
            close=lambda: self._stop(close),
            cancel=lambda: self._stop(cancel),
        )

    def _stop(self, release: Callable[[], object] | None) -> None:
        self._stopped = True
        try:
            # A reply that is itself the producer is cancelled by `release`.
            if self._reply and not (release and self._reply is self._source.items):
                self._reply.cancel()
        finally:
            if release:
                release()

    def _items(self) -> Iterator[Item]:
        with closing(self._produced()) as produced:
            first = list(islice(produced, 1))
            own_start = first and isinstance(first[0], Mapping) and first[0].get("type") == "start"
            start = {"type": "start", **(first.pop() if own_start else {})}
            message_id = self._message_id or start.get("messageId") or secrets.token_hex(12)
            yield {**start, "messageId": message_id}
            for chunk in self._earlier:
                # The page that denied a call waits for the server to confirm it.
                is_news = chunk["type"] == "tool-output-denied"
                yield chunk if is_news else Event(json.dumps(chunk), EARLIER)
            yield {"type": "start-step"}
            for item in chain(first, produced):
                yield from self._item(item)
        if self._failure:  # It is stored as failed, so that sending the message again runs it.
            raise Failed(Event(json.dumps(self._failure)))
        yield from self._end_part()
        yield from ({"type": "finish-step"}, self._finish, Event("[DONE]"))

    def _produced(self) -> Generator[Any, None, None]:
        items = self._source.items
        if isinstance(items, Reply):
            yield items
        else:
            yield from items
        _check_finished(items)

    def _item(self, item: object) -> Iterator[Chunk]:
        if isinstance(item, str):
            yield from self._text("text", item)
        elif isinstance(item, Reply):
            yield from self._read(item)
        elif not (isinstance(item, Mapping) and isinstance(item.get("type"), str)):
            raise UsageError(
                "A chat's producer yields strings, replies, or dicts that have a `type`, "
                f"not this {type(item).__name__}."
            )
        elif item["type"] == "finish":
            self._finish.update(item)
        else:
            if item["type"] == "error":
                self._failure = dict(item)
            yield from self._chunk(dict(item))

    def _read(self, reply: Reply) -> Iterator[Chunk]:
        self._reply = reply
        if self._stopped:
            reply.cancel()
        else:
            for track, text in reply._released_texts():
                yield from self._text("reasoning" if track == REASONING else "text", text)
        _check_finished(reply)
        yield from self._end_part()
        if reply.tool_calls:
            yield from self._next_step()
        for call in reply.tool_calls:
            yield from self._chunk(_tool_input(call))
        self._finish["finishReason"] = _finish_reason(reply)

    def _text(self, kind: str, text: str) -> Iterator[Chunk]:
        if not text:
            return
        if self._open_part != kind:
            yield from self._end_part()
            yield from self._next_step()
            self._open_part, self._parts = kind, self._parts + 1
            yield {"type": f"{kind}-start", "id": str(self._parts)}
        yield {"type": f"{kind}-delta", "id": str(self._parts), "delta": text}

    def _chunk(self, chunk: Chunk) -> Iterator[Chunk]:
        # Text that follows a new part belongs after it.
        if not (chunk.get("transient") or chunk["type"] == "message-metadata"):
            yield from self._end_part()
        self._called |= chunk["type"].startswith("tool-input")
        yield chunk

    def _end_part(self) -> Iterator[Chunk]:
        if kind := self._open_part:
            self._open_part = None
            yield {"type": f"{kind}-end", "id": str(self._parts)}

    def _next_step(self) -> Iterator[Chunk]:
        # The hook may send a message again for as long as its last step has answered tool calls.
        if self._called:
            self._called = False
            yield from ({"type": "finish-step"}, {"type": "start-step"})


def _check_finished(items: object) -> None:
    """A stream that was closed early raises nothing, so `finished` has to tell."""
    if isinstance(items, Stream) and not items.finished:
        raise Failed(_error("cancelled", "The stream was cancelled."))


def _tool_input(call: ToolCall) -> Chunk:
    names = {"toolCallId": call.id or secrets.token_hex(12), "toolName": call.name}
    try:
        arguments = json.loads(call.arguments or "{}")
        json.dumps(arguments, allow_nan=False)  # Python reads NaN, which a browser does not.
    except ValueError:
        problem = "The model's arguments are not JSON."
        return {"type": "tool-input-error", **names, "input": call.arguments, "errorText": problem}
    return {"type": "tool-input-available", **names, "input": arguments}


def _finish_reason(reply: Reply) -> str:
    reason = _FINISH_REASONS.get(outcome_of(reply.finish_reason or "stop"))
    if reply.tool_calls and reason in ("stop", None):
        return "tool-calls"
    return reason or "other"
