"""Keeps credentials out of errors, their causes and the log."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote_plus, urlsplit

from resumable.errors import StreamError
from resumable.transports._redirects import HARMLESS_HEADERS
from resumable.wire.messages import STREAM_ID, Request

CREDENTIAL_NAME = re.compile(
    r"(^|[-_])(sig|sas|pwd?|code)$|key$|token$|jwt|secret|passw|auth(?!or(?!iz))|signature"
    r"|credential|cookie|session|^x-(amz|goog)-|^expires$",
    re.IGNORECASE,
)
"""Matches the names of headers and query parameters that usually hold a credential."""

_PLAIN_HEADERS = HARMLESS_HEADERS | {
    *("content-type", "content-length", "host", "connection", STREAM_ID.lower()),
    *("anthropic-version", "anthropic-beta", "mcp-protocol-version"),
}
_QUERY = re.compile(r"(?<=[^\s?])\?(?=[^\s'\"=?]+=)[^\s'\"<>]+")
_USERINFO = re.compile(r"(?<=://)[^/\s@]+@")
_HIDDEN = "[hidden]"
_MOST_UNREAD = 4

Fields = list[tuple[str, str]]


class Secrets:
    """The credentials that one stream has used."""

    def __init__(self) -> None:
        self._values: dict[str, None] = {}
        self._unread: list[Request] = []
        """Most streams have nothing to hide, so requests are searched only when there is."""
        self._posted: Request | None = None
        """The latest one with a body, if that is yet to be searched."""

    def learn(self, request: Request) -> None:
        """Remember what this request carries."""
        self._unread.append(request)
        if request.body:
            self._posted = request
        if len(self._unread) > _MOST_UNREAD:
            self._read_heads()

    def hide(self, text: str) -> str:
        """The text without known credentials, URL queries and URL passwords."""
        self._read_heads()
        if self._posted:
            self._remember(_body_credentials(self._posted))
            self._posted = None
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, _HIDDEN)
        return _USERINFO.sub("", _QUERY.sub(f"?{_HIDDEN}", text))

    def scrub(self, error: BaseException, spare: BaseException | None = None) -> None:
        """Hide credentials in an error and in all that led to it, in place, as far as `spare`."""
        self._clean(error, {id(spare)} - {id(error)})

    def _read_heads(self) -> None:
        for request in self._unread:
            headers = [(k, v) for k, v in request.headers.items() if not _is_plain(k.lower())]
            self._remember(headers + _form_fields(urlsplit(request.url).query))
        self._unread = []

    def _remember(self, fields: Fields) -> None:
        """Add these fields' credentials. Only the latest are kept, since tokens rotate."""
        for value in _credentials(fields):
            # A server may echo it inside a URL or JSON, where some escape even a slash.
            escaped = json.dumps(value)[1:-1]
            forms = [
                value,
                quote(value, "", errors="replace"),
                escaped,
                escaped.replace("/", "\\/"),
            ]
            for form in forms + [repr(form)[1:-1] for form in forms]:  # Messages quote by `repr`.
                self._values.pop(form, None)
                self._values[form] = None
        self._values = dict.fromkeys(list(self._values)[-1024:])

    def _clean(self, value: Any, seen: set[int], depth: int = 0) -> Any:
        if depth > 50:
            return _HIDDEN
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, bytes):
            return self.hide(value.decode("latin-1")).encode("latin-1")
        if type(value) in (list, tuple):
            return type(value)(self._clean(item, seen, depth + 1) for item in value)
        if type(value) is dict:
            return {key: self._clean(item, seen, depth + 1) for key, item in value.items()}
        if isinstance(value, BaseException) and id(value) not in seen:
            seen.add(id(value))
            value.args = self._clean(value.args, seen)
            self._clean((value.__cause__, value.__context__), seen)
            for name, field in list(vars(value).items()):
                if isinstance(value, StreamError) and name in ("partial", "checkpoint"):
                    continue  # These hold the caller's own data, which must stay intact.
                # requests hangs the whole request, headers included, on its exceptions.
                whole = name in ("request", "response", "_request")
                vars(value)[name] = None if whole else self._clean(field, seen)
        return value


def _form_fields(form: str) -> Fields:
    fields = []
    for pair in form.split("&"):
        name, _, value = pair.partition("=") if "=" in pair else ("", "", pair)
        fields += [(name, value), (name, unquote_plus(value))]
    return fields


def _body_credentials(request: Request) -> Fields:
    """The body's fields that are named like credentials. Validation errors often quote them."""
    body, fields = request.body or b"", []
    if "urlencoded" in request.headers.get("Content-Type", ""):
        fields = _form_fields(body.decode(errors="replace"))
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(body, object_pairs_hook=fields.extend)
    short = ((k, v) for k, v in fields if isinstance(v, str) and 8 <= len(v) <= 4096)
    return [(k, v) for k, v in short if CREDENTIAL_NAME.search(k) and " " not in v][:64]


def _is_plain(header: str) -> bool:
    """Whether a header holds no secret. The SDKs' own hold words that must stay readable."""
    return header in _PLAIN_HEADERS or header.startswith("x-stainless-")


def _credentials(fields: Fields) -> Iterator[str]:
    for name, value in fields:
        parts = [value]
        if named := CREDENTIAL_NAME.search(name):
            # A server may echo only the token of `Bearer token`, or one cookie of several.
            parts += [part.split("=", 1)[-1] for part in value.split("; ")] + value.split()[1:]
        if value.startswith("Basic "):
            with contextlib.suppress(ValueError):
                parts.append(base64.b64decode(value[6:]).decode().partition(":")[2])
        if not value.isascii():
            # A server may read it as Latin-1, or drop the character that was pasted in with it.
            parts += re.findall(r"[!-~]{8,}", value)
        # Hiding a short value would also eat ordinary words.
        yield from (part for part in parts if len(part) >= (4 if named else 8))
