"""Where the members of a zip file lie, once the caller has read its directory.

This only sizes requests, so a damaged or odd directory can cost time, but never a wrong byte.
"""

from __future__ import annotations

import itertools
import struct

from resumable._files.cache import Cache

_TAIL = 1024
"""Room for the records that end the file, and for a short comment."""
_ENDINGS = {b"PK\6\6": slice(40, 48), b"PK\5\6": slice(12, 16)}
"""The record that follows the directory, with and without Zip64, and where it has its length."""
_ENTRY = struct.Struct("<20xIIHHH8xI")
_IN_ZIP64_FIELD = 0xFFFFFFFF


def members(cache: Cache, size: int) -> dict[int, int] | None:
    """Each member's start and stop. `None` unless the cache holds a whole directory."""
    tail = cache.read_all(max(size - _TAIL, 0), size)
    for signature, length in _ENDINGS.items():
        if (found := tail.rfind(signature)) >= 0:
            stop = size - len(tail) + found
            start = stop - int.from_bytes(tail[found:][length], "little")
            if directory := cache.read_all(start, stop):
                return dict(itertools.pairwise(sorted([*_starts(directory), start])))
    return None


def _starts(directory: bytes) -> list[int]:
    starts, at = [], 0
    while directory.startswith(b"PK\1\2", at) and at + _ENTRY.size <= len(directory):
        packed, unpacked, name, extra, comment, start = _ENTRY.unpack_from(directory, at)
        at += _ENTRY.size + name
        if start == _IN_ZIP64_FIELD:
            field = directory.find(b"\1\0", at, at + extra) + 4
            field += 8 * (packed, unpacked).count(_IN_ZIP64_FIELD)
            start = int.from_bytes(directory[field : field + 8], "little")
        starts.append(start)
        at += extra + comment
    return starts
