"""`open_url`: a file object whose reads fetch what the cache lacks."""

from __future__ import annotations

import copy
import io
import math
import operator
import os
import sys
import threading
import time
from collections import deque
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING

from resumable._core.loop import MAX_RECOVERIES, Settings
from resumable._core.reader import Recovery
from resumable._files.byte_range import RangeState
from resumable._files.cache import Cache
from resumable._files.digest import Digest
from resumable._files.fetch import Fetch, FirstByte
from resumable._files.handed_out import Prefix
from resumable._files.read_ahead import BLOCK, BUFFER, HOP, RangeChooser
from resumable._files.reader import RangeLoop
from resumable.errors import StreamError, UsageError
from resumable.wire._status import timestamp
from resumable.wire.messages import Head

if TYPE_CHECKING:
    from typing_extensions import Buffer

WORTH_SKIPPING = 256 * 1024
"""Up to this many bytes are read through, since a new request would take longer."""
CACHE_WITH_RANGES = 256 * 1024 * 1024

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class RemoteFile(io.BufferedReader):
    """A seekable binary file that is read over HTTP. `open_url` makes one.

    One thread reads it, and any thread may close it. After a read has failed, so does every other.

    Raises:
        DivergedError: From a read, if the file changed on the server.
        NotResumableError: From a read, if the rest cannot be fetched safely.
        RetriesExhaustedError: From a read, if the server stays away.

    Example:
        >>> with resumable.open_url(url) as file, zipfile.ZipFile(file) as archive:
        ...     names = archive.namelist()
    """

    _frugal = False

    def __init__(self, state: RangeState, settings: Settings, name: str) -> None:
        self._raw_file = _RawFile(state, settings, name, self._frugal)
        super().__init__(self._raw_file, BUFFER)
        try:
            self._raw_file.connect()
        except BaseException:
            self.close()
            raise

    @property
    def size(self) -> int | None:
        """The file's length, if the server has said it or the end was reached."""
        return self._raw_file.size()

    @property
    def etag(self) -> str | None:
        """The `ETag` of the version that is read."""
        return self._raw_file.header("ETag")

    @property
    def modified(self) -> datetime | None:
        """The `Last-Modified` of the version that is read."""
        seconds = timestamp(self._raw_file.header("Last-Modified") or "")
        return None if seconds is None else _EPOCH + timedelta(seconds=seconds)

    @property
    def recoveries(self) -> list[Recovery]:
        """The latest 100 recoveries, oldest first."""
        return list(self._raw_file.recoveries)

    def close(self) -> None:
        """Let go of the connection. A read that is waiting raises."""
        self._raw_file.abort()  # This comes first, because that read holds the buffer's lock.
        try:
            super().close()
        except RuntimeError:  # A signal handler has interrupted that read.
            self._raw_file.close()


class FsspecFile(RemoteFile):
    """A file for fsspec's callers. Even its first request is for a range.

    duckdb's threads share one file, and each seeks and then reads without a lock. So in a process
    that uses duckdb, a `read` starts where its own thread has just sought to, whatever others have
    sought and read. Elsewhere that could only mislead a caller whose pool of threads takes turns.
    """

    _frugal = True

    def __init__(self, state: RangeState, settings: Settings, name: str) -> None:
        self._turn = threading.RLock()
        self._sought: dict[int, int] = {}
        """Where each thread has sought to, unless the file has moved since in some other way."""
        self._left_at = 0
        super().__init__(state, settings, name)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        with self._turn:
            if whence != os.SEEK_SET or self.tell() != self._left_at:
                self._sought.clear()
            self._left_at = super().seek(offset, whence)
            if whence == os.SEEK_SET and "duckdb" in sys.modules:
                self._sought[threading.get_ident()] = offset
            return self._left_at

    def read(self, size: int | None = -1, /) -> bytes:
        if not self._sought:
            return super().read(size)
        with self._turn:
            start = self._sought.pop(threading.get_ident(), None)
            if start is None or self.tell() != self._left_at:
                self._sought.clear()
            else:
                super().seek(start)
            data = super().read(size)
            self._left_at = self.tell()
            return data


def server_digest(file: RemoteFile) -> Digest | None:
    """The digest that came with the file. Until the first read, a cut may bring another file."""
    file.peek(1)
    edition = file._raw_file.state.edition
    return edition.digest if edition else None


