"""What this process has learned about endpoints, and the probe that proves a prefill.

A model's name or a URL's path does not show whether a server leaves the model's turn open. The
size of its prompt does: the open turn `Yes` adds a token or two, and a closed one adds several.
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any
from urllib.parse import urlsplit

from resumable._replies.setup import Route
from resumable.dialects._malformed import MALFORMED
from resumable.dialects.base import Prefill
from resumable.errors import StreamError
from resumable.wire.messages import PROBE, Request, origin

MAX_FACTS = 4096
FACT_SECONDS = 3600.0
"""A server may be started again with another template, so nothing is believed for ever."""
MAX_PROBES = 3
"""For one reply at one endpoint. A probe that met an outage is not remembered."""
MAX_BARE_PROMPT = 3
"""The tokens of a one-word prompt that no template has wrapped."""

_ROUTERS = ("openrouter.ai", "router.huggingface.co", "ai-gateway.vercel.sh", "router.requesty.ai")
_PROMPT_TOKENS = re.compile(r'"(?:prompt_tokens|input_?[tT]okens|prompt_eval_count)":\s*(\d{1,9})')
_CACHED_TOKENS = re.compile(r'"cache_(?:read|creation)_input_tokens":\s*(\d{1,9})')
_MODEL = re.compile(r'"model":\s*"([^"]*)"')
_ECHO = re.compile(r'"(?:content|text)":\s*"Yes')

Ask = Callable[[Request], str]
"""Sends a request and returns its answer's body. Raises `StreamError` if that is no success."""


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


def prefill_support(route: Route, ask: Ask) -> Prefill:
    """What the endpoint does with a prefill: by its provider's docs, or else by a probe."""
    support = route.dialect.prefill_support(route.body, route.server)
    # A router may pick another backend for the next request than it did for the probe.
    routes = route.server.host in _ROUTERS or route.server.software == "router"
    if support is not Prefill.UNKNOWN or routes:
        return support
    known: Prefill | None = prefills.get(key_of(route))
    if known or route.probes >= MAX_PROBES:
        return known or support
    route.probes += 1
    try:
        support = _probe(route, ask)
    except StreamError as error:
        if error.transient or getattr(error, "status_code", 0) in (0, 401, 403):
            return support
    except MALFORMED:
        pass
    prefills.set(key_of(route), support)
    return support


def keeps_space(route: Route, ask: Ask) -> bool:
    """Whether the whitespace at a prefill's end reaches the model. Many templates trim it."""
    if not (plain := _probe_request(route)):
        return False
    probes = (route.dialect.prefill(plain, text, route.server) for text in ("Yes", "Yes\n"))
    try:
        bare, spaced = (_prompt_size(ask(probe)) for probe in probes)
    except StreamError:
        return False
    return spaced == bare + 1


def _probe_request(route: Route) -> Request | None:
    body, headers = route.dialect.probe(route.body), {"Accept": "application/json", PROBE: "1"}
    return None if body is None else route.request.with_json(body).with_headers(headers)


def _probe(route: Route, ask: Ask) -> Prefill:
    if not (plain := _probe_request(route)):
        return Prefill.UNKNOWN
    first = ask(plain)
    if not (size := _prompt_size(first)):
        return Prefill.UNKNOWN
    if "prompt" in plain.json():  # A plain completion, which has no turn to leave open.
        return Prefill.HONOURED if size <= MAX_BARE_PROMPT else Prefill.UNKNOWN
    second = ask(prefill := route.dialect.prefill(plain, "Yes", route.server))
    if _prompt_size(second) - size not in (1, 2) or _MODEL.findall(first) != _MODEL.findall(second):
        return Prefill.UNKNOWN
    # llama.cpp repeats a prefill in a whole answer, but not in a stream.
    streamed = prefill.with_json(prefill.json() | {"stream": True}).with_headers({"Accept": "*/*"})
    echoes = _ECHO.search(second) and _ECHO.search(ask(streamed))
    return Prefill.ECHOED if echoes else Prefill.HONOURED


def _prompt_size(answer: str) -> int:
    """Anthropic's format counts the cached part of a prompt apart, and the others within it."""
    counts = [int(count) for count in _PROMPT_TOKENS.findall(answer)]
    cached = [] if '"prompt_tokens"' in answer else _CACHED_TOKENS.findall(answer)
    return max(counts) + sum(map(int, set(cached))) if counts else 0
