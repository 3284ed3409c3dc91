"""The read-only fsspec protocols `resumable+https` and `resumable+http`.

They are registered by entry points, so pandas, pyarrow and duckdb need only the URL.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from fsspec import AbstractFileSystem

from resumable._client import Client, open_in_ranges
from resumable._core.options import SharedOptions
from resumable._files.remote import RemoteFile
from resumable.errors import HTTPStatusError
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

    def _open(self, path: str, mode: str = "rb", **_: object) -> RemoteFile:
        url = str(path).removeprefix("resumable+")
        if mode != "rb":
            raise PermissionError(errno.EROFS, os.strerror(errno.EROFS), public_url(url))
        try:
            return open_in_ranges(self._client, url)
        except HTTPStatusError as error:
            if error.status_code not in (404, 410):
                raise
            raise FileNotFoundError(errno.ENOENT, error.problem) from error

    def info(self, path: str, **_: object) -> dict[str, Any]:
        """The file's size, ETag and time. It asks for a byte, since a signed URL refuses HEAD."""
        with self._open(path) as file:
            facts = {"size": file.size, "ETag": file.etag, "mtime": file.modified}
        return {"name": self._strip_protocol(path), "type": "file", **facts}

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
