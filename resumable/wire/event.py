"""The event: what a decoder makes of bytes."""

from __future__ import annotations

import json
from typing import Any

import msgspec

from resumable.errors import LimitError

TOO_COMPLEX = "An event's JSON is too deeply nested, or too large, to be parsed."
HEARTBEATS = frozenset({"ping", "heartbeat", "keepalive", "keep-alive"})
"""Event names that servers use only to keep a connection open."""
SILENT = HEARTBEATS | {""}
"""Heartbeats and id-only blocks. They depend on timing, so a replay need not repeat them."""

_decode = msgspec.json.Decoder().decode


class Event(msgspec.Struct, frozen=True, gc=False):
    """One server-sent event, or one line of NDJSON.

    Example:
        >>> event = Event('{"price": 3}', event="quote", id="7")
        >>> event.json()
        {'price': 3}
    """

    data: str
    event: str = "message"
    """The type. Decoders leave it empty for a block with an id and no data, which moves the
    position and is not delivered."""
    id: str | None = None
    """The last event id as of this event."""
    inherited: bool = False
    """The id came from an earlier event: this one had no `id:` line."""

    def json(self) -> Any:
        """Parse `data` as JSON.

        Raises:
            ValueError: If it is not JSON.
            LimitError: If it is too deep or too large to parse.
        """
        try:
            try:
                return _decode(self.data)
            except ValueError:  # Only the standard library takes lone surrogates, and `-Infinity`.
                return json.loads(self.data)
        except (RecursionError, MemoryError):
            raise LimitError(TOO_COMPLEX) from None
