"""Assembles the `EventStream` for a call, from its start, an id or a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from resumable._core.call import Call, checked_header
from resumable._core.checkpoint import damage_reported, unsigned
from resumable._core.checkpoint_file import Checkpoints
from resumable._core.feed import Test, is_end
from resumable._events import feeds
from resumable._events.account import Account, AccountReader
from resumable._events.export import ExportReader, ExportStrategy
from resumable._events.feeds.watch import Watch, WatchCursor
from resumable._events.reader import ACCEPT, ACCEPT_ANY, EventReader, screen
from resumable._events.stream import EventStream
from resumable._events.subscription import Subscription
from resumable.errors import UsageError
from resumable.strategies._auto import Auto
from resumable.strategies._cursor import Cursor, CursorState
from resumable.strategies._last_event_id import LastEventId
from resumable.strategies.base import StreamSpec
from resumable.wire.framing import strict_decoder_for
from resumable.wire.messages import STREAM_ID, public_url

READ_TIMEOUT = 300.0


def event_stream(
    url: str | Callable[[], str], given: Mapping[str, Any], shared: Mapping[str, Any]
) -> EventStream:
    """The stream that a call of `events` asks for. Nothing is sent until it is read."""
    if given.get("feed") and given.get("strategy"):
        raise UsageError("A feed has its own strategy, so pass feed= or strategy=, not both.")
    framing = given.get("framing") or getattr(given.get("feed"), "framing", None)
    headers = {"Accept": ACCEPT_ANY if framing == "ndjson" else ACCEPT, "Cache-Control": "no-cache"}
    call = Call(url, given, shared, headers=headers, read_timeout=READ_TIMEOUT, url_may_change=True)
    request, options = call.request, call.options
    feed = feeds.choose(request, options)
    strategy = feed.cursor
    if isinstance(strategy, WatchCursor):
        if strategy.watch.sends_lines and request.headers.get("Accept", ACCEPT) == ACCEPT:
            request = request.with_headers({"Accept": ACCEPT_ANY})
        if strategy.watch.read_timeout and "timeout" not in options:
            request = replace(request, timeout=(request.timeout[0], strategy.watch.read_timeout))
    unpositioned = strategy.unpositioned(request) if isinstance(strategy, Cursor) else None
    account = Account(call, unpositioned or request)
    if callable(url):
        unpositioned = unsigned(unpositioned or request)
    checkpoints = Checkpoints("events", request, options, unpositioned)
    start = checkpoints.load() or request.headers.get("Last-Event-ID") or None
    saved = start if isinstance(start, dict) else None
    last_id = checked_header("Last-Event-ID", start) or None if isinstance(start, str) else None

    header = options.get("stream_id_header", STREAM_ID)
    stream_id = (saved or {}).get("stream_id") or options.get("stream_id")
    stream_id = stream_id or request.headers.get(header)
    # A relay runs its producer again for a request with no name, if that has had no event yet.
    names_a_get = isinstance(strategy, Auto | LastEventId)
    named = request.method == "POST" or (request.method == "GET" and names_a_get)
    if not stream_id and named and last_id is None:
        stream_id = os.urandom(16).hex()
    request = request.with_headers({header: stream_id, "Last-Event-ID": None})

    with damage_reported() if saved else nullcontext():
        state = saved["state"] if saved else None
        spec = StreamSpec(request, saved=state, last_id=last_id, stream_id_header=header)
        may_be_file = type(strategy) is Auto and request.method == "GET"
        heartbeat = _either(feed.heartbeat, options.get("heartbeat"))
        expired = _either(feed.expired, options.get("expired"))
        subscription = Subscription(
            ExportStrategy() if may_be_file else strategy,
            spec,
            partial(strict_decoder_for, framing),
            partial(screen, heartbeat, expired) if heartbeat or expired else None,
        )
        if isinstance(watch := subscription.state, Watch):
            subscription.next = watch.request_after(None)
            subscription.decoder_for = partial(watch.decoder_for, subscription.decoder_for)
        until = options.get("until") or feed.until
        if isinstance(subscription.state, CursorState):
            subscription.state.is_last = _either(expired, partial(is_end, until))
        if saved:
            account.restore(saved)
        reader: EventReader
        # A known feed's URL names its data, whoever asks, and a file's validator names the file.
        is_named = isinstance(watch, Watch) or (
            saved and "file" in saved["state"] and not saved["finished"]
        )
        if saved and not is_named and account.may_differ(saved):
            reader = AccountReader(subscription, until, stream_id, account)
        else:
            reader = (ExportReader if may_be_file else EventReader)(subscription, until, stream_id)
        if saved or last_id:
            reader.restore(saved)
    settings = call.settings(headers=account.headers)
    return EventStream(reader, settings, checkpoints, public_url(request.url), account)


def _either(first: Test | None, second: Test | None) -> Test | None:
    return (lambda event: first(event) or second(event)) if first and second else first or second
