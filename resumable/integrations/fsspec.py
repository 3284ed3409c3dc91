"""The read-only fsspec protocols `resumable+https` and `resumable+http`.

They are registered by entry points, so pandas, pyarrow and duckdb need only the URL.
"""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import isfilelike

from resumable._client import Client, open_in_ranges
from resumable._core.options import SharedOptions
from resumable._files.remote import RemoteFile
from resumable.errors import DivergedError, HTTPStatusError, UsageError
from resumable.wire.messages import public_url

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ResumableFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Opens URLs as `open_url` does. A path is a whole URL, and is never a directory or a pattern.

    Args:
        **options: Any option of `Client`. pandas passes its `storage_options` here.

    Example:
        table = pandas.read_csv("resumable+https://example.com/cities.csv")
    """

    protocol = ("resumable+https", "resumable+http")

    def __init__(self, **options: Unpack[SharedOptions]) -> None:
        super().__init__()
        self._client = Client(**options)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        # The scheme stays, since one instance serves both.
        return "resumable+" + str(path).removeprefix("resumable+")

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        with _url_of(path) as url:
            if mode != "rb":
                raise PermissionError(errno.EROFS, os.strerror(errno.EROFS), public_url(url))
            file = open_in_ranges(self._client, url)
        # `blockcache::` names a cache type, and then puts its own cache in the file.
        return _CachedFile(self, path, file, **options) if "cache_type" in options else file

    def get(self, rpath: Any, lpath: Any, *arguments: Any, **options: Any) -> None:
        """Save files. In a directory each is named by its URL's path, without the query."""
        if not isinstance(lpath, list):
            many, place = isinstance(rpath, list), os.path.expanduser(lpath)
            rpath, lpath = rpath if many else [rpath], [place]
            if many or os.path.isdir(place) or place.endswith(("/", os.sep)):
                lpath = [os.path.join(place, os.path.basename(urlsplit(u).path)) for u in rpath]
            if len(set(lpath)) < len(set(rpath)):
                raise UsageError("Two of these URLs name one file. Give a list of local paths.")
        super().get(rpath, lpath, *arguments, **options)

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Any = DEFAULT_CALLBACK, **options: Any
    ) -> None:
        """Save a file as `download` does, so that no cache ever holds a part of it."""
        if target := lpath if isfilelike(lpath) else options.get("outfile"):
            with self._open(rpath) as file:
                callback.set_size(file.size)
                while data := file.read(self.blocksize):
                    target.write(data)
                    callback.relative_update(len(data))
            if target is not lpath:  # As in every other file system.
                target.close()
            return

        def report(done: int, total: int | None) -> None:
            callback.set_size(total)
            callback.absolute_update(done)

        os.makedirs(os.path.dirname(os.path.expanduser(lpath)) or ".", exist_ok=True)
        with _url_of(rpath) as url:
            self._client.download(url, lpath, progress=report)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        """A slice of the file. To count from the end, one that has no length is read through."""
        with self.open(path, "rb", **options) as file:
            if min(start := start or 0, end or 0) < 0:
                start, end, _ = slice(start, end).indices(file.seek(0, os.SEEK_END))
            file.seek(start)
            return bytes(file.read(-1 if end is None else max(0, end - start)))

    def info(self, path: str, **_: object) -> dict[str, Any]:
        """The file's size, ETag and time. It asks for a byte, since a signed URL refuses HEAD."""
        with self._open(path) as file:
            facts = {"size": file.size, "ETag": file.etag, "mtime": file.modified}
        return {"name": self._strip_protocol(path), "type": "file", **facts}

    def size(self, path: str) -> int:
        """duckdb cannot do without it, so a file that comes with no length is read to its end."""
        with self._open(path) as file:
            return int(file.seek(0, os.SEEK_END))

    def modified(self, path: str) -> datetime:
        """The server's time. Without one the file counts as new, so that no cache goes stale."""
        return self.info(path)["mtime"] or datetime.now(timezone.utc)

    def exists(self, path: str, **_: object) -> bool:
        """Whether the server has the file. An outage or a refusal raises."""
        try:
            self.info(path)
        except FileNotFoundError:
            return False
        return True

    isfile = exists

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str, detail: bool = True, **_: object) -> list[Any]:
        info = self.info(path)
        return [info if detail else info["name"]]

    def glob(
        self, path: str, maxdepth: int | None = None, detail: bool = False, **_: object
    ) -> Any:
        """The file itself, since the `?` of a query is no wildcard."""
        found = {}
        with suppress(FileNotFoundError):
            found[self._strip_protocol(path)] = self.info(path)
        return found if detail else list(found)

    def expand_path(self, path: Any, *_: object, **__: object) -> list[str]:
        """The URLs as they are."""
        return list(self._strip_protocol(path if isinstance(path, list) else [path]))


class _CachedFile(AbstractBufferedFile):  # type: ignore[misc]
    """Feeds one of fsspec's caches from one `RemoteFile`, and so from one version of the file."""

    def __init__(
        self, files: ResumableFileSystem, path: str, file: RemoteFile, **options: Any
    ) -> None:
        self._file, self._fetching = file, threading.Lock()
        size = file.seek(0, os.SEEK_END)
        if options.pop("size", None) not in (None, size):
            file.close()
            raise DivergedError("The file has changed since it was cached. Clear that cache.")
        super().__init__(files, path, size=size, **options)

    def read(self, length: int | None = -1) -> Any:
        cache = self.cache
        if not hasattr(cache, "multi_fetcher"):
            return super().read(length)
        cache.multi_fetcher = None  # It would open the URL anew for each block.
        # The block cache lists blocks before it has them, so a failure would leave zeros in it.
        end = self.size if length is None or length < 0 else min(self.loc + length, self.size)
        blocks = range(self.loc // self.blocksize, end // self.blocksize + 1)
        missing = set(blocks) - cache.blocks
        try:
            return super().read(max(0, end - self.loc))
        except BaseException:
            cache.blocks -= missing
            raise

    def _fetch_range(self, start: int, end: int) -> bytes:
        with self._fetching:  # The `background` cache calls this from two threads.
            self._file.seek(start)
            return self._file.read(end - start)

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def _url_of(path: str) -> Iterator[str]:
    """Yield the URL to ask, and raise for a missing file as a local one does."""
    try:
        yield str(path).removeprefix("resumable+")
    except HTTPStatusError as error:
        if error.status_code not in (404, 410):
            raise
        raise FileNotFoundError(errno.ENOENT, error.problem) from error
