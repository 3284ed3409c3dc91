"""Sends a fallback's requests through the proxy that the SDK's client was given."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from resumable.transports.base import Abort, Response, Transport
from resumable.wire.messages import Request


@dataclass(repr=False, eq=False)
class ProxiedFallbacks(Transport):
    """A fallback without TLS is on the local network, so the proxy is not asked for it."""

    usual: Transport
    proxy: Any
    """The library's `Proxy`."""

    def send(self, request: Request, abort: Abort) -> Response:
        from requests.utils import should_bypass_proxies

        is_hosted = request.foreign and request.url.lower().startswith("https:")
        if not is_hosted or should_bypass_proxies(request.url, None):
            return self.usual.send(request, abort)
        user, password = self.proxy.auth or ("", "")
        url = self.proxy.url.copy_with(username=user, password=password)
        return _through(str(url)).send(request, abort)


@lru_cache(8)
def _through(proxy: str) -> Transport:
    import requests

    from resumable.transports.requests import RequestsTransport

    session = requests.Session()
    session.proxies = {"https": proxy}
    return RequestsTransport(session)
