"""The lock that keeps two downloads of one target apart, and how far it reaches.

On a network mount a lock may reach only this host, or do nothing. So each has a *scope*, and two
writers whose scopes have the same name never run at once.
"""

from __future__ import annotations

import hashlib
import io
import logging
import os
import re
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from weakref import WeakSet

from resumable._core.clock import MORE_TIME
from resumable._core.lock import try_lock
from resumable._files.disk import is_at, open_own, reported
from resumable._windows import WINDOWS
from resumable.errors import TotalTimeoutError

EVERYONE = "local"
"""The scope of a lock on a disk that only this machine can write to."""

log = logging.getLogger("resumable")

_lock_files: WeakSet[io.FileIO] = WeakSet()


@contextmanager
def locked(path: Path, deadline: float) -> Iterator[str]:
    """Hold the lock, leave no file behind, and yield the name of the lock's scope."""
    with reported(path):
        unlock = _wait_for(path, deadline)
    try:
        with reported(path):
            scope = _scope(path)
        yield scope
    finally:
        unlock()


def excludes(ours: str, theirs: str) -> bool:
    """Whether a lock of our scope keeps out a writer whose lock has that one."""
    return theirs == ours or (ours, theirs) == (EVERYONE, _this_host())


def reserve(file: io.FileIO) -> bool | None:
    """Lock a file until it is closed. `False` if another has, and `None` if there are no locks.

    A partial file is locked too, since people remove a lock file that looks stale.
    """
    if sys.platform == "win32":
        return True  # There a lock file cannot be removed while it is held.
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def _wait_for(path: Path, deadline: float) -> Callable[[], None]:
    announced = False
    while not (unlock := try_lock(path) if WINDOWS else _try_flock(path)):
        if time.monotonic() >= deadline:
            late = TotalTimeoutError(f"Another download held {path} until time ran out.")
            raise late.advise(MORE_TIME)
        if not announced:
            log.warning("Waiting for another download to release %s.", path)
            announced = True
        time.sleep(0.05)
    return unlock


def _try_flock(path: Path) -> Callable[[], None] | None:
    """As `try_lock`, whose library would take a fifth of a small download's time."""
    tries = 0
    while True:
        tries += 1
        _lock_files.add(file := open_own(path, "a", 0o666))
        taken = reserve(file) is False
        # A holder removes the file as it leaves, so a lock counts only if its file is there.
        # On a mount whose files keep no number, it never seems to be.
        if not taken and (is_at(file, path) or tries == 100):
            return partial(_unlock, file, path)
        file.close()
        if taken:
            return None


def _unlock(file: io.FileIO, path: Path) -> None:
    if not file.closed:
        with file, suppress(OSError):
            path.unlink()


def _leave_locks_to_parent() -> None:
    """A forked child would hold its parent's locks for as long as it lives."""
    for file in _lock_files:
        file.close()


def _scope(path: Path) -> str:
    """How far the lock that we hold reaches. It works only if it refuses even us."""
    if WINDOWS:
        return EVERYONE
    with open_own(path, "a", 0o666) as second:
        if reserve(second) is not False:
            return os.urandom(6).hex()
    return EVERYONE if _is_local(path.parent) else _this_host()


def _this_host() -> str:
    return hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:12]


def _is_local(directory: Path) -> bool:
    """Whether only this machine writes there, although each container has its own host name."""
    if sys.platform != "linux":
        return False
    device = directory.stat().st_dev
    # Linux gives network mounts, and all else that has no block device, the major number 0.
    if os.major(device) != 0:
        return True
    mount = rb"^\d+ \d+ 0:%d .* - (tmpfs|overlay|btrfs|zfs) " % os.minor(device)
    with suppress(OSError):
        return bool(re.search(mount, Path("/proc/self/mountinfo").read_bytes(), re.MULTILINE))
    return False


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_locks_to_parent)
