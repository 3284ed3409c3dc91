"""Read HTTP streams to their end across dropped connections.

The whole stream, each piece once and in order, or a typed error that holds what arrived.

- `generate(url, json=...)` reads a model's reply. `fallbacks=[Endpoint(...)]` adds other providers.
- `events(url)` reads an SSE or NDJSON feed. Its `batches()` suit a database.
- `download(url, path)` saves a file, and `open_url(url)` opens one for reading.
- `resumable.integrations.sdk.http_client()` protects the streamed calls of a provider's SDK.
- `resumable.server.Relay` serves resumable streams, with `resumable.server.flask` or `.django`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from resumable._core.version import __version__
from resumable.errors import (
    CheckpointError,
    ContentTypeError,
    DivergedError,
    DownloadError,
    ExpiredError,
    GapError,
    HTTPStatusError,
    LimitError,
    NotResumableError,
    ProviderError,
    RetriesExhaustedError,
    StreamError,
    TotalTimeoutError,
    TransportError,
    UsageError,
)

if TYPE_CHECKING:
    from resumable._client import Client, download, events, generate, open_url
    from resumable._core.endpoint import Endpoint
    from resumable._core.feed import Feed, Until
    from resumable._core.reader import Recovery
    from resumable._events.stream import EventStream
    from resumable._files.byte_range import ByteRange
    from resumable._files.remote import RemoteFile
    from resumable._replies.reply import Reply
    from resumable.dialects.base import Dialect, ToolCall
    from resumable.strategies._auto import Auto
    from resumable.strategies._continuation import Continuation
    from resumable.strategies._cursor import Cursor
    from resumable.strategies._last_event_id import LastEventId, Rejoin
    from resumable.strategies._restart import Restart
    from resumable.strategies.base import Strategy
    from resumable.transports.base import Transport
    from resumable.transports.requests import RequestsTransport
    from resumable.transports.urllib3 import Urllib3Transport
    from resumable.wire.event import Event

__all__ = [
    "Auto",
    "ByteRange",
    "CheckpointError",
    "Client",
    "ContentTypeError",
    "Continuation",
    "Cursor",
    "Dialect",
    "DivergedError",
    "DownloadError",
    "Endpoint",
    "Event",
    "EventStream",
    "ExpiredError",
    "Feed",
    "GapError",
    "HTTPStatusError",
    "LastEventId",
    "LimitError",
    "NotResumableError",
    "ProviderError",
    "Recovery",
    "Rejoin",
    "RemoteFile",
    "Reply",
    "RequestsTransport",
    "Restart",
    "RetriesExhaustedError",
    "Strategy",
    "StreamError",
    "ToolCall",
    "TotalTimeoutError",
    "Transport",
    "TransportError",
    "Until",
    "Urllib3Transport",
    "UsageError",
    "__version__",
    "download",
    "events",
    "generate",
    "open_url",
]

_MODULES = {
    "_client": ("Client", "download", "events", "generate", "open_url"),
    "_core.endpoint": ("Endpoint",),
    "_core.feed": ("Feed", "Until"),
    "_core.reader": ("Recovery",),
    "_events.stream": ("EventStream",),
    "_files.byte_range": ("ByteRange",),
    "_files.remote": ("RemoteFile",),
    "_replies.reply": ("Reply",),
    "dialects.base": ("Dialect", "ToolCall"),
    "strategies._auto": ("Auto",),
    "strategies._continuation": ("Continuation",),
    "strategies._cursor": ("Cursor",),
    "strategies._last_event_id": ("LastEventId", "Rejoin"),
    "strategies._restart": ("Restart",),
    "strategies.base": ("Strategy",),
    "transports.base": ("Transport",),
    "wire.event": ("Event",),
    "transports.requests": ("RequestsTransport",),
    "transports.urllib3": ("Urllib3Transport",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import each name at its first use, so that a program pays only for what it uses."""
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"resumable.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'resumable' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
