"""Every option, declared once, with the check that each value must pass."""

from __future__ import annotations

import difflib
import enum
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

import tenacity

from resumable._core.reader import Recovery
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.strategies.base import Strategy
from resumable.transports.base import Transport
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID_RULE, STREAM_ID_VALUE, TOKEN


class Until(enum.Enum):
    """Ends other than a marker."""

    EOF = "eof"
    """The stream ends when the server ends the body tidily."""
    FOREVER = "forever"
    """A live feed: only a 204 ends it, and outages of any length are waited out."""


End = Until | str | Callable[[Event], object] | None

Progress = Callable[[int, "int | None"], object]
"""Gets the bytes held, and the file's size if it is known."""


HeaderValues = Mapping[str, "str | bytes | None"]


class ClientOptions(TypedDict, total=False):
    """What a `Client` may set for all its calls. A call's own value wins."""

    headers: HeaderValues | Callable[[], HeaderValues] | None
    auth: Any
    timeout: float | tuple[float | None, float | None] | None
    transport: Transport | None
    retry: tenacity.Retrying | None
    strategy: Strategy | None
    total_timeout: float | None
    progress_timeout: float | None
    on_recovery: Callable[[Recovery], object] | None


class RequestOptions(ClientOptions, total=False):
    """What every call takes."""

    method: str | None
    params: Any
    json: Any
    data: Any


class StreamOptions(RequestOptions, total=False):
    """What events and replies take."""

    framing: Literal["sse", "ndjson"] | None
    resume_from: Mapping[str, Any] | str | None
    checkpoint_file: str | os.PathLike[str] | None
    max_age: float | None
    stream_id: str | None
    stream_id_header: str | None


class EventOptions(StreamOptions, total=False):
    """The options of `events`."""

    until: End


class ReplyOptions(StreamOptions, total=False):
    """The options of `generate`."""

    dialect: Dialect | str | None
    live_reasoning: bool
    max_generations: int | None


class FileOptions(RequestOptions, total=False):
    """The options of `open_url`."""

    until: Literal[Until.EOF] | None


class DownloadOptions(FileOptions, total=False):
    """The options of `download`."""

    sha256: str | bytes | None
    progress: bool | Progress | None


def _is_seconds(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value > 0


def _is_timeout(value: Any) -> bool:
    pair = isinstance(value, tuple | list) and len(value) == 2
    return all(part is None or _is_seconds(part) for part in (value if pair else [value]))


def _is_token(value: Any) -> bool:
    return isinstance(value, str) and bool(TOKEN.fullmatch(value))


_SECONDS = (_is_seconds, "a number of seconds above 0")
_CHECKS: dict[str, tuple[Callable[[Any], object], str]] = {
    "headers": (lambda v: isinstance(v, Mapping) or callable(v), "a dict, or a function for one"),
    "auth": (
        lambda v: callable(v) or (isinstance(v, tuple | list) and len(v) == 2),
        "a (user, password) pair or a requests auth object. A token goes in headers=",
    ),
    "timeout": (_is_timeout, "seconds above 0, or a (connect, read) pair of them"),
    "transport": (
        lambda v: isinstance(v, Transport),
        "a transport object, such as RequestsTransport(session)",
    ),
    "retry": (lambda v: isinstance(v, tenacity.Retrying), "a tenacity.Retrying object"),
    "strategy": (lambda v: isinstance(v, Strategy), "a strategy object, such as Restart()"),
    "total_timeout": _SECONDS,
    "progress_timeout": _SECONDS,
    "max_age": (lambda v: v == 0 or _is_seconds(v), "a number of seconds"),
    "on_recovery": (callable, "a function"),
    "method": (_is_token, "an HTTP method"),
    "framing": (lambda v: v in ("sse", "ndjson"), "'sse' or 'ndjson'"),
    "checkpoint_file": (lambda v: v and isinstance(v, str | os.PathLike), "a path"),
    "stream_id": (lambda v: isinstance(v, str) and STREAM_ID_VALUE.fullmatch(v), STREAM_ID_RULE),
    "stream_id_header": (_is_token, "a header's name"),
    "until": (
        lambda v: v and (isinstance(v, str | Until) or callable(v)) and v is not Until,
        "an event's name, a function of an event, Until.EOF or Until.FOREVER",
    ),
    "progress": (lambda v: isinstance(v, bool) or callable(v), "True, or a function"),
    "max_generations": (lambda v: isinstance(v, int) and v >= 0, "a whole number, 0 or more"),
}
_ON_THE_SESSION = "Set it on a Session, and pass transport=RequestsTransport(session)."
_IN_THE_BODY = "It belongs in the body, json={...}."
_ELSEWHERE = {
    **dict.fromkeys(("verify", "cert", "proxies", "cookies", "session"), _ON_THE_SESSION),
    **dict.fromkeys(("model", "messages", "temperature", "max_tokens"), _IN_THE_BODY),
    "stream": "Every response is streamed.",
    "allow_redirects": "Redirects are always followed.",
    "files": "Build the body yourself, and pass it in data=.",
    "body": "Did you mean json= or data=?",
    "api_key": "Pass the key in headers=.",
    "last_event_id": "Did you mean resume_from=?",
}


def check(caller: str, options: Mapping[str, Any], declared: type) -> None:
    """Raise `UsageError` for an option that is not `declared`, or a value that cannot work."""
    known = declared.__annotations__
    for name, value in options.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(known)}."
            raise UsageError(f"{caller}() has no option {name}=. {_ELSEWHERE.get(name, hint)}")
        if value is not None and name in _CHECKS and not _CHECKS[name][0](value):
            raise UsageError(f"{name}= takes {_CHECKS[name][1]}.")
