"""Data goes to standard output or a file, and messages to standard error, always as UTF-8.

A pipe or a file gets data exactly. A terminal gets control characters as `\\u001b`, which also
keeps a line of JSON valid.
"""

from __future__ import annotations

import errno
import logging
import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import BinaryIO

from resumable._windows import WINDOWS, is_terminal
from resumable.errors import UsageError

# C0 but for tab and line feed, DEL, C1, and the characters that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with its control characters escaped, so that a terminal only shows it."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Printable text that cannot pass for several messages."""
    return printable(text).replace("\n", "\\n")


def say(message: str) -> None:
    """Tell the user. It is escaped even in a file, since logs end up on terminals."""
    if sys.stderr:
        with suppress(OSError):  # Nobody is listening, which is no reason to lose the data.
            sys.stderr.flush()
            _send(sys.stderr.buffer, encode(f"resumable: {one_line(message)}\n"))


class Warnings(logging.Handler):
    """Inside its block the library's warnings go to `tell`, where Python would print them raw."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._tell = tell

    def __enter__(self) -> None:
        logging.getLogger("resumable").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("resumable").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "strategy"):  # Each command reports recoveries in its own way.
            self._tell(record.getMessage())


def abandon_stdout() -> None:
    """Keep Python from complaining at exit about what it could not write."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


class Output:
    """Where data goes. Each write is flushed."""

    def __init__(self, path: str | None = None, *, durable: bool = False) -> None:
        """A file keeps its old content until there is new. A `durable` one is only added to."""
        self._opened = ExitStack()
        self._file: BinaryIO
        named = path not in (None, "-")
        if path is not None and named:
            self._file = self._opened.enter_context(open(path, "ab", buffering=0))  # noqa: SIM115
        elif sys.stdout:
            self._file = sys.stdout.buffer
        else:
            raise UsageError("Standard output is closed.")
        self._name = path if named else "Standard output"
        self.is_terminal = is_terminal(self._file)
        self._stale = named and not durable and self._is_regular()
        self._synced = durable and self._is_regular()
        self._mid_line = False

    def __enter__(self) -> Output:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        with self._opened:
            if failure is None:
                self.write_bytes(b"")
            self._end_line()

    def write(self, text: str) -> None:
        """Write text, which may be a server's."""
        if self.is_terminal and text:
            text, self._mid_line = printable(text), not text.endswith("\n")
        self.write_bytes(encode(text))

    def write_bytes(self, data: bytes) -> None:
        """Write bytes as they are. The caller sees to it that they are fit for a terminal."""
        try:
            if self._stale:
                self._file.truncate(0)
                self._stale = False
            _send(self._file, data)
            if self._synced:
                os.fsync(self._file.fileno())
        except OSError as error:
            if self._file is getattr(sys.stdout, "buffer", None):
                abandon_stdout()
            if WINDOWS and error.errno == errno.EINVAL and not self._is_regular():
                raise BrokenPipeError from error  # That is how Windows reports a closed pipe.
            error.filename = self._name
            raise

    def say(self, message: str) -> None:
        """Tell the user, on a line of its own if the data is on a terminal too."""
        if sys.stderr and sys.stderr.isatty():
            self._end_line()
        say(message)

    def _end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def _is_regular(self) -> bool:
        try:
            return stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        except OSError:  # A stand-in for standard output, with no descriptor.
            return False


def encode(text: str) -> bytes:
    """Encode as UTF-8, even if JSON brought half of a surrogate pair."""
    return text.encode("utf-8", "backslashreplace")


def _send(file: BinaryIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:  # An unbuffered file may take only a part.
        rest = rest[file.write(rest) or 0 :]
    file.flush()
