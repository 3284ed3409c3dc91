"""Resuming a file by `Range`: what to ask for, and what an answer is worth.

Bytes from two responses are joined only if a strong validator says that they are of one file, or a
digest will judge the result. Servers ignore `If-Range`, so every answer is checked here.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from resumable._files.digest import Digest
from resumable.errors import Advice, NotResumableError, StreamError, UsageError
from resumable.strategies.base import State, Strategy, StreamSpec
from resumable.wire._status import timestamp
from resumable.wire.messages import Head, Request

VALIDATOR = re.compile(r"[ -~]{1,1024}")
"""Matches a validator that can be sent back in a header."""
WHOLE = (200, 201, 203)
"""The statuses under which a body is the whole file."""

_NUMBER = "([0-9]{1,19})"
_SLICE = re.compile(rf"bytes[ =] *{_NUMBER}-{_NUMBER}/(?:{_NUMBER}|\*)", re.IGNORECASE)
_NO_SLICE = re.compile(rf"bytes[ =] *\*/{_NUMBER}", re.IGNORECASE)
_NGINX_ETAG = re.compile(r'"([0-9a-f]{1,8})-[0-9a-f]+"')
"""nginx builds its ETag from the modification time in whole seconds, and the size."""


class ByteRange(Strategy):
    """Resumes a file with a `Range` request, as `download` and `open_url` do by default.

    Pass it only to tell them that a POST is safe to send again. It takes no arguments.

    Raises:
        UsageError: If it is given to `events` or `generate`.

    Example:
        >>> resumable.download(url, "report.csv", json=query, strategy=resumable.ByteRange())
    """

    def start(self, source: StreamSpec) -> State:
        raise UsageError("ByteRange() is for download() and open_url(), not for events or replies.")


@dataclass(frozen=True)
class Edition:
    """One version of a file, as far as the server tells versions apart."""

    etag: str | None = None
    """The ETag, if it is a strong one."""
    modified: str | None = None
    """`Last-Modified`, only where it is a strong validator."""
    size: int | None = None
    encoded: bool = False
    """The body is decoded on its way to us, so the server's offsets are not ours."""
    media_type: str = ""
    coding: str = ""
    """A `Content-Encoding` that is part of the file, as on a `.tar.gz`."""
    time: int | None = None
    """`Last-Modified` as a Unix time, unless the file may change again within that second."""
    digest: Digest | None = None
    """The server's, which a download verifies."""

    @property
    def validator(self) -> str | None:
        return self.etag or self.modified

    @property
    def is_timestamp(self) -> bool:
        """Whether the validator is only a time, which a rewritten file may keep."""
        return bool(self.modified or _NGINX_ETAG.fullmatch(self.etag or ""))

    def unvalidated(self) -> Edition:
        return replace(self, etag=None, modified=None)

    def matches(self, head: Head) -> bool | None:
        """Whether the response names this edition. `None` if that cannot be told."""
        theirs = head.headers.get("ETag" if self.etag else "Last-Modified", "").strip()
        if not self.validator or not theirs or theirs == f"W/{self.etag}":
            return None
        return theirs == self.validator


class BodyKind(enum.Enum):
    """What a response's body is."""

    FROM_START = enum.auto()
    """The file from its first byte."""
    CONTINUES = enum.auto()
    """More of the same edition, from the offset asked for or before it."""
    NOTHING_LEFT = enum.auto()
    """The same edition ends at the offset asked for."""
    MAYBE_NOTHING_LEFT = enum.auto()
    """The file may end there, or may have changed. Asking for earlier bytes will show which."""
    MAYBE_RENAMED = enum.auto()
    """The whole file under another validator. It may be the same, which a digest will judge."""
    USELESS = enum.auto()
    """Nothing that can be joined to what we hold."""


class Answer(NamedTuple):
    """The judgement of one response."""

    kind: BodyKind
    edition: Edition = Edition()
    """What the response itself says of the file."""
    span: range | None = None
    """The offsets in the body, if the server named them."""
    same: bool | None = None
    """Whether it is the edition that we hold. `None` if that cannot be told."""
    reason: str = ""
    """Why the body does not continue the file, if a range was asked for."""


