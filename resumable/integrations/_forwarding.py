"""What every integration does with a reply that another client has asked for, and will read."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypedDict

from resumable import dialects
from resumable._core.call import default_transport
from resumable._core.options import ReplyOptions, check
from resumable._replies.forwarding import event_batches
from resumable._replies.reply import Reply
from resumable._replies.start import start_reply
from resumable.dialects.base import Dialect
from resumable.errors import ProviderError, StreamError, TotalTimeoutError, UsageError
from resumable.integrations import _previous_ids as previous_ids
from resumable.transports._attempt import Attempt
from resumable.transports._response import Urllib3Response
from resumable.transports._sockets import keep_alive
from resumable.transports.base import Abort, Response
from resumable.wire.event import Event
from resumable.wire.messages import Headers, Request

OPTIONS = (
    *("strategy", "retry", "total_timeout", "progress_timeout", "on_recovery"),
    *("dialect", "live_reasoning", "live_tools", "max_generations"),
    *("stream_id_header", "fallbacks"),
)
"""Those of `generate` that are not about the request, which the other client makes."""

WIRE_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
"""They describe one response's bytes, and not the events that are written anew."""

bare_transport = cache(default_transport)
"""For fallbacks: the other client's auth, hooks and cookies are for its own endpoint."""


def take_options(caller: str, options: dict[str, Any], others: tuple[str, ...]) -> dict[str, Any]:
    """Remove our options from these, and return them checked. The rest must be among `others`."""
    known = TypedDict("known", dict.fromkeys((*OPTIONS, *others), Any))  # type: ignore[misc]
    check(caller, dict.fromkeys(options), known)
    given = {name: options.pop(name, None) for name in OPTIONS}
    ours = {name: value for name, value in given.items() if value is not None}
    check(caller, ours, ReplyOptions)
    if "dialect" in ours:
        ours["dialect"] = dialects.choose("", ours["dialect"])
    return ours


def dialect_of(request: Request, options: Mapping[str, Any]) -> Dialect | None:
    """The format of the reply, or `None` unless the request asks a model for a stream."""
    if request.method != "POST":
        return None
    given: Dialect | None = options.get("dialect")
    named = given and request.url.partition("?")[0].rstrip("/").endswith(given.paths)
    dialect = given if named else dialects.detect(request.url) or given
    return dialect if dialect and dialect.asks_for_stream(request) else None


def batches(reply: Reply) -> Iterator[list[Event]]:
    """The events of each read. A provider's own error goes on as it came, before ours is raised."""
    generations = reply._generations
    try:
        for events in event_batches(reply):
            if generations.finish_reason:
                previous_ids.remember(reply)
            yield events
    except StreamError as error:
        said = error if isinstance(error, ProviderError) else error.__cause__
        if isinstance(said, ProviderError) and said.error:
            yield [reply.dialect.error_event(said.error)]
        raise


def body_of(reply: Reply) -> Iterator[bytes]:
    """An open reply as one response's body, in the framing that the server began it in."""
    encode = None
    for events in batches(reply):
        encode = encode or reply.dialect.encoder(reply._generations.decoder)
        yield encode(events)


def timed_out(error: StreamError) -> bool:
    """Whether the other client should take this failure for a timeout."""
    return isinstance(error, TotalTimeoutError) or any(
        getattr(failure, "timed_out", False) for failure in (error, error.__cause__)
    )


def forwarded_reply(request: Request, dialect: Dialect, options: Mapping[str, Any]) -> Reply | None:
    """The reply for another client's request, or `None` if the server can say better what is wrong.

    `options` include the transport for its reconnects.
    """
    given = {"headers": dict(request.headers), "data": request.body, "timeout": request.timeout}
    try:
        return start_reply(request.url, {**options, **given, "dialect": dialect}, {}, forwards=True)
    except UsageError:
        return None


def opened(raw: Any, status: int, headers: Mapping[str, str], abort: Abort) -> Response:
    """Our view of a response that urllib3 has opened for another client, or of a body in bytes."""
    if sock := getattr(getattr(raw, "connection", None), "sock", None):
        keep_alive(sock)
    body = io.BytesIO(raw) if isinstance(raw, bytes) else raw
    return Urllib3Response(body, Attempt(abort), status, Headers(headers), None)
