"""Several connections that fill one partial file, each a stream on a loop of its own.

Every missing byte belongs to one lane, or to none if its lane has failed. A new lane asks for
bytes that nobody has, or for the far end of the lane that would finish last. That lane gives them
up only once the new one has a valid answer, since a URL may work only once. So an extra request
that fails costs nothing. One is under way at a time.

Neighbouring ranges overlap a little, and the partial file compares what it gets twice.

All of this runs in the caller's thread. A lane's own thread only reads and writes.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from resumable._files.inbox import Inbox
from resumable._files.lane import Lane
from resumable._files.partial import Partial
from resumable._files.ramp import Ramp
from resumable._files.reader import OVERLAP
from resumable._files.writers import RangeWriter
from resumable.errors import (
    DivergedError,
    DownloadError,
    StreamError,
    TotalTimeoutError,
    TransportError,
)

ANSWER_SECONDS = 10.0
"""An extra request that waits longer is being queued, which counts as a refusal."""
MIN_SAVING = 0.5
"""The seconds that a new request must save, beyond the time that the last one took."""
FIRST_REVIEW = 1.5
"""The seconds after which a full team first has a free place."""
MIN_RANGE = 64 * 1024
MUCH_SLOWER = 4
"""A lane that is slower than the others by this factor gives up all that it has left."""


class _Bid(NamedTuple):
    """An extra request that has no answer yet."""

    lane: Lane
    holder: Lane | None
    """Who has the bytes for now."""
    cut: int
    """Where the holder is to stop."""


class Team:
    """Runs from a lead lane that has its answer, until no lane is left. Holes may remain."""

    def __init__(
        self,
        lead: Lane,
        partial: Partial,
        inbox: Inbox,
        new_lane: Callable[[RangeWriter], Lane],
        most: int,
        longest: float,
    ) -> None:
        """`longest` limits what a lane keeps when its range is split."""
        self._partial, self._inbox, self._new_lane = partial, inbox, new_lane
        self._most, self._longest, self._began = most, longest, lead.began
        self._state = replace(lead.writer.state)
        self._ramp = Ramp(most)
        self._lanes = [lead]
        self._bid: _Bid | None = None
        self._leaving: list[Lane] = []
        self._last_rate = self._latency = 0.0
        """The rate of the latest lane to end, and the seconds that the latest bid took."""
        self.failure: StreamError | None = None
        """Why the latest lane to end did not finish its range."""

    def step(self, wait: float) -> bool:
        """Wait this long at most for news, act on it, and return whether any lane is left.

        Raises `DivergedError` if the file has changed.
        """
        self._inbox.serve(wait)
        now = time.monotonic()
        if self._bid:
            self._settle(self._bid, now)
        for lane in [lane for lane in self._lanes if lane.ended]:
            self._retire(lane, now)
        for lane in self._lanes:
            lane.measure(now)
        if not self._lanes:
            self._inbox.serve(0)
            return bool(self._bid and self._partial.missing)
        load = max(lane.load for lane in self._lanes)
        self._ramp.observe(now, self._partial.size, len(self._lanes), load)
        if not self._bid and all(now >= lane.writer.not_before for lane in self._lanes):
            self._find_work(now)
        return True

    def close(self) -> None:
        lanes = [*self._lanes, *self._leaving, *([self._bid.lane] if self._bid else [])]
        for lane in lanes:
            lane.close()
        self._inbox.close()
        deadline = time.monotonic() + 1
        for lane in lanes:
            lane.wait(deadline)

    def _settle(self, bid: _Bid, now: float) -> None:
        lane, holder, cut = bid
        ended = lane.ended  # This is read first, since its thread may prove it and then end.
        if lane.writer.proven:
            self._bid, self._latency = None, now - lane.began
            self._lanes.append(lane)
            if holder in self._lanes and holder and not lane.error:
                holder.writer.give_up(cut)
                if not holder.left:
                    self._last_rate = holder.rate
                    self._lanes.remove(holder)
                    self._hang_up(holder)
        elif ended or now - lane.began > ANSWER_SECONDS:
            self._bid = None
            self._hang_up(lane)
            _raise_if_final(lane.error)
            if ended:  # It may have learned how to ask this server.
                self._state = lane.writer.state
            self._ramp.refuse(now, len(self._lanes), getattr(lane.error, "retry_after", None))

    def _retire(self, lane: Lane, now: float) -> None:
        self._lanes.remove(lane)
        self._last_rate = lane.writer.gained / max(now - lane.began, 0.001)
        _raise_if_final(error := lane.error)
        if error is not None and not isinstance(error, StreamError):
            raise error
        self.failure = error
        if error:
            self._ramp.refuse(now, len(self._lanes), error.retry_after)

    def _hang_up(self, lane: Lane) -> None:
        lane.close()
        self._leaving = [other for other in [*self._leaving, lane] if not other.ended]

    def _find_work(self, now: float) -> None:
        trickle = next((lane for lane in self._lanes if lane.trickles and lane.left), None)
        if trickle and now >= self._ramp.refused_until:
            cause = TransportError("The connection slowed to a trickle.", timed_out=True)
            self._ask(trickle.writer.offset, trickle.stop, trickle, cause)
        elif len(self._lanes) >= self._ramp.wanted:
            return
        elif orphan := self._orphan():
            self._ask(orphan.start, min(orphan.stop + OVERLAP, self._state.size or 0))
        else:
            self._split(now)

    def _orphan(self) -> range | None:
        """Some missing bytes that no lane is fetching."""
        for hole in self._partial.missing:
            if not any(lane.first <= hole.start < lane.stop for lane in self._lanes):
                later = (lane.first for lane in self._lanes if lane.first > hole.start)
                return range(hole.start, min([hole.stop, *later]))
        return None

    def _split(self, now: float) -> None:
        """Split the range that would finish last, so that its two parts finish together."""
        known = sorted([*(lane.rate for lane in self._lanes if lane.settled), self._last_rate])
        usual = known[len(known) // 2] or max(lane.rate for lane in self._lanes) or 1.0

        def rate(lane: Lane) -> float:
            return max(lane.rate, 1.0) if lane.settled else usual

        holder = max(self._lanes, key=lambda lane: lane.left / rate(lane))
        offset, stop = holder.writer.offset, holder.stop
        slow = rate(holder) * MUCH_SLOWER < usual
        kept = 0 if slow else (stop - offset) * rate(holder) / (rate(holder) + usual)
        saved = (stop - offset) / rate(holder) - (stop - offset - kept) / usual
        if saved <= MIN_SAVING + self._latency or (kept < MIN_RANGE and not slow):
            return
        if len(self._lanes) + 1 == self._most:
            # Only a free place can relieve a slow lane, so one comes up at doubling intervals.
            seconds = max(FIRST_REVIEW, now - self._began)
            kept = min(kept, max(MIN_RANGE, rate(holder) * seconds))
        self._ask(offset + int(min(kept, self._longest)), stop, holder)

    def _ask(
        self, start: int, stop: int, holder: Lane | None = None, cause: StreamError | None = None
    ) -> None:
        writer = RangeWriter(self._state, self._partial, max(0, start - OVERLAP), stop, cause)
        self._bid = _Bid(self._new_lane(writer), holder, start)
        self._bid.lane.start(self._inbox.wake)


def _raise_if_final(error: BaseException | None) -> None:
    """Raise an error that no other connection can make up for."""
    if isinstance(error, DivergedError | DownloadError | TotalTimeoutError):
        raise error
