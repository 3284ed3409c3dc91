"""The headers by which the providers' SDKs speak of their own retries."""

from __future__ import annotations

from collections.abc import Mapping

NO_RETRY = {"x-should-retry": "false"}
"""In a response, this stops the SDKs' own retries, and ours."""


def is_retry(headers: Mapping[str, str]) -> bool:
    """Whether an SDK says that it has sent this request before."""
    return headers.get("x-stainless-retry-count", "0") != "0"
