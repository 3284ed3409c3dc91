"""Turns a call of `generate` into a reply that has not been sent yet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from resumable import dialects
from resumable._core.call import split_url
from resumable._core.checkpoint import damage_reported
from resumable._core.checkpoint_file import Checkpoints
from resumable._core.options import ReplyOptions, check
from resumable._replies.fallbacks import Spares
from resumable._replies.reply import Reply
from resumable._replies.route import Route, Setup, model_call
from resumable._replies.saved import Saved
from resumable._replies.state import ReplyState
from resumable.dialects._malformed import body_checked
from resumable.errors import UsageError
from resumable.strategies._auto import Auto
from resumable.wire.messages import STREAM_ID, public_url

_OF_THE_SETUP = Setup.__annotations__.keys() & ReplyOptions.__annotations__.keys()


def start_reply(
    url: str,
    given: Mapping[str, Any],
    shared: Mapping[str, Any],
    signers: tuple[object, ...] | None = None,
    **of_the_door: Any,
) -> Reply:
    """`shared` are a client's options. A handover adds a route's `signers` and more of `Setup`."""
    check("generate", given, ReplyOptions)
    dialect = dialects.choose(split_url(url, None)[0], given.get("dialect"))
    call = model_call(url, given, shared, dialect)
    request, options = call.request, call.options
    chosen = {name: options[name] for name in _OF_THE_SETUP if options.get(name) is not None}
    named = request.headers.get(chosen.get("stream_id_header", STREAM_ID))
    setup = Setup(**{"strategy": Auto(), "stream_id": named, **chosen, **of_the_door})
    with body_checked(dialect, UsageError):
        signers = _signers(options) if signers is None else signers
        first = Route(dialect.prepare(request), dialect, call.headers, signers=signers)
    own_list = not setup.forwards and bool(given.get("fallbacks"))
    spares = Spares(options.get("fallbacks") or (), request, first, setup, own_list=own_list)

    checkpoints = Checkpoints("reply", request, options)
    loaded = checkpoints.load()
    if isinstance(loaded, str):
        raise UsageError("A reply resumes from what checkpoint() gave, since that holds its text.")
    with damage_reported():
        saved = None if loaded is None else msgspec.convert(loaded, Saved)
    state, taken = ReplyState(setup, first, spares, saved), saved.position if saved else None
    return Reply(state, taken, call.settings(), checkpoints, public_url(request.url))


def _signers(options: Mapping[str, Any]) -> tuple[object, ...]:
    """What in these options may add credentials to a request as it is sent."""
    auth, transport = options.get("auth"), options.get("transport")
    callers = transport and transport is not options.get("own_transport")
    return (*[auth] * callable(auth), *[transport] * bool(callers))
