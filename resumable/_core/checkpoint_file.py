"""Where a stream starts, and the file that keeps its position.

One stream at a time owns the file. It takes the lock when it is read, and frees it when the reading
stops. Each time that it takes the lock, it checks that nobody has moved the position meanwhile.

A reply's text only grows, and writing all of it for each piece would take quadratic time. So its
changes are appended to a journal, which is folded into the file whenever it has become larger than
the file, and when the lock is freed. Each line's checksum covers that of the line before, or of the
file, so a line that is torn or left over from another position is never applied.
"""

from __future__ import annotations

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from resumable._core.checkpoint import Checkpoint, Envelope, checksum
from resumable._core.lock import try_lock
from resumable._windows import when_free
from resumable.errors import CheckpointError, UsageError
from resumable.wire.messages import Request

MAX_FILE_BYTES = 256 * 1024 * 1024

# Matches a checkpoint given as text, even if it was cut short, quoted twice or written with `str`.
_AS_TEXT = re.compile(r"\bkind\W{3,8}(events|reply)\b|\bchecksum\W{3,8}[0-9a-f]{16}\b")


class Checkpoints:
    """What a call's `resume_from`, `checkpoint_file` and `max_age` come to."""

    def __init__(
        self,
        kind: str,
        request: Request,
        options: Mapping[str, Any],
        unpositioned: Request | None = None,
    ) -> None:
        self.envelope = Envelope(kind, request, options.get("max_age"), unpositioned)
        self._given = options.get("resume_from")
        path = options.get("checkpoint_file")
        self.file = None if path is None else CheckpointFile(Path(path), self.envelope)

    def load(self) -> Checkpoint | str | None:
        """What to go on from: the file if there is one, or else `resume_from`."""
        if self.file and (stored := self.file.load()):
            return stored
        given = self._given
        if isinstance(given, bytes | bytearray | memoryview):  # Redis and BLOBs return bytes.
            given = bytes(given).decode(errors="replace")
        if isinstance(given, str) and re.search(r"[./\\]", given) and os.path.isfile(given):
            given = Path(given)
        if given is None or (isinstance(given, str) and not _AS_TEXT.search(given)):
            return (given or "").lstrip("\ufeff").strip() or None
        if not isinstance(given, str | Mapping):
            raise UsageError(
                "resume_from= takes what checkpoint() gave, or an id as a string. "
                "A path goes in checkpoint_file=."
            )
        sealed = self.envelope.open(given, "The checkpoint")
        self.envelope.check_age(sealed, "The checkpoint")
        return sealed


