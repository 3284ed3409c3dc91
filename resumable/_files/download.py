"""`download`: bytes go to a partial file, which becomes the target once it is right.

A download goes in rounds. Each begins with one connection, at the first missing byte, in the
caller's thread. If there is much to fetch, a team of connections takes over. Whatever a team cannot
settle is left to the next round, in which the lone connection may start over. Most need one round.
"""

from __future__ import annotations

import math
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from resumable._core.call import Call
from resumable._core.options import Progress
from resumable._files.byte_range import Edition, RangeState
from resumable._files.digest import Digest
from resumable._files.disk import require_room
from resumable._files.inbox import Inbox
from resumable._files.lane import Lane
from resumable._files.partial import Partial
from resumable._files.team import Team
from resumable._files.verifier import Verifier
from resumable._files.writers import LeadWriter, RangeWriter
from resumable._windows import WINDOWS
from resumable.errors import DivergedError, NotResumableError, StreamError

CONNECTIONS = 8
WORTH_SHARING = 16 * 1024 * 1024
TICK = 0.05
SYNC_SECONDS = 1.0
FLUSH_BYTES = 128 * 1024 * 1024
"""While others read, the caller's thread waits for the disk, so the last wait is a short one."""
MAX_SETBACKS = 2
"""After this many teams that got no further, as among servers that disagree, none is formed."""
HASHED_RANGE = 64 * 1024 * 1024
"""A digest is taken in order, so its ranges are this long, or a sixteenth of a larger file."""


def is_finished(target: Path, digest: Digest | None) -> bool:
    """Whether the target already has the digest."""
    if not digest:
        return False
    found = digest.new_hash()
    try:
        with target.open("rb") as file:
            while piece := file.read(1 << 20):
                found.update(piece)
    except OSError:
        return False
    return bool(found.hexdigest() == digest.value)


