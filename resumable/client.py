"""The entry points. `resumable.events(...)` is `Client().events(...)`, with nothing kept."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from resumable import dialects
from resumable.call import Call, checked_header, default_transport
from resumable.checkpoint import Keeper, damage_reported
from resumable.core.channel import Channel
from resumable.core.event_reader import EventReader
from resumable.errors import UsageError
from resumable.options import ClientOptions, EventOptions, ReplyOptions, check
from resumable.replies.reader import ReplyReader
from resumable.replies.setup import Setup
from resumable.reply import Reply
from resumable.strategies.auto import Auto
from resumable.strategies.base import Source
from resumable.stream import EventStream
from resumable.wire.messages import STREAM_ID, public_url

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

EVENTS_READ_TIMEOUT = 300.0
REPLY_READ_TIMEOUT = 600.0
MAX_GENERATIONS = 4

_STREAM_HEADERS = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}


class Client:
    """Shared settings and connections. One serves many threads, and survives a fork."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        check("Client", options, ClientOptions)
        self._own_transport = None if options.get("transport") else default_transport()
        self._shared: dict[str, Any] = dict(options)
        self._shared["transport"] = options.get("transport") or self._own_transport

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def events(self, url: str, **options: Unpack[EventOptions]) -> EventStream:
        """Read an SSE or NDJSON endpoint."""
        return _events(url, options, self._shared)

    def generate(self, url: str, **options: Unpack[ReplyOptions]) -> Reply:
        """Read a model's reply. The body, in `json=`, is the provider's own."""
        return _generate(url, options, self._shared)

    def close(self) -> None:
        """Close idle connections, unless the transport is the caller's."""
        if self._own_transport:
            self._own_transport.close()


def events(url: str, **options: Unpack[EventOptions]) -> EventStream:
    """Read an SSE or NDJSON endpoint."""
    return _events(url, options, {})


def generate(url: str, **options: Unpack[ReplyOptions]) -> Reply:
    """Read a model's reply. The body, in `json=`, is the provider's own."""
    return _generate(url, options, {})


def _events(url: str, given: Mapping[str, Any], shared: Mapping[str, Any]) -> EventStream:
    check("events", given, EventOptions)
    accept = {"Accept": "application/x-ndjson"} if given.get("framing") == "ndjson" else {}
    headers = _STREAM_HEADERS | accept
    call = Call(url, given, shared, headers=headers, read_timeout=EVENTS_READ_TIMEOUT)
    request, options = call.request, call.options

    keeper = Keeper("events", request, options)
    start = keeper.load() or request.headers.get("Last-Event-ID") or None
    saved = start if isinstance(start, dict) else None
    last_id = checked_header("Last-Event-ID", start) or None if isinstance(start, str) else None
    header = options.get("stream_id_header", STREAM_ID)
    stream_id = (saved or {}).get("stream_id") or options.get("stream_id")
    stream_id = stream_id or request.headers.get(header)
    if not stream_id and request.method == "POST" and last_id is None:
        stream_id = uuid.uuid4().hex
    request = request.with_headers({header: stream_id, "Last-Event-ID": None})

    def read(state: dict[str, Any] | None) -> EventReader:
        source = Source(request, saved=state, last_id=last_id, stream_id_header=header)
        channel = Channel(options.get("strategy") or Auto(), source, options.get("framing"))
        return EventReader(channel, options.get("until"), stream_id)

    if saved:
        with damage_reported():
            reader = read(saved["state"])
            reader.restore(saved)
    else:
        reader = read(None)
        if last_id:
            reader.restore(None)
    return EventStream(reader, call.settings(), keeper, public_url(request.url))


def _generate(url: str, given: Mapping[str, Any], shared: Mapping[str, Any]) -> Reply:
    check("generate", given, ReplyOptions)
    # Made first without the dialect, so that a mistake in the URL is named as such.
    bare = Call(url, {}, {}, headers={}, read_timeout=REPLY_READ_TIMEOUT).request
    dialect = dialects.choose(bare.url, given.get("dialect"))
    headers = {**_STREAM_HEADERS, "Content-Type": "application/json", **dialect.headers}
    call = Call(url, given, shared, headers=headers, read_timeout=REPLY_READ_TIMEOUT)
    request, options = call.request, call.options
    try:
        body = request.json()
        if not isinstance(body, dict):
            raise UsageError("generate() needs the provider's request body as a dict, in json=.")
        traits = dialect.traits(body)
    except UsageError:
        raise
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        problem = "JSON" if isinstance(error, json.JSONDecodeError) else f"a {dialect.name} request"
        raise UsageError(f"The body is not {problem}: {error}.") from None

    keeper = Keeper("reply", request, options)
    saved = keeper.load()
    if isinstance(saved, str):
        raise UsageError("A reply resumes from what checkpoint() gave, since that holds its text.")
    header = options.get("stream_id_header", STREAM_ID)
    setup = Setup(
        request=dialect.prepare(request),
        dialect=dialect,
        traits=traits,
        strategy=options.get("strategy") or Auto(),
        framing=options.get("framing"),
        stream_id=options.get("stream_id") or request.headers.get(header),
        stream_id_header=header,
        live_reasoning=bool(options.get("live_reasoning")),
        max_generations=options.get("max_generations", MAX_GENERATIONS),
    )
    return Reply(ReplyReader(setup, saved), call.settings(), keeper, public_url(request.url))
