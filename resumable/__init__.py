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

from resumable._core.version import __version__ as __version__
from resumable.errors import CheckpointError as CheckpointError
from resumable.errors import ContentTypeError as ContentTypeError
from resumable.errors import DivergedError as DivergedError
from resumable.errors import DownloadError as DownloadError
from resumable.errors import ExpiredError as ExpiredError
from resumable.errors import GapError as GapError
from resumable.errors import HTTPStatusError as HTTPStatusError
from resumable.errors import LimitError as LimitError
from resumable.errors import NotResumableError as NotResumableError
from resumable.errors import ProviderError as ProviderError
from resumable.errors import RetriesExhaustedError as RetriesExhaustedError
from resumable.errors import StreamError as StreamError
from resumable.errors import TotalTimeoutError as TotalTimeoutError
from resumable.errors import TransportError as TransportError
from resumable.errors import UsageError as UsageError

if TYPE_CHECKING:
    from resumable._client import Client as Client
    from resumable._client import download as download
    from resumable._client import events as events
    from resumable._client import generate as generate
    from resumable._client import open_url as open_url
    from resumable._core.endpoint import Endpoint as Endpoint
    from resumable._core.feed import Feed as Feed
    from resumable._core.feed import Until as Until
    from resumable._core.reader import Recovery as Recovery
    from resumable._events.stream import EventStream as EventStream
    from resumable._files.byte_range import ByteRange as ByteRange
    from resumable._files.remote import RemoteFile as RemoteFile
    from resumable._replies.reply import Reply as Reply
    from resumable.dialects.base import Dialect as Dialect
    from resumable.dialects.base import ToolCall as ToolCall
    from resumable.strategies._auto import Auto as Auto
    from resumable.strategies._continuation import Continuation as Continuation
    from resumable.strategies._cursor import Cursor as Cursor
    from resumable.strategies._last_event_id import LastEventId as LastEventId
    from resumable.strategies._last_event_id import Rejoin as Rejoin
    from resumable.strategies._restart import Restart as Restart
    from resumable.strategies.base import Strategy as Strategy
    from resumable.transports.base import Transport as Transport
    from resumable.transports.requests import RequestsTransport as RequestsTransport
    from resumable.transports.urllib3 import Urllib3Transport as Urllib3Transport
    from resumable.wire.event import Event as Event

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
    __all__ = ["__version__", *(name for name in list(globals()) if name.endswith("Error"))]
    __all__ += [name for names in _MODULES.values() for name in names]

    def __getattr__(name: str) -> Any:
        """Import each name at its first use, so that a program pays only for what it uses."""
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"resumable.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'resumable' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
