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
from pathlib import Path

from resumable._core.clock import MORE_TIME
from resumable._core.lock import open_own, reserve, try_lock
from resumable._files.disk import reported
from resumable._windows import WINDOWS
from resumable.errors import TotalTimeoutError

EVERYONE = "local"
"""The scope of a lock on a disk that only this machine can write to."""

log = logging.getLogger("resumable")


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


def guard(file: io.FileIO) -> bool:
    """Lock a partial file too, since people remove a lock file that looks stale.

    On Windows they cannot, and a lock there would bar readers.
    """
    return WINDOWS or bool(reserve(file))


def _wait_for(path: Path, deadline: float) -> Callable[[], None]:
    announced = False
    while not (unlock := try_lock(path)):
        if time.monotonic() >= deadline:
            late = TotalTimeoutError(f"Another download held {path} until time ran out.")
            raise late.advise(MORE_TIME)
        if not announced:
            log.warning("Waiting for another download to release %s.", path)
            announced = True
        time.sleep(0.05)
    return unlock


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
