"""What a failure means: which are worth another try, and how long the server wants us to wait."""

from __future__ import annotations

import json
import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from resumable.errors import HTTPStatusError, ProviderError
from resumable.wire.messages import STREAM_FAILED, Head, Headers, public_url

TRANSIENT = frozenset({408, 429, 500, 502, 503, 504, 529})
REFUSED = frozenset({503, 529})
"""Beside 4xx, the statuses that say that the server did no work."""

_TRANSIENT_KINDS = frozenset(
    {
        *("api_error", "overloaded_error", "rate_limit_error", "timeout_error"),  # Anthropic
        *("server_error", "rate_limit_exceeded", "server_is_overloaded", "slow_down"),  # OpenAI
        *("UNAVAILABLE", "INTERNAL", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"),  # Gemini
        *("internal_error", "internal_server_error", "InternalServerError", "service_unavailable"),
        *("unavailable_error", "provider_unavailable", "provider_overloaded", "timeout"),
    }
)
_PERMANENT_KINDS = frozenset(
    {
        *("insufficient_quota", "credit_balance_exhausted", "billing_not_active", "billing_error"),
        *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
        *("organization_usage_limit_exceeded", "enforced_spend_limit_reached", STREAM_FAILED),
    }
)
_HINTS = {
    401: "Check the key or token.",
    403: "Check the key or token, and what it is allowed to do.",
    404: "Check the URL's path, and any name in the request.",
    405: "Check the URL's path and the method.",
}
_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")


def status_error(head: Head, body: str) -> HTTPStatusError:
    """The error for a response whose status is not success."""
    request, status = head.request, head.status
    parts = (
        f"{request.method} {public_url(request.url)} answered {status}.",
        _HINTS.get(status),
        body.strip() and f"The server said: {quote(body)}",
    )
    error = HTTPStatusError(
        " ".join(filter(None, parts)),
        status_code=status,
        body=body,
        headers=dict(head.headers.merge({"Set-Cookie": None})),
    )
    error.transient = (
        status in TRANSIENT
        and head.headers.get("x-should-retry") != "false"
        and _PERMANENT_KINDS.isdisjoint(_kinds(error_in(body)))
    )
    error.refused = status in REFUSED or 400 <= status < 500
    error.retry_after = retry_after(head.headers)
    return error


def provider_error(error: Any, *, transient: bool | None = None) -> ProviderError:
    """The error for an object sent inside a stream. Its codes say whether it is transient."""
    kinds = _kinds(error)
    if transient is None:
        transient = any(kind in _TRANSIENT_KINDS or _is_transient_status(kind) for kind in kinds)
    said = error.get("message") or json.dumps(error) if isinstance(error, dict) else error
    label = f" ({quote(kinds[0])[1:-1]})" if kinds else ""
    return ProviderError(
        f"The server sent an error inside the stream{label}: {quote(str(said))}",
        error=error,
        transient=transient and _PERMANENT_KINDS.isdisjoint(kinds),
    )


def error_in(text: str) -> Any:
    """The `error` member of a JSON object, or `None`."""
    try:
        return json.loads(text)["error"]
    except (ValueError, LookupError, TypeError, RecursionError, MemoryError):
        return None


def retry_after(headers: Headers) -> float | None:
    """The seconds that these headers ask for. A date is measured on the server's own clock."""
    for name, unit in (("retry-after-ms", 0.001), ("Retry-After", 1.0)):
        if _SECONDS.fullmatch(headers.get(name, "").strip()):
            return float(headers[name]) * unit
    then = timestamp(headers.get("Retry-After", ""))
    if then is None:
        return None
    return max(0.0, then - (timestamp(headers.get("Date", "")) or time.time()))


def quote(text: str, limit: int = 300) -> str:
    """The start of a server's text, on one line and with its control characters escaped."""
    words = " ".join(text[: limit * 4].split())
    if len(words) > limit:
        # Whole words only: half of a credential would no longer be recognized and scrubbed.
        words = re.sub(r"[\w\-.~+/=%]+$", "", words[:limit], flags=re.ASCII) + "..."
    return repr(words)


def timestamp(date: str) -> float | None:
    """An HTTP date in seconds, or `None` if it is not one."""
    try:
        parsed = parsedate_tz(date)
        return float(mktime_tz(parsed)) if parsed else None
    except (ValueError, OverflowError, IndexError):
        return None


def _kinds(error: Any) -> list[str]:
    """Every label on an error object. Providers disagree on which field holds the useful one."""
    if not isinstance(error, dict):
        return []
    details = error.get("details")
    labels = [error.get(key) for key in ("type", "status", "code")]
    labels.append(details.get("error_code") if isinstance(details, dict) else None)
    return [str(label) for label in labels if label and label != "error"]


def _is_transient_status(kind: str) -> bool:
    return kind in map(str, TRANSIENT)
