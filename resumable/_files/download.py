"""`download`: bytes go to a partial file, which becomes the target once it is right."""

from __future__ import annotations

import hashlib
import math
import re
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from resumable._core.loop import Loop, Settings
from resumable._core.options import Progress
from resumable._files.byte_range import Answer
from resumable._files.coding import Inspector
from resumable._files.partial import Partial
from resumable._files.progress import reporter
from resumable._files.reader import (
    OVERLAP,
    FileReader,
    Transfer,
    extend_message,
    worth_another_try,
)
from resumable.errors import DivergedError, DownloadError, StreamError, TransportError, UsageError

_DIGEST = re.compile(r"(?:sha-?256 ?[:=] ?)?([0-9a-f]{64})(?:[ \t]+[^\r\n]+)?")
_SHORT_OF_DIGEST = "The response gave no length, and the bytes so far fail the digest."


def parse_digest(given: object) -> str | None:
    """A digest as registries, `sha256sum` or `hashlib` give it, in plain hexadecimal."""
    if given is None:
        return None
    if isinstance(given, bytes):
        given = given.hex() if len(given) == 32 else given.decode(errors="replace")
    match = isinstance(given, str) and _DIGEST.fullmatch(given.lstrip("\ufeff").strip().lower())
    if not match:
        raise UsageError("The sha256 digest must be 64 hexadecimal digits.")
    return match[1]


def save(
    transfer: Transfer,
    partial: Partial,
    settings: Settings,
    digest: str | None,
    progress: bool | Progress | None,
) -> Path:
    """Download to the end, and return the target."""
    deadline = time.monotonic() + (settings.total_timeout or math.inf)
    with reporter(progress, partial.path.name) as report:
        # The first look needs no lock, so it works in a directory that cannot be written.
        before = _stamp(partial.target)
        if not is_finished(partial.target, digest, report):
            with partial.claim(deadline):
                replaced = _stamp(partial.target) != before  # By a download that we waited for.
                if not (replaced and is_finished(partial.target, digest, report)):
                    if settings.total_timeout:
                        left = max(deadline - time.monotonic(), 1e-9)
                        settings = replace(settings, total_timeout=left)
                    _fetch(transfer, partial, settings, digest, report)
    return partial.path


def _fetch(
    transfer: Transfer, partial: Partial, settings: Settings, digest: str | None, report: Progress
) -> None:
    reader = DownloadReader(transfer, partial, digest)
    loop, reported = Loop(reader, settings), None
    try:
        with closing(loop.batches()) as batches:
            for _ in batches:
                counts = reader.offset, transfer.state.size
                if loop.head and counts != reported:
                    report(*counts)
                    reported = counts
        partial.publish()
    except StreamError as error:
        if reader.offset:
            then = "goes on from there" if transfer.state.resumable else "starts over"
            kept = f"{reader.how_far()} are kept in {partial.data}, and a rerun {then}."
            extend_message(error, kept)
        raise


def is_finished(target: Path, digest: str | None, report: Progress | None = None) -> bool:
    """Whether the target already has the digest. If so, progress is reported as complete."""
    if not digest:
        return False
    found = hashlib.sha256()
    try:
        with target.open("rb") as file:
            while piece := file.read(1 << 20):
                found.update(piece)
            size = file.tell()
    except OSError:
        return False
    if (finished := found.hexdigest() == digest) and report:
        report(size, size)
    return finished


def _stamp(path: Path) -> object:
    """A value that changes when the file is replaced."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class DownloadReader(FileReader):
    """Writes to the partial file. The caller has seen none of it, so any doubt means a refetch."""

    def __init__(self, transfer: Transfer, partial: Partial, digest: str | None) -> None:
        super().__init__(transfer)
        self._partial = partial
        self._digest = digest
        self._hash = hashlib.sha256()
        self._joined = False
        self._may_refetch = True
        self._doubted_end: int | None = None
        self._state.edition = partial.edition
        if partial.size and self._state.resumable:
            self._adopt()

    def _adopt(self) -> None:
        """Go on from an earlier run. Its tail is compared, since a crash may have torn it."""
        self.offset = self._partial.size
        self._tail = b"".join(self._partial.read(max(0, self.offset - OVERLAP)))
        self._step_back()
        if self._state.edition and self._state.edition.coding:
            self._inspector = Inspector(self._state.edition.coding, decided=True)
        at = 0
        for piece in self._partial.read() if self._digest or self._inspector else ():
            self._hash.update(piece)
            if self._inspector:
                self._inspector.feed(at, piece)
            at += len(piece)

    def _open(self, answer: Answer) -> None:
        if self.offset:
            self._announce_start_over(answer)
        self._is_progress = not self._starts_over
        self._discard()
        self._state.edition = answer.edition
        self._partial.record(answer.edition)

    def _go_on(self) -> None:
        assert self._state.edition
        self._joined = True
        self._partial.record(self._state.edition)

    def _store(self, chunk: bytes) -> None:
        try:
            self._partial.append(chunk)
        except DownloadError:
            self.offset = self._partial.size
            raise
        if self._digest:
            self._hash.update(chunk)

    def _reject_held(self, reason: str) -> StreamError:
        self._discard()
        self._count_start_over(reason)
        return worth_another_try(DivergedError(reason))

    def _finish(self) -> None:
        if self._digest and (found := self._hash.hexdigest()) != self._digest:
            state = self._state
            can_ask = state.resumable and not state.ranges_ignored
            if self.goal is None and can_ask and self._doubted_end != self.offset:
                # A proxy can end a body tidily although its own upstream was cut.
                self._doubted_end = self.offset
                raise TransportError(_SHORT_OF_DIGEST)
            problem = f"The SHA-256 of the file's {self.offset:,} bytes is {found}, not "
            problem += f"{self._digest}."
            if self._joined and self._may_refetch:  # The file may have changed unnoticed.
                self._may_refetch = False
                raise self._reject_held(problem)
            if self.decode and state.repeatable and not self._transfer.keeps_coding:
                self._transfer.keeps_coding = True  # The digest may be of the bytes as stored.
                raise self._reject_held(problem)
            self._discard()
            raise DownloadError(f"{problem} Nothing was kept.")
        super()._finish()

    def _end_unproven(self) -> None:
        if not self._digest:
            super()._end_unproven()
        elif self._hash.hexdigest() == self._digest:
            self._finish()
        else:
            raise TransportError(_SHORT_OF_DIGEST)

    def _discard(self) -> None:
        self._partial.empty()
        self._state.edition = self._overlapped_at = None
        self.offset, self._tail, self._overlap = 0, b"", b""
        self._hash, self._joined = hashlib.sha256(), False
