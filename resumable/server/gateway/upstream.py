"""What crosses the gateway: the request that goes up, and an answer that comes back unchanged."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from http.client import responses
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from resumable.core.secrets import CREDENTIAL_NAME
from resumable.errors import UsageError
from resumable.server.http import Incoming, Refusal
from resumable.transports.base import Response
from resumable.wire.messages import RESUME_ONLY, STREAM_ID, Headers, Request, origin

MAX_BODY_BYTES = 64 * 1024 * 1024
TIMEOUT = (10.0, 600.0)

_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("TE", "Trailer", "Trailers", "Transfer-Encoding", "Upgrade"),
)
_CREDENTIAL_HEADER = re.compile(r"auth|(api|access|subscription|virtual)-?key|token|secret|passw")


class Upstream:
    """The one place that requests may go."""

    def __init__(self, url: str) -> None:
        try:
            self._url, (scheme, host, _) = urlsplit(url.strip()), origin(url.strip())
        except ValueError:
            raise UsageError("The upstream URL is malformed: check its host and port.") from None
        if scheme not in ("http", "https") or not host:
            raise UsageError("The upstream URL needs http:// or https://, and a host.")
        if "@" in self._url.netloc:
            raise UsageError(
                "The upstream URL cannot hold a password. Callers send their own keys."
            )

    def request(self, incoming: Incoming, environ: Mapping[str, Any]) -> Request:
        """The caller's request, with its path appended to ours."""
        path = environ.get("PATH_INFO") or "/"
        # Some servers also split at a backslash, and drop what follows a semicolon.
        if not path.startswith("/") or re.search(r"[/\\]\.\.?([/\\;]|$)", path):
            raise Refusal(400, "bad_path", "The path cannot hold . or .. as a segment.")
        query = quote(environ.get("QUERY_STRING", ""), "%/:?@!$&'()*+,;=[]", "latin-1")
        url = self._url._replace(
            path=self._url.path.rstrip("/") + quote(path, "/:@!$&'()*+,;=", "latin-1"),
            query="&".join(filter(None, [self._url.query, query])),
            fragment="",
        )
        # WSGI reads a header's bytes as Latin-1, and transports send text as UTF-8.
        headers = Headers(
            (name, value.encode("latin-1").decode(errors="replace"))
            for name, value in incoming.headers.items()
        )
        headers = _end_to_end(headers).merge(
            {
                **dict.fromkeys(("Host", "Expect", "Content-Length", STREAM_ID, RESUME_ONLY)),
                "Content-Type": environ.get("CONTENT_TYPE") or None,
                "Accept-Encoding": headers.get("Accept-Encoding", "identity"),
            }
        )
        return Request(incoming.method, url.geturl(), headers, incoming.body or None, TIMEOUT)


class Forwarded:
    """An upstream response as a WSGI application. If its body breaks, so does ours."""

    def __init__(self, response: Response) -> None:
        self._response = response
        self._whole = False

    def __call__(self, environ: Mapping[str, Any], start: Callable[..., object]) -> Forwarded:
        status = self._response.status
        headers = _end_to_end(self._response.headers).merge({"Date": None, "Server": None})
        start(f"{status} {responses.get(status, 'Unknown')}", sendable(headers))
        return self

    def __iter__(self) -> Iterator[bytes]:
        while chunk := self._response.read(decode=False):
            yield chunk
        self._whole = True

    def close(self) -> None:
        """Called by the server, however the response ended."""
        self._response.finish() if self._whole else self._response.close()


def read_body(environ: Mapping[str, Any]) -> bytes:
    """The request's body, within the limit."""
    declared = environ.get("CONTENT_LENGTH") or ""
    if not re.fullmatch(r"[0-9]{0,18}", declared):
        raise Refusal(400, "bad_length", "Content-Length is not a number.")
    unknown = not declared and environ.get("wsgi.input_terminated")
    size, body = int(declared or 0), b""
    if size <= MAX_BODY_BYTES:
        body = environ["wsgi.input"].read(MAX_BODY_BYTES + 1 if unknown else size)
    if max(size, len(body)) > MAX_BODY_BYTES:
        raise Refusal(413, "body_too_large", f"A request's body is limited to {MAX_BODY_BYTES:,}.")
    if len(body) < size:
        raise Refusal(400, "body_cut_short", "The request's body ended early.")
    return body


def owner_of(incoming: Incoming) -> str | None:
    """A hash of the caller's credentials, or `None` if there are none."""
    headers = [(name.lower(), value) for name, value in incoming.headers.items()]
    found = [pair for pair in headers if _CREDENTIAL_HEADER.search(pair[0])]
    query = parse_qsl(incoming.target.rpartition("?")[2], encoding="latin-1")
    found += [pair for pair in query if CREDENTIAL_NAME.search(pair[0])]
    # Load balancers change cookies between two requests, so they count only when nothing else does.
    found = found or [pair for pair in headers if pair[0] == "cookie"]
    return hashlib.sha256(json.dumps(sorted(found)).encode()).hexdigest() if found else None


def sendable(headers: Headers) -> list[tuple[str, str]]:
    """The fields that a WSGI server will take."""
    return [(k, v) for k, v in headers.items() if re.fullmatch(r"[\t\x20-\x7e\x80-\xff]*", v)]


def _end_to_end(headers: Headers) -> Headers:
    named = [name.strip() for name in headers.get("Connection", "").split(",")]
    return headers.merge(dict.fromkeys([*_HOP_BY_HOP, *named]))
