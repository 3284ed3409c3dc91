"""What this process has learned about endpoints."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from typing import Any
from urllib.parse import urlsplit

from resumable._replies.route import Route
from resumable.wire.messages import origin

MAX_FACTS = 4096
FACT_SECONDS = 3600.0
"""A server may be started again with another template, so nothing is believed for ever."""


class Facts:
    """A bounded memory that threads share. Old entries are forgotten."""

    def __init__(self, seconds: float = FACT_SECONDS, size: int = MAX_FACTS) -> None:
        self._entries: dict[Hashable, tuple[float, Any]] = {}
        self._seconds, self._size = seconds, size
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get(self, key: Hashable) -> Any:
        """The value, or `None`."""
        expires, value = self._entries.get(key, (0.0, None))
        return value if time.monotonic() < expires else None

    def set(self, key: Hashable, value: Any) -> None:
        """Remember a value, or with `None` forget it."""
        with self._lock:
            self._entries.pop(key, None)
            if value is not None:
                self._entries[key] = time.monotonic() + self._seconds, value
            if len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]

    def clear(self) -> None:
        """Forget everything."""
        self._entries = {}


prefills = Facts()
bare_ends = Facts()
"""The endpoints whose replies end with an end marker and no finish reason."""


def key_of(route: Route) -> Hashable:
    """What names an endpoint: its origin, its path and the model."""
    return origin(route.request.url), urlsplit(route.request.url).path, route.model
