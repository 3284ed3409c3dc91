"""A generation's frames on a clock that runs whether or not anyone is listening."""

from __future__ import annotations

import time
from itertools import accumulate
from typing import Any

from resumable.testing._exchange import Exchange
from resumable.testing._model.generation import Format, Generation, Piece
from resumable.wire import eventstream


class Playback:
    """The stream of one generation, which can be sent any number of times, from any frame."""

    def __init__(self, api: Format, generation: Generation, delay: float) -> None:
        self.api: Any = api
        self.generation = generation
        self._encoding = "latin-1" if api.CONTENT_TYPE == eventstream.CONTENT_TYPE else "utf-8"
        self._frames = list(api.frames(generation))
        if failure := generation.failure:
            pieces = [i for i, frame in enumerate(self._frames) if isinstance(frame, Piece)]
            sent = pieces[: failure.after]
            kept = sent[-1] + 1 if sent else min(pieces, default=0)
            self._frames[kept:] = [api.failure_frame(generation, failure, kept)]
        start = time.monotonic()
        counts = accumulate(int(isinstance(frame, Piece)) for frame in self._frames)
        self._due = [start + delay * count for count in counts]

    @property
    def finished(self) -> bool:
        return time.monotonic() >= self._due[-1]

    def send(self, exchange: Exchange, first: int = 0) -> None:
        for frame, due in zip(self._frames[first:], self._due[first:], strict=True):
            exchange.pause(due - time.monotonic())
            if self.generation.cancelled:  # OpenAI has no event for this: the stream just ends.
                return
            exchange.send(frame.encode(self._encoding))
