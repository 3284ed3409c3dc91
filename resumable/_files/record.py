"""The JSON beside a partial file: which file its bytes are of, and which of them are there.

In format 1 the file has no holes, and its length is the position. Format 2 adds `held`.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from resumable._core.checkpoint import fingerprint, unsigned
from resumable._files.byte_range import VALIDATOR, Edition
from resumable._files.lock import EVERYONE
from resumable.errors import CheckpointError
from resumable.wire.messages import Request

VERSION = 2

_MAX_RECORD = 1024 * 1024
_EDITION = {
    "type": "media_type",
    **{name: name for name in ("etag", "modified", "size", "coding", "time", "digest")},
}
"""The record's name for each field of an `Edition`."""


class PartialRecord(NamedTuple):
    """What one run tells the next."""

    request: str
    checksum: str | None
    """The caller's digest."""
    scope: str
    """How far the writer's lock reached."""
    edition: Edition
    held: list[range] | None
    """The bytes that are surely on the disk, if the file may have holes."""

    def dump(self) -> bytes:
        fields = {
            "version": 1,
            "request": self.request,
            "checksum": self.checksum,
            "lock": self.scope,
        }
        fields |= {key: getattr(self.edition, name) for key, name in _EDITION.items()}
        if self.held is not None:
            fields |= {"version": 2, "held": [[span.start, span.stop] for span in self.held]}
        return json.dumps(fields).encode()


def read_record(path: Path) -> PartialRecord | None:
    """The record, unless it is missing or damaged. Raises for a newer format."""
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(_MAX_RECORD))
        if fields["version"] > VERSION:
            raise CheckpointError(
                f"{path} has format {fields['version']}, and this release reads up to "
                f"{VERSION}. Upgrade resumable, or remove that file to start over."
            )
        edition = _edition(fields)
        held = _held(fields["held"], edition.size) if fields["version"] == 2 else None
        scope = fields.get("lock", EVERYONE)
        return PartialRecord(fields["request"], fields.get("checksum"), scope, edition, held)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, msgspec.MsgspecError):
        return None  # Starting over is always right.


def identity(request: Request) -> str:
    """A fingerprint of the request that stays the same when its URL is signed again."""
    return fingerprint(unsigned(request))


def _edition(fields: dict[str, Any]) -> Edition:
    given = {name: fields[key] for key, name in _EDITION.items() if key in fields}
    edition = msgspec.convert(given, Edition)
    if edition.validator is not None and not VALIDATOR.fullmatch(edition.validator):
        raise ValueError("The validator cannot be sent.")
    if edition.digest and not edition.digest.well_formed:
        raise ValueError("The digest is malformed.")
    return edition


def _held(pairs: list[list[int]], size: int | None) -> list[range]:
    edges = [edge for pair in pairs for edge in pair]
    if size is None or edges != sorted(set(edges)) or not all(0 <= e <= size for e in edges):
        raise ValueError("The spans are not in order inside the file.")
    return [range(start, stop) for start, stop in pairs]
