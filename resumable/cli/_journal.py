"""Keeps `-o` free of repeats under `--checkpoint`, even if a run is killed.

An event is written first and counted second, so a run that dies in between gets it again. Before
each write, a small file beside the checkpoint says which event is about to start at which byte.
The next run writes only what is missing of that event. It never removes anything.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from resumable._windows import when_free
from resumable.cli._output import Output, encode


class Journal:
    """Writes events to the regular file `path`, which `out` appends to."""

    def __init__(self, out: Output, path: str, checkpoint: str, position: int) -> None:
        """`position` is the number of events that the checkpoint has counted."""
        self._out = out
        self._path = path
        self._position = position
        self._note = Path(f"{checkpoint}.writing")
        self._unsettled_at: int | None = None
        with suppress(FileNotFoundError, ValueError):
            noted, offset = map(int, self._note.read_bytes().split())
            if noted == position and offset >= 0:
                self._unsettled_at = offset

    def write(self, text: str) -> None:
        """Add one event."""
        data, start = encode(text), os.path.getsize(self._path)
        written = self._written_before(start, data)
        # The record has one length and is overwritten in place, so it is never empty or torn.
        with open(when_free(os.open, self._note, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as note:
            note.write(b"%20d %20d\n" % (self._position, start - written))
        self._out.write_bytes(data[written:])
        self._position += 1
        self._unsettled_at = None

    def settle(self) -> None:
        """Call this once the checkpoint has counted all that this run wrote."""
        if self._unsettled_at is None:
            when_free(self._note.unlink, missing_ok=True)

    def _written_before(self, size: int, data: bytes) -> int:
        offset = self._unsettled_at
        if offset is None or not 0 < size - offset <= len(data):
            return 0
        with open(self._path, "rb") as file:
            file.seek(offset)
            return size - offset if data.startswith(file.read(size - offset)) else 0
