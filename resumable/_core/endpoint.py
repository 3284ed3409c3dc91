"""Another place to get a reply from, when the first one fails."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from fnmatch import fnmatchcase
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import urlsplit

from resumable import dialects
from resumable._core.call import Call
from resumable.dialects._forms import stream_url
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.wire.messages import public_url

_BASE_PATH = re.compile(r"(^|/v\d\w*|/openai|/anthropic)/*$")
"""An SDK's base URL. As a fallback it would fail only in an outage, so it is refused at once."""

_Class = TypeVar("_Class", bound=type[Any])


def _explaining_unknown_options(kind: _Class) -> _Class:
    initialize, known = kind.__init__, [field.name for field in fields(kind)]

    @wraps(initialize)
    def checked(*arguments: Any, **options: Any) -> None:
        if unknown := [name for name in options if name not in known]:
            raise UsageError(
                f"Endpoint() has no option {unknown[0]}=. Pass a key in headers=, and change the "
                f"body with edit=. It takes {', '.join(known)}."
            )
        initialize(*arguments, **options)

    kind.__init__ = checked
    return kind


@_explaining_unknown_options
@dataclass(frozen=True, repr=False, eq=False)
class Endpoint:
    """A fallback for `generate`, `Client`, the SDK drop-in or the gateway.

    It gets only its own headers and auth. Nothing of the first endpoint's goes to it.

    Args:
        url: The whole URL, such as `https://host/v1/chat/completions`.
        headers: A dict, or a function that gives one for each connection.
        auth: A `(user, password)` pair, or a requests auth object.
        model: Replaces the caller's model. A dict leads from patterns of the caller's model, such
            as `"claude-haiku*"`, to names. The first match wins, and with none the endpoint is not
            used. A chat endpoint needs a model to take a Messages or a Responses call.
        edit: A function that is given a copy of each body just before it is sent here, and
            returns the body to send.
        json: A whole body, in place of the caller's, for a format that the call cannot be
            translated to. That is one fixed question, so only a single `generate` takes it.
        dialect: Its format, as a name or a `Dialect`. By default its path tells, or else it is
            that of the first endpoint.

    Raises:
        UsageError: If the URL, an option, a header or the dialect is wrong.

    Example:
        spare = resumable.Endpoint(spare_url, headers={"Authorization": f"Bearer {key}"}, model="m")
        reply = resumable.generate(url, json=body, fallbacks=[spare])
    """

    url: str
    _: KW_ONLY
    headers: Any = None
    auth: Any = None
    model: str | Mapping[str, str] | None = None
    edit: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    json: dict[str, Any] | None = None
    dialect: Dialect | str | None = None

    def __post_init__(self) -> None:
        if not (self.auth is None or callable(self.auth) or isinstance(self.auth, tuple | list)):
            raise UsageError("auth= takes a (user, password) pair. A token goes in headers=.")
        if not (isinstance(self.json, dict | None) and (self.edit is None or callable(self.edit))):
            raise UsageError("An Endpoint takes a dict in json=, and a function in edit=.")
        if not (isinstance(self.model, str | None) or _is_table_of_names(self.model)):
            raise UsageError("model= takes a name, or a dict from patterns to names.")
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

    def model_for(self, asked: str) -> str | None:
        """The model for a call that named this one: `""` to keep it, `None` if no pattern fits."""
        if not isinstance(self.model, Mapping):
            return self.model or ""
        fits = (key for key in self.model if fnmatchcase(asked.lower(), key.strip().lower()))
        return next(map(self.model.get, fits), None)


def refuse_fixed_bodies(caller: str, fallbacks: Iterable[Endpoint] | None) -> None:
    """For whatever serves many calls: each would get the answer to the one question."""
    for endpoint in fallbacks or ():
        if endpoint.json is not None:
            raise UsageError(
                f"{caller}() serves many calls, and {endpoint!r} would answer the question in its "
                "json= in place of each. To change fields, give it edit=, a function from body to "
                "body. For one call, pass it to generate(fallbacks=)."
            )


def _is_table_of_names(value: object) -> bool:
    words = [*value, *value.values()] if isinstance(value, Mapping) else []
    return bool(words) and all(word and isinstance(word, str) for word in words)
