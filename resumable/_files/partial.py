"""The files beside a target: the bytes so far, a record of their edition, and a lock.

The record never describes bytes of another edition: the bytes are removed before it is replaced.

A lock may do nothing, so the bytes do not rely on it: no file is ever open to two writers. We write
only to a file that we created, or whose last writer our lock surely excludes. Any other is copied
first. So a rival can take the partial file's name from us, but cannot touch what we publish.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote_plus, urlsplit

from resumable._core.checkpoint import fingerprint
from resumable._files.byte_range import VALIDATOR, Edition
from resumable._files.disk import (
    EVERYONE,
    cannot_write,
    is_at,
    locked,
    open_own,
    reported,
    reserve,
)
from resumable.errors import CheckpointError, DownloadError, UsageError
from resumable.wire.messages import Request

VERSION = 1

_MAX_RECORD = 64 * 1024
_MAX_STEM = 200
_WRITE_BEHIND = 8 * 1024 * 1024
_SIGNATURES = frozenset({"sig", "signature", "hmac", "hdnts", "md5"})
_SIGNED_WITH = frozenset(
    {
        *("policy", "key-pair-id", "awsaccesskeyid", "googleaccessid", "ossaccesskeyid", "exp"),
        *("se", "st", "sp", "sv", "sr", "spr", "sip", "si", "ss", "srt"),  # Azure
        *("skoid", "sktid", "skt", "ske", "sks", "skv"),
    }
)
"""Parameters that change with a signature, beside those that are named like a credential."""


class Partial:
    """An unfinished download of one target. Use it inside `claim`."""

    _file: io.FileIO
    _scope: str

    def __init__(self, path: str | os.PathLike[str], request: Request) -> None:
        self.path, self.target = _target(path)
        stem = self.target.name
        if len(os.fsencode(stem)) > _MAX_STEM:
            stem = f"{stem[:32]}-{hashlib.sha256(os.fsencode(stem)).hexdigest()[:16]}"
        self.data, self._record, self._lock = (
            self.target.with_name(f"{stem}.resumable.{suffix}")
            for suffix in ("part", "json", "lock")
        )
        self._request = _identity(request)
        self.edition: Edition | None = None
        """The edition that is on record for the bytes."""
        self.size = self._unwritten = 0

    @contextmanager
    def claim(self, deadline: float) -> Iterator[None]:
        """Wait for any other download of this target, then open the partial file."""
        with locked(self._lock, deadline) as self._scope:
            with reported(self.data):
                self._take_over()
            try:
                yield
            finally:
                with suppress(OSError):
                    if not self._file.closed and not self.size:
                        self._remove()
                self._file.close()

    def _take_over(self) -> None:
        """Go on with an earlier run's bytes, or with a copy if that run may still be writing."""
        try:
            earlier = open_own(self.data, "r+", 0)
        except FileNotFoundError:
            self._load()  # This raises for a newer format, whose record must be left alone.
            self._create()
            return
        with ExitStack() as closing:
            closing.enter_context(earlier)
            # The record is read second, so it cannot be older than the file that we hold.
            edition, scope = self._load()
            alone = scope == self._scope and reserve(earlier)
            size = earlier.seek(0, os.SEEK_END)
            if not edition or (edition.size is not None and size > edition.size):
                earlier.close()
                self._create()
            elif alone:
                self._file, self.size, self.edition = earlier, size, edition
                closing.pop_all()
            else:
                self._create()
                self.record(edition)
                with suppress(DownloadError):  # With no room for it all, we go on from a part.
                    for piece in _pieces(earlier, 0):
                        self.append(piece)

    def _create(self) -> None:
        """Put a new, empty file of our own under the partial file's name."""
        # It gets the target's permissions, so that a private file is never exposed.
        mode = _mode(self.target)
        self._record.unlink(missing_ok=True)
        self._file = _new_file(self.data, 0o666 if mode is None else mode | 0o600)
        reserve(self._file)
        self.size, self.edition = 0, None

    def _remove(self) -> None:
        """Close our file, and remove it and the record unless a rival has replaced them."""
        ours = is_at(self._file, self.data)
        self._file.close()
        if ours:
            self._record.unlink(missing_ok=True)
            self.data.unlink(missing_ok=True)

    def _load(self) -> tuple[Edition | None, object]:
        """The edition that an earlier run of the same request recorded, and its lock's scope."""
        try:
            with self._record.open("rb") as file:
                record = json.loads(file.read(_MAX_RECORD))
            if record["version"] > VERSION:
                raise CheckpointError(
                    f"{self._record} has format {record['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade resumable, or remove that file to start over."
                )
            edition = Edition(
                etag=record["etag"],
                modified=record["modified"],
                size=None if record["size"] is None else int(record["size"]),
                media_type=record["type"],
                coding=str(record.get("coding", "")),
            )
            sendable = edition.validator is None or VALIDATOR.fullmatch(edition.validator)
            if record["request"] == self._request and sendable:
                return edition, record.get("lock", EVERYONE)
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
            pass  # Starting over is always right.
        return None, None

    def record(self, edition: Edition) -> None:
        """Store the edition of the bytes. If a crash tears the record, a rerun starts over."""
        if edition == self.edition or edition.encoded:
            return
        record = {"version": VERSION, "request": self._request, "etag": edition.etag}
        record |= {"modified": edition.modified, "size": edition.size, "type": edition.media_type}
        record |= {"coding": edition.coding, "lock": self._scope}
        with reported(self._record):
            if is_at(self._file, self.data):
                with io.BufferedWriter(_new_file(self._record, 0o600)) as file:
                    file.write(json.dumps(record).encode())
        self.edition = edition

    def read(self, start: int = 0) -> Iterator[bytes]:
        """The bytes from `start` on, in pieces. Read them all before the next `append`."""
        with reported(self.data):
            yield from _pieces(self._file, start)

    def append(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        try:
            while rest:
                written = self._file.write(rest)
                self.size += written
                rest = rest[written:]
        except OSError as error:
            raise cannot_write(self.data, error) from error
        self._unwritten += len(chunk)
        if self._unwritten >= _WRITE_BEHIND and sys.platform == "linux":
            # This starts to write the pages without waiting, so the last fsync has little to do.
            start, self._unwritten = max(0, self.size - self._unwritten), 0
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)

    def empty(self) -> None:
        if self.size or self.edition:
            with reported(self.data):
                self._file.close()
                self._create()

    def publish(self) -> None:
        """Replace the target with our bytes, atomically."""
        with reported(self.target):
            os.fsync(self._file.fileno())
            ours = is_at(self._file, self.data)
            staged = self.data
            if not ours or self._scope != EVERYONE:
                # Under a name that no rival uses, the file cannot be swapped before the rename.
                self._stage(staged := self.data.with_suffix(f".{self._scope}"))
            self._file.close()
            try:
                if (mode := _mode(self.target)) is not None:
                    with suppress(OSError):  # Not every file system has modes.
                        staged.chmod(mode)
                staged.replace(self.target)
            except OSError:
                staged.replace(self.data) if ours else staged.unlink()
                raise
        if ours:
            with suppress(OSError):
                self._record.unlink()

    def _stage(self, staged: Path) -> None:
        """Move our file to this name, or copy it there if a rival has taken its own."""
        if is_at(self._file, self.data):
            with suppress(FileNotFoundError):
                self.data.replace(staged)
        if is_at(self._file, staged):
            return
        try:
            permissions = stat.S_IMODE(os.fstat(self._file.fileno()).st_mode)
            with io.BufferedWriter(_new_file(staged, permissions)) as copy:
                copy.writelines(_pieces(self._file, 0))
                copy.flush()
                os.fsync(copy.fileno())
        except BaseException:
            staged.unlink(missing_ok=True)
            raise


