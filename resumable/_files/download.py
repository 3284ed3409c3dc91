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
from typing import NamedTuple

from resumable._core.loop import Settings
from resumable._core.options import Progress
from resumable._files.byte_range import Edition
from resumable._files.digest import Digest
from resumable._files.disk import require_room
from resumable._files.inbox import Inbox
from resumable._files.lane import Lane
from resumable._files.partial import Partial
from resumable._files.reader import Transfer
from resumable._files.team import Team
from resumable._files.verifier import Verifier
from resumable._files.writers import LeadWriter, RangeWriter
from resumable._windows import WINDOWS
from resumable.errors import DivergedError, NotResumableError, StreamError

CONNECTIONS = 8
WORTH_SHARING = 16 * 1024 * 1024
TICK = 0.05
SYNC_SECONDS = 1.0
MAX_SETBACKS = 2
"""After this many teams that got no further, as among servers that disagree, none is formed."""
HASHED_RANGE = 64 * 1024 * 1024
"""A digest is taken in order, so its ranges are this long, or a sixteenth of a larger file."""


class Wishes(NamedTuple):
    """The caller's options for one download."""

    digest: Digest | None
    trusts_server: bool
    if_changed: bool
    connections: int
    report: Progress


def is_finished(target: Path, digest: Digest | None, report: Progress | None = None) -> bool:
    """Whether the target already has the digest. If so, progress is reported as complete."""
    if not digest:
        return False
    found = digest.new_hash()
    try:
        with target.open("rb") as file:
            while piece := file.read(1 << 20):
                found.update(piece)
            size = file.tell()
    except OSError:
        return False
    finished: bool = found.hexdigest() == digest.value
    if finished and report:
        report(size, size)
    return finished


def _stamp(path: Path) -> object:
    """A value that changes when the file is replaced."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class Download:
    """One run, from the partial file as it was found to the target."""

    def __init__(
        self, transfer: Transfer, partial: Partial, settings: Settings, wishes: Wishes
    ) -> None:
        self._transfer, self._partial, self._settings = transfer, partial, settings
        self._wishes, self._report = wishes, wishes.report
        self._deadline = time.monotonic() + (settings.total_timeout or math.inf)
        self._verifier = Verifier(partial, wishes.digest, trusts_server=wishes.trusts_server)
        self._inbox = Inbox()
        self._cause: StreamError | None = None
        """Why another round is needed, if that is a failure."""
        self._reported: tuple[int, int | None] | None = None
        self._answered = self._unchanged = False
        self._may_refetch = True
        self._synced = time.monotonic()
        self._setbacks = self._furthest = 0

    def run(self) -> None:
        target, digest = self._partial.target, self._wishes.digest
        # The first look needs no lock, so it works in a directory that cannot be written.
        before = _stamp(target)
        if not is_finished(target, digest, self._report):
            with self._partial.claim(self._deadline):
                replaced = _stamp(target) != before  # By a download that we waited for.
                if not (replaced and is_finished(target, digest, self._report)):
                    self._fetch()

    def _fetch(self) -> None:
        partial = self._partial
        try:
            lead = self._round()
            while not self._unchanged and (self._cause or partial.missing or self._refetch(lead)):
                lead = self._round()
            edition = self._transfer.state.edition
            if not self._unchanged:
                partial.publish(edition.time if edition and self._wishes.if_changed else None)
        except StreamError as error:
            if partial.held:
                error.restate(f"{error.problem} {self._what_is_kept()}")
            raise
        finally:
            if self._settings.private:
                self._settings.transport.close()

    def _round(self) -> LeadWriter:
        lead = LeadWriter(self._transfer, self._partial, self._verifier, self._cause)
        self._transfer, self._cause, self._inbox = lead.transfer, None, Inbox()
        with closing(self._new_lane(lead)) as lane:
            head = None
            while lane.step():
                state = lead.transfer.state
                if not state.edition or not lane.loop.head:
                    continue
                fresh, head = lane.loop.head is not head, lane.loop.head
                if fresh and not self._wants(state.edition):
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
        if self._wishes.if_changed and not self._wishes.digest and self._is_at_target(edition):
            self._unchanged = True
            self._verifier.discard()
            self._report(edition.size or 0, edition.size)
            return False
        require_room(self._partial.target, (edition.size or 0) - self._partial.room_taken)
        return True

    def _is_at_target(self, edition: Edition) -> bool:
        try:
            status = self._partial.target.stat()
        except OSError:
            return False
        return (status.st_size, status.st_mtime) == (edition.size, edition.time)

    def _attend(self) -> bool:
        """Report, sync and hash what has come. Return whether there is more to hash."""
        counts = self._partial.size, self._transfer.state.size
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
        large = (lead.transfer.state.size or 0) - self._partial.size >= WORTH_SHARING
        if self._wishes.connections == 1 or self._setbacks >= MAX_SETBACKS:
            return 0
        if not ((large or lane.trickles) and lead.can_share):
            return 0
        return self._wishes.connections if large else 1

    def _share(self, lead: LeadWriter, lane: Lane, most: int) -> None:
        partial, size = self._partial, self._transfer.state.size or 0
        # NTFS holds up a write until it has filled the hole before it with zeros.
        stays_near = self._verifier.expected or WINDOWS
        longest = max(HASHED_RANGE, size // 16) if stays_near else size
        lead.share()
        team = Team(lane, partial, self._inbox, self._new_lane, most, longest)
        try:
            lane.start(self._inbox.wake)
            behind = False
            while team.step(0 if behind else TICK):
                behind = self._attend()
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
        transfer = self._transfer
        if joined and self._may_refetch:  # The file may have changed unnoticed.
            self._may_refetch, self._setbacks = False, MAX_SETBACKS
        elif lead.decode and transfer.state.repeatable and not transfer.keeps_coding:
            # The digest may be of the bytes as they are stored.
            self._transfer = replace(transfer, keeps_coding=True)
        else:
            raise error.restate(f"{error.problem} The new bytes were discarded.")
        self._cause = DivergedError(error.problem)
        return True

    def _what_is_kept(self) -> str:
        partial, state = self._partial, self._transfer.state
        of = "" if state.size is None else f" of {state.size:,}"
        then = "goes on from there" if state.resumable else "starts over"
        return f"{partial.size:,}{of} bytes are kept in {partial.data}, and a rerun {then}."
