"""NDJSON that is kept in a compressed file, such as a `.jsonl.gz`. No header says so."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from resumable.transports._compression import inflate

_CODINGS = {b"\x1f": "gzip", b"\x28": "zstd"}
"""The first byte of each format. No JSON begins with either."""
_MAGIC = (b"\x1f\x8b", b"\x28\xb5")


class Unpacker:
    """Undoes the compression that one body's first bytes show."""

    coding = ""

    def __call__(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        start = next(pieces, b"")
        if start in _CODINGS:
            start += next(pieces, b"")
        self.coding = _CODINGS[start[:1]] if start.startswith(_MAGIC) else ""
        yield from inflate(chain([start], pieces), self.coding)
