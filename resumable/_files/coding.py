"""What kind of file its names say it is, and what to do with an unasked `Content-Encoding`."""

from __future__ import annotations

import re
from urllib.parse import unquote, urlsplit

from resumable.errors import ContentTypeError, TransportError
from resumable.transports._compression import GZIP, inflater_for, layers, obstacle
from resumable.wire.messages import Head, content_coding

_SUFFIXES = {
    **dict.fromkeys(GZIP, (".gz", ".tgz", ".gzip", ".svgz")),
    **dict.fromkeys(("compress", "x-compress"), (".z",)),
    "deflate": (".zz",),
    "br": (".br",),
    "zstd": (".zst", ".zstd", ".tzst"),
}
_MEDIA_TYPES = {
    **dict.fromkeys(GZIP, ("application/gzip", "application/x-gzip")),
    "zstd": ("application/zstd",),
}
_MAGIC = {**dict.fromkeys(GZIP, b"\x1f\x8b"), "zstd": b"\x28\xb5\x2f\xfd"}
_FILENAME = re.compile(r'filename\*?="?([^";]*)', re.IGNORECASE)
_TYPE_SUFFIX = re.compile(
    r"\.(?!(te?mp|part|php|aspx?|jsp|cgi|cfm|do|action)$)\d*[a-z]\w*$", re.IGNORECASE
)
"""Neither a version's number, nor the suffix of a draft or of a server's script."""
_HTML_SUFFIX = re.compile(r"\.[sx]?html?$", re.IGNORECASE)
_MAX_UNDECIDED = 1024 * 1024
# The last chunk of an upload to S3 has a signature, or is followed by a checksum.
_LAST_UPLOAD_CHUNK = re.compile(
    rb"(?:\A|\r\n)0(?:;chunk-signature=\w+|(?=\r\nx-amz-))\r\n(?:x-amz-[^\r\n]+[\r\n]+)*[\r\n]*\Z",
    re.IGNORECASE,
)


def compressions(head: Head) -> list[str]:
    """The kinds of compression that were applied to the body, in order."""
    return layers(content_coding(head.headers))


def kept_coding(head: Head, names: tuple[str, ...], known: bool | None = None) -> str:
    """The body's compression, if it is `known` to be part of the file, or a name or type says so.

    Any other compression is to be undone. Raises `ContentTypeError` if that cannot be done.
    """
    if known is False or not (codings := compressions(head)):
        return ""
    coding = codings[0]
    offered = _FILENAME.findall(head.headers.get("Content-Disposition", ""))
    names = (*names, *offered, name_in(head.request.url))
    packed = any(name.lower().endswith(_SUFFIXES[coding]) for name in names)
    if (known and len(codings) == 1) or packed or head.content_type in _MEDIA_TYPES.get(coding, ()):
        if len(codings) > 1:
            raise ContentTypeError(
                f"The server sent a compressed file as {', '.join(codings[:5])}, and one layer "
                "cannot be kept while others are undone."
            )
        return coding
    if problem := obstacle(codings):
        keep = f" To keep it as it is, save it under a name that ends in {_SUFFIXES[coding][0]}."
        raise ContentTypeError(problem + (keep if len(codings) == 1 else ""))
    return ""


def has_upload_framing(label: str, tail: bytes) -> bool:
    """Whether a store has kept the `aws-chunked` framing of an upload, and not only its label."""
    return "aws-chunked" in label and bool(_LAST_UPLOAD_CHUNK.search(tail))


def names_other_than_html(names: tuple[str, ...]) -> bool:
    """Whether a name has the suffix of some type of file, and none has that of HTML."""
    return any(map(_TYPE_SUFFIX.search, names)) and not any(map(_HTML_SUFFIX.search, names))


def name_in(url: str) -> str:
    """The last part of the URL's path."""
    return unquote(urlsplit(url).path).rpartition("/")[2]


class Inspector:
    """Looks inside a compressed body that is being kept as it is.

    `Content-Encoding: gzip` on a `.gz` may only describe the file, or mean a second layer.
    """

    def __init__(self, coding: str, *, decided: bool = False) -> None:
        self._inflater = inflater_for(coding)
        self._magic = _MAGIC.get(coding, b"")
        self._opening = b""
        self._waiting = b""
        self._length = 0
        self.decided = decided or not (self._inflater and self._magic)
        """It is known whether the stream is `doubled`, or it cannot be known."""

    @property
    def doubled(self) -> bool:
        """There is another stream of the same kind inside."""
        return bool(self._magic) and self._opening == self._magic

    @property
    def whole(self) -> bool | None:
        """Whether the stream has reached its end. `None` if we cannot read it."""
        return self._inflater.whole if self._inflater else None

    def feed(self, at: int, chunk: bytes) -> bytes:
        """Take the bytes at this offset. Return those so far, or none until it is `decided`."""
        if self.decided and at > self._length:
            self._inflater = None  # A range has skipped some bytes.
        new = chunk[max(0, self._length - at) :] if self.decided else chunk
        self._length += len(new)
        size = len(self._magic)
        try:
            for data in self._inflater.feed(new) if self._inflater else ():
                if not self.decided:
                    self._opening = (self._opening + data[:size])[:size]
        except TransportError:
            self._inflater = None
        chunk, self._waiting = self._waiting + chunk, b""
        known = len(self._opening) == size or self.whole is not False
        self.decided = self.decided or known or len(chunk) > _MAX_UNDECIDED
        if self.decided:
            return chunk
        self._waiting = chunk
        return b""
