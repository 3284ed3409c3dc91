"""The cookies that redirects set during one call. Some servers redirect until theirs comes back.

A cookie goes only to the origin that set it, whatever its `Domain` says. The standard jar would
share it between the ports of a host, so each origin has a jar of its own.
"""

from __future__ import annotations

import re
from contextlib import suppress
from email.message import Message
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any
from urllib.request import Request as JarRequest

from resumable.transports.base import Response
from resumable.wire.messages import Request, origin

# Repeated headers are joined with commas. The comma in an `Expires` date has no name after it.
_BETWEEN_COOKIES = re.compile(r", (?=[^\s;,=]+=)")
_DOMAIN = re.compile(r";\s*domain\s*=[^;]*", re.IGNORECASE)


class Cookies:
    """One call's cookies."""

    def __init__(self) -> None:
        self._jars: dict[object, Any] = {}
        self._not_kept: set[object] = set()
        """The origins that have set a cookie which the caller's session does not hold."""
        self._from_transport: dict[object, str] = {}
        """The `Cookie` header that a session or pool adds, which ours would otherwise replace."""

    def learn(self, request: Request, redirect: Response) -> None:
        """Keep what the answer to `request` sets."""
        home = origin(request.url)
        if redirect.sent and not request.foreign and home not in self._not_kept:
            self._from_transport[home] = redirect.sent.headers.get("Cookie", "")
        if not (header := redirect.headers.get("Set-Cookie")):
            return
        if not redirect.keeps_cookies:
            self._not_kept.add(home)
        fields = Message()
        with suppress(UnicodeError):
            header = header.encode("latin-1").decode()
        for cookie in _BETWEEN_COOKIES.split(header):
            fields["Set-Cookie"] = _DOMAIN.sub("", cookie)
        jar = self._jars.setdefault(home, CookieJar())
        jar.extract_cookies(SimpleNamespace(info=lambda: fields), JarRequest(request.url))

    def add_to(self, request: Request) -> Request:
        """The request with its origin's cookies, which win over any of the same name."""
        if not self._jars or (home := origin(request.url)) not in self._jars:
            return request
        if not request.foreign and home not in self._not_kept:
            return request  # The session sends them.
        self._jars[home].add_cookie_header(carrier := JarRequest(request.url))
        if not (learned := carrier.get_header("Cookie")):
            return request
        names = {pair.partition("=")[0] for pair in learned.split("; ")}
        given = request.headers.get("Cookie", "")
        if not given and not request.foreign:
            given = self._from_transport.get(home, "")
        pairs = filter(None, map(str.strip, given.split(";")))
        kept = [pair for pair in pairs if pair.partition("=")[0] not in names]
        return request.with_headers({"Cookie": "; ".join([*kept, learned])})
