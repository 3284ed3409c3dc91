"""A lock on a path, which dies with its process and leaves no file behind."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from resumable._windows import when_free

if TYPE_CHECKING:
    from filelock import BaseFileLock

_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def try_lock(path: Path) -> Callable[[], None] | None:
    """Take the lock, and return the function that frees it. Return `None` if another has it.

    On a file system that has no locks, everyone gets it.
    """
    import filelock  # It takes longer to import than the rest of this package.

    lock = filelock.FileLock(path, timeout=0, thread_local=False)
    while True:
        opened = when_free(os.open, path, _FLAGS, 0o666)
        try:
            lock.acquire()
            # A holder removes the file as it leaves, so a lock counts only if its file is there.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(opened), path.stat()):
                    return partial(_unlock, lock, path)
            lock.release()
        except filelock.Timeout:
            return None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            return partial(_unlock, lock, path)
        finally:
            os.close(opened)


def _unlock(lock: BaseFileLock, path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    lock.release()
