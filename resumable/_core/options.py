"""Every option, declared and described once, with the check that each value must pass."""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

import tenacity

from resumable._core.endpoint import Endpoint, refuse_fixed_bodies
from resumable._core.feed import End, Feed, Test, Until
from resumable._core.reader import Recovery
from resumable.dialects.base import Dialect
from resumable.errors import UsageError
from resumable.strategies.base import Strategy
from resumable.transports.base import Transport
from resumable.wire.messages import STREAM_ID_RULE, STREAM_ID_VALUE, TOKEN

Progress = Callable[[int, "int | None"], object]
"""A function of the bytes that have arrived, and of the file's size if that is known."""
HeaderValues = Mapping[str, "str | bytes | None"]


class ClientOptions(TypedDict, total=False):
    """What a `Client` may set for all its calls. A call's own value wins.

    Options:
        headers: A dict, or a function that gives one for each connection. A value of `None`
            removes a header.
        auth: A `(user, password)` pair, or a requests auth object.
        timeout: Seconds, a `(connect, read)` pair, or `None`. The default is 10 to connect. To
            read, it is 300 for events, 600 for replies and 60 for files.
        transport: What sends the requests. The default is a `RequestsTransport()`.
        retry: A `tenacity.Retrying`. The default backs off, and gives up after 2 minutes without
            progress.
        strategy: How to go on after a cut. The default is `Auto()`.
        total_timeout: Seconds for the whole stream. By default there is no limit.
        progress_timeout: Seconds with nothing but heartbeats that count as a cut. By default only
            a reply that can be recovered has a limit, which `math.inf` turns off.
        on_recovery: A function that is called with each `Recovery`.
    """

    headers: HeaderValues | Callable[[], HeaderValues] | None
    auth: Any
    timeout: float | tuple[float | None, float | None] | None
    transport: Transport | None
    retry: tenacity.Retrying | None
    strategy: Strategy | None
    total_timeout: float | None
    progress_timeout: float | None
    on_recovery: Callable[[Recovery], object] | None


class SharedOptions(ClientOptions, total=False):
    """The options of `Client`.

    Options:
        fallbacks: For `generate`, the `Endpoint`s to go on at, in order, when a reply's own fails.
        first_token_timeout: For `generate`, the seconds until a fallback takes a silent call over.
        on_finish: For `generate`, a function that is called with each reply that has ended.
    """

    fallbacks: Sequence[Endpoint] | None
    first_token_timeout: float | None
    on_finish: Callable[[Any], object] | None


class RequestOptions(ClientOptions, total=False):
    """What every call takes.

    Options:
        method: The HTTP method. The default is GET, or POST if there is a body.
        params: Query parameters, as in requests.
        json: A body to send as JSON.
        data: A body as bytes, text or a form's dict. A file or an iterable is read once, up front.
    """

    method: str | None
    params: Any
    json: Any
    data: Any


class StreamOptions(RequestOptions, total=False):
    """What events and replies take.

    Options:
        framing: `"sse"` or `"ndjson"`. By default, the response's content type decides.
        resume_from: What `checkpoint()` gave in an earlier run. Events also take a bare id.
        checkpoint_file: A path that keeps the position, so that a later run goes on from it.
        max_age: Seconds after which a checkpoint is refused. By default there is no limit.
        stream_id: Names the stream to a relay. By default, a POST gets a random name.
        stream_id_header: The header for that name. The default is `Resumable-Stream-Id`.
    """

    framing: Literal["sse", "ndjson"] | None
    resume_from: Mapping[str, Any] | str | None
    checkpoint_file: str | os.PathLike[str] | None
    max_age: float | None
    stream_id: str | None
    stream_id_header: str | None


class EventOptions(StreamOptions, total=False):
    """The options of `events`.

    Options:
        until: Where the stream ends: an event's type, a function of an event, `Until.EOF` or
            `Until.FOREVER`. The default is `event: end` or `data: [DONE]`.
        feed: `"kubernetes"`, `"etcd"`, `"couchdb"`, `"wikimedia"`, `"langgraph"`, `"ntfy"` or a
            `Feed`. Without a `strategy`, the URL chooses any but ntfy.
        heartbeat: A function that is true for a greeting or heartbeat, which is then not yielded.
        expired: A function that is true for the server's notice that the position has expired.
    """

    until: End
    feed: Feed | str | None
    heartbeat: Test | None
    expired: Test | None


