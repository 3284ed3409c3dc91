"""Starts a reply from a first response that another client has opened, as an SDK does.

Until a stream opens, that client decides on retries, since ours would multiply its own. So an
answer that is no stream goes back to it untouched, unless a fallback can do better.
"""

from __future__ import annotations

import logging

from resumable._core.connection import Opened
from resumable._replies.reply import Reply
from resumable.errors import NotResumableError, StreamError
from resumable.transports.base import Abort, Response
from resumable.wire.messages import Request

NO_RETRY = {"x-should-retry": "false"}
"""Stops the SDKs' own retries, and ours."""
_MAY_HAVE_RUN = "A fallback failed, and may have run this request, which has a side effect."

log = logging.getLogger("resumable")


def first_request(reply: Reply) -> Request:
    """The request to send for this reply. It names the stream, and has any seed that was added."""
    return reply._loop.first_request()


def take_over(reply: Reply, stream: Response, abort: Abort) -> Reply:
    """Read the reply from this response on. `abort` is the one that it was opened with."""
    reply._loop.start_from(Opened(stream, abort))
    return reply.open()


def has_fallbacks(reply: Reply) -> bool:
    """Whether `fail_over` has anywhere to go."""
    generations = reply._generations
    # An SDK's earlier try may have run a side effect at the first endpoint.
    retried = generations.routes[0].request.headers.get("x-stainless-retry-count", "0") != "0"
    return len(generations.routes) > 1 and (generations.replaceable or not retried)


def fail_over(reply: Reply, failure: Response | StreamError) -> bool:
    """After a first request that failed, try each fallback once. Say whether a stream opened.

    Raises `NotResumableError` if a fallback may have run a side effect. The first failure would
    then invite the other client to run it again.
    """
    reply._loop.start_from(Opened(failure, Abort()))
    try:
        return reply.open().response is not None
    except StreamError as error:
        generations, current = reply._generations, reply._generations.current
        ran = current.subscription.sent and current.route is not generations.routes[0]
        if ran and not generations.setup.strategy.can_regenerate(current.route.traits):
            log.warning("A fallback failed, and may have run the request: %s", error)
            raise NotResumableError(_MAY_HAVE_RUN) from error
        if reply.recoveries:
            log.warning("No fallback answered either: %s", error)
        return False
