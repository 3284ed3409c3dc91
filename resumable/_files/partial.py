"""The files beside a target: the bytes so far, a record of their edition, and a lock.

The record never describes bytes of another edition: the bytes are removed before it is replaced.
It lists the bytes from before the first hole is made, and lists only those that were synced.

A byte is written once. One that comes again is compared, so a digest of the file stays true, and
ranges that overlap show whether they are of one version.

A lock may do nothing, so the bytes do not rely on it: no file is ever open to two writers. We write
only to a file that we created, or whose last writer our lock surely excludes. Any other is copied
first. So a rival can take the partial file's name from us, but cannot touch what we publish.
"""

from __future__ import annotations

import hashlib
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from resumable._core.lock import is_at, open_own
from resumable._files.byte_range import Edition
from resumable._files.digest import Digest
from resumable._files.disk import (
    cannot_write,
    mode_of,
    new_file,
    reported,
    resolve_target,
    sync_directory,
)
from resumable._files.lock import EVERYONE, excludes, guard, locked
from resumable._files.record import PartialRecord, identity, read_record
from resumable._files.spans import gaps, with_span
from resumable._windows import WINDOWS, when_free
from resumable.errors import DownloadError
from resumable.wire.messages import Request

SMALL = 1024 * 1024
"""A file of this size gets its record only at the first `sync`, since most are whole by then."""

_MAX_STEM = 200
_PIECE = 1024 * 1024
_WRITE_BEHIND = 8 * 1024 * 1024


