"""The transport on a requests session."""

from __future__ import annotations

import io
import os
from functools import lru_cache
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from weakref import WeakKeyDictionary

import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from requests.structures import CaseInsensitiveDict
from requests.utils import default_headers, get_netrc_auth
from urllib3 import PoolManager, Retry

from resumable.transports._attempt import Attempt
from resumable.transports._environment import ca_location, may_name_proxy, netrc_file, netrc_login
from resumable.transports._failures import NETWORK_ERRORS, raise_send_failure
from resumable.transports._internals import close_pools, was_read
from resumable.transports._outgoing import ACCEPT_ENCODING, as_sent, encode_headers, unwanted
from resumable.transports._pools import HOSTS, IDLE_CONNECTIONS, overlay, private_pools, watch_pools
from resumable.transports._response import Urllib3Response
from resumable.transports.base import Abort, Response, Transport
from resumable.wire._status import TRANSIENT
from resumable.wire.messages import Headers, Request, origin

_STOCK_HEADERS = dict(default_headers())


class RequestsTransport(Transport):
    """Sends requests as a `requests.Session` would. This is the default transport.

    Args:
        session: Gives its auth, headers, params, cookies, hooks, adapters, proxies and
            certificates. It is not reconfigured, and its retries and redirects are not used.
            The default is a session that keeps no cookies.

    Example:
        >>> session = requests.Session()
        >>> session.headers["X-Team"] = "search"
        >>> client = resumable.Client(transport=resumable.RequestsTransport(session))
    """

    _idle_connections = IDLE_CONNECTIONS

    def __init__(self, session: requests.Session | None = None) -> None:
        self._bare = _bare_session(self._idle_connections)
        self._session = self._bare if session is None else session
        # The first key is the process id, so that a forked child never uses its parent's sockets.
        self._adapters: dict[int, WeakKeyDictionary[HTTPAdapter, HTTPAdapter]] = {}

    def send(self, request: Request, abort: Abort) -> Response:
        session = self._bare if request.foreign else self._session
        auth = _Authorizer(request, session)
        attempt = Attempt(abort, request.new_connection)
        try:
            with attempt:
                response = self._request(request, session, auth)
                prepared, sent = response.request, None
                # Nothing else adds a credential, or spells one in another way.
                if session is not self._bare or auth.applied or prepared.url != request.url:
                    sent = as_sent(request, prepared.url or "", prepared.headers)
                headers = Headers(response.headers)
                ours = Urllib3Response(
                    _body(response), attempt, response.status_code, headers, sent
                )
                # requests sends nothing from its jar if it is given a `Cookie` header.
                explicit = "Cookie" in request.headers or "Cookie" in session.headers
                ours.keeps_cookies = session is not self._bare and not explicit
                return ours
        except (*NETWORK_ERRORS, ValueError) as exc:
            if auth.failed:
                raise
            raise_send_failure(exc, request.url, attempt)

    def login_at(self, host: str) -> str | None:
        return netrc_login(host) if self._session.trust_env else None

    def close(self) -> None:
        for adapter in list(self._adapters.pop(os.getpid(), WeakKeyDictionary()).values()):
            for manager in (adapter.poolmanager, *adapter.proxy_manager.values()):
                close_pools(manager)

    def _request(
        self, request: Request, session: requests.Session, auth: _Authorizer
    ) -> requests.Response:
        network = self._session
        answers: list[requests.Response] = []
        hooks: Any = session.hooks.get("response") or []
        hooks = [hooks] if callable(hooks) else hooks
        view = overlay(
            session,
            # Certificates are looked up below, and netrc by `auth`, so only proxies are left.
            trust_env=network.trust_env and (network.verify is None or may_name_proxy()),
            get_adapter=self._adapter,
            hooks={"response": [lambda answer, **_: answers.append(answer), *hooks]},
            # Even with redirects off, this would read the whole body of a 3xx.
            resolve_redirects=lambda *args, **kwargs: iter(()),
        )
        # requests refuses a leading space, which `auth` puts back.
        headers: dict[str, Any] = {name: value.lstrip() for name, value in auth.headers.items()}
        if "Accept-Encoding" not in request.headers and (
            session.headers.get("Accept-Encoding") == _STOCK_HEADERS["Accept-Encoding"]
        ):
            headers["Accept-Encoding"] = ACCEPT_ENCODING
        headers |= dict.fromkeys(unwanted(request))
        trusted = ca_location() if network.verify is True and network.trust_env else None
        # Left on the session, these would lose to the environment.
        settings: dict[str, Any] = {
            "proxies": dict(network.proxies),
            "verify": trusted or network.verify,
            "cert": network.cert,
        }
        settings |= {"timeout": request.timeout, "allow_redirects": False, "stream": True}
        if network is self._bare and not (view.trust_env or request.auth):
            # There is nothing to merge, and merging would take a fifth of a short call.
            return type(session).send(view, _prepared(request, headers, auth), **settings)
        try:
            # This goes through `request`, because subclasses add their credentials there.
            return type(session).request(
                view,
                request.method,
                request.url,
                params=dict.fromkeys(request.query()),  # The URL's own win over the session's.
                headers=headers,
                data=request.body,
                auth=auth,
                **settings,
            )
        except Exception as exc:
            # A hook has raised for the status, which is for our caller to judge. An error of the
            # hook's own kind is passed on, unless another try may help. One of the network's may
            # be from a second request, which may have run.
            if not (auth.failed or isinstance(exc, requests.ConnectionError | requests.Timeout)):
                if isinstance(exc, requests.HTTPError) and exc.response is not None:
                    return exc.response
                if answers and answers[-1].status_code in TRANSIENT:
                    return answers[-1]
            raise
        finally:
            answers.clear()  # A response holds its hooks, so this would be a reference cycle.

    def _adapter(self, url: str) -> BaseAdapter:
        adapter = self._session.get_adapter(url)
        if not isinstance(adapter, HTTPAdapter):
            return adapter
        adapters = self._adapters.setdefault(os.getpid(), WeakKeyDictionary())
        return adapters.get(adapter) or adapters.setdefault(adapter, _private_adapter(adapter))


