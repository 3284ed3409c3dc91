"""The files beside a target: the bytes so far, a record of their edition, and a lock.

The record never describes bytes of another edition: the bytes are emptied before it is replaced.
"""

from __future__ import annotations

import errno
import hashlib
import io
import json
import logging
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote_plus, urlsplit

from resumable._core.checkpoint import fingerprint
from resumable._core.clock import MORE_TIME
from resumable._files.byte_range import VALIDATOR, Edition
from resumable.errors import CheckpointError, DownloadError, TotalTimeoutError, UsageError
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

log = logging.getLogger("resumable")


class Partial:
    """An unfinished download of one target. Use it inside `claim`."""

    _file: io.FileIO

    def __init__(self, path: str | os.PathLike[str], request: Request) -> None:
        self.path, self._target = _target(path)
        stem = self._target.name
        if len(os.fsencode(stem)) > _MAX_STEM:
            stem = f"{stem[:32]}-{hashlib.sha256(os.fsencode(stem)).hexdigest()[:16]}"
        self.data, self._record, self._lock = (
            self._target.with_name(f"{stem}.resumable.{suffix}")
            for suffix in ("part", "json", "lock")
        )
        self._request = _identity(request)
        self._recorded: Edition | None = None
        self.size = self._unwritten = 0

    @contextmanager
    def claim(self, deadline: float) -> Iterator[None]:
        """Wait for any other download of this target, then open the partial file."""
        with _locked(self._lock, deadline):
            with _reported(self.data):
                # It gets the target's permissions, so that a private file is never exposed.
                mode = _mode(self._target)
                self._file = _open(self.data, "a+", 0o666 if mode is None else mode | 0o600)
                self.size = self._file.seek(0, os.SEEK_END)
            try:
                yield
            finally:
                self._file.close()
                if not self.size:
                    with suppress(OSError):
                        self.data.unlink(missing_ok=True)
                        self._record.unlink(missing_ok=True)

    def load(self) -> Edition | None:
        """The edition of the bytes that an earlier run left, if it made the same request."""
        try:
            with self._record.open("rb") as file:
                record = json.loads(file.read(_MAX_RECORD))
            if record["version"] > VERSION:
                raise CheckpointError(
                    f"{self._record} has format {record['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade resumable, or remove that file to start over."
                )
            edition = Edition(
                record["etag"], record["modified"], record["size"], False, record["type"]
            )
            sound = (
                record["request"] == self._request
                and (edition.validator is None or VALIDATOR.fullmatch(edition.validator))
                and (edition.size is None or self.size <= edition.size)
            )
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None  # Starting over is always right.
        self._recorded = edition if sound else None
        return self._recorded

    def record(self, edition: Edition) -> None:
        """Store the edition of the bytes. If a crash tears the record, a rerun starts over."""
        if edition == self._recorded or edition.encoded:
            return
        record = {"version": VERSION, "request": self._request, "etag": edition.etag}
        record |= {"modified": edition.modified, "size": edition.size, "type": edition.media_type}
        with _reported(self._record):
            self._record.unlink(missing_ok=True)
            with io.BufferedWriter(_open(self._record, "x", 0o600)) as file:
                file.write(json.dumps(record).encode())
        self._recorded = edition

    def read(self, start: int = 0) -> Iterator[bytes]:
        """The bytes from `start` on, in pieces."""
        with _reported(self.data):
            self._file.seek(start)
            yield from iter(lambda: self._file.read(1 << 20), b"")

    def append(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        try:
            while rest:
                written = self._file.write(rest)
                self.size += written
                rest = rest[written:]
        except OSError as error:
            raise _cannot_write(self.data, error) from error
        self._unwritten += len(chunk)
        if self._unwritten >= _WRITE_BEHIND and sys.platform == "linux":
            # This starts to write the pages without waiting, so the last fsync has little to do.
            start, self._unwritten = max(0, self.size - self._unwritten), 0
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)

    def empty(self) -> None:
        with _reported(self.data):
            self._record.unlink(missing_ok=True)
            if self.size:
                self._file.truncate(0)
                os.fsync(self._file.fileno())
        self.size, self._recorded = 0, None

    def publish(self) -> None:
        """Replace the target with the partial file, atomically."""
        with _reported(self._target):
            os.fsync(self._file.fileno())
            self._file.close()
            if (mode := _mode(self._target)) is not None:
                with suppress(OSError):  # Not every file system has modes.
                    self.data.chmod(mode)
            self.data.replace(self._target)
        self.size = 0


def _target(given: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The path to return, and the file that it leads to."""
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not text or not isinstance(text, str) or "\0" in text:
        raise UsageError("download() needs the path of a file to write. To read, use open_url().")
    path = Path(os.path.expanduser(text))
    with _reported(path):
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


@contextmanager
def _locked(path: Path, deadline: float) -> Iterator[None]:
    """Hold the lock, and leave no file behind."""
    import filelock

    lock, announced = filelock.FileLock(path), False
    while True:
        # A holder removes the file as it leaves, so a lock counts only if its file is still there.
        with _reported(path), _open(path, "a", 0o666) as opened, suppress(filelock.Timeout):
            lock.acquire(timeout=0)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(opened.fileno()), path.stat()):
                    break
            lock.release()
        if time.monotonic() >= deadline:
            raise TotalTimeoutError(f"Another download held {path} until time ran out.").advise(
                MORE_TIME
            )
        if not announced:
            log.warning("Waiting for another download to release %s.", path)
            announced = True
        time.sleep(0.05)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


def _open(path: Path, mode: str, permissions: int) -> io.FileIO:
    """Open a file of our own, never through a link that someone left under its name."""
    no_follow = getattr(os, "O_NOFOLLOW", 0)
    return io.FileIO(path, mode, opener=lambda p, flags: os.open(p, flags | no_follow, permissions))


def _mode(path: Path) -> int | None:
    try:
        return stat.S_IMODE(path.stat().st_mode) & 0o777
    except FileNotFoundError:
        return None


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError) -> DownloadError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return DownloadError(f"Cannot write {path}: {'the disk is full' if full else error.strerror}.")