def _new_file(path: Path, permissions: int) -> io.FileIO:
    """Create a file that nobody else has open, in place of any that has this name."""
    while True:
        path.unlink(missing_ok=True)
        with suppress(FileExistsError):
            return open_own(path, "x+", permissions)


def _pieces(file: io.FileIO, start: int) -> Iterator[bytes]:
    file.seek(start)
    return iter(lambda: file.read(1 << 20), b"")


def _target(given: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The path to return, and the file that it leads to."""
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not text or not isinstance(text, str) or "\0" in text:
        raise UsageError("download() needs the path of a file to write. To read, use open_url().")
    path = Path(os.path.expanduser(text))
    with reported(path):
        real = Path(os.path.realpath(path))
        if real.is_dir() or text.endswith(("/", os.sep)):
            raise DownloadError(f"{text} is a directory. Add the name of the file to write in it.")
        if path.exists() and not path.is_file():
            raise DownloadError(f"{path} is not a regular file. To stream, use open_url().")
        if not real.parent.is_dir():
            raise DownloadError(f"Cannot write {path}: there is no directory {real.parent}.")
    return path, real


def _identity(request: Request) -> str:
    """A fingerprint of the request that stays the same when its URL is signed again."""
    parts = urlsplit(request.url)
    pairs = [(unquote_plus(p.partition("=")[0]).lower(), p) for p in parts.query.split("&")]
    if any(name in _SIGNATURES for name, _ in pairs):
        kept = (pair for name, pair in pairs if name not in _SIGNATURES | _SIGNED_WITH)
        request = replace(request, url=parts._replace(query="&".join(kept)).geturl())
    return fingerprint(request)


def _mode(path: Path) -> int | None:
    try:
        return stat.S_IMODE(path.stat().st_mode) & 0o777
    except FileNotFoundError:
        return None