class ReplyOptions(StreamOptions, total=False):
    """The options of `generate`.

    Options:
        dialect: The provider's format, as a name or a `Dialect`. By default, the URL's path tells.
        live_reasoning: Release reasoning as it arrives, and not in whole blocks.
        live_tools: In `events()`, release a tool call's arguments as they arrive. A cut inside them
            then needs a restart that repeats them exactly.
        max_generations: The most generations to ask for beyond the first. By default a reply gets
            16 in all, and 4 in a row that add nothing.
        fallbacks: The `Endpoint`s to go on at, in order, when this one fails, even in mid-answer.
        first_token_timeout: Seconds until a generation's first output, if a fallback is ready.
        on_finish: A function that is called with the reply, once it has finished, failed or been
            closed.
    """

    dialect: Dialect | str | None
    live_reasoning: bool
    live_tools: bool
    max_generations: int | None
    first_token_timeout: float | None
    on_finish: Callable[[Any], object] | None
    fallbacks: Sequence[Endpoint] | None


class FileOptions(RequestOptions, total=False):
    """The options of `open_url`.

    Options:
        until: `Until.EOF` trusts a closed connection to end a file that has no length.
    """

    until: Literal[Until.EOF] | None


class DownloadOptions(FileOptions, total=False):
    """The options of `download`.

    Options:
        sha256: The digest that the file must have. A target that has it is not fetched again.
        checksum: The same for any algorithm of `hashlib`, as `"md5:HEX"`. Without either, a digest
            that the server sends is verified, unless this is `False`.
        if_changed: Give the target the server's time, and fetch nothing if time and size match.
        connections: The most connections for a large file. The default is 8.
        progress: `True` for a progress bar, or a function of `(done, total)` in bytes.
    """

    sha256: str | bytes | None
    checksum: str | bool | None
    if_changed: bool
    connections: int | None
    progress: bool | Progress | None


_Documented = TypeVar("_Documented")

# A TypedDict does not remember its bases before Python 3.12.
_BASES: dict[type, type] = {
    SharedOptions: ClientOptions,
    RequestOptions: ClientOptions,
    StreamOptions: RequestOptions,
    EventOptions: StreamOptions,
    ReplyOptions: StreamOptions,
    FileOptions: RequestOptions,
    DownloadOptions: FileOptions,
}


def lists_options(declared: type) -> Callable[[_Documented], _Documented]:
    """Append the descriptions of all these options to a docstring, so that `help()` shows them."""

    def append(target: _Documented) -> _Documented:
        text = inspect.cleandoc(target.__doc__ or "") + "\n\nOptions:"
        group: type | None = declared
        while group:
            text += inspect.cleandoc(group.__doc__ or "").partition("Options:")[2]
            group = _BASES.get(group)
        target.__doc__ = text
        return target

    return append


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
    "first_token_timeout": _SECONDS,
    "on_finish": (
        lambda v: callable(v) and not inspect.iscoroutinefunction(v),
        "a function that is defined with def, since it is never awaited",
    ),
    "max_age": (lambda v: v == 0 or _is_seconds(v), "a number of seconds"),
    "on_recovery": (callable, "a function"),
    "feed": (lambda v: v and isinstance(v, str | Feed), "a feed's name, or a Feed object"),
    "heartbeat": (callable, "a function of an event"),
    "expired": (callable, "a function of an event"),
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
    "if_changed": (lambda v: isinstance(v, bool), "True or False"),
    "connections": (lambda v: type(v) is int and v > 0, "a whole number, 1 or more"),
    "fallbacks": (
        lambda v: isinstance(v, list | tuple) and all(isinstance(e, Endpoint) for e in v),
        "a list of Endpoint objects, such as [resumable.Endpoint(url, headers=headers)]",
    ),
    "max_generations": (lambda v: isinstance(v, int) and v >= 0, "a whole number, 0 or more"),
}
_ON_THE_SESSION = "Set it on a Session, and pass transport=RequestsTransport(session)."
_ON_THEIR_CLIENT = (
    "Set it on the client that makes the call, or set the variable SSL_CERT_FILE or HTTPS_PROXY."
)
_OF_THE_NETWORK = ("verify", "cert", "proxy", "proxies", "cookies", "session")
_IN_THE_BODY = "It belongs in the body, json={...}."
_ELSEWHERE = {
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
            if name in _OF_THE_NETWORK:
                hint = _ON_THE_SESSION if "transport" in known else _ON_THEIR_CLIENT
            raise UsageError(f"{caller}() has no option {name}=. {_ELSEWHERE.get(name, hint)}")
        if value is not None and name in _CHECKS and not _CHECKS[name][0](value):
            raise UsageError(f"{name}= takes {_CHECKS[name][1]}.")
    if caller != "generate":  # All others that take fallbacks serve many calls.
        refuse_fixed_bodies(caller, options.get("fallbacks"))
