"""The transport on urllib3 alone."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote

from urllib3 import PoolManager, ProxyManager, Timeout
from urllib3.util import Url, make_headers, parse_url

from resumable.errors import UsageError
from resumable.transports._attempt import Attempt
from resumable.transports._environment import ca_location, proxy_for
from resumable.transports._failures import NETWORK_ERRORS, raise_send_failure
from resumable.transports._internals import close_pools, has_proxy
from resumable.transports._outgoing import ACCEPT_ENCODING, as_sent, encode_headers, unwanted
from resumable.transports._pools import HOSTS, IDLE_CONNECTIONS, private_pools, watch_pools
from resumable.transports._response import Urllib3Response
from resumable.transports.base import Abort, Response, Transport
from resumable.wire.messages import Headers, Request

_TRUST_SETTINGS = ("ca_certs", "ca_cert_dir", "ca_cert_data", "ssl_context")


class Urllib3Transport(Transport):
    """Sends requests with urllib3, and never imports requests.

    Args:
        pool: A `PoolManager` or `ProxyManager`, which gives its headers, certificates, proxy and
            size. It is not changed, and its retries are not used.

    Raises:
        UsageError: If `pool` is something else. `send` raises it for an `auth` callable.

    Example:
        >>> pool = urllib3.PoolManager(headers={"X-Team": "search"})
        >>> client = resumable.Client(transport=resumable.Urllib3Transport(pool))
    """

    def __init__(self, pool: PoolManager | None = None) -> None:
        if pool is not None and not isinstance(pool, PoolManager):
            raise UsageError("`pool` must be a urllib3.PoolManager or ProxyManager.")
        self._pool = PoolManager(HOSTS) if pool is None else pool
        # The first key is the process id, so that a forked child never uses its parent's sockets.
        self._managers: dict[int, dict[tuple[str | None, str | None], PoolManager]] = {}

    def send(self, request: Request, abort: Abort) -> Response:
        if request.auth is not None:
            raise UsageError(
                "An `auth` callable needs requests. Use RequestsTransport, or pass the "
                "credentials in `headers`, which may be a callable too."
            )
        own = encode_headers(request.headers)
        attempt = Attempt(abort, request.new_connection)
        try:
            url = parse_url(request.url)
            if url.scheme not in ("http", "https"):
                raise ValueError("The URL must start with http:// or https://")
            headers = self._headers(request, url, own)
            with attempt:
                raw = self._manager(request.url).urlopen(
                    request.method.upper(),
                    url._replace(auth=None, fragment=None).url,
                    headers=headers,
                    body=request.body,
                    timeout=Timeout(connect=request.timeout[0], read=request.timeout[1]),
                    retries=False,
                    redirect=False,
                    preload_content=False,
                    decode_content=False,
                )
                sent = as_sent(request, request.url, headers)
                received = Headers(raw.headers.items())  # vcrpy's are not always a mapping.
                return Urllib3Response(raw, attempt, raw.status, received, sent)
        except (*NETWORK_ERRORS, ValueError) as exc:
            raise_send_failure(exc, request.url, attempt)

    def close(self) -> None:
        for manager in list(self._managers.pop(os.getpid(), {}).values()):
            close_pools(manager)

    def _headers(self, request: Request, url: Url, own: dict[str, Any]) -> dict[str, Any]:
        layers: list[Any] = [{"Accept-Encoding": ACCEPT_ENCODING}]
        if not request.foreign:
            layers += [self._pool.headers, make_headers(basic_auth=_credentials(url))]
        fields = (field for layer in (*layers, own) for field in layer.items())
        merged = {name.lower(): (name, value) for name, value in fields}
        return dict(field for name, field in merged.items() if name not in unwanted(request))

    def _manager(self, url: str) -> PoolManager:
        settings = self._pool.connection_pool_kw
        has_trust = any(settings.get(name) for name in _TRUST_SETTINGS)
        proxy = None if has_proxy(self._pool) else proxy_for(url)
        key = (proxy, None if has_trust else ca_location())
        managers = self._managers.setdefault(os.getpid(), {})
        return managers.get(key) or managers.setdefault(key, self._new_manager(*key))

    def _new_manager(self, proxy: str | None, trusted: str | None) -> PoolManager:
        manager = private_pools(self._pool)
        settings = manager.connection_pool_kw
        if not settings.get("block"):
            settings.setdefault("maxsize", IDLE_CONNECTIONS)
        if trusted:
            settings["ca_cert_dir" if os.path.isdir(trusted) else "ca_certs"] = trusted
        if proxy is None:
            return manager
        url = parse_url(proxy)
        headers = make_headers(proxy_basic_auth=_credentials(url))
        address = url._replace(auth=None).url
        return watch_pools(ProxyManager(address, HOSTS, proxy_headers=headers, **settings))


def _credentials(url: Url) -> str | None:
    if not url.auth:
        return None
    user, _, password = url.auth.partition(":")
    return unquote(f"{user}:{password}")
