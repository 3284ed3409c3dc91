"""The known feeds. A new one is a file here, and a line in `FEEDS`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from resumable._core.feed import Feed
from resumable._events.feeds import couchdb, etcd, kubernetes, langgraph, ntfy, wikimedia
from resumable.errors import UsageError
from resumable.wire.messages import Request

FEEDS = {
    "kubernetes": kubernetes,
    "etcd": etcd,
    "couchdb": couchdb,
    "ntfy": ntfy,
    "wikimedia": wikimedia,
    "langgraph": langgraph,
}


def detect(request: Request) -> str | None:
    """The name of the known feed that a request is surely for."""
    return next((name for name, known in FEEDS.items() if known.recognizes(request)), None)


def choose(request: Request, options: Mapping[str, Any]) -> Feed | None:
    """The feed that a call names, or else that of its URL, unless it has a strategy."""
    given = options.get("feed") or (None if options.get("strategy") else detect(request))
    if given is None or isinstance(given, Feed):
        return given
    if not (isinstance(given, str) and (known := FEEDS.get(given.strip().lower()))):
        raise UsageError(f"feed= takes a Feed object, or one of: {', '.join(FEEDS)}.")
    feed: Feed = known.feed(request)
    return feed