@dataclass(repr=False)
class RangeState:
    """What one transfer knows of its file and its server. A reader in another thread has a copy."""

    first_request: Request
    repeatable: bool
    """The request may be sent again."""
    names: tuple[str, ...] = ()
    """What the file is called, at any target and in its URL. That says what kind it is."""
    has_digest: bool = False
    ends_at_close: bool = False
    """The caller takes a closed connection for the end of the file."""
    edition: Edition | None = None
    ranges_ignored: bool = False
    conditional: bool = True
    """A range is asked for with `If-Range`."""
    keeps_coding: bool | None = None
    """Whether the `Content-Encoding` is part of the file, if its bytes have overruled its name."""
    _last_held: Edition | None = None

    @property
    def resumable(self) -> bool:
        """Whether we can ask for more bytes, and can tell that they are of the same edition."""
        edition = self.edition
        if not edition or edition.encoded or not self.repeatable:
            return False
        return bool(edition.validator) or self.has_digest

    @property
    def size(self) -> int | None:
        return self.edition.size if self.edition else None

    def how_far(self, count: int) -> str:
        """A count of the file's bytes, for an error's message."""
        return f"{count:,}{'' if self.size is None else f' of {self.size:,}'} bytes"

    def request(self, start: int | None, stop: int | None = None) -> Request:
        """The request, to the original URL, for these offsets. `None` asks for the whole file."""
        if start is None or not self.edition:
            return self.first_request
        last = "" if stop is None else stop - 1
        validator = self.edition.validator if self.conditional else None
        return self.first_request.with_headers(
            {"Range": f"bytes={start}-{last}", "If-Range": validator}
        )

    def permit_another_request(self, failure: StreamError | None = None) -> None:
        """Raise if sending the request again could run a side effect twice."""
        if self.repeatable or (failure and failure.refused):
            return
        problem = failure.problem if failure else "The file needs another request."
        method = self.first_request.method
        raise NotResumableError(
            f"{problem} A {method} is not sent twice, since it may have side effects."
        ).advise(Advice("this one has none", "strategy=ByteRange()")) from failure

    def is_login_page(self, head: Head) -> bool:
        """Whether a login page, or the like, came from a URL that served the file before."""
        held = self._last_held = self.edition or self._last_held
        if not held or head.status not in WHOLE or held.matches(head):
            return False
        weakened = held.etag and head.headers.get("ETag", "").strip() == f"W/{held.etag}"
        if weakened or (held.size and held.size == _length(head)):
            return False
        if head.content_type == "text/html":
            return held.media_type != "text/html"
        # Under a digest, bytes with no validator may be those of another link's file.
        if _edition(head, None).validator or (self.has_digest and not held.validator):
            return False
        emptied = held.validator and _length(head) == 0 != held.size
        return bool(emptied) or head.content_type not in ("", held.media_type)

    def judge(self, head: Head, asked: int | None, *, encoded: bool, kept: str = "") -> Answer:
        """Judge the answer to `request(asked)`, whose body is `encoded` or has a `kept` coding."""
        held = self.edition or Edition()
        # Each node of a CDN may have a validator of its own, so a digest outranks it.
        renamed = self.has_digest and held.matches(head) is False
        if renamed:
            held = held.unvalidated()
        if head.status == 416:
            return self._judge_refusal(head, held, asked)
        # Some APIs put a range of rows on every response, with another unit or with none.
        counts_bytes = head.headers.get("Content-Range", "").strip().lower().startswith("bytes")
        sliced = head.status == 206 or counts_bytes
        span, size = _slice(head) if sliced else (None, _length(head))
        edition = _edition(head, None if encoded else size, encoded=encoded, kept=kept)
        # Offsets, sizes and validators count for one coding only.
        recoded = encoded or (self.edition is not None and kept != held.coding)
        named = None if recoded else held.matches(head)
        resized = not recoded and None not in (held.size, size) and held.size != size
        same = False if resized else named

        def answer(kind: BodyKind, reason: str = "") -> Answer:
            reason = "The file changed on the server." if same is False else reason
            return Answer(kind, edition, None if encoded else span, same, reason)

        if sliced and (not span or (recoded and len(span) != size)):
            return answer(BodyKind.USELESS, "The server sent a slice that cannot be placed.")
        if asked and renamed and not (sliced or recoded or resized or self.ranges_ignored):
            self.edition = held
            return answer(BodyKind.MAYBE_RENAMED)
        if asked and not sliced and _may_be_a_slice(held, edition, named, asked):
            self.ranges_ignored = True
            reason = "The server answered a range with a 200 that may not be the whole file."
            return Answer(BodyKind.USELESS, same=named, reason=reason)
        if not span or (span.start == 0 and not (asked == 0 and same)):
            if asked is not None and same is not False and not renamed:
                self.ranges_ignored = True
                # Some CDNs answer 200 to any If-Range with an ETag, but serve a plain Range.
                self.conditional = not held.etag
            return answer(
                BodyKind.FROM_START, "" if asked is None else "The server ignored the range."
            )
        if asked is None or span.start > asked or same is False:
            where = f"from byte {span.start:,}, not {asked or 0:,}"
            return answer(BodyKind.USELESS, f"The server sent the file {where}.")
        if held.size is not None and span.stop > held.size:
            return answer(BodyKind.USELESS, "The server sent a slice past the end of the file.")
        # RFC 9110, 15.3.7: a 206 repeats the ETag, but need not repeat Last-Modified.
        if not same and not (held.modified and head.status == 206):
            if not self.has_digest:
                return answer(BodyKind.USELESS, "The server sent a slice without its validator.")
            held = held.unvalidated()  # A later run without the digest must not trust the join.
        self.edition = replace(
            held, size=held.size if size is None else size, time=held.time or edition.time
        )
        return answer(BodyKind.CONTINUES)

    def _judge_refusal(self, head: Head, held: Edition, asked: int | None) -> Answer:
        match = _NO_SLICE.fullmatch(head.headers.get("Content-Range", "").strip())
        size, same = int(match[1]) if match else None, held.matches(head)
        if same is False or size not in (None, asked) or held.size not in (None, asked):
            changed = same is False or size not in (None, held.size)
            reason = "The file changed on the server." if changed else "The server refused a range."
            return Answer(BodyKind.USELESS, same=False if changed else None, reason=reason)
        if size is not None and (same or self.has_digest):
            return Answer(BodyKind.NOTHING_LEFT, same=same)
        return Answer(BodyKind.MAYBE_NOTHING_LEFT, reason="The server refused a range.")


