"""Redirects, followed here so that every transport keeps credentials at their origin."""

from __future__ import annotations

import string
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, urljoin, urlsplit

from resumable.errors import HTTPStatusError, LimitError
from resumable.transports._cookies import Cookies
from resumable.transports.base import Response
from resumable.wire.messages import Head, Headers, Request, origin, public_url

MAX_REDIRECTS = 20
REDIRECTS = frozenset({301, 302, 303, 307, 308})
HARMLESS_HEADERS = frozenset(
    {
        *("accept", "accept-encoding", "accept-language", "cache-control", "user-agent"),
        *("range", "if-range", "last-event-id"),
    }
)
"""The only headers that follow a redirect to another origin."""


def follow(
    send: Callable[[Request], Response],
    request: Request,
    cookies: Cookies,
    login_at: Callable[[str], str | None],
) -> tuple[Response, Head]:
    """Send a request, and return the first response that is not a redirect."""
    first = request
    hops: list[Head] = []
    may_log_in = not first.foreign and "authorization" not in first.headers.removed
    for _ in range(MAX_REDIRECTS + 1):
        response = send(cookies.add_to(request))
        head = Head(response.status, response.headers, request, tuple(hops))
        if head.status not in REDIRECTS or "Location" not in head.headers:
            return response, head
        response.finish()
        cookies.learn(request, response)
        hops.append(head)
        request = _next_request(head)
        scheme, host, _ = origin(request.url)
        if (origin(head.request.url)[0], scheme) == ("https", "http"):
            may_log_in = False  # From here on, anyone on the path can choose the next host.
        if may_log_in and request.foreign and host and (login := login_at(host)):
            request = request.with_headers({"Authorization": login})
    raise LimitError(f"{public_url(first.url)} redirected more than {MAX_REDIRECTS} times.")


def is_same_origin(url: str, home_url: str) -> bool:
    """Whether `url` has the origin of `home_url`, or is its upgrade from http to https."""
    try:
        home, there = origin(home_url), origin(url)
    except ValueError:
        return False
    return home == there or (home, there) == (("http", home[1], 80), ("https", home[1], 443))


def confine(request: Request, home_url: str) -> Request:
    """The request, without any credentials if it goes to another origin than `home_url`."""
    if is_same_origin(request.url, home_url):
        return request
    kept = {k: v for k, v in request.headers.items() if k.lower() in HARMLESS_HEADERS}
    return replace(request, headers=Headers(kept), auth=None, foreign=True)


def _next_request(head: Head) -> Request:
    request = head.request
    if not (location := head.headers["Location"].strip(" \t")):
        raise _refuse(head, "an empty Location")
    try:
        url = _resolve(location, request.url)
        scheme, host, _ = origin(url)
    except ValueError:
        raise _refuse(head, "a malformed URL") from None
    if scheme not in ("http", "https") or not host:
        raise _refuse(head, "a URL that is not HTTP")

    if head.status == 303 or (head.status in (301, 302) and request.method == "POST"):
        request = request.as_get()
    moved = replace(request, url=url)
    if is_same_origin(url, request.url):
        return moved
    if request.body:
        raise _refuse(
            head,
            f"another origin, {public_url(url)}, and a body is never sent on to one. "
            "If you trust it, use that URL",
        )
    return confine(moved, request.url)


def _resolve(location: str, base: str) -> str:
    """The URL that a `Location` names, with each raw byte of its path and query escaped once."""
    # The HTTP libraries read a header as Latin-1. A mock may give text, which needs no repair.
    with suppress(UnicodeEncodeError):
        location = location.encode("latin-1").decode(errors="surrogateescape")
    url = urljoin(base, location)
    if url.isascii():
        return url
    parts = urlsplit(url)
    path, query = (
        quote(part, string.punctuation, errors="surrogateescape")
        for part in (parts.path, parts.query)
    )
    return parts._replace(path=path, query=query, fragment="").geturl()


def _refuse(head: Head, where: str) -> HTTPStatusError:
    message = f"{public_url(head.request.url)} redirected ({head.status}) to {where}."
    return HTTPStatusError(message, status_code=head.status)
