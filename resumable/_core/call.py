"""Turns a call's options into a request that can be sent again, and the settings of its loop."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from resumable._core.loop import Settings
from resumable._core.version import __version__
from resumable.errors import LimitError, UsageError
from resumable.transports.base import Transport
from resumable.wire.messages import TOKEN, Headers, Request, basic_login, origin, public_url

CONNECT_TIMEOUT = 10.0
MAX_STREAMED_BODY = 256 * 1024 * 1024

_HEADER_VALUES = (str, bytes, int)


class Call:
    """One call of `events`, `generate`, `download` or `open_url`."""

    def __init__(
        self,
        url: str | Callable[[], str],
        options: Mapping[str, Any],
        shared: Mapping[str, Any],
        *,
        headers: Mapping[str, str],
        read_timeout: float,
        url_may_change: bool = False,
    ) -> None:
        """`shared` are the client's options. `headers` are sent unless the caller gives others."""
        given = snapshot(options)
        self.options = options = {**shared, **given}
        self._url: Callable[[], str] | None = None
        if callable(url) and url_may_change:
            url, self._url = _changing_url(url, options.get("params"))
            login = None
        else:
            url, login = split_url(url, options.get("params"))
        body, content_type = _body(options.get("json"), options.get("data"))
        auth, own_headers = options.get("auth"), given.get("headers")
        if "auth" not in given:  # The call's own credentials win over the client's.
            if auth and (login or _names_authorization(own_headers)):
                auth = None
            elif callable(auth) and callable(own_headers):
                own_headers, auth = _headers_before_auth(own_headers, auth)

        defaults = {"User-Agent": f"resumable/{__version__}", "Content-Type": content_type}
        layers = [defaults | dict(headers), shared.get("headers")]
        layers += [login and {"Authorization": basic_login(*login)}, own_headers]
        if auth and not callable(auth):
            layers.insert(
                len(layers) if "auth" in given else 2, {"Authorization": basic_login(*auth)}
            )
        self.headers = (lambda: _merge(layers)) if any(map(callable, layers)) else None
        """Gives the headers anew for each connection, if any layer of them is a function."""

        timeout = options.get("timeout", (CONNECT_TIMEOUT, read_timeout))
        self.request = Request(
            method=(options.get("method") or ("GET" if body is None else "POST")).upper(),
            url=url,
            headers=Headers() if self.headers else _merge(layers),
            body=body,
            timeout=_pair(timeout),
            auth=auth if callable(auth) else None,
        )

    def settings(self, *, headers: Callable[[], Headers] | None = None) -> Settings:
        """The loop's settings.

        A call with an auth object, its own or a fallback's, avoids the process's pool, since NTLM
        and the like log the connection in.
        """
        options, given = self.options, self.options.get("transport")
        auths = [self.request.auth, *(spare.auth for spare in options.get("fallbacks") or ())]
        private = not given and any(map(callable, auths))
        return Settings(
            transport=given
            or (default_transport(one_stream=True) if private else shared_transport()),
            private=private,
            retry=options.get("retry"),
            headers=self.headers and (headers or self.headers),
            url=self._url,
            total_timeout=options.get("total_timeout"),
            progress_timeout=options.get("progress_timeout"),
            on_recovery=options.get("on_recovery"),
        )