class Partial:
    """An unfinished download of one target. Use it inside `claim`.

    Several threads may `write` and `join` while one reads and syncs.
    """

    _file: io.FileIO
    _scope: str

    def __init__(
        self, path: str | os.PathLike[str], request: Request, digest: Digest | None
    ) -> None:
        self.path, self.target = resolve_target(path)
        stem = self.target.name
        if len(os.fsencode(stem)) > _MAX_STEM:
            stem = f"{stem[:32]}-{hashlib.sha256(os.fsencode(stem)).hexdigest()[:16]}"
        self.data, self._record, self._lock, self._draft = (
            self.target.with_name(f"{stem}.resumable.{suffix}")
            for suffix in ("part", "json", "lock", "new")
        )
        self._request = request
        self.digest = digest
        """The caller's."""
        self._checksum = str(digest) if digest else None
        self._busy = threading.RLock()
        self._flushing = threading.Lock()
        self._flush_error: OSError | None = None
        self.edition: Edition | None = None
        """The edition that is on record for the bytes."""
        self.held: list[range] = []
        self.joined = False
        """The bytes are from more than one response."""
        self._listed: list[range] | None = None
        """What the record lists, once the file may have holes."""
        self._record_is_due = False
        self._written_behind = 0

    @cached_property
    def _identity(self) -> str:
        return identity(self._request)

    @property
    def size(self) -> int:
        """How many bytes are held."""
        return sum(map(len, self.held))

    @property
    def room_taken(self) -> int:
        """How much of the file has its place on the disk. On NTFS and exFAT the holes have too."""
        status = os.fstat(self._file.fileno())
        blocks = getattr(status, "st_blocks", status.st_size)
        return max(self.size, min(status.st_size, blocks * 512))

    @property
    def prefix(self) -> int:
        """How many bytes are held before the first hole."""
        held = self.held
        return held[0].stop if held and held[0].start == 0 else 0

    @property
    def missing(self) -> list[range]:
        """The bytes that are known to be lacking."""
        return gaps(self.held, 0, (self.edition and self.edition.size) or 0)

    @contextmanager
    def claim(self, deadline: float) -> Iterator[None]:
        """Wait for any other download of this target, then open the partial file."""
        with locked(self._lock, deadline) as self._scope:
            with reported(self.data):
                when_free(self._draft.unlink, missing_ok=True)
                self._take_over()
            try:
                yield
            finally:
                with closing(self._file), suppress(OSError, DownloadError):
                    if not self._file.closed:
                        self.sync() if self.held else self._remove(is_at(self._file, self.data))

    def _take_over(self) -> None:
        """Go on with an earlier run's bytes, or with a copy if that run may still be writing."""
        try:
            earlier = open_own(self.data, "r+", 0)
        except FileNotFoundError:
            read_record(self._record)  # This raises for a newer format, which must be left alone.
            self._create()
            return
        with ExitStack() as unless_kept:
            self._file = unless_kept.enter_context(earlier)
            length = earlier.seek(0, os.SEEK_END)
            # The record is read last, so it knows of any hole in that length.
            record = read_record(self._record)
            if not record or not self._adopt(record, length):
                return  # The bytes stay until an answer replaces them, as the URL may be mistyped.
            if not (excludes(self._scope, record.scope) and guard(earlier)):
                self._copy()
            elif (record.request, record.checksum) != (self._identity, self._checksum):
                self._store_record()
            if self._file is earlier:
                unless_kept.pop_all()

    def _adopt(self, record: PartialRecord, length: int) -> bool:
        """Take the record's word for a file of this length, unless it is of another download."""
        edition = record.edition
        if record.request != self._identity:
            if not self._checksum or record.checksum not in (None, self._checksum):
                return False
            edition = edition.unvalidated()  # A validator is for one URL. The digest will judge.
        held = record.held if record.held is not None else [range(length)] if length else []
        if (edition.size is not None and length > edition.size) or (
            held and held[-1].stop > length
        ):
            return False
        self.edition, self.held, self._listed = edition, held, record.held
        return True

    def _copy(self) -> None:
        """Go on in a copy. The original stays until that is whole, so that nothing is lost."""
        copy = self._new_data(self._draft)
        try:
            self._copy_to(copy)
            self._file.close()
            when_free(self._record.unlink, missing_ok=True)
            if WINDOWS:  # An open file cannot be renamed there, and the lock keeps rivals out.
                copy.close()
            with suppress(FileNotFoundError):  # A rival has taken the draft's name.
                when_free(self._draft.replace, self.data)
        except BaseException as error:
            copy.close()
            when_free(self._draft.unlink, missing_ok=True)
            if not isinstance(error, OSError):
                raise
            raise DownloadError(
                f"{cannot_write(self._draft, error)} It is a copy of {self.data}, to which another "
                f"host may still be writing. That was kept. Make room for {self.size:,} more "
                "bytes, or remove it to start over."
            ) from error
        self._file = open_own(self.data, "r+", 0) if copy.closed else copy
        self._store_record()

    def _create(self) -> None:
        """Put a new, empty file of our own under the partial file's name."""
        when_free(self._record.unlink, missing_ok=True)
        self._file = self._new_data(self.data)
        self.edition, self.held, self._listed = None, [], None
        self.joined = self._record_is_due = False
        self._written_behind = 0

    def _new_data(self, path: Path) -> io.FileIO:
        # It gets the target's permissions, so that a private file is never exposed.
        mode = mode_of(self.target)
        guard(file := new_file(path, 0o666 if mode is None else mode | 0o600))
        return file

    def _remove(self, ours: bool) -> None:
        """Close our file, and remove the partial file and its record unless they are a rival's.

        Bytes with no record help nobody. They are our own on a mount whose files keep no number.
        """
        self._file.close()
        if ours or not self._record.exists():
            when_free(self._record.unlink, missing_ok=True)
            when_free(self.data.unlink, missing_ok=True)

    def record(self, edition: Edition) -> None:
        """Store the edition of the bytes. If a power cut tears the record, a rerun starts over."""
        if edition != self.edition and not edition.encoded:
            self.edition, self._record_is_due = edition, True
            small = 0 < (edition.size or 0) <= SMALL
            if self.joined or not small or self._scope != EVERYONE:
                self._store_record()

    def join(self, edition: Edition) -> None:
        """Another response adds to the bytes. If one has had no validator, they have none."""
        with self._busy:
            self.joined = True
            vouched = self.edition and self.edition.validator
            self.record(edition if vouched else edition.unvalidated())

    def sync(self) -> None:
        """Bring the record up to date, with a list of the bytes so far if it needs one."""
        held = self.held
        if self._listed not in (None, held):
            self._list(held)
        with self._busy:
            if self._record_is_due:
                self._store_record()

    def flush(self) -> None:
        """Wait until the bytes so far are on the disk.

        A failure is final, since the system reports lost bytes only once.
        """
        with self._flushing, reported(self.data):
            if self._flush_error:
                raise self._flush_error
            try:
                os.fsync(self._file.fileno())
            except OSError as error:
                self._flush_error = OSError(*error.args)
                raise

    def forget_lost(self) -> None:
        """Once nobody writes: if a flush has failed, hold only the bytes of an earlier one."""
        if self._flush_error:
            self.held = self._listed or []

    def _list(self, held: list[range]) -> None:
        self.flush()
        with self._busy:
            self._store_record(held)
            self._listed = held  # Only now may a hole be made.

    def _store_record(self, held: list[range] | None = None) -> None:
        assert self.edition
        self._record_is_due = False
        held = self._listed if held is None else held
        record = PartialRecord(self._identity, self._checksum, self._scope, self.edition, held)
        with reported(self._record):
            if not is_at(self._file, self.data):
                return
            with io.BufferedWriter(new_file(self._draft, 0o600)) as draft:
                draft.write(record.dump())
                if held is not None:
                    draft.flush()
                    os.fsync(draft.fileno())
            with suppress(FileNotFoundError):
                when_free(self._draft.replace, self._record)
                if is_at(self._file, self.data):
                    return
            # A rival has just taken one of our names, so the record may be untrue.
            when_free(self._record.unlink, missing_ok=True)

    def read(self, start: int, stop: int) -> Iterator[bytes]:
        """These bytes, in pieces."""
        while start < stop:
            with self._busy, reported(self.data):
                self._file.seek(start)
                piece = self._file.read(min(stop - start, _PIECE))
            if not piece:
                raise DownloadError(f"Another program has shortened {self.data}.")
            start += len(piece)
            yield piece

    def write(self, at: int, chunk: bytes) -> int | None:
        """Keep the bytes, and return how many were new, or `None` if they contradict those held."""
        stop = at + len(chunk)
        with self._busy:
            if at == self.prefix == self.size:  # The usual case: at the end.
                self._write(at, memoryview(chunk))
                return len(chunk)
            new = gaps(self.held, at, stop)
            for old in gaps(new, at, stop):
                if (
                    b"".join(self.read(old.start, old.stop))
                    != chunk[old.start - at : old.stop - at]
                ):
                    return None
            if at > self.prefix and self._listed is None:
                self._list(self.held)
                sync_directory(self.data.parent)
            for span in new:
                self._write(span.start, memoryview(chunk)[span.start - at : span.stop - at])
        return sum(map(len, new))

    def _write(self, at: int, rest: memoryview) -> None:
        with reported(self.data):
            self._file.seek(at)
            while rest:
                written = self._file.write(rest)
                self.held = with_span(self.held, range(at, at + written))
                at, rest = at + written, rest[written:]

    def write_behind(self) -> None:
        """Start to write the prefix to the disk, so that the last fsync has little to do."""
        start, stop = self._written_behind, self.prefix
        if stop - start >= _WRITE_BEHIND and sys.platform == "linux":
            self._written_behind = stop
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)

    def empty(self) -> None:
        if self.held or self.edition or self._file.closed:
            with reported(self.data):
                self._file.close()
                self._create()

    def publish(self, time: int | None) -> None:
        """Replace the target with our bytes, atomically, and give it any time of modification."""
        assert not self.missing
        self.flush()
        with reported(self.target):
            ours = is_at(self._file, self.data)
            staged = self.data
            if not ours or self._scope != EVERYONE:
                # Under a name that no rival uses, the file cannot be swapped before the rename.
                self._stage(staged := self.data.with_suffix(f".{self._scope}"))
            self._file.close()
            try:
                # On Windows a mode is only a read-only flag, which would bar the next run.
                if not WINDOWS and (mode := mode_of(self.target)) is not None:
                    with suppress(OSError):  # Not every file system has modes.
                        staged.chmod(mode)
                if time is not None:
                    with suppress(OSError, OverflowError):
                        os.utime(staged, (time, time))
                when_free(staged.replace, self.target)
            except OSError:
                staged.replace(self.data) if ours else staged.unlink()
                if ours and self._record_is_due:  # It is stored as the claim ends.
                    self._file = open_own(self.data, "r+", 0)
                raise
        if not (ours and self._record_is_due):
            with suppress(OSError):
                self._remove(ours)

    def _stage(self, staged: Path) -> None:
        """Move our file to this name, or copy it there if a rival has taken its own."""
        if is_at(self._file, self.data):
            with suppress(FileNotFoundError):
                when_free(self.data.replace, staged)
        if is_at(self._file, staged):
            return
        try:
            permissions = os.fstat(self._file.fileno()).st_mode & 0o777
            with new_file(staged, permissions) as copy:
                self._copy_to(copy)
        except BaseException:
            when_free(staged.unlink, missing_ok=True)
            raise

    def _copy_to(self, copy: io.FileIO) -> None:
        with open(copy.fileno(), "wb", closefd=False) as buffered:
            for span in self.held:
                buffered.seek(span.start)
                buffered.writelines(self.read(span.start, span.stop))
        os.fsync(copy.fileno())
