"""Sends a fallback's requests through the proxy that the SDK's client was given."""

from __future__ import annotations

from base64 import b64encode
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote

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
        url, headers = self.proxy.url, dict(self.proxy.headers)
        if login := self.proxy.raw_auth:
            # requests would take this from the URL too, but only in Latin-1.
            basic = f"Basic {b64encode(b':'.join(login)).decode()}"
            headers.setdefault("proxy-authorization", basic)
        if url.scheme.startswith("socks"):  # The library always has the proxy resolve a name.
            user, password = (quote(part, safe="") for part in login or (b"", b""))
            url = url.copy_with(scheme="socks5h", username=user, password=password)
        return _through(str(url), tuple(headers.items())).send(request, abort)


@lru_cache(8)
def _through(url: str, headers: tuple[tuple[str, str], ...]) -> Transport:
    import requests

    from resumable.transports.requests import RequestsTransport

    class Adapter(requests.adapters.HTTPAdapter):
        def proxy_headers(self, proxy: str) -> dict[str, str]:
            return dict(headers)

    session = requests.Session()
    session.proxies = {"https": url}
    session.mount("https://", Adapter())
    return RequestsTransport(session)
