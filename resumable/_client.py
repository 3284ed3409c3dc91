"""The entry points. `resumable.events(...)` is `Client().events(...)`, with nothing kept."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resumable import dialects
from resumable._core.call import Call, checked_header, default_transport, snapshot
from resumable._core.checkpoint import Checkpoints, damage_reported
from resumable._core.options import (
    ClientOptions,
    DownloadOptions,
    EventOptions,
    FileOptions,
    ReplyOptions,
    Until,
    check,
)
from resumable._events.reader import EventReader
from resumable._events.stream import EventStream
from resumable._events.subscription import Subscription
from resumable._files.byte_range import ByteRange, RangeState
from resumable._files.coding import name_in
from resumable._files.download import parse_digest, save
from resumable._files.partial import Partial
from resumable._files.reader import Transfer
from resumable._files.remote import RemoteFile
from resumable._replies.reader import ReplyReader
from resumable._replies.reply import Reply
from resumable._replies.setup import Setup
from resumable.dialects._malformed import body_checked
from resumable.errors import UsageError
from resumable.strategies._auto import Auto
from resumable.strategies.base import StreamSpec
from resumable.wire.messages import STREAM_ID, public_url

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

FILE_READ_TIMEOUT = 60.0
EVENTS_READ_TIMEOUT = 300.0
REPLY_READ_TIMEOUT = 600.0
MAX_GENERATIONS = 4

_STREAM_HEADERS = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}
_FILE_HEADERS = {"Accept": "*/*", "Accept-Encoding": "identity"}


class Client:
    """Shared settings and connections. One serves many threads, and survives a fork."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        check("Client", options, ClientOptions)
        self._own_transport = None if options.get("transport") else default_transport()
        shared = snapshot({k: v for k, v in options.items() if v is not None or k == "timeout"})
        shared["transport"] = options.get("transport") or self._own_transport
        # A client's strategy applies to the calls that it is made for.
        others = {name: value for name, value in shared.items() if name != "strategy"}
        for_files = isinstance(options.get("strategy"), ByteRange)
        self._shared, self._for_files = (others, shared) if for_files else (shared, others)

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

    def download(
        self, url: str, path: str | os.PathLike[str], **options: Unpack[DownloadOptions]
    ) -> Path:
        """Save a file, and return its path. The file appears there only once it is whole."""
        return _download(url, path, options, self._for_files)

    def open_url(self, url: str, **options: Unpack[FileOptions]) -> RemoteFile:
        """Open a file for reading and seeking, in binary."""
        return _open_url(url, options, self._for_files)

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


def download(url: str, path: str | os.PathLike[str], **options: Unpack[DownloadOptions]) -> Path:
    """Save a file, and return its path. The file appears there only once it is whole."""
    return _download(url, path, options, {})


def open_url(url: str, **options: Unpack[FileOptions]) -> RemoteFile:
    """Open a file for reading and seeking, in binary."""
    return _open_url(url, options, {})


def _events(url: str, given: Mapping[str, Any], shared: Mapping[str, Any]) -> EventStream:
    check("events", given, EventOptions)
    accept = {"Accept": "application/x-ndjson"} if given.get("framing") == "ndjson" else {}
    headers = _STREAM_HEADERS | accept
    call = Call(url, given, shared, headers=headers, read_timeout=EVENTS_READ_TIMEOUT)
    request, options = call.request, call.options

    checkpoints = Checkpoints("events", request, options)
    start = checkpoints.load() or request.headers.get("Last-Event-ID") or None
    saved = start if isinstance(start, dict) else None
    last_id = checked_header("Last-Event-ID", start) or None if isinstance(start, str) else None
    header = options.get("stream_id_header", STREAM_ID)
    stream_id = (saved or {}).get("stream_id") or options.get("stream_id")
    stream_id = stream_id or request.headers.get(header)
    if not stream_id and request.method == "POST" and last_id is None:
        stream_id = uuid.uuid4().hex
    request = request.with_headers({header: stream_id, "Last-Event-ID": None})

    def read(state: dict[str, Any] | None) -> EventReader:
        source = StreamSpec(request, saved=state, last_id=last_id, stream_id_header=header)
        subscription = Subscription(
            options.get("strategy") or Auto(), source, options.get("framing")
        )
        return EventReader(subscription, options.get("until"), stream_id)

    if saved:
        with damage_reported():
            reader = read(saved["state"])
            reader.restore(saved)
    else:
        reader = read(None)
        if last_id:
            reader.restore(None)
    return EventStream(reader, call.settings(), checkpoints, public_url(request.url))