def _stamp(path: Path) -> tuple[Any, ...]:
    """The file's size, time and number, if it is there."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime, status.st_ino


class Download:
    """One run, from the partial file as it was found to the target."""

    def __init__(self, state: RangeState, partial: Partial, call: Call, report: Progress) -> None:
        self._state, self._partial, self._report = state, partial, report
        self._settings = call.settings()
        self._connections = call.options.get("connections") or CONNECTIONS
        self._if_changed = call.options.get("if_changed")
        self._deadline = time.monotonic() + (self._settings.total_timeout or math.inf)
        self._verifier = Verifier(partial, trusts_server=call.options.get("checksum") is not False)
        self._inbox = Inbox()
        self._cause: StreamError | None = None
        """Why another round is needed, if that is a failure."""
        self._reported: tuple[int, int | None] | None = None
        self._answered = self._unchanged = False
        self._may_refetch = True
        self._synced = time.monotonic()
        self._setbacks = self._furthest = 0

    def run(self) -> None:
        target, digest = self._partial.target, self._partial.digest
        # The first look needs no lock, so it works in a directory that cannot be written.
        before = _stamp(target)
        if not is_finished(target, digest):
            with self._partial.claim(self._deadline):
                # A download that we waited for may have brought the file.
                if _stamp(target) == before or not is_finished(target, digest):
                    self._fetch()
                    return
        size = target.stat().st_size
        self._report(size, size)

    def _fetch(self) -> None:
        partial = self._partial
        try:
            lead = self._round()
            while not self._unchanged and (self._cause or partial.missing or self._refetch(lead)):
                lead = self._round()
            edition = self._state.edition
            if not self._unchanged:
                partial.publish(edition.time if edition and self._if_changed else None)
        except StreamError as error:
            partial.forget_lost()
            if partial.held:
                then = "goes on from there" if self._state.resumable else "starts over"
                kept = f"{self._state.how_far(partial.size)} are kept in {partial.data}"
                error.restate(f"{error.problem} {kept}, and a rerun {then}.")
            raise
        finally:
            if self._settings.private:
                self._settings.transport.close()

    def _round(self) -> LeadWriter:
        lead = LeadWriter(self._state, self._partial, self._verifier, self._cause)
        self._state, self._cause, self._inbox = lead.state, None, Inbox()
        with closing(self._new_lane(lead)) as lane:
            head = None
            while lane.step():
                if not lead.state.edition or not lane.loop.head:
                    continue
                fresh, head = lane.loop.head is not head, lane.loop.head
                if fresh and not self._wants(lead.state.edition):
                    return lead
                self._attend()
                lane.measure(time.monotonic())
                # A team forms only around a response that is being read.
                if lane.loop.body_bytes < math.inf and (most := self._team_size(lead, lane)):
                    self._share(lead, lane, most)
                    break
        if lane.loop.head and not self._cause:
            self._attend()
        return lead

    def _new_lane(self, writer: RangeWriter) -> Lane:
        settings = self._inbox.route(self._settings)
        return Lane(writer, settings, self._deadline, answered=self._answered)

    def _wants(self, edition: Edition) -> bool:
        """After a response's headers: whether to fetch this edition. Raises if it cannot fit."""
        self._answered = True
        compares = self._if_changed and not self._partial.digest
        if compares and _stamp(self._partial.target)[:2] == (edition.size, edition.time):
            self._unchanged = True
            self._verifier.discard()
            self._report(edition.size or 0, edition.size)
            return False
        require_room(self._partial.target, (edition.size or 0) - self._partial.room_taken)
        return True

    def _attend(self) -> bool:
        """Report, sync and hash what has come. Return whether there is more to hash."""
        counts = self._partial.size, self._state.size
        if counts != self._reported:
            self._reported = counts
            self._report(*counts)
        if (now := time.monotonic()) - self._synced >= SYNC_SECONDS:
            self._synced = now
            self._partial.sync()
        if self._verifier.advance():
            return True
        self._partial.write_behind()
        return False

    def _team_size(self, lead: LeadWriter, lane: Lane) -> int:
        """The most connections for a team, or 0 for no team. A team of one replaces a trickle."""
        large = (lead.state.size or 0) - self._partial.size >= WORTH_SHARING
        if self._connections == 1 or self._setbacks >= MAX_SETBACKS:
            return 0
        if not ((large or lane.trickles) and lead.can_share):
            return 0
        return self._connections if large else 1

    def _share(self, lead: LeadWriter, lane: Lane, most: int) -> None:
        partial, size = self._partial, self._state.size or 0
        # NTFS holds up a write until it has filled the hole before it with zeros.
        stays_near = self._verifier.expected or WINDOWS
        longest = max(HASHED_RANGE, size // 16) if stays_near else size
        lead.share()
        team = Team(lane, partial, self._inbox, self._new_lane, most, longest)
        try:
            lane.start(self._inbox.wake)
            behind, flushed = False, partial.size
            while team.step(0 if behind else TICK):
                if not (behind := self._attend()) and partial.size - flushed >= FLUSH_BYTES:
                    flushed = partial.size
                    partial.flush()
        except DivergedError as error:
            self._cause = error
        finally:
            team.close()
        if self._cause:
            self._verifier.discard()
        elif partial.missing and team.failure:
            if not isinstance(team.failure, NotResumableError):
                raise team.failure
            self._cause = team.failure
        self._setbacks += partial.size <= self._furthest
        self._furthest = max(self._furthest, partial.size)

    def _refetch(self, lead: LeadWriter) -> bool:
        """Verify the whole file. If it fails, return whether another try may help, or raise."""
        if not (error := self._verifier.problem()):
            return False
        joined = self._partial.joined
        self._verifier.discard()
        if joined and self._may_refetch:  # The file may have changed unnoticed.
            self._may_refetch, self._setbacks = False, MAX_SETBACKS
        elif lead.decode and self._state.repeatable and not self._state.keeps_coding:
            # The digest may be of the bytes as they are stored.
            self._state = replace(self._state, keeps_coding=True)
        else:
            raise error.restate(f"{error.problem} The new bytes were discarded.")
        self._cause = DivergedError(error.problem)
        return True
