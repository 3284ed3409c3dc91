"""Requests and response heads, as immutable values."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
"""A header's name, or a method."""
STREAM_ID = "Resumable-Stream-Id"
"""Names a stream in a request. A server that holds the stream confirms it in the response."""
STREAM_ID_VALUE = re.compile(r"[A-Za-z0-9._~:=+/-]{1,128}")
"""Matches a stream id, which must be valid both in a header and in an `id:` line."""
STREAM_ID_RULE = "1 to 128 ASCII letters, digits and characters of ._~:=+/-"
RESUME_ONLY = "Resumable-Resume"
"""Marks a request for a confirmed stream, which must never start a new one."""
CANCEL = "Resumable-Cancel"
"""In a response, says that a DELETE with this header and the stream's id stops the stream."""
UNFRAMED = "Resumable-Unframed"
"""Says that a proxy got this body with no framing, so that the proxy's own proves nothing."""
SPLICED = "+spliced"
"""Comes before the position in a gateway's event ids, once it has joined two generations."""
PROBE = "Resumable-Probe"
"""Marks a tiny request that only tests whether a server honours a prefill."""
STREAM_FAILED = "stream_failed"
"""The `error.type` with which a relay ends a stream whose producer did not finish."""


class Headers(Mapping[str, str]):
    """Header fields, looked up in any case. A repeated field is joined with commas.

    Args:
        fields: A mapping, or pairs of a name and a value.

    Example:
        >>> Headers([("Vary", "Accept"), ("vary", "Range")])["VARY"]
        'Accept, Range'
    """

    __slots__ = ("_fields", "cookie_lines", "removed")

    def __init__(self, fields: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        self._fields: dict[str, tuple[str, str]] = {}
        self.removed: frozenset[str] = frozenset()
        """The names, in lower case, that were set to `None`: a session must not add them."""
        self.cookie_lines: tuple[str, ...] = ()
        """Each `Set-Cookie` as it was given. A cookie may hold commas, so joining loses that."""
        self._add(fields.items() if hasattr(fields, "items") else fields)

    def __getitem__(self, name: str) -> str:
        return self._fields[name.lower()][1]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self._fields

    if not TYPE_CHECKING:  # The inherited one has the right types, but raises for each miss.

        def get(self, name: str, default: Any = None) -> Any:
            field = self._fields.get(name.lower())
            return field[1] if field else default

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._fields.values())

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"<Headers {', '.join(self)}>"

    def items(self) -> ItemsView[str, str]:
        return dict(self._fields.values()).items()

    def merge(self, changes: Mapping[str, str | None]) -> Headers:
        """A copy with these fields set. `None` removes one."""
        merged = Headers.__new__(Headers)
        merged._fields = fields = self._fields.copy()
        changed = set(map(str.lower, changes))
        for key in changed.intersection(fields):
            del fields[key]
        merged.cookie_lines = () if "set-cookie" in changed else self.cookie_lines
        merged._add(changes.items())
        merged.removed = self.removed.union(changed).difference(fields)
        return merged

    def _add(self, pairs: Iterable[tuple[str, str | None]]) -> None:
        for name, value in pairs:
            if value is None:
                continue
            earlier = self._fields.get(key := name.lower())
            self._fields[key] = (name, f"{earlier[1]}, {value}" if earlier else value)
            if key == "set-cookie":
                self.cookie_lines += (value,)


@dataclass(frozen=True, repr=False)
class Request:
    """One request, which can be sent any number of times. Its methods return changed copies.

    Example:
        >>> request = Request("GET", "https://example.com/feed")
        >>> request.with_query({"after": "7"}).url
        'https://example.com/feed?after=7'
    """

    method: str
    url: str
    headers: Headers = field(default_factory=Headers)
    """Values are sent as UTF-8."""
    body: bytes | None = None
    timeout: tuple[float | None, float | None] = (10.0, 300.0)
    """Seconds to connect, and seconds of silence in a read."""
    auth: Any = None
    """A requests-style auth callable. A `(user, password)` pair is already in `headers`."""
    foreign: bool = False
    """It is for a fallback or for another origin, so a transport must add no headers, cookies,
    auth or query of its own."""
    new_connection: bool = False
    """It cannot be sent again, so it must not risk a pooled connection that has gone stale."""

    def __repr__(self) -> str:
        return f"<Request {self.method} {public_url(self.url)}>"

    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))

    def json(self) -> Any:
        """Parse the body into a fresh value."""
        return json.loads(self.body or b"null")

    def with_headers(self, changes: Mapping[str, str | None]) -> Request:
        """A copy with these headers set. `None` removes one."""
        fields: dict[str, Any] = {**vars(self), "headers": self.headers.merge(changes)}
        return Request(**fields)  # `replace` takes three times as long.

    def under_headers(self, headers: Headers) -> Request:
        """A copy with these headers beneath its own, which win."""
        return replace(
            self, headers=headers.merge(dict.fromkeys(self.headers.removed)).merge(self.headers)
        )

    def with_json(self, body: Any) -> Request:
        """A copy with this body."""
        return replace(self, body=json.dumps(body, allow_nan=False).encode())

    def with_query(self, changes: Mapping[str, str | None]) -> Request:
        """A copy with these query parameters set, and the others untouched. `None` removes one."""
        parts = urlsplit(self.url)
        pairs = filter(None, parts.query.split("&"))
        kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in changes]
        added = urlencode({name: value for name, value in changes.items() if value is not None})
        query = "&".join(filter(None, [*kept, added]))
        return replace(self, url=parts._replace(query=query).geturl())

    def as_get(self, url: str | None = None) -> Request:
        """A GET with no body and the same credentials."""
        headers = self.headers.merge({"Content-Type": None, "Content-Length": None})
        return replace(self, method="GET", url=url or self.url, headers=headers, body=None)


@dataclass(frozen=True)
class Head:
    """A response's status and headers, and the request that it answers, after redirects."""

    status: int
    headers: Headers
    request: Request
    hops: tuple[Head, ...] = ()
    """The redirects that led here, in order."""

    @property
    def content_type(self) -> str:
        """The media type in lower case, without parameters."""
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    @property
    def framed(self) -> bool:
        """HTTP framing can prove that the body is complete. A bare close proves nothing."""
        chunked = "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        sized = self.headers.get("Content-Length", "").isdecimal()
        return (chunked or sized) and UNFRAMED not in self.headers


def basic_login(user: object, password: object) -> str:
    """The value of an `Authorization` header."""
    login = b":".join(p if isinstance(p, bytes) else str(p).encode() for p in (user, password))
    return f"Basic {base64.b64encode(login).decode()}"


def content_coding(headers: Mapping[str, str]) -> str:
    """The `Content-Encoding` in lower case. It is empty for a body that is not encoded."""
    coding = headers.get("Content-Encoding", "").strip().lower()
    return "" if coding == "identity" else coding


@lru_cache(128)
def origin(url: str) -> tuple[str, str | None, int | None]:
    """The scheme, host and port."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


@lru_cache(128)
def public_url(url: str) -> str:
    """The URL without the parts that may hold credentials: user, password and query."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
