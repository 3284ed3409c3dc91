"""The keys under which the process remembers an endpoint. None holds a credential.

`account_key` leaves out all headers but those that name an account, so that a header which differs
in each call does not hide an outage. Where a fact of another caller's could make a reply wrong or
spend a key, `backend_key` is used, which keeps every header that is not known to be routine.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Hashable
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
_CHOOSES_BACKEND = ("provider", "user", "chat_template", "chat_template_kwargs")

_names: WeakKeyDictionary[object, object] = WeakKeyDictionary()


def account_key(route: Route) -> Hashable:
    """The origin, the path, the model and the credentials."""
    fields = [
        (name, value)
        for name, value in _telling(route.request.headers)
        if CREDENTIAL_NAME.search(name) or _ACCOUNT.search(name)
    ]
    return _place(route), _caller(route, fields)


def backend_key(route: Route) -> Hashable:
    """The same, with whatever else may choose the server behind that address."""
    return _place(route), caller_key(route), repr([route.body.get(k) for k in _CHOOSES_BACKEND])


def caller_key(route: Route) -> Hashable:
    """The origin, and all that it may know the caller by."""
    request = route.request.under_headers(route.headers()) if route.headers else route.request
    return origin(request.url), _caller(route, _telling(request.headers))


def place_of(url: str, model: str) -> Hashable:
    """The first part of the first two keys, which is the same for all callers."""
    return origin(url), urlsplit(plain_url(url)).path, model


def _place(route: Route) -> Hashable:
    return place_of(route.request.url, route.model)


def _telling(headers: Headers) -> list[tuple[str, str]]:
    fields = ((name.lower(), value) for name, value in headers.items())
    return sorted((k, _SIGNATURE.sub(r"\1", v)) for k, v in fields if not _ROUTINE.search(k))


def _caller(route: Route, fields: list[tuple[str, str]]) -> Hashable:
    logins = [source for source in route.signers if isinstance(source, tuple)]
    digest = hashlib.sha256(ascii((fields, urlsplit(route.request.url).query, logins)).encode())
    return digest.digest(), *(_name_of(s) for s in route.signers if not isinstance(s, tuple))


def _name_of(signer: object) -> object:
    """A name that no other object gets, as it might get this one's `id` later."""
    try:
        return _names.setdefault(signer, object())
    except TypeError:
        return object()  # It cannot be recognized, so nothing is shared.
