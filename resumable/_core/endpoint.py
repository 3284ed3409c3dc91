"""Another place to get a reply from, when the first one fails."""

from __future__ import annotations

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any
from urllib.parse import urlsplit

from resumable import dialects
from resumable._core.call import Call
from resumable.dialects._forms import stream_url
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.wire.messages import public_url

_BASE_PATH = re.compile(r"(^|/v\d\w*|/openai|/anthropic)/*$")
"""An SDK's base URL. As a fallback it would fail only in an outage, so it is refused at once."""


@dataclass(frozen=True, repr=False, eq=False)
class Endpoint:
    """A fallback for `generate`, `Client`, the SDK drop-in or the gateway.

    It gets only its own headers and auth. Nothing of the first endpoint's goes to it.

    Args:
        url: The whole URL, such as `https://host/v1/chat/completions`.
        headers: A dict, or a function that gives one for each connection.
        auth: A `(user, password)` pair, or a requests auth object.
        model: Replaces the model in the caller's body.
        json: A whole body, in place of the caller's. An endpoint of another dialect needs one,
            since requests are not translated. Under an SDK or the gateway, such an endpoint serves
            only the calls that are in its own format.
        dialect: Its format, as a name or a `Dialect`. By default its path tells, or else it is
            that of the first endpoint.

    Raises:
        UsageError: If the URL, a header or the dialect is wrong.

    Example:
        spare = resumable.Endpoint(spare_url, headers={"Authorization": f"Bearer {key}"}, model="m")
        reply = resumable.generate(url, json=body, fallbacks=[spare])
    """

    url: str
    _: KW_ONLY
    headers: Any = None
    auth: Any = None
    model: str | None = None
    json: dict[str, Any] | None = None
    dialect: Dialect | str | None = None

    def __post_init__(self) -> None:
        if not (self.auth is None or callable(self.auth) or isinstance(self.auth, tuple | list)):
            raise UsageError("auth= takes a (user, password) pair. A token goes in headers=.")
        if not (isinstance(self.json, dict | None) and isinstance(self.model, str | None)):
            raise UsageError("An Endpoint takes a dict in json=, and a name in model=.")
        options = {"headers": self.headers, "json": self.json}
        url = Call(self.url, options, {}, headers={}, read_timeout=1).request.url
        if self.dialect is not None or _BASE_PATH.search(urlsplit(url).path):
            dialects.choose(url, self.dialect)

    def __repr__(self) -> str:
        return f"<Endpoint {public_url(str(self.url))}>"

    def dialect_beside(self, first: Dialect) -> Dialect:
        """The format that it speaks, given that of the first endpoint."""
        if self.dialect is not None:
            return dialects.choose("", self.dialect)
        named = dialects.detect(stream_url(str(self.url).strip()))
        return first if named is None or named.name == first.name else named
