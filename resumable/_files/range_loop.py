"""The loop of one range. A call for a file may run many, in turn or at once."""

from __future__ import annotations

import time
from dataclasses import replace

from resumable._core.loop import Loop, Settings
from resumable._core.reader import Reader


class RangeLoop(Loop[None]):
    """Shares the call's transport and deadline."""

    def __init__(
        self, reader: Reader[None], settings: Settings, deadline: float, *, answered: bool
    ) -> None:
        """If the server has `answered` before, an outage gets the whole retry budget."""
        left = settings.total_timeout and max(deadline - time.monotonic(), 1e-9)
        super().__init__(reader, replace(settings, private=False, total_timeout=left))
        self._budget.accepted = answered
