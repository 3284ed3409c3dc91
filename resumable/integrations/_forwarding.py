"""What the integrations share on their side of the handover: options, and views of responses."""

from __future__ import annotations

import inspect
import io
from collections.abc import Mapping
from typing import Any, TypedDict

from resumable import dialects
from resumable._core.options import ReplyOptions, check
from resumable.errors import UsageError
from resumable.transports._attempt import Attempt
from resumable.transports._internals import socket_of
from resumable.transports._response import Urllib3Response
from resumable.transports._sockets import keep_alive
from resumable.transports.base import Abort, Response
from resumable.wire.messages import Headers

OPTIONS = (
    *("strategy", "retry", "total_timeout", "progress_timeout", "on_recovery"),
    *("dialect", "live_reasoning", "live_tools", "max_generations"),
    *("stream_id_header", "fallbacks", "first_token_timeout", "on_finish"),
)
"""Those of `generate` that are not about the request, which the other client makes."""


def take_options(
    caller: str, options: dict[str, Any], others: tuple[str, ...], *, plain_calls: bool = True
) -> dict[str, Any]:
    """Remove our options from these, and return them checked. The rest must be among `others`."""
    names = (*OPTIONS, *others, *["always_stream"] * plain_calls)
    known = TypedDict("known", dict.fromkeys(names, Any))  # type: ignore[misc]
    check(caller, dict.fromkeys(options), known)
    given = {name: options.pop(name, None) for name in OPTIONS}
    ours = {name: value for name, value in given.items() if value is not None}
    check(caller, ours, ReplyOptions)
    if inspect.iscoroutinefunction(ours.get("on_recovery")):
        raise UsageError("on_recovery= is never awaited, so define it with def, not async def.")
    if options.pop("always_stream", False):
        ours["always_stream"] = True
    if "dialect" in ours:
        ours["dialect"] = dialects.choose("", ours["dialect"])
    return ours


def set_read_timeout(raw: Any, seconds: float | None) -> None:
    """Give the body of urllib3's response another timeout than its headers had."""
    if sock := socket_of(raw):
        sock.settimeout(seconds)


def opened(raw: Any, status: int, headers: Mapping[str, str], abort: Abort) -> Response:
    """Our view of a response that urllib3 has opened for another client, or of a body in bytes."""
    if sock := socket_of(raw):
        keep_alive(sock)
    body = io.BytesIO(raw) if isinstance(raw, bytes) else raw
    return Urllib3Response(body, Attempt(abort), status, Headers(headers), None)
