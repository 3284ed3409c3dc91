"""A retry policy for tests."""

from __future__ import annotations

from typing import Any

import tenacity


def no_wait(waits: list[float] | None = None, **policy: Any) -> tenacity.Retrying:
    """The default policy, for `retry=`, except that it does not sleep.

    Each wait that it skips still counts against the budget, so it gives up after as many tries
    as in production.

    Args:
        waits: A list to which the seconds of each skipped wait are appended.
        **policy: Arguments for `tenacity.Retrying`, such as `stop`.

    Example:
        resumable.events(url, retry=no_wait())
    """

    def skip(seconds: float) -> None:
        if waits is not None:
            waits.append(seconds)

    return tenacity.Retrying(sleep=skip, **policy)
