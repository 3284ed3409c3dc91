"""HTTP chunks, many at a time. What is unusual or has come in part is left to the HTTP library."""

from __future__ import annotations

import re

_chunk_size = re.compile(rb"(0*[1-9a-fA-F][0-9a-fA-F]{0,7})\r\n").match
"""Matches the line that begins a chunk, unless that is the last one or has extensions."""


def whole_chunks(arrived: bytes) -> tuple[bytes, int]:
    """The content of the whole chunks that these bytes begin with, and the bytes that they take."""
    position, pieces = 0, []
    while size := _chunk_size(arrived, position):
        start = size.end()
        end = start + int(size[1], 16)
        if arrived[end : end + 2] != b"\r\n":
            break
        pieces.append(arrived[start:end])
        position = end + 2
        if position == len(arrived):
            break
    return b"".join(pieces), position
