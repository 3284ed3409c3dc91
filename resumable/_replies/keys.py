"""The keys under which the process remembers an endpoint. None holds a credential.

The more harm a fact of another caller's could do, the more its key holds. `account_key` leaves out
all headers but those that name an account, so that one which differs in each call does not hide an
outage. `backend_key` keeps every header that is not known to be routine.
"""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Hashable
from functools import lru_cache
from types import MethodType
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from resumable._core.secrets import CREDENTIAL_NAME
from resumable._replies.route import Route
from resumable.dialects._forms import plain_url
from resumable.wire.messages import Headers, origin

_ROUTINE = re.compile(
    r"^(accept|content-|cache-control|connection|host$|user-agent|resumable-|x-stainless-)"
    r"|(request|correlation|invocation|stream)-?id|idempotency|trace|baggage|^(x-)?b3|date$|sha256$"
)
_ACCOUNT = re.compile(r"organi[sz]ation|project|tenant|workspace|account")
_SIGNATURE = re.compile(r"(?<=Credential=)([^/]+)/.*")
"""All but the key's id in a signed `Authorization` differs from one request to the next."""
_BESIDE_A_KEY = re.compile(r"^cookie$|session-?id$")
"""A client adds these by itself, as an SDK does with a CDN's cookie. The key says whose it is."""
_OF_THE_FORMAT = {"alt", "api-version", "beta"}
"""Query parameters that SDKs add, and that name no caller."""
_CHOOSES_BACKEND = ("provider", "user", "chat_template", "chat_template_kwargs")

_Fields = list[tuple[str, str]]

_accounts: WeakKeyDictionary[Route, Hashable] = WeakKeyDictionary()
_names: WeakKeyDictionary[object, object] = WeakKeyDictionary()


def open_key(route: Route) -> Hashable:
    """The origin, the path, the model, and the credentials that the request itself shows."""
    return _place(route), _digest(route, _of_account(route.request.headers))


def account_key(route: Route) -> Hashable:
    """The same, with the credentials that are added to it as it is sent."""
    if route not in _accounts:
        _accounts[route] = _place(route), _caller(route, _of_account(_headers_now(route)))
    return _accounts[route]


def backend_key(route: Route) -> Hashable:
    """The same, with whatever else may choose the server behind that address."""
    return _place(route), caller_key(route), repr([route.body.get(k) for k in _CHOOSES_BACKEND])


def caller_key(route: Route) -> Hashable:
    """The origin, and all that it may know the caller by."""
    return origin(route.request.url), _caller(route, _telling(_headers_now(route)))


def is_same_account(first: Route, fallback: Route) -> bool:
    """Whether one server is sure to take both for the same caller. Another key may be another's."""
    if origin(first.request.url) != origin(fallback.request.url):
        return False
    same_signers = all(signer in first.signers for signer in fallback.signers)
    return same_signers and _credentials(first) == _credentials(fallback)


def place_of(url: str, model: str) -> Hashable:
    """The first part of those keys, which is the same for all callers."""
    return origin(url), urlsplit(plain_url(url)).path, model


def _place(route: Route) -> Hashable:
    return place_of(route.request.url, route.model)


def _headers_now(route: Route) -> Headers:
    try:
        given = route.headers() if route.headers else Headers()
    except Exception:  # A fallback's function must not fail a call that may never need it.
        given = Headers({"Unknown-Key": uuid.uuid4().hex})
    return given.merge(route.request.headers)


def _telling(headers: Headers) -> _Fields:
    fields = ((name.lower(), value) for name, value in headers.items())
    return sorted(field for field in fields if not _ROUTINE.search(field[0]))


def _of_account(headers: Headers) -> _Fields:
    fields = ((name.lower(), value) for name, value in headers.items() if _names_account(name))
    return sorted((name, _SIGNATURE.sub(r"\1", value)) for name, value in fields)


def _credentials(route: Route) -> tuple[_Fields, dict[str, str]]:
    fields, query = _of_account(_headers_now(route)), route.request.query()
    keys = [field for field in fields if not _BESIDE_A_KEY.search(field[0])]
    return keys or fields, {name: query[name] for name in query.keys() - _OF_THE_FORMAT}


@lru_cache(maxsize=256)
def _names_account(header: str) -> bool:
    name = header.lower()
    return not _ROUTINE.search(name) and bool(CREDENTIAL_NAME.search(name) or _ACCOUNT.search(name))


def _digest(route: Route, fields: object) -> bytes:
    return hashlib.sha256(ascii((fields, urlsplit(route.request.url).query)).encode()).digest()


def _caller(route: Route, fields: _Fields) -> Hashable:
    return _digest(route, fields), *(_name_of(signer, route) for signer in route.signers)


def _name_of(signer: object, route: Route) -> Hashable:
    """A name that no other object gets, as it might get this one's `id` later."""
    if isinstance(signer, MethodType):  # Python makes a new one at each use.
        return _name_of(signer.__self__, route), signer.__name__
    try:
        return _names.setdefault(signer, object())
    except TypeError:  # It is compared by its content, as requests' basic auth is.
        return _digest(route, (type(signer), getattr(signer, "__dict__", signer)))