class OneStreamTransport(RequestsTransport):
    """To fill and empty a large pool would take half the CPU of a short stream."""

    _idle_connections = 8  # As many as a download uses.


class _Authorizer:
    """Applies the auth that requests would, but never in place of an explicit `Authorization`."""

    def __init__(self, request: Request, session: requests.Session) -> None:
        self.headers = encode_headers(request.headers)
        self.applied = False
        self.failed = False
        """The caller's own callable raised, which is no failure of the network."""
        self._request = request
        self._session = session

    def __call__(self, prepared: requests.PreparedRequest) -> requests.PreparedRequest:
        request, session = self._request, self._session
        headers: Any = prepared.headers
        headers.update({name: v for name, v in self.headers.items() if v != v.lstrip()})
        if request.foreign and request.auth is None:
            return prepared
        auth = request.auth or session.auth
        if auth is None:
            if "Authorization" in headers:
                return prepared
            auth = get_netrc_auth(request.url) if session.trust_env and netrc_file() else None
        explicit = headers.get("Authorization") if "Authorization" in request.headers else None
        if auth is None and "@" not in request.url:
            return prepared
        self.applied = self.failed = True
        prepared.prepare_auth(auth)
        self.failed = False
        if explicit is not None and request.auth is None:
            prepared.headers["Authorization"] = explicit
        return prepared


def _prepared(
    request: Request, headers: dict[str, Any], auth: _Authorizer
) -> requests.PreparedRequest:
    """What a session of our own would make of the request."""
    prepared = requests.PreparedRequest()
    prepared.prepare_method(request.method)
    prepared.url = _prepared_url(request.url)
    prepared.headers = CaseInsensitiveDict(_STOCK_HEADERS)
    for name, value in headers.items():
        if value is None:
            prepared.headers.pop(name, None)
        else:
            prepared.headers[name] = value
    prepared.body = request.body or None
    prepared.prepare_content_length(prepared.body)
    return auth(prepared)


@lru_cache(128)
def _prepared_url(url: str) -> str | None:
    prepared = requests.PreparedRequest()
    prepared.prepare_url(url, "")
    return prepared.url


def _bare_session(idle_connections: int) -> requests.Session:
    """A session with no credentials. It may serve many users, so it keeps no cookies."""
    session = requests.Session()
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    adapter = HTTPAdapter(pool_connections=HOSTS, pool_maxsize=idle_connections)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


def _private_adapter(adapter: HTTPAdapter) -> HTTPAdapter:
    """The adapter, with watched pools of its own and no retries."""
    make_proxy_manager = type(adapter).proxy_manager_for
    find_pool = type(adapter).get_connection_with_tls_context
    latest: tuple[object, Any] = None, None

    def proxy_manager_for(proxy: str, **settings: Any) -> PoolManager:
        if proxy not in private.proxy_manager and len(private.proxy_manager) >= HOSTS:
            private.proxy_manager.clear()  # Or a program that rotates proxies runs out of sockets.
        return watch_pools(make_proxy_manager(private, proxy, **settings))

    def get_pool(request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        nonlocal latest
        if proxies or type(adapter) is not HTTPAdapter:
            return find_pool(private, request, verify, proxies, cert)
        # The search takes a twentieth of a short call, and mostly ends where the last one did.
        wanted, (key, pool) = (origin(request.url), verify, cert), latest
        if wanted != key:
            latest = wanted, (pool := find_pool(private, request, verify, proxies, cert))
        return pool

    private = overlay(
        adapter,
        max_retries=Retry(False),
        poolmanager=private_pools(adapter.poolmanager),
        proxy_manager={},
        proxy_manager_for=proxy_manager_for,
        get_connection_with_tls_context=get_pool,
    )
    return private


def _body(response: requests.Response) -> Any:
    # Once the body has been read, what is left of `raw` would pass for an empty one.
    read = response.raw is None or was_read(response)
    return io.BytesIO(response.content) if read else response.raw
