"""The digest that a file must have: the caller's, or one that the server sent with it."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from resumable.errors import Advice, DownloadError, UsageError
from resumable.transports._compression import layers
from resumable.wire.messages import Head, content_coding

# `sha256sum` puts the file's name after the digits. OpenSSL and BSD put it in brackets before them.
_TYPED = re.compile(r"(?:([\w/ -]{1,16})(?:\(.*\))?\s*[:=]\s*)?([0-9a-f]+)(?:[ \t][^\r\n]+)?")
_FROM_SERVERS = ("sha256", "sha512", "sha1", "md5")
"""The algorithms that we take from a server, the preferred one first."""


class Digest(NamedTuple):
    """An algorithm of `hashlib`, and the value that it must give, in hexadecimal."""

    algorithm: str
    value: str
    header: str = ""
    """Where the server sent it. The caller's has none."""

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.value}"

    def new_hash(self) -> Any:
        return hashlib.new(self.algorithm, usedforsecurity=False)

    @property
    def well_formed(self) -> bool:
        return 0 < len(self.value) == 2 * self.new_hash().digest_size

    def mismatch(self, found: str, length: int) -> DownloadError | None:
        """The error, if a file of this length and digest is another one."""
        if found == self.value:
            return None
        label = re.sub(r"^SHA(?=\d+$)", "SHA-", self.algorithm.upper())
        problem = f"The {label} of the file's {length:,} bytes is {found}, not {self.value}"
        if not self.header:
            return DownloadError(f"{problem}.")
        return DownloadError(f"{problem}, which the server gave in {self.header}.").advise(
            Advice("the server's digest is out of date", "checksum=False")
        )


def parse_digest(sha256: object, checksum: object) -> Digest | None:
    """The caller's digest, from either option, as registries, `md5sum` or `hashlib` give it."""
    if checksum is None or isinstance(checksum, bool):
        return None if sha256 is None else _parse_sha256(sha256)
    if sha256 is not None:
        raise UsageError("Give one digest: sha256 or checksum, not both.")
    name, value = _split(checksum)
    if not name:
        raise UsageError("The checksum must be NAME:HEX, such as md5:9e107d9d372bb6826bd8...")
    sizes = _algorithms()
    algorithm = next((known for known in sizes if _plain(known) == name), None)
    if not algorithm:
        raise UsageError(f"The checksum's algorithm must be one of {', '.join(sizes)}.")
    if not (digest := Digest(algorithm, value)).well_formed:
        digits = 2 * sizes[algorithm]
        raise UsageError(f"The {algorithm} digest must be {digits} hexadecimal digits.")
    return digest


def offered_digest(head: Head) -> Digest | None:
    """The best digest of the whole file in this response, or in the redirects before it."""
    stored_as = head.headers.get("x-goog-stored-content-encoding", "").strip().lower()
    if head.status != 200 or layers(content_coding(head.headers)) or layers(stored_as):
        return None  # It may be the digest of a slice, or of either form.
    usable = [d for d in _offers(head) if d.algorithm in _FROM_SERVERS and d.well_formed]
    return min(usable, key=lambda digest: _FROM_SERVERS.index(digest.algorithm), default=None)


def _offers(head: Head) -> Iterator[Digest]:
    for header, text in head.headers.items():
        name, fields = header.lower(), []
        if name in ("repr-digest", "digest", "x-goog-hash"):
            fields = text.split(",")
        elif name == "content-md5":
            fields = [f"md5={text}"]
        elif name.startswith("x-amz-checksum-"):
            # A composite one is the digest of the parts' digests.
            whole = head.headers.get("x-amz-checksum-type", "").strip().upper() != "COMPOSITE"
            fields = [f"{name.removeprefix('x-amz-checksum-')}={text}"] if whole else []
        for field in fields:
            algorithm, _, encoded = field.partition(";")[0].partition("=")
            algorithm = "sha1" if _plain(algorithm) == "sha" else _plain(algorithm)
            with suppress(ValueError):
                value = base64.b64decode(encoded.strip(" \t:"), validate=True)
                yield Digest(algorithm, value.hex(), header)
    # The Hugging Face Hub names a large file by its SHA-256, and a small one by its id in git.
    for hop in head.hops:
        linked = hop.headers.get("X-Linked-ETag", "").strip().removeprefix("W/").strip('"').lower()
        if re.fullmatch("[0-9a-f]{64}", linked):
            yield Digest("sha256", linked, "X-Linked-ETag")


def _parse_sha256(given: object) -> Digest:
    raw = isinstance(given, bytes) and len(given) == 32 and given.hex()
    name, value = _split(raw or given)
    if name not in ("", "sha256") or len(value) != 64:
        raise UsageError("The sha256 digest must be 64 hexadecimal digits.")
    return Digest("sha256", value)


def _split(given: object) -> tuple[str, str]:
    """The algorithm and the digits. Either may be empty."""
    text = given.decode(errors="replace") if isinstance(given, bytes) else given
    match = isinstance(text, str) and _TYPED.fullmatch(text.lstrip("\ufeff").strip().lower())
    return (_plain(match[1] or ""), match[2]) if match else ("", "")


def _plain(algorithm: str) -> str:
    return re.sub("[^a-z0-9]", "", algorithm.lower().replace("sha2-", "sha"))


def _algorithms() -> dict[str, int]:
    """Those that have a fixed size, with that size."""
    sizes = {}
    for name in sorted(hashlib.algorithms_available):
        with suppress(ValueError):  # OpenSSL lists some that it does not offer.
            sizes[name] = hashlib.new(name, usedforsecurity=False).digest_size
    return {name: size for name, size in sizes.items() if size}
