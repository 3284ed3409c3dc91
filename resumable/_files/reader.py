"""Turns responses into a file's bytes, each once and in order. Subclasses say where they go."""

from __future__ import annotations

import time
from abc import abstractmethod
from dataclasses import replace

from resumable._core.loop import Loop, Settings
from resumable._core.reader import Plan, Reader
from resumable._files.byte_range import WHOLE, Answer, BodyKind, Edition, RangeState
from resumable._files.coding import (
    Inspector,
    compressions,
    has_upload_framing,
    kept_coding,
    names_other_than_html,
)
from resumable._files.digest import offered_digest
from resumable.errors import (
    Advice,
    ContentTypeError,
    DivergedError,
    NotResumableError,
    RetriesExhaustedError,
    StreamError,
    TransportError,
)
from resumable.transports._compression import UNFINISHED
from resumable.wire._status import quote
from resumable.wire.messages import Head, Request, content_coding, public_url

OVERLAP = 1024
"""The bytes that are fetched again and compared, where a validator alone is not enough."""
MAX_STARTS_OVER = 10
"""The retry budget cannot limit fresh starts, because long connections and slices renew it."""

FROM_THE_START = Plan("ByteRange", "from the start")

_SUCCESS = (*WHOLE, 206)
_GIVE_DIGEST = Advice("this is a download and you know its digest", "sha256=DIGEST")


