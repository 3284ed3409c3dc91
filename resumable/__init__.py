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

from resumable._client import Client, download, events, generate, open_url
from resumable._core.endpoint import Endpoint
from resumable._core.feed import Feed, Until
from resumable._core.reader import Recovery
from resumable._core.version import __version__
from resumable._events.stream import EventStream
from resumable._files.byte_range import ByteRange
from resumable._files.remote import RemoteFile
from resumable._replies.reply import Reply
from resumable.dialects.base import Dialect, ToolCall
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
from resumable.strategies._auto import Auto
from resumable.strategies._continuation import Continuation
from resumable.strategies._cursor import Cursor
from resumable.strategies._last_event_id import LastEventId, Rejoin
from resumable.strategies._restart import Restart
from resumable.strategies.base import Strategy
from resumable.transports.base import Transport
from resumable.wire.event import Event

if TYPE_CHECKING:
    from resumable.transports.requests import RequestsTransport
    from resumable.transports.urllib3 import Urllib3Transport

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

_TRANSPORTS = {"RequestsTransport": "requests", "Urllib3Transport": "urllib3"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a transport on first use, so that nobody pays for the other's library."""
        if name not in _TRANSPORTS:
            raise AttributeError(f"module 'resumable' has no attribute {name!r}")
        return getattr(importlib.import_module(f"resumable.transports.{_TRANSPORTS[name]}"), name)
