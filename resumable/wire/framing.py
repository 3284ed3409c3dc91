"""Which decoder reads a response, and how its events are written again for another client."""

from __future__ import annotations

from collections.abc import Callable

from resumable.wire.decoder import Decoder
from resumable.wire.event import Event
from resumable.wire.messages import Head
from resumable.wire.ndjson import ClickHouseDecoder, NDJSONDecoder, StrictNDJSONDecoder
from resumable.wire.sse import SSEDecoder, encode_event

DecoderFactory = Callable[[Head], type[Decoder] | None]
"""Given a response's head, returns the class that decodes its body, or `None` if none can."""

Encoder = Callable[[list[Event]], bytes]
"""Writes the events of one read."""

DECODERS: dict[str, type[Decoder]] = {"sse": SSEDecoder, "ndjson": NDJSONDecoder}
"""The decoder for each value of the `framing` option."""

FRAMINGS = {
    "text/event-stream": "sse",
    **dict.fromkeys(("application/x-ndjson", "application/ndjson"), "ndjson"),
    **dict.fromkeys(("application/jsonl", "application/x-jsonl"), "ndjson"),
    **dict.fromkeys(("application/jsonlines", "application/x-jsonlines"), "ndjson"),
    "application/stream+json": "ndjson",
}
"""The framing of each content type that is a stream."""


def decoder_for(framing: str | None, head: Head) -> type[Decoder] | None:
    """The decoder for a framing, or else for the content type. `None` if that is no stream's."""
    return DECODERS.get(framing or FRAMINGS.get(head.content_type, ""))


def strict_decoder_for(framing: str | None, head: Head) -> type[Decoder] | None:
    """The same, for events that reach the caller unparsed."""
    if (kind := decoder_for(framing, head)) is not NDJSONDecoder:
        return kind
    return ClickHouseDecoder if "X-ClickHouse-Query-Id" in head.headers else StrictNDJSONDecoder


def as_lines(events: list[Event]) -> bytes:
    """The events as NDJSON."""
    return "".join([f"{event.data}\n" for event in events]).encode("utf-8", "backslashreplace")


def as_sse(events: list[Event]) -> bytes:
    """The events without their ids, which belong to one generation of a reply."""
    blocks = []
    for event in events:
        data, name = event.data, event.event
        if "\n" in data:
            blocks.append(encode_event(Event(data, name)).decode())
        else:
            blocks.append(
                f"data: {data}\n\n" if name == "message" else f"event: {name}\ndata: {data}\n\n"
            )
    return "".join(blocks).encode("utf-8", "backslashreplace")