def _may_be_a_slice(held: Edition, offered: Edition, named: bool | None, asked: int) -> bool:
    """Some servers send the slice under a 200, with no `Content-Range`. Only its size tells."""
    if offered.size is None:
        return named is not False
    if held.size is not None and offered.size == held.size - asked:
        return True
    return bool(named) and offered.size != held.size


def _edition(head: Head, size: int | None, *, encoded: bool = False, kept: str = "") -> Edition:
    etag = head.headers.get("ETag", "").strip()
    modified = head.headers.get("Last-Modified", "").strip()
    now, then = timestamp(head.headers.get("Date", "")), timestamp(modified)
    weak = etag[:2].upper() == "W/" or etag == '""' or not VALIDATOR.fullmatch(etag)
    # Until its second is over, nginx gives this tag to any rewrite of the same size.
    nginx = _NGINX_ETAG.fullmatch(etag)
    young = nginx and now is not None and abs(now - int(nginx[1], 16)) <= 1
    # RFC 9110, 8.8.2.2 and 13.1.5: a date serves only without an ETag, once its second is over.
    settled = now is not None and then is not None and now > then and VALIDATOR.fullmatch(modified)
    return Edition(
        etag=None if encoded or weak or young else etag,
        modified=None if encoded or etag or not settled else modified,
        size=size,
        encoded=encoded,
        media_type=head.content_type,
        coding=kept,
        time=None if then is None or then == now else int(then),
    )


def _slice(head: Head) -> tuple[range | None, int | None]:
    """The offsets in the body, unless the headers contradict each other, and the file's size."""
    match = _SLICE.fullmatch(head.headers.get("Content-Range", "").strip())
    if not match:
        return None, None
    start, stop, size = int(match[1]), int(match[2]) + 1, int(match[3]) if match[3] else None
    if stop > (1 << 62 if size is None else min(size, 1 << 62)):
        return None, None
    return range(start, stop) if _length(head) in (None, stop - start) else None, size


def _length(head: Head) -> int | None:
    if "chunked" in head.headers.get("Transfer-Encoding", "").lower():
        return None
    length = head.headers.get("Content-Length", "").strip()
    return int(length) if re.fullmatch(_NUMBER, length) else None
