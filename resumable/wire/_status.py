"""What a failure means: which are worth another try, and how long the server wants us to wait."""

from __future__ import annotations

import json
import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from resumable.errors import HTTPStatusError, ProviderError, StreamError
from resumable.wire.messages import STREAM_FAILED, Head, Headers, public_url

TRANSIENT = frozenset({408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529})
REFUSED = frozenset({503, 521, 523, 529})
"""Beside 4xx, the statuses that say that the server did no work."""

_TRANSIENT_KINDS = frozenset(
    {
        *map(str, TRANSIENT),
        *("api_error", "overloaded_error", "rate_limit_error", "timeout_error"),  # Anthropic
        *("server_error", "rate_limit_exceeded", "server_is_overloaded", "slow_down"),  # OpenAI
        *("UNAVAILABLE", "INTERNAL", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"),  # Gemini
        *("internal_error", "internal_server_error", "InternalServerError", "service_unavailable"),
        *("unavailable_error", "provider_unavailable", "provider_overloaded", "timeout"),
        *("too_many_requests", "no_capacity"),  # Azure
        *("internalServerException", "modelStreamErrorException", "modelTimeoutException"),
        *("throttlingException", "serviceUnavailableException"),  # Bedrock
    }
)
_SPENT_KINDS = frozenset(
    {
        *("insufficient_quota", "credit_balance_exhausted", "billing_not_active", "billing_error"),
        *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
        *("organization_usage_limit_exceeded", "enforced_spend_limit_reached"),
        "usage_limit_reached",
    }
)
_INVALID_KINDS = frozenset(
    {"400", "422", "invalid_request_error", "INVALID_ARGUMENT", "validationException"}
)
_PERMANENT_KINDS = _SPENT_KINDS | {STREAM_FAILED}
_STATUSES = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "overloaded_error": 529,
}
_FROM_ENVOY = re.compile(r"upstream connect error or disconnect/reset|upstream request timeout")
_NEVER_CONNECTED = re.compile(r"reset reason: (\w+ )?(connection (failure|timeout)|overflow)")
"""Envoy's own 503 may follow work. Only these reasons show that its upstream saw no request."""
_RETRIED = re.compile(r"retried and the latest")
_STRAY_FIELD = re.compile(r"^error: ?(.*)(\n|$)", re.MULTILINE)
PROXY_LOGIN = (
    "Put the user and password in the proxy's URL, in the variable HTTPS_PROXY or HTTP_PROXY."
)
_HINTS = {
    401: "Check the key or token.",
    403: "Check the key or token, and what it is allowed to do.",
    404: "Check the URL's path, and any name in the request.",
    405: "Check the URL's path and the method.",
    407: PROXY_LOGIN,
}
_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")


def status_error(head: Head, body: str) -> HTTPStatusError:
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
    said, hint = error_in(body), head.headers.get("x-should-retry", "").strip().lower()
    # Bedrock's 424 stands for several failures, and only this one asks for another try.
    kind = head.headers.get("x-amzn-ErrorType", "")
    passing = status in TRANSIENT or kind.startswith("ModelStreamErrorException")
    error.transient = hint == "true" or (
        passing and hint != "false" and _PERMANENT_KINDS.isdisjoint(_kinds(said))
    )
    may_have_run = _FROM_ENVOY.search(body) and (
        _RETRIED.search(body) or not _NEVER_CONNECTED.search(body)
    )
    error.refused = (status in REFUSED and not may_have_run) or (400 <= status < 500)
    error.retry_after = retry_after(head.headers)
    if error.retry_after is None:
        error.retry_after = _retry_delay(said)
    return error


def provider_error(error: Any, *, transient: bool | None = None) -> ProviderError:
    """The error for an object sent inside a stream. Its codes say whether it is transient."""
    kinds = _kinds(error)
    if transient is None:
        transient = not _TRANSIENT_KINDS.isdisjoint(kinds)
    said = error.get("message") or json.dumps(error) if isinstance(error, dict) else error
    label = f" ({quote(kinds[0])[1:-1]})" if kinds else ""
    failure = ProviderError(
        f"The server sent an error inside the stream{label}: {quote(str(said))}",
        error=error,
        transient=transient and _PERMANENT_KINDS.isdisjoint(kinds),
    )
    failure.retry_after = _retry_delay(error)
    return failure


def status_of(error: ProviderError) -> int:
    """The status that an error inside a stream would have had as a response."""
    for kind in _kinds(error.error):
        if re.fullmatch(r"[45][0-9][0-9]", kind):
            return int(kind)
        if kind in _SPENT_KINDS or "rate_limit" in kind:
            return 429
        if kind in _STATUSES:
            return _STATUSES[kind]
    return 500 if error.transient else 400


def stray_error(stray: str, *, over: bool) -> ProviderError | None:
    """The error in text that is no part of a stream's format: bare JSON, or a field `error`.

    Unless the response is `over`, a line that has not ended is left for later.
    """
    if (field := _STRAY_FIELD.search(stray)) and (over or field[2]):
        said = error_in(field[1]) or error_in(f'{{"error": {field[1]}}}')
        return provider_error(said or field[1])
    said = error_in(stray) if stray.rstrip().endswith(("}", "]")) else None
    return provider_error(said) if said else None


def is_invalid_request(error: StreamError) -> bool:
    """Whether the server has found fault with the request's body, by a status or in the stream."""
    if isinstance(error, HTTPStatusError):
        return error.status_code in (400, 422)
    return isinstance(error, ProviderError) and not _INVALID_KINDS.isdisjoint(_kinds(error.error))


def is_spent_quota(error: StreamError) -> bool:
    """Whether the account has run out of money or of its allowance, which waiting will not mend."""
    if isinstance(error, HTTPStatusError):
        said = error_in(error.body)
        if error.status_code in (402, 429):
            return True
    else:
        said = getattr(error, "error", None)
    # Anthropic says so in the message of a 400.
    low_credit = isinstance(said, dict) and "credit balance is too low" in str(said.get("message"))
    return low_credit or not (_SPENT_KINDS | {"402"}).isdisjoint(_kinds(said))


def error_in(text: str) -> Any:
    """The `error` member of a JSON object, or `None`. Google may put the object in a list."""
    try:
        value = json.loads(text)
        return (value[0] if isinstance(value, list) else value)["error"]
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


def _retry_delay(error: Any) -> float | None:
    """Google gives its wait in the error's details, as in `58s`."""
    details = error.get("details") if isinstance(error, dict) else None
    for detail in details if isinstance(details, list) else ():
        delay = detail.get("retryDelay") if isinstance(detail, dict) else None
        if _SECONDS.fullmatch(seconds := str(delay).removesuffix("s")):
            return float(seconds)
    return None