class FileReader(Reader[None]):
    """Reads from `offset` to `stop`, or to the end of the file."""

    _head: Head

    def __init__(self, state: RangeState, offset: int = 0, stop: int | None = None) -> None:
        super().__init__()
        self.offset = offset
        """The offset of the next new byte."""
        self.stop = stop
        self.state = state
        self._tail = b""
        """The last bytes before `offset`."""
        self._overlap = b""
        """The end of `_tail` that the server has yet to repeat."""
        self._overlapped_at: int | None = None
        self._ask_for_all = False
        self._asked: int | None = None
        self._starts_over = 0
        self._inspector: Inspector | None = None
        # These describe the current response.
        self._at = 0
        self._span: range | None = None
        self._framed = False
        self._is_progress = True
        self._label = ""

    @property
    def position(self) -> int:
        return self.offset

    @property
    def goal(self) -> int | None:
        """The offset at which this reader is done, if that is known."""
        return self.state.size if self.stop is None else self.stop

    def request(self) -> Request:
        self._asked = self._resume_point()
        return self.state.request(self._asked, self.stop)

    def wants(self, head: Head) -> bool:
        refused_range = head.status == 416 and self._asked is not None
        login = self.state.is_login_page(head) or self._is_sent_to_a_page(head)
        return refused_range or (head.status in _SUCCESS and not login)

    def reject(self, head: Head, body: str) -> StreamError:
        if head.status == 412 and "If-Range" in head.request.headers:
            # Some stores refuse a changed file where they should send it. Its answer will show.
            self.state.conditional = False
            return worth_another_try(super().reject(head, body))
        if head.status not in _SUCCESS:
            return super().reject(head, body)
        if not self.state.is_login_page(head):
            return ContentTypeError(
                f"The request was redirected to a web page, {public_url(head.request.url)}, in "
                f"place of the file, as a login does: {quote(body)}. Check the key or token. "
                "If you want that page, ask for its own URL."
            )
        answer = f"{quote(head.content_type)} in place of the file, as a login does: {quote(body)}"
        return worth_another_try(
            ContentTypeError(
                f"The server answered with {answer if body else 'nothing in place of the file'}. "
                "If that is the file now, remove any partial file."
            )
        )

    def accept(self, head: Head, out: list[None]) -> None:
        self._head, kept, self.decode = head, "", False
        if self._inspector and not self._inspector.decided:
            self._inspector = None
        if head.status != 416:
            self._label = content_coding(head.headers)
            kept = kept_coding(head, self.state.names, self.state.keeps_coding)
            self.decode = not kept and bool(compressions(head))
        answer = self.state.judge(head, self._asked, encoded=self.decode, kept=kept)
        self._span, self._framed, self._is_progress = answer.span, head.framed, True
        self._at = answer.span.start if answer.span else 0
        if answer.kind is BodyKind.FROM_START:
            self._ask_for_all, self.stop = False, None
            decided = bool(self.state.keeps_coding)
            self._inspector = Inspector(kept, decided=decided) if kept else None
            if not answer.span and (digest := offered_digest(head)):
                answer = answer._replace(edition=replace(answer.edition, digest=digest))
            self._open(answer)
        elif answer.kind is BodyKind.CONTINUES:
            self._go_on()
        elif answer.kind is BodyKind.MAYBE_RENAMED:
            self._step_back()
            self.pause = 0
        elif answer.kind is BodyKind.NOTHING_LEFT and not self._overlap:
            self._finish()
        elif answer.kind is BodyKind.MAYBE_NOTHING_LEFT and self._step_back():
            self.pause = 0
        elif self._asked is None:
            raise NotResumableError(f"{answer.reason} No range was asked for.")
        else:
            reason = answer.reason or "The file changed on the server."
            raise self._reject_answer(reason, changed=answer.same is False)

    def feed(self, chunk: bytes, out: list[None]) -> None:
        self.alive += 1
        if self._inspector:
            chunk = self._inspector.feed(self._at, chunk)
            if self._inspector.doubled:
                self.state.keeps_coding = False
                self._forget_offsets()
                raise TransportError("The server compressed a compressed file a second time.")
        at = self._at
        self._at += len(chunk)
        limit = self._span.stop if self._span else self.state.size
        if limit is not None and self._at > limit:
            raise self._reject_held("The server sent more than it announced.")
        if at < self.offset:
            self._repeat(at, chunk[: self.offset - at])
            chunk = chunk[self.offset - at :]
        if chunk:
            self._store(chunk)
            self.offset += len(chunk)
            self._tail = (self._tail + chunk[-OVERLAP:])[-OVERLAP:]
            self.fresh += self._is_progress

    def end(self, out: list[None]) -> None:
        trailer = self._inspector.whole if self._inspector else None
        if self.goal is not None and self._at >= self.goal:
            self._finish()
        elif trailer is False and not self._span:
            raise TransportError(UNFINISHED)
        elif self._span and self._at == self._span.stop > (self._asked or 0):
            # Only a slice that moved us on may be followed by a pause, which renews the budget.
            self.state.permit_another_request()
            self.pause = 0
        elif self._span or self.goal is not None:
            raise TransportError("The response ended before the file did.")
        elif self._framed or self.decode or trailer or self.state.ends_at_close:
            if self._at < self.offset:
                raise self._reject_held("The file is shorter than it was.")
            self._finish()
        else:
            self._end_unproven()

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        if not transient:
            raise error
        self.state.permit_another_request(error)
        edition = self.state.edition
        if edition and (edition.is_timestamp or self.offset == self.goal):
            self._step_back()
        start = self._resume_point()
        return FROM_THE_START if start is None else Plan("ByteRange", f"bytes={start}-")

    @abstractmethod
    def _open(self, answer: Answer) -> None:
        """Prepare for a body that is the file from its first byte."""

    @abstractmethod
    def _go_on(self) -> None:
        """Prepare for a body that is more of the same edition."""

    @abstractmethod
    def _store(self, chunk: bytes) -> None:
        """Keep the bytes at `offset`."""

    @abstractmethod
    def _reject_held(self, reason: str) -> StreamError:
        """The error for finding that the bytes before `offset` are not the server's file."""

    def _is_sent_to_a_page(self, head: Head) -> bool:
        """Whether a first answer is HTML that came by a redirect, for a file of another type."""
        if self.state.edition or self.state.has_digest or not head.hops:
            return False
        # A script that offers a file often leaves the type at its default, which is HTML.
        offered = head.headers.get("Content-Disposition", "").lower().startswith("attachment")
        page = head.content_type == "text/html" and not offered
        return page and names_other_than_html(self.state.names)

    def _reject_answer(self, reason: str, *, changed: bool) -> StreamError:
        """The error for an answer that cannot be joined to what we hold."""
        if changed:
            return self._reject_held(reason)
        self._ask_for_all = True
        return worth_another_try(NotResumableError(reason))

    def _repeat(self, at: int, old: bytes) -> None:
        """Check bytes that the server sent again against those that we hold."""
        if known := old[max(0, self.offset - len(self._overlap) - at) :]:
            if not self._overlap.startswith(known):
                raise self._reject_held("The file changed on the server, under the same validator.")
            self._overlap = self._overlap[len(known) :]

    def _forget_offsets(self) -> None:
        """The server's offsets have proved not to be the file's, so it is fetched whole."""
        held = self.state.edition
        self.state.edition = Edition(encoded=True, media_type=held.media_type if held else "")

    def _finish(self) -> None:
        if self.goal in (None, self.state.size):
            self._check_ending()
        if self.state.edition and self.goal is None:
            self.state.edition = replace(self.state.edition, size=self.offset)
        self.done = True

    def _check_ending(self) -> None:
        """The server says that the file ends here. Raise if its own bytes say otherwise."""
        if self._inspector and self._inspector.whole is False and self.state.size != 0:
            self._forget_offsets()
            raise TransportError(UNFINISHED)
        if has_upload_framing(self._label, self._tail):
            raise ContentTypeError(
                "The server has stored this file with the aws-chunked framing of its upload in it. "
                "Upload it again, with the S3 client's request checksums turned off."
            )

    def _end_unproven(self) -> None:
        """Handle a body with no length that ended by closing, which a cut also looks like."""
        problem = "The server closed the connection without saying how long the file is"
        if self.state.resumable and not self.state.ranges_ignored and self.offset:
            raise TransportError(f"{problem}.")  # The answer to a range will say.
        raise NotResumableError(f"{problem}, so it may be cut short.").advise(
            Advice("closing is how this server ends a file", "until=Until.EOF"),
            _GIVE_DIGEST,
        )

    def _resume_point(self) -> int | None:
        if self._ask_for_all or not self.state.resumable or (not self.offset and not self.stop):
            return None
        return self.offset - len(self._overlap)

    def _step_back(self) -> bool:
        """Have the next answer repeat the tail. Only once an offset, or short answers stall."""
        if self._overlapped_at == self.offset != self.goal or not self._tail:
            return False
        self._overlap, self._overlapped_at = self._tail, self.offset
        return True

    def _count_start_over(self, reason: str) -> None:
        self._starts_over += 1
        if self._starts_over > MAX_STARTS_OVER:
            error = RetriesExhaustedError(
                f"Gave up after starting over {MAX_STARTS_OVER} times. {reason}"
            )
            state = self.state
            if state.edition and not (
                state.edition.encoded or state.has_digest or state.ranges_ignored
            ):
                error.advise(_GIVE_DIGEST)
            raise error

    def _announce_start_over(self, answer: Answer) -> None:
        """Count a fresh start, and report it if the last recovery announced a range."""
        self._count_start_over(answer.reason or "The server gives no way to resume.")
        if self._asked is not None:
            kind = DivergedError if answer.same is False else NotResumableError
            self.notices += ((kind(answer.reason), FROM_THE_START),)


def worth_another_try(error: StreamError) -> StreamError:
    """Mark an error after which the file is asked for from its start."""
    error.transient = True
    return error


class RangeLoop(Loop[None]):
    """The loop of one range. A call may run many, which share its transport and deadline."""

    def __init__(
        self, reader: Reader[None], settings: Settings, deadline: float, *, answered: bool
    ) -> None:
        """If the server has `answered` before, an outage gets the whole retry budget."""
        left = settings.total_timeout and max(deadline - time.monotonic(), 1e-9)
        super().__init__(reader, replace(settings, private=False, total_timeout=left))
        self._budget.accepted = answered
