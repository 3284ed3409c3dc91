"""Opens and locks the files beside a target, and turns the system's errors into ours."""

from __future__ import annotations

import errno
import hashlib
import io
import logging
import os
import re
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from resumable._core.clock import MORE_TIME
from resumable._core.lock import try_lock
from resumable._windows import is_reserved, when_free
from resumable.errors import DownloadError, TotalTimeoutError, UsageError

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
        on_disk = _is_local(path.parent)
    if not works:
        with suppress(OSError):
            path.unlink()
        yield os.urandom(6).hex()
        return
    with _held(path, deadline):
        yield EVERYONE if on_disk else _this_host()


def excludes(ours: str, theirs: str) -> bool:
    """Whether a lock of our scope keeps out a writer whose lock has that one."""
    return theirs == ours or (ours, theirs) == (EVERYONE, _this_host())


def _this_host() -> str:
    return hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:12]


def _is_local(directory: Path) -> bool:
    """Whether only this machine writes there, although each container has its own host name."""
    if sys.platform != "linux":
        return sys.platform == "win32"
    device = directory.stat().st_dev
    # Linux gives network mounts, and all else that has no block device, the major number 0.
    if os.major(device) != 0:
        return True
    mount = rb"^\d+ \d+ 0:%d .* - (tmpfs|overlay|btrfs|zfs) " % os.minor(device)
    with suppress(OSError):
        return bool(re.search(mount, Path("/proc/self/mountinfo").read_bytes(), re.MULTILINE))
    return False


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
    return when_free(
        io.FileIO, path, mode, opener=lambda p, flags: os.open(p, flags | no_follow, permissions)
    )


def new_file(path: Path, permissions: int) -> io.FileIO:
    """Create a file that nobody else has open, in place of any that has this name."""
    while True:
        when_free(path.unlink, missing_ok=True)
        with suppress(FileExistsError):
            return open_own(path, "x+", permissions)


def resolve_target(given: str | os.PathLike[str]) -> tuple[Path, Path]:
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
        if is_reserved(real.name):
            raise DownloadError(f"Cannot write {path}: the name is too long, or Windows bars it.")
        if not real.parent.is_dir():
            raise DownloadError(f"Cannot write {path}: there is no directory {real.parent}.")
    return path, real


def mode_of(path: Path) -> int | None:
    """The permissions of the file, if there is one."""
    try:
        return path.stat().st_mode & 0o777
    except FileNotFoundError:
        return None


def require_room(path: Path, needed: int) -> None:
    """Raise if the disk cannot take this many more bytes. Some mounts report no size at all."""
    with suppress(OSError):
        total, _, free = shutil.disk_usage(path.parent)
        if total and needed > free:
            raise DownloadError(
                f"Cannot write {path}: it needs {needed:,} more bytes, and the disk has room for "
                f"{free:,}."
            )


def sync_directory(path: Path) -> None:
    """Make a rename in it outlast a power cut, where the system can."""
    with suppress(OSError):
        directory = os.open(path, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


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
