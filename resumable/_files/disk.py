"""Opens and locks the files beside a target, and turns the system's errors into ours."""

from __future__ import annotations

import errno
import hashlib
import io
import logging
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from resumable._core.clock import MORE_TIME
from resumable._core.lock import try_lock
from resumable.errors import DownloadError, TotalTimeoutError

EVERYONE = "local"
"""The scope of a lock on a disk that only this machine can write to."""

log = logging.getLogger("resumable")


@contextmanager
def locked(path: Path, deadline: float) -> Iterator[str]:
    """Hold the lock, leave no file behind, and yield the name of the lock's scope.

    Two writers whose scopes have the same name never run at once. On a network mount a lock may
    reach only this host, or do nothing.
    """
    with reported(path):
        works = _lock_excludes(path)
        # Linux gives network mounts, and all else that has no block device, the major number 0.
        on_disk = sys.platform == "linux" and os.major(path.parent.stat().st_dev) != 0
    if not works:
        with suppress(OSError):
            path.unlink()
        yield os.urandom(6).hex()
        return
    host = hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:12]
    with _held(path, deadline):
        yield EVERYONE if on_disk or sys.platform == "win32" else host


def _lock_excludes(path: Path) -> bool:
    """Whether the file system refuses a lock that is already held."""
    if sys.platform == "win32":
        return True
    import fcntl

    for _ in range(100):
        with open_own(path, "a", 0o666) as first, open_own(path, "a", 0o666) as second:
            if not is_at(first, path):
                continue  # Its holder has just removed it, so the two may be different files.
            try:
                fcntl.flock(first, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return False
            except OSError as error:
                return isinstance(error, BlockingIOError)
            finally:
                with suppress(OSError):  # Closing is not enough if another thread has forked.
                    fcntl.flock(first, fcntl.LOCK_UN)
    return False


@contextmanager
def _held(path: Path, deadline: float) -> Iterator[None]:
    announced = False
    while True:
        with reported(path):
            if unlock := try_lock(path):
                break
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
        unlock()


def open_own(path: Path, mode: str, permissions: int) -> io.FileIO:
    """Open a file of our own, never through a link that someone left under its name."""
    no_follow = getattr(os, "O_NOFOLLOW", 0)
    return io.FileIO(path, mode, opener=lambda p, flags: os.open(p, flags | no_follow, permissions))


def reserve(file: io.FileIO) -> bool:
    """Mark a file as being written, until it is closed. Return `False` if it already was.

    The lock beside it is not enough, since people remove a lock file that looks stale.
    """
    if sys.platform == "win32":
        return True  # There a lock file cannot be removed while it is held.
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def is_at(file: io.FileIO, path: Path) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> DownloadError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return DownloadError(f"Cannot write {path}: {'the disk is full' if full else error.strerror}.")
