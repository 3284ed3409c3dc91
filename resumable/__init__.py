"""Read HTTP streams to their end across dropped connections.

The whole stream, each piece once and in order, or a typed error that holds what arrived.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from resumable.client import Client, download, events, generate, open_url
from resumable.core.event_reader import Until
from resumable.core.reader import Recovery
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
from resumable.files.remote import RemoteFile
from resumable.reply import Reply
from resumable.strategies.auto import Auto
from resumable.strategies.base import Strategy
from resumable.strategies.byte_range import ByteRange
from resumable.strategies.continuation import Continuation
from resumable.strategies.cursor import Cursor
from resumable.strategies.last_event_id import LastEventId, Rejoin
from resumable.strategies.restart import Restart
from resumable.stream import EventStream
from resumable.transports.base import Transport
from resumable.version import __version__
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
    "Event",
    "EventStream",
    "ExpiredError",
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
