"""The envelope around a saved position, and the file that keeps it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from resumable.core.secrets import CREDENTIAL_NAME
from resumable.errors import CheckpointError, StreamError, UsageError
from resumable.wire.messages import Request, public_url

VERSION = 1
MAX_FILE_BYTES = 256 * 1024 * 1024

Checkpoint = dict[str, Any]


class Keeper:
    """Seals, opens and stores the checkpoints of one request."""

    def __init__(self, kind: str, request: Request, options: Mapping[str, Any]) -> None:
        self._kind = kind
        self._request = fingerprint(request)
        self._max_age = options.get("max_age")
        self._given = options.get("resume_from")
        self._written: Checkpoint | None = None
        file = options.get("checkpoint_file")
        self.path = None if file is None else Path(file).expanduser().resolve()

    def load(self) -> Checkpoint | str | None:
        """What to go on from: the file if there is one, or else `resume_from`."""
        if self.path and self.path.exists():
            return self._open(self._read(self.path), f"The checkpoint in {self.path}")
        given = self._given
        if isinstance(given, str) and '"checksum"' in given and '"kind"' in given:
            given = _parse(given, "The checkpoint")  # As it came out of a text column.
        if given is None or isinstance(given, str):
            return given or None
        if not isinstance(given, Mapping):
            raise UsageError("resume_from= takes what checkpoint() gave, or an id as a string.")
        return self._open(dict(given), "The checkpoint")

    def seal(self, position: Checkpoint) -> Checkpoint:
        """Wrap a position, so that it can be told whose it is and whether it is intact."""
        sealed = {"version": VERSION, "kind": self._kind, "request": self._request}
        sealed |= {"created": int(time.time()), **position}
        return sealed | {"checksum": _checksum(sealed)}

    def store(self, position: Checkpoint) -> None:
        """Replace the file, all at once."""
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

    def _read(self, path: Path) -> Any:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise CheckpointError(f"{path} is too large to be a checkpoint.")
            return _parse(path.read_bytes(), f"The checkpoint in {path}")
        except OSError as error:
            raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from error

    def _open(self, sealed: Any, name: str) -> Checkpoint:
        with damage_reported(name):
            if sealed["version"] > VERSION:
                raise CheckpointError(
                    f"{name} has format {sealed['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade resumable."
                )
            content = {key: value for key, value in sealed.items() if key != "checksum"}
            if sealed["checksum"] != _checksum(content):
                raise ValueError("its checksum is wrong")
            if (sealed["kind"], sealed["request"]) != (self._kind, self._request):
                raise CheckpointError(
                    f"{name} belongs to another request: its method, URL or body differs."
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
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(
            f"{name} is damaged, or is no checkpoint. To start afresh, remove it."
        ) from error


def fingerprint(request: Request) -> str:
    """Names a request, whatever credentials it carries today."""
    query = parse_qsl(
        urlsplit(request.url).query, keep_blank_values=True, errors="backslashreplace"
    )
    kept = sorted(pair for pair in query if not CREDENTIAL_NAME.search(pair[0]))
    line = json.dumps([request.method, public_url(request.url), kept]).encode()
    return hashlib.sha256(line + b"\n" + (request.body or b"")).hexdigest()


def _parse(text: str | bytes, name: str) -> Any:
    with damage_reported(name):
        return json.loads(text)


def _checksum(content: Checkpoint) -> str:
    # A database may reorder keys, and write 1.0 as 1.
    plain = json.loads(json.dumps(content), parse_float=_whole_if_possible)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def _whole_if_possible(number: str) -> float:
    value = float(number)
    return int(value) if value.is_integer() else value
