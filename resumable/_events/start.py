"""Assembles the `EventStream` for a call, from its start, an id or a checkpoint."""

from __future__ import annotations

import uuid
from contextlib import nullcontext

from resumable._core.call import Call, checked_header
from resumable._core.checkpoint import Checkpoints, damage_reported
from resumable._events.reader import EventReader
from resumable._events.stream import EventStream
from resumable._events.subscription import Subscription
from resumable.strategies._auto import Auto
from resumable.strategies._last_event_id import LastEventId
from resumable.strategies.base import StreamSpec
from resumable.wire.messages import STREAM_ID, public_url


def event_stream(call: Call) -> EventStream:
    """The stream that a call of `events` asks for. Nothing is sent until it is read."""
    request, options = call.request, call.options
    checkpoints = Checkpoints("events", request, options)
    start = checkpoints.load() or request.headers.get("Last-Event-ID") or None
    saved = start if isinstance(start, dict) else None
    last_id = checked_header("Last-Event-ID", start) or None if isinstance(start, str) else None

    header = options.get("stream_id_header", STREAM_ID)
    stream_id = (saved or {}).get("stream_id") or options.get("stream_id")
    stream_id = stream_id or request.headers.get(header)
    # A relay runs its producer again for a request with no name, if that has had no event yet.
    names_a_get = isinstance(options.get("strategy") or Auto(), Auto | LastEventId)
    named = request.method == "POST" or (request.method == "GET" and names_a_get)
    if not stream_id and named and last_id is None:
        stream_id = uuid.uuid4().hex
    request = request.with_headers({header: stream_id, "Last-Event-ID": None})

    with damage_reported() if saved else nullcontext():
        state = saved["state"] if saved else None
        spec = StreamSpec(request, saved=state, last_id=last_id, stream_id_header=header)
        subscription = Subscription(options.get("strategy") or Auto(), spec, options.get("framing"))
        reader = EventReader(subscription, options.get("until"), stream_id)
        if saved or last_id:
            reader.restore(saved)
    return EventStream(reader, call.settings(), checkpoints, public_url(request.url))
