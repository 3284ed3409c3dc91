"""The envelope around a saved position: what ties it to one request, and shows any damage."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlsplit

from resumable.errors import CheckpointError, StreamError
from resumable.wire.messages import Request, public_url

VERSION = 1

Checkpoint = dict[str, Any]

_ROTATING = re.compile(
    r"((access|auth|api|id|bearer|session)[-_]?)?token|(x[-_])?api[-_]?key|auth(orization)?|jwt"
    r"|(client[-_]?)?secret|password|sig(nature)?|expires|x-(amz|goog)-.*",
    re.IGNORECASE,
)
"""Query parameters that surely are credentials. `key`, `code` or `session_id` may name the stream,
and it is better to refuse a checkpoint than to take another stream's."""
_SIGNATURES = frozenset({"sig", "signature", "hmac", "hdnts", "md5"})
_SIGNED_WITH = frozenset(
    {
        *("policy", "key-pair-id", "awsaccesskeyid", "googleaccessid", "ossaccesskeyid", "exp"),
        *("se", "st", "sp", "sv", "sr", "spr", "sip", "si", "ss", "srt"),  # Azure
        *("skoid", "sktid", "skt", "ske", "sks", "skv"),
    }
)
"""Parameters that change with a signature, beside those that are named like a credential."""


class Envelope:
    """Seals and opens the checkpoints of one request."""

    FIELDS = frozenset({"version", "kind", "request", "created", "checksum"})

    def __init__(
        self, kind: str, request: Request, max_age: float | None, unpositioned: Request | None
    ) -> None:
        """`unpositioned` is the request without its first position, which may change."""
        self._kind = kind
        self._requests = [unpositioned or request, request]
        self._max_age = max_age
        self._known = ""

    def seal(self, position: Checkpoint, created: int | None = None) -> Checkpoint:
        """Make a checkpoint of a position, by adding the request's fingerprint and a checksum."""
        sealed = {"version": VERSION, "kind": self._kind, "request": self._fingerprint}
        sealed |= {"created": created or int(time.time()), **position}
        return sealed | {"checksum": checksum(sealed)}

    def open(self, given: Mapping[str, Any] | str | bytes, name: str) -> Checkpoint:
        """The checkpoint as it was sealed. Raises if it is damaged, or for another request."""
        with damage_reported(name):
            if isinstance(given, Mapping):
                given = json.dumps(dict(given), default=float)  # Some databases give a Decimal.
            sealed: Checkpoint = _parse(given.encode() if isinstance(given, str) else given)
            if sealed["version"] > VERSION:
                raise CheckpointError(
                    f"{name} has format {sealed['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade resumable."
                )
            content = {key: value for key, value in sealed.items() if key != "checksum"}
            if sealed["checksum"] != checksum(content):
                raise _damaged(name, ": it was changed, and no longer fits its checksum")
            # Format 1 also allows a fingerprint that includes the first position.
            ours = sealed["request"] in map(fingerprint, self._requests)
            if sealed["kind"] != self._kind or not ours:
                raise CheckpointError(
                    f"{name} belongs to another request: its method, URL or body differs. If only "
                    "a credential changed, send that in a header."
                )
        return sealed

    def check_age(self, sealed: Checkpoint, name: str) -> None:
        with damage_reported(name):
            age = time.time() - sealed["created"]
        if self._max_age is not None and age > self._max_age:
            raise CheckpointError(f"{name} is {age:.0f} s old, and max_age is {self._max_age:g}.")

    @property
    def _fingerprint(self) -> str:
        # `cached_property` takes a lock before Python 3.12, and this may run in a signal handler.
        self._known = self._known or fingerprint(self._requests[0])
        return self._known


@contextlib.contextmanager
def damage_reported(name: str = "The checkpoint") -> Iterator[None]:
    """Turn whatever a malformed checkpoint raises into a `CheckpointError`."""
    try:
        yield
    except StreamError:
        raise
    except json.JSONDecodeError as error:
        cause = f"not JSON, at character {error.pos + 1}" if error.doc.strip() else "empty"
        raise _damaged(name, f": it is {cause}") from error
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise _damaged(name, ", or is no checkpoint") from error


def _damaged(name: str, cause: str) -> CheckpointError:
    return CheckpointError(f"{name} is damaged{cause}. To start afresh, remove it.")


def unsigned(request: Request) -> Request:
    """The request without its URL's signature, and without what changes with that."""
    parts = urlsplit(request.url)
    pairs = [(unquote_plus(p.partition("=")[0]).lower(), p) for p in parts.query.split("&")]
    if _SIGNATURES.isdisjoint(name for name, _ in pairs):
        return request
    kept = (pair for name, pair in pairs if name not in _SIGNATURES | _SIGNED_WITH)
    return replace(request, url=parts._replace(query="&".join(kept)).geturl())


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


def checksum(content: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(_canonical(json.dumps(content))).hexdigest()[:16]


def _canonical(text: str | bytes) -> bytes:
    """The JSON in one fixed form, since a database may reorder keys, or write 1.0 as 1."""
    return json.dumps(_parse(text), sort_keys=True).encode()


def _parse(text: str | bytes) -> Any:
    return json.loads(text, parse_float=_whole_if_possible)


def _whole_if_possible(number: str) -> float:
    value = float(number)
    return int(value) if value.is_integer() else value
