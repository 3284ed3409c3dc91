"""Opens the files beside a target, and turns the system's errors into ours."""

from __future__ import annotations

import errno
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from resumable._core.lock import open_own
from resumable._windows import is_reserved, when_free
from resumable.errors import DownloadError, UsageError


def new_file(path: Path, permissions: int) -> io.FileIO:
    """Create a file that nobody else has open, in place of any that has this name."""
    while True:
        when_free(path.unlink, missing_ok=True)  # Windows would create a file through a link.
        with suppress(FileExistsError):
            return open_own(path, "x+", permissions)


def resolve_target(given: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The path to return, and the file that it leads to."""
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not text or not isinstance(text, str) or "\0" in text:
        raise UsageError("download() needs the path of a file to write. To read, use open_url().")
    path = Path(os.path.expanduser(text))
    with reported(path):
        real = path if (resolved := os.path.realpath(path)) == str(path) else Path(resolved)
        is_file = path.is_file()
        if not is_file and real.is_dir():
            raise DownloadError(f"{text} is a directory. Add the name of the file to write in it.")
        if text.endswith(("/", os.sep)):
            raise DownloadError(f"Cannot write in {text}: there is no such directory.")
        if not is_file and path.exists():
            raise DownloadError(f"{path} is not a regular file. To stream, use open_url().")
        if is_reserved(real.name):
            raise DownloadError(f"Cannot write {path}: the name is too long, or Windows bars it.")
        if not (is_file or real.parent.is_dir()):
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


@contextmanager
def reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> DownloadError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return DownloadError(f"Cannot write {path}: {'the disk is full' if full else error.strerror}.")
