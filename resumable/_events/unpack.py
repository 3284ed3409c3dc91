"""NDJSON that is kept in a compressed file, such as a `.jsonl.gz`. No header says so."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from resumable.transports._compression import inflate

_CODINGS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
"""The first two bytes of each format. No JSON begins with the first of either."""


class Unpacker:
    """Undoes the compression that one body's first bytes show."""

    coding = ""

    def __call__(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        start = next(pieces, b"")
        if start in (b"\x1f", b"\x28"):
            start += next(pieces, b"")
        self.coding = _CODINGS.get(start[:2], "")
        yield from inflate(chain([start], pieces), self.coding)