class _RawFile(io.RawIOBase):
    """The unbuffered file. It is in no reference cycle, so dropping it frees the connection."""

    mode = "rb"

    def __init__(self, state: RangeState, settings: Settings, name: str, frugal: bool) -> None:
        self.name = name
        self.recoveries: deque[Recovery] = deque(maxlen=MAX_RECOVERIES)
        self.state, self._settings = state, settings
        self._deadline = time.monotonic() + (settings.total_timeout or math.inf)
        self._cache, self._prefix = Cache(), Prefix()
        self._position = 0
        self._chooser = RangeChooser(self._cache, frugal=frugal)
        self._random_access = False
        """The caller does not just read from start to end, so what was fetched is worth keeping."""
        self._aborted = False
        self._pid = os.getpid()
        self._failure: StreamError | None = None
        self._opening: Head | None = None
        self._begin(0, None, FirstByte if frugal else Fetch)

    def size(self) -> int | None:
        self._prefix.touch()
        return self.state.size

    def header(self, name: str) -> str | None:
        self._prefix.touch()
        return self._opening.headers.get(name) if self._opening else None

    def connect(self) -> None:
        while self._loop.head is None:
            self._pull()

    def abort(self) -> None:
        self._aborted = True
        self._loop.close()

    def close(self) -> None:
        self.abort()
        self._cache.close()
        if self._settings.private:
            self._settings.transport.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise UsageError("whence must be 0, 1 or 2.")
        base = self._measure() if whence == os.SEEK_END else self._position if whence else 0
        if base + operator.index(offset) < 0:
            # A local file raises this, and zipfile expects it of a file that is too short.
            raise OSError(22, "Cannot seek before the start of the file")
        # A step back is no sign, since `tarfile` takes one to learn the format of any stream.
        self._random_access |= base + offset > self._position + BUFFER
        self._position = base + offset
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer).cast("B")
        data = self._take(len(view)) if view else b""
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        whole = io.BytesIO()
        while data := self._take(sys.maxsize):
            whole.write(data)
        return whole.getvalue()

    def _take(self, most: int) -> bytes | memoryview:
        self._check()
        while not (data := self._cache.read(self._position, most)):
            size = self.state.size
            if size is not None and self._position >= size:
                break
            if not self._is_on_its_way():
                self._jump(most)
            self._pull()
        self._position += len(data)
        self._prefix.touch()
        return data

    def _measure(self) -> int:
        self._check()
        self._random_access = True
        while self.state.size is None:
            self._pull()
        self._prefix.touch()
        return self.state.size

    @property
    def _has_ranges(self) -> bool:
        state = self.state
        return state.resumable and state.size is not None and not state.ranges_ignored

    def _is_on_its_way(self) -> bool:
        """Whether reading on is the best way to the byte that is wanted."""
        fetch = self._fetch
        ahead = self._position - fetch.offset
        if fetch.done or ahead < 0 or (fetch.stop is not None and self._position >= fetch.stop):
            return False
        worth_skipping = HOP if self._chooser.walking else WORTH_SKIPPING
        return ahead <= worth_skipping or not self._has_ranges

    def _jump(self, wanted: int) -> None:
        self.state.permit_another_request()
        self._random_access |= self._position != self._fetch.offset
        start, stop = 0, None
        if self._has_ranges:
            size = self.state.size or 0
            reached = self._fetch.offset if self._fetch.done else None
            start, stop = self._chooser.choose(self._position, wanted, size, reached)
        self._loop.close()
        self._batches.close()
        self._begin(start, stop)

    def _begin(self, start: int, stop: int | None, kind: type[Fetch] = Fetch) -> None:
        answered = self.state.edition is not None
        self._fetch = kind(self.state, self._cache, self._prefix, start, stop)
        self._loop = RangeLoop(self._fetch, self._settings, self._deadline, answered=answered)
        self._loop.recoveries = self.recoveries
        self._batches = self._loop.batches()

    def _pull(self) -> None:
        """Wait for the next read, and for as many more as it takes to trust it."""
        fetch = self._fetch
        try:
            while True:
                self._check()
                if self._random_access:
                    self._cache.limit = CACHE_WITH_RANGES if self._has_ranges else math.inf
                ended = next(self._batches, None) is None
                self._opening = fetch.opening or self._opening
                self._check()
                # Seeing a response to its end lets its connection serve the next.
                last_block = fetch.stop is not None and fetch.stop - fetch.offset <= BLOCK
                if ended or not (fetch.confirming or last_block or fetch.offset == fetch.goal):
                    return
        except StreamError as error:
            if not self._aborted and not self._failure:
                if self.state.edition:
                    error.restate(
                        f"{error.problem} The read stopped at {self.state.how_far(fetch.offset)}."
                    )
                self._failure = copy.copy(error)
            raise
        except BaseException as error:
            self._failure = UsageError(f"A read was broken off by {type(error).__name__}.")
            self._loop.close()
            raise

    def _check(self) -> None:
        """A failure is final, since the buffer above drops what the failed read had gathered."""
        if self._aborted:
            raise UsageError("The file is closed.")
        if self._failure:
            raise copy.copy(self._failure)
        if self._pid != os.getpid():
            # A forked child must touch neither its parent's response nor its temporary file.
            self._cache.close()
            self._jump(BUFFER)
            self._pid = os.getpid()