def snapshot(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, in a copy that later changes to their headers do not reach."""
    given = {k: v for k, v in options.items() if v is not None or k == "timeout"}
    if "headers" in given and isinstance(given["headers"], Mapping):
        given["headers"] = dict(given["headers"].items())
    return given


def default_transport(*, one_stream: bool = False) -> Transport:
    """A new `RequestsTransport`. requests is imported only now."""
    from resumable.transports.requests import OneStreamTransport, RequestsTransport

    return OneStreamTransport() if one_stream else RequestsTransport()


@cache
def shared_transport() -> Transport:
    """The process's own transport. It keeps no cookie, and adds no credential of any call's."""
    return default_transport()


def checked_header(name: Any, value: Any) -> str:
    """The value as text. The errors never quote it, since it may be a credential."""
    if not isinstance(name, str) or not TOKEN.fullmatch(name):
        raise UsageError("A header's name is empty, or has a space, a colon or the like in it.")
    if not isinstance(value, _HEADER_VALUES):
        raise UsageError(f"The header {name} must be a string, not {type(value).__name__}.")
    # The value is stripped, because a key that was read from a file ends in a line break.
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    if not text.isprintable() and re.search("[\r\n\0\ud800-\udfff\ufeff]", text):
        raise UsageError(f"The header {name} has a line break or an invisible character in it.")
    return text


def _names_authorization(headers: Any) -> bool:
    return isinstance(headers, Mapping) and any(str(k).lower() == "authorization" for k in headers)


def _headers_before_auth(headers: Any, auth: Any) -> tuple[Any, Any]:
    """Wrap both functions, so that `auth` does nothing if `headers` has given credentials."""
    latest = None

    def fields() -> Any:
        nonlocal latest
        latest = headers()
        return latest

    return fields, lambda request: request if _names_authorization(latest) else auth(request)


def _merge(layers: list[Any]) -> Headers:
    headers = Headers()
    for layer in filter(None, layers):
        fields = layer() if callable(layer) else layer
        if not isinstance(fields, Mapping):
            raise UsageError("The function in headers= must return a dict.")
        changes = {k: None if v is None else checked_header(k, v) for k, v in fields.items()}
        headers = headers.merge(changes)
    # The transport sets these itself, since a continuation changes the body's length.
    return headers.merge({"Content-Length": None, "Transfer-Encoding": None})


def split_url(given: object, params: Any) -> tuple[str, tuple[str, str] | None]:
    """The URL with its parameters, and the user and password that were in it."""
    if callable(given):
        raise UsageError("Only download(), open_url() and events() take a function as the URL.")
    text = given.decode(errors="replace") if isinstance(given, bytes) else str(given)
    return _split_url(text, _form(params, "params") if params else "")


@lru_cache(128)
def _split_url(text: str, params: str) -> tuple[str, tuple[str, str] | None]:
    text = text.lstrip("\ufeff").strip()  # The URL may have been read from a file.
    try:
        parts, (scheme, host, _) = urlsplit(text), origin(text)
    except ValueError:
        raise UsageError("The URL is malformed: check its host and port.") from None
    if "://" not in text.partition("?")[0]:
        shown = text.partition("?")[0].rpartition("@")[2]
        raise UsageError(f"The URL {shown!r} has no scheme. Start it with https:// or http://.")
    if scheme not in ("http", "https") or not host:
        raise UsageError(f"The URL {public_url(text)!r} needs http:// or https://, and a host.")
    query = "&".join(filter(None, [parts.query, params]))
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query, fragment="").geturl()
    if parts.username is None:
        return url, None
    return url, (unquote(parts.username), unquote(parts.password or ""))


def _changing_url(function: Callable[[], str], params: Any) -> tuple[str, Callable[[], str]]:
    """The function's first URL, and a function that gives that one and then a new one each time."""

    def fresh() -> str:
        if (given := function()) is None:
            raise UsageError("The function that gives the URL returned None.")
        url, login = split_url(given, params)
        if login:
            raise UsageError("A URL from a function cannot hold a password. Pass it in auth=.")
        return url

    unused = [fresh()]
    return unused[0], lambda: unused.pop() if unused else fresh()


def _body(value: Any, data: Any) -> tuple[bytes | None, str | None]:
    if value is not None and data is not None:
        raise UsageError("Pass json= or data=, not both.")
    if value is not None:
        try:
            return json.dumps(value, allow_nan=False).encode(), "application/json"
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"json= cannot be written as JSON: {error}.") from None
    if data is None:
        return None, None
    pairs = isinstance(data, list | tuple) and all(isinstance(p, list | tuple) for p in data)
    if isinstance(data, Mapping) or pairs:
        return _form(data, "data").encode(), "application/x-www-form-urlencoded"
    if isinstance(data, str | bytes | bytearray | memoryview):
        return _bytes(data), None
    if hasattr(data, "read"):
        return _read_once(iter(lambda: data.read(1 << 20) or None, None)), None
    if isinstance(data, Iterable):
        return _read_once(data), None
    raise UsageError("data= takes bytes, text, a dict, a file or an iterable of bytes.")


def _read_once(pieces: Iterable[Any]) -> bytes:
    """Read a file or a generator into memory, so that a reconnect can send it again."""
    body = bytearray()
    for piece in pieces:
        body += _bytes(piece)
        if len(body) > MAX_STREAMED_BODY:
            raise LimitError(
                "data= is kept in memory so that it can be sent again, and is larger than the "
                f"limit of {MAX_STREAMED_BODY:,} bytes. To send it anyway, pass it as bytes."
            )
    return bytes(body)


def _bytes(piece: Any) -> bytes:
    if not isinstance(piece, str | bytes | bytearray | memoryview):
        raise UsageError(f"data= gave {type(piece).__name__}, not bytes or text.")
    try:
        return piece.encode() if isinstance(piece, str) else bytes(piece)
    except UnicodeEncodeError:
        raise UsageError("data= has text that is not valid Unicode. Pass it as bytes.") from None


def _form(fields: Any, option: str) -> str:
    try:
        if isinstance(fields, str | bytes):
            return quote(fields, safe=string.punctuation.replace("#", "")).lstrip("?")
        pairs = fields.items() if isinstance(fields, Mapping) else fields
        return urlencode([(k, v) for k, many in pairs for v in _each(many) if v is not None])
    except (TypeError, ValueError):
        raise UsageError(f"{option}= takes a dict or a list of pairs.") from None


def _each(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _pair(timeout: Any) -> tuple[float | None, float | None]:
    connect, read = timeout if isinstance(timeout, tuple | list) else (timeout, timeout)
    # A socket cannot take an infinite timeout.
    return connect and min(connect, 1e6), read and min(read, 1e6)
