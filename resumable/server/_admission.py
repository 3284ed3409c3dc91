"""Which stream a request asks for, and whether it may start one. Nothing here does I/O."""

from __future__ import annotations

import secrets
from typing import Literal, NamedTuple

from resumable.server._http import Incoming, Refusal
from resumable.server._records import BAD_STREAM_ID, EventId
from resumable.wire.messages import RESUME_ONLY, STREAM_ID_VALUE, Headers


class StreamRequest(NamedTuple):
    """What a request asks of the relay."""

    stream_id: str
    confirmation: str
    """The value of the response's stream id header."""
    last: EventId | None
    may_start: bool
    fingerprint: str | None
    """It must match that of the request that started the stream. `None` if this one only reads."""
    resumes: bool
    """Whether the reader sent a stream id or an event id, and so knows how to resume."""
    bookmark: Literal["first", "last", None]
    """For a GET that does not know its stream's name: when to tell it, in a block with only an id.

    Otherwise an `EventSource` that is cut before the first event would start another stream. Some
    clients take such a block for an empty event, so they get it only if the response ends early.
    """


def admit(
    request: Incoming, id_header: str, stream_id: str | None, *, produces: bool
) -> StreamRequest:
    """Read a request. `stream_id` is the view's own choice, which no header overrides."""
    headers = Headers(request.headers)
    sent_id = headers.get(id_header)
    if not all(name is None or STREAM_ID_VALUE.fullmatch(name) for name in (sent_id, stream_id)):
        raise Refusal(400, "bad_stream_id", BAD_STREAM_ID)
    last_id = headers.get("Last-Event-ID")
    last = EventId.parse(last_id) if last_id else None
    if last_id and not last:
        raise Refusal(400, "bad_event_id", "Last-Event-ID is not an id that this server sent.")
    name = stream_id or (last and last.stream_id) or sent_id or secrets.token_hex(16)
    if last and last.stream_id != name:
        raise gone()
    resuming = bool(last) or RESUME_ONLY in headers
    reads_only = not produces or request.method == "HEAD" or (resuming and request.method == "GET")
    fingerprint = None if reads_only else request.fingerprint()
    may_start = not (resuming or reads_only)
    resumes = bool(sent_id or last)
    bookmark: Literal["first", "last", None] = None
    if request.method == "GET" and not (resumes or stream_id):
        bookmark = "first" if headers.get("User-Agent", "").startswith("Mozilla/") else "last"
    return StreamRequest(name, sent_id or name, last, may_start, fingerprint, resumes, bookmark)


def gone() -> Refusal:
    """The refusal for any missing stream. It is always the same, so it reveals no other stream."""
    return Refusal(410, "stream_gone", "The stream or the position is unknown, or has expired.")
