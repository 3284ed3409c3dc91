"""The envelope around a saved position, and the file that keeps it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from resumable.errors import CheckpointError, StreamError, UsageError
from resumable.wire.messages import Request, public_url

VERSION = 1
MAX_FILE_BYTES = 256 * 1024 * 1024

Checkpoint = dict[str, Any]

_ENVELOPE = {"version", "kind", "request", "created"}
_ROTATING = re.compile(
    r"((access|auth|api|id|bearer|session)[-_]?)?token|(x[-_])?api[-_]?key|auth(orization)?|jwt"
    r"|(client[-_]?)?secret|password|sig(nature)?|expires|x-(amz|goog)-.*",
    re.IGNORECASE,
)
"""Query parameters that surely are credentials. `key`, `code` or `session_id` may name the stream,
and it is better to refuse a checkpoint than to take another stream's."""

# Matches a checkpoint given as text, even if it was cut short, quoted twice or written with `str`.
_AS_TEXT = re.compile(r"\bkind\W{3,8}(events|reply)\b|\bchecksum\W{3,8}[0-9a-f]{16}\b")


class Checkpoints:
    """Makes, verifies and stores the checkpoints of one request."""

    def __init__(self, kind: str, request: Request, options: Mapping[str, Any]) -> None:
        self._kind = kind
        self._request = request
        self._max_age = options.get("max_age")
        self._given = options.get("resume_from")
        self._written: Checkpoint | None = None
        file = options.get("checkpoint_file")
        self.path = None if file is None else Path(file).expanduser().resolve()

    def load(self) -> Checkpoint | str | None:
        """What to go on from: the file if there is one, or else `resume_from`."""
        if self.path and (stored := _read(self.path)) is not None:
            content = self._open(stored, f"The checkpoint in {self.path}")
            # An unchanged position is not written again, since that would reset the file's age.
            self._written = {key: content[key] for key in content.keys() - _ENVELOPE}
            return content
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
        return self._open(given, "The checkpoint")

    def seal(self, position: Checkpoint) -> Checkpoint:
        """Make a checkpoint of a position, by adding the request's fingerprint and a checksum."""
        sealed = {"version": VERSION, "kind": self._kind, "request": self._fingerprint}
        sealed |= {"created": int(time.time()), **position}
        return sealed | {"checksum": _checksum(sealed)}

    def store(self, position: Checkpoint) -> None:
        """Write the position to the checkpoint file, atomically, if there is such a file."""
        if not self.path or position == self._written:
            return
        draft = self.path.with_name(f".{self.path.name}.tmp")
        try:
            draft.unlink(missing_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(json.dumps(self.seal(position)).encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        except OSError as error:
            raise CheckpointError(f"Cannot write {self.path}: {error.strerror}.") from error
        self._written = position

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._request)

    def _open(self, given: Mapping[str, Any] | str | bytes, name: str) -> Checkpoint:
        with damage_reported(name):
            given = given.encode() if isinstance(given, str) else given
            sealed = given if isinstance(given, Mapping) else json.loads(given)
            if sealed["version"] > VERSION:
                raise CheckpointError(
                    f"{name} has format {sealed['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade resumable."
                )
            content = {key: value for key, value in sealed.items() if key != "checksum"}
            if sealed["checksum"] != _checksum(content):
                raise ValueError("its checksum is wrong")
            if (sealed["kind"], sealed["request"]) != (self._kind, self._fingerprint):
                raise CheckpointError(
                    f"{name} belongs to another request: its method, URL or body differs. If only "
                    "a credential changed, send that in a header."
                )
            age = time.time() - sealed["created"]
        if self._max_age is not None and age > self._max_age:
            raise CheckpointError(f"{name} is {age:.0f} s old, and max_age is {self._max_age:g}.")
        return content


@contextlib.contextmanager
def damage_reported(name: str = "The checkpoint") -> Iterator[None]:
    """Turn whatever a malformed checkpoint raises into a `CheckpointError`."""
    try:
        yield
    except StreamError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise CheckpointError(
            f"{name} is damaged, or is no checkpoint. To start afresh, remove it."
        ) from error


def fingerprint(request: Request) -> str:
    """A hash of the request that stays the same when its credentials change."""
    query = parse_qsl(
        urlsplit(request.url).query, keep_blank_values=True, errors="backslashreplace"
    )
    kept = sorted(pair for pair in query if not _ROTATING.fullmatch(pair[0]))
    line = json.dumps([request.method, public_url(request.url), kept]).encode()
    body = request.body or b""
    with contextlib.suppress(ValueError, RecursionError):
        body = _canonical(body)
    return hashlib.sha256(line + b"\n" + body).hexdigest()


def _read(path: Path) -> bytes | None:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CheckpointError(f"{path} is too large to be a checkpoint.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from error


def _checksum(content: Checkpoint) -> str:
    return hashlib.sha256(_canonical(json.dumps(content))).hexdigest()[:16]


def _canonical(text: str | bytes) -> bytes:
    """The JSON in one fixed form, since a database may reorder keys or write 1.0 as 1."""
    return json.dumps(json.loads(text, parse_float=_whole_if_possible), sort_keys=True).encode()


def _whole_if_possible(number: str) -> float:
    value = float(number)
    return int(value) if value.is_integer() else value