def _generate(url: str, given: Mapping[str, Any], shared: Mapping[str, Any]) -> Reply:
    check("generate", given, ReplyOptions)
    # Made first without the dialect, so that a mistake in the URL is named as such.
    bare = Call(url, {}, {}, headers={}, read_timeout=REPLY_READ_TIMEOUT).request
    dialect = dialects.choose(bare.url, given.get("dialect"))
    headers = {**_STREAM_HEADERS, "Content-Type": "application/json", **dialect.headers}
    call = Call(url, given, shared, headers=headers, read_timeout=REPLY_READ_TIMEOUT)
    request, options = call.request, call.options
    with body_checked(dialect, UsageError):
        try:
            body = request.json()
        except json.JSONDecodeError as error:
            raise UsageError(f"The body is not JSON: {error}.") from None
        if not isinstance(body, dict):
            raise UsageError("generate() needs the provider's request body as a dict, in json=.")
        traits, prepared = dialect.traits(body), dialect.prepare(request)

    checkpoints = Checkpoints("reply", request, options)
    saved = checkpoints.load()
    if isinstance(saved, str):
        raise UsageError("A reply resumes from what checkpoint() gave, since that holds its text.")
    header = options.get("stream_id_header", STREAM_ID)
    setup = Setup(
        request=prepared,
        dialect=dialect,
        traits=traits,
        strategy=options.get("strategy") or Auto(),
        framing=options.get("framing"),
        stream_id=options.get("stream_id") or request.headers.get(header),
        stream_id_header=header,
        live_reasoning=bool(options.get("live_reasoning")),
        max_generations=options.get("max_generations", MAX_GENERATIONS),
    )
    return Reply(ReplyReader(setup, saved), call.settings(), checkpoints, public_url(request.url))


def _download(
    url: str, path: str | os.PathLike[str], given: Mapping[str, Any], shared: Mapping[str, Any]
) -> Path:
    check("download", given, DownloadOptions)
    call = _file_call(url, given, shared)
    digest = parse_digest(given.get("sha256"))
    partial = Partial(path, call.request)
    transfer = _transfer(call, partial.path.name, has_digest=bool(digest))
    return save(transfer, partial, call.settings(), digest, given.get("progress"))


def _open_url(url: str, given: Mapping[str, Any], shared: Mapping[str, Any]) -> RemoteFile:
    check("open_url", given, FileOptions)
    call = _file_call(url, given, shared)
    return RemoteFile(_transfer(call), call.settings(), public_url(call.request.url))


def _file_call(url: str, given: Mapping[str, Any], shared: Mapping[str, Any]) -> Call:
    call = Call(url, given, shared, headers=_FILE_HEADERS, read_timeout=FILE_READ_TIMEOUT)
    if not isinstance(call.options.get("strategy"), ByteRange | Auto | None):
        raise UsageError("For a file, strategy= takes only ByteRange().")
    if call.options.get("until") not in (None, Until.EOF):
        raise UsageError("For a file, until= takes only Until.EOF.")
    if call.request.method == "HEAD":
        raise UsageError("The answer to a HEAD has no file in it. Leave method= out.")
    if "Range" in call.request.headers:
        raise UsageError("Leave Range out of headers=. For part of a file, seek in open_url().")
    return call


def _transfer(call: Call, *names: str, has_digest: bool = False) -> Transfer:
    repeatable = isinstance(call.options.get("strategy"), ByteRange)
    state = RangeState(call.request, repeatable=repeatable, has_digest=has_digest)
    ends_at_close = call.options.get("until") is Until.EOF
    return Transfer(state, (*names, name_in(call.request.url)), ends_at_close)
