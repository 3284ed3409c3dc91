"""A request's headers as the libraries must be given them, and as they then went out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from resumable.errors import UsageError
from resumable.wire.messages import STREAM_ID, TOKEN, Headers, Request

ACCEPT_ENCODING = "gzip"
"""Every transport can undo this, whatever else is installed."""

_UNSENDABLE = re.compile("[\r\n\0\ud800-\udfff]")
_ROUTINE = frozenset({"accept", "accept-encoding", "connection", "content-length", "user-agent"})
_UNSET_BY_US = {"content-type", "content-length", "last-event-id", STREAM_ID.lower()}


def encode_headers(headers: Mapping[str, str]) -> dict[str, str | bytes]:
    """Check the headers, and encode values as UTF-8: both libraries would send text as Latin-1."""
    for name, value in headers.items():
        if not TOKEN.fullmatch(name):
            raise UsageError("A header's name is empty, or has a character that HTTP forbids.")
        if _UNSENDABLE.search(value):
            raise UsageError(f"The {name} header has a line break, a NUL or a lone surrogate.")
    return {name: value if value.isascii() else value.encode() for name, value in headers.items()}


def unwanted(request: Request) -> frozenset[str]:
    """The headers that the caller set to `None`, which a session or pool must not add."""
    return request.headers.removed - _UNSET_BY_US


def as_sent(request: Request, url: str, headers: Mapping[str, str | bytes]) -> Request | None:
    """The request with this URL and these headers, if they add what may be a credential."""
    sent = [
        (name, value.decode(errors="replace") if isinstance(value, bytes) else str(value))
        for name, value in headers.items()
    ]
    given = request.headers.get
    added = [name for name, value in sent if value != given(name) and name.lower() not in _ROUTINE]
    if added or (url != request.url and urlsplit(url).query != urlsplit(request.url).query):
        return replace(request, url=url, headers=Headers(sent))
    return None
