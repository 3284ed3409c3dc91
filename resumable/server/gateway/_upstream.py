"""What crosses the gateway: a caller's request, and an answer that comes back unchanged."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.client import responses
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from resumable._core.call import CONNECT_TIMEOUT
from resumable._core.secrets import CREDENTIAL_NAME
from resumable._replies.route import READ_TIMEOUT
from resumable.errors import TransportError, UsageError
from resumable.server._http import HEADER_VALUE, Incoming, Refusal, StreamedBody
from resumable.transports.base import Response
from resumable.wire import messages
from resumable.wire.messages import RESUME_ONLY, STREAM_ID, TOKEN, UNFRAMED, Head, Headers, Request

App = Callable[[Mapping[str, Any], Callable[..., object]], Iterable[bytes]]

MAX_BODY_BYTES = 64 * 1024 * 1024

_VARIES = re.compile(r"idempotency|^cookie$|^x-goog-api-client$")
"""Named like credentials, but they differ between one caller's requests."""
_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("TE", "Trailer", "Trailers", "Transfer-Encoding", "Upgrade"),
)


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


def owner_of(headers: Mapping[str, str], query: str) -> str | None:
    """A hash of the caller's credentials, or `None` if there are none."""
    sent = [(name.lower(), value) for name, value in headers.items()]
    fields = sent + parse_qsl(query, encoding="latin-1")
    found = [(k, v) for k, v in fields if CREDENTIAL_NAME.search(k) and not _VARIES.search(k)]
    # Load balancers change cookies between two requests, so they count only when nothing else does.
    found = found or [pair for pair in sent if pair[0] == "cookie"]
    return hashlib.sha256(json.dumps(sorted(found)).encode()).hexdigest() if found else None


class Upstream:
    """The one place that requests may go."""

    def __init__(self, url: str) -> None:
        url = str(url).strip()
        try:
            self._url, (scheme, host, _) = urlsplit(url), messages.origin(url)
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
        # Only the target as it was sent still tells `org%2Fmodel` from `org/model`.
        raw = (environ.get("RAW_URI") or environ.get("REQUEST_URI") or "").partition("?")[0]
        path = raw if unquote(raw, "latin-1") == path else path.replace("%", "%25")
        query = quote(environ.get("QUERY_STRING", ""), "%/:?@!$&'()*+,;=[]", "latin-1")
        url = self._url._replace(
            path=self._url.path.rstrip("/") + quote(path, "%/:@!$&'()*+,;=", "latin-1"),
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
        timeout = CONNECT_TIMEOUT, READ_TIMEOUT
        return Request(incoming.method, url.geturl(), headers, incoming.body or None, timeout)


def forwarded(response: Response, request: Request) -> App:
    """An upstream response as a WSGI application. It vouches for no more than the upstream did.

    This waits for the body to begin, since until then a `TransportError` can be a status.
    """
    status, theirs = response.status, response.headers
    has_body = request.method != "HEAD" and status not in (204, 304)
    unframed = has_body and not Head(status, theirs, request).framed
    ours = {"Date": None, "Server": None, UNFRAMED: "1" if unframed else None}
    if "Transfer-Encoding" in theirs:
        ours["Content-Length"] = None
    first = response.read(decode=False)

    def chunks(chunk: bytes) -> Iterator[bytes]:
        try:
            while chunk:
                yield chunk
                chunk = response.read(decode=False)
        except TransportError:
            # Raising is WSGI's only way to break a connection.
            raise ConnectionAbortedError("The upstream's response was cut.") from None
        response.finish()

    def app(environ: Mapping[str, Any], start: Callable[..., object]) -> StreamedBody:
        line = f"{status} {responses.get(status, 'Unknown')}"
        start(line, sendable(_end_to_end(theirs).merge(ours)))
        return StreamedBody(chunks(first), response.close)

    return app


def sendable(headers: Headers) -> list[tuple[str, str]]:
    """The fields that a WSGI server will take. Each cookie needs its own (RFC 9110, 5.3)."""
    fields = list(headers.merge({"Set-Cookie": None}).items())
    fields += [("Set-Cookie", cookie) for cookie in headers.cookie_lines]
    return [(k, v) for k, v in fields if TOKEN.fullmatch(k) and HEADER_VALUE.fullmatch(v)]


def _end_to_end(headers: Headers) -> Headers:
    named = [name.strip() for name in headers.get("Connection", "").split(",")]
    return headers.merge(dict.fromkeys([*_HOP_BY_HOP, *named]))