class CheckpointFile:
    """The file at `checkpoint_file`. Any thread may `release` it, and one calls the rest."""

    def __init__(self, path: Path, envelope: Envelope) -> None:
        self.path = path.expanduser().resolve()
        self.lengths: dict[str, int] | None = None
        """How much of each track is stored. It is `None` until this run has written the file."""
        self.lost = False
        """Another stream has taken the file over since this one let go of it."""
        self._envelope = envelope
        self._journal = self._beside("journal")
        self._unlock: Callable[[], None] | None = None
        self._owner = 0
        self._writing = threading.Lock()
        self._left: tuple[bytes | None, ...] = (None, None)
        """The file and the journal as they were when this last let go of them."""
        self._position: Checkpoint = {}
        self._added: dict[str, list[str]] = {}
        """The text that the journal adds to the tracks of `_position`."""
        self._created = self._room = 0
        self._checksum = ""
        self._unfolded = False

    def load(self) -> Checkpoint | None:
        """The stored checkpoint, if any. Raises if another stream is using the file."""
        unlock = None
        with suppress(OSError):  # It is reported at the first write, if it comes to one.
            if not (unlock := try_lock(self._beside("lock"))):
                raise self._in_use()
        try:
            stored, journal = self._left = self._contents()
        finally:
            if unlock:
                unlock()
        if stored is None:
            return None
        name = f"The checkpoint in {self.path}"
        sealed = self._envelope.open(stored, name)
        self._position = {k: v for k, v in sealed.items() if k not in Envelope.FIELDS}
        self._checksum, self._created = sealed["checksum"], sealed["created"]
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            for line in map(json.loads, (journal or b"").splitlines()):
                if line["checksum"] != checksum([self._checksum, line["change"]]):
                    break
                self._apply(line["change"], line["checksum"])
        self._join_tracks()
        sealed |= {**self._position, "created": self._created}
        self._envelope.check_age(sealed, name)
        return sealed

    def hold(self) -> None:
        """Take the lock, unless this has it."""
        if self._owner != os.getpid():
            with self._owned():
                pass

    def store(self, position: Checkpoint) -> None:
        """Replace the position."""
        # An unchanged position is not written again, since that would reset the file's age.
        if position != self._position or self._added:
            with self._owned():
                self._position, self._added, self._created = position, {}, int(time.time())
                self._write()

    def extend(self, fields: Checkpoint, text: dict[str, str]) -> None:
        """Replace the fields other than `tracks`, and add this text to those."""
        changed = {k: v for k, v in fields.items() if self._position.get(k) != v}
        if not (changed or text):
            return
        with self._owned():
            change = {"created": int(time.time()), "set": changed, "add": text}
            link = checksum([self._checksum, change])
            line = json.dumps({"change": change, "checksum": link}).encode() + b"\n"
            self._apply(change, link)
            self._room -= len(line)
            # Whoever reads the file alone must know if a request may have run, so only progress
            # through the text waits in the journal.
            if self._room < 0 or changed.keys() - {"position", "pieces", "usage"}:
                self._write()
            else:
                _write_through(self._journal, os.O_APPEND, line)

    def release(self) -> None:
        """Let another stream have the file. If a write is under way, that thread must call this."""
        if self._owner != os.getpid() or not self._writing.acquire(blocking=False):
            return
        unlock, self._unlock, self._owner = self._unlock, None, 0
        try:
            with suppress(OSError):  # The journal still holds the position.
                if unlock and self._unfolded:
                    self._write()
            with suppress(CheckpointError):
                self._left = self._contents() if unlock else self._left
        finally:
            if unlock:
                unlock()
            self._writing.release()

    @contextmanager
    def _owned(self) -> Iterator[None]:
        try:
            with self._writing:
                if self._owner != os.getpid():
                    self._take()
                yield
        except OSError as error:
            # What is on disk is unknown now, so the next write replaces all of it.
            self.lengths, self._position, self._added, self._unfolded = None, {}, {}, False
            raise CheckpointError(f"Cannot write {self.path}: {error.strerror}.") from error

    def _take(self) -> None:
        unlock = try_lock(self._beside("lock"))
        self.lost = not unlock or (self._contents() != self._left and self.path.exists())
        if not unlock:
            raise self._in_use()
        if self.lost:
            unlock()
            raise CheckpointError(
                f"Another stream has moved the position in {self.path}. To go on from there, "
                "make a new stream."
            )
        self._unlock, self._owner = unlock, os.getpid()

    def _in_use(self) -> CheckpointError:
        return CheckpointError(
            f"Another stream, in this process or another, is using {self.path}. Close that one "
            "first, or give each a file of its own."
        )

    def _apply(self, change: dict[str, Any], link: str) -> None:
        self._position = self._position | change["set"]
        for track, text in change["add"].items():
            self._added.setdefault(track, []).append(text)
            if self.lengths is not None:
                self.lengths[track] = self.lengths.get(track, 0) + len(text)
        self._created, self._checksum, self._unfolded = change["created"], link, True

    def _join_tracks(self) -> None:
        if self._added:
            tracks = self._position["tracks"]
            longer = {k: tracks.get(k, "") + "".join(more) for k, more in self._added.items()}
            self._position, self._added = self._position | {"tracks": tracks | longer}, {}

    def _write(self) -> None:
        self._join_tracks()
        sealed, draft = self._envelope.seal(self._position, self._created), self._beside("tmp")
        data = json.dumps(sealed).encode()
        when_free(draft.unlink, missing_ok=True)
        _write_through(draft, os.O_EXCL, data)
        when_free(draft.replace, self.path)
        if "tracks" in sealed:
            when_free(self._journal.unlink, missing_ok=True)
            self.lengths = {track: len(text) for track, text in sealed["tracks"].items()}
        self._checksum, self._room, self._unfolded = sealed["checksum"], len(data), False

    def _contents(self) -> tuple[bytes | None, ...]:
        return _read(self.path), _read(self._journal)

    def _beside(self, ending: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{ending}")


def _write_through(path: Path, flags: int, data: bytes) -> None:
    flags |= os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
    with open(when_free(os.open, path, flags, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> bytes | None:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CheckpointError(f"{path} is too large to be a checkpoint.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from error
