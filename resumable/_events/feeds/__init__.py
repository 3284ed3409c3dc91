"""The known feeds. A new one is a file here, and a line in `FEEDS`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from resumable._core.feed import Feed
from resumable._events.feeds.couchdb import CouchDB
from resumable._events.feeds.etcd import Etcd
from resumable._events.feeds.kubernetes import Kubernetes
from resumable._events.feeds.langgraph import LangGraph
from resumable._events.feeds.ntfy import Ntfy
from resumable._events.feeds.watch import Watch, WatchCursor
from resumable._events.feeds.wikimedia import Wikimedia
from resumable.errors import UsageError
from resumable.strategies._auto import Auto
from resumable.wire.messages import Request

FEEDS: dict[str, type[Watch]] = {
    "kubernetes": Kubernetes,
    "etcd": Etcd,
    "couchdb": CouchDB,
    "ntfy": Ntfy,
    "wikimedia": Wikimedia,
    "langgraph": LangGraph,
}
_PLAIN = Feed(Auto(), until=None)


def detect(request: Request) -> str | None:
    """The name of the known feed that a request is surely for."""
    for name, known in FEEDS.items():
        if known.sign in request.url and known.recognizes(request):
            return name
    return None


def choose(request: Request, options: Mapping[str, Any]) -> Feed:
    """The feed that a call names, or else that of its strategy, or else that of its URL."""
    if options.get("strategy") and not options.get("feed"):
        return Feed(options["strategy"], until=None)
    given = options.get("feed") or detect(request) or _PLAIN
    if isinstance(given, Feed):
        return given
    if not (known := FEEDS.get(given.strip().lower())):
        raise UsageError(f"feed= takes a Feed object, or one of: {', '.join(FEEDS)}.")
    # Other keys and resources draw on the same counter, so its jumps are no gaps.
    cursor = WatchCursor(query=known.parameter, allow_gaps=True, watch=known)
    return Feed(cursor, known.is_heartbeat, known.is_expiry, until=known.end_of(request))
