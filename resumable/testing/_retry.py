"""A retry policy for tests."""

from __future__ import annotations

from typing import Any

import tenacity


def no_wait(waits: list[float] | None = None, **policy: Any) -> tenacity.Retrying:
    """The default policy, for `retry=`, except that it does not sleep.

    Each wait that it skips still counts against the budget, so it gives up after as many tries
    as in production. The waits are appended to `waits`. `policy` goes to `tenacity.Retrying`.
    """

    def skip(seconds: float) -> None:
        if waits is not None:
            waits.append(seconds)

    return tenacity.Retrying(sleep=skip, **policy)
