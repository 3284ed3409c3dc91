"""A lock on a path, which dies with its process and leaves no file behind.

It does not use filelock, which would take a fifth of a small download's time.
"""

from __future__ import annotations

import io
import itertools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakSet

from resumable._windows import WINDOWS, when_free

_lock_files: WeakSet[io.FileIO] = WeakSet()


def try_lock(path: Path) -> Callable[[], None] | None:
    """Take the lock, and return the function that frees it. Return `None` if another has it.

    On a file system that has no locks, everyone gets it.
    """
    for tries in itertools.count():
        _lock_files.add(file := open_own(path, "a", 0o666))
        if reserve(file) is False:
            file.close()
            break
        # A holder removes the file as it leaves, so a lock counts only if its file is there.
        # On a mount whose files keep no number, it never seems to be.
        if is_at(file, path) or tries == 100:
            return partial(_unlock, file, path)
        file.close()
    return None


def reserve(file: io.FileIO) -> bool | None:
    """Lock a file until it is closed. `False` if another has, and `None` if there are no locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, PermissionError if WINDOWS else BlockingIOError) else None
    return True


def open_own(path: Path, mode: str, permissions: int) -> io.FileIO:
    """Open a file of our own, never through a link that someone left under its name."""
    no_follow = getattr(os, "O_NOFOLLOW", 0)
    return when_free(
        io.FileIO, path, mode, opener=lambda p, flags: os.open(p, flags | no_follow, permissions)
    )


def is_at(file: io.FileIO, path: Path) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _unlock(file: io.FileIO, path: Path) -> None:
    if not file.closed:
        with file, suppress(OSError):
            if WINDOWS:  # No open file can be removed there, so neither can the next holder's.
                file.close()
            path.unlink()


def _leave_locks_to_parent() -> None:
    """A forked child would hold its parent's locks for as long as it lives."""
    for file in _lock_files:
        file.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_locks_to_parent)
