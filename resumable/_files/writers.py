"""The readers of a download, which put what they read in the partial file.

A `RangeWriter` only adds to the bytes, and raises at any doubt. A `LeadWriter` makes a download's
first request. While it is alone it settles a doubt by starting over, since the caller has seen none
of the file. Once others write too, it is one more `RangeWriter`.
"""

from __future__ import annotations

import threading
import time
from dataclasses import replace

from resumable._core.reader import Plan
from resumable._files.byte_range import Answer, RangeState
from resumable._files.coding import Inspector
from resumable._files.partial import Partial
from resumable._files.reader import (
    FROM_THE_START,
    OVERLAP,
    FileReader,
    worth_another_try,
)
from resumable._files.verifier import Verifier
from resumable.errors import DivergedError, NotResumableError, StreamError, TransportError

_SHORT_OF_DIGEST = "The response gave no length, and the bytes so far fail the digest."


class RangeWriter(FileReader):
    """Writes from `offset` to `stop`. Until it has had a valid answer, it gets one try."""

    def __init__(
        self,
        state: RangeState,
        partial: Partial,
        offset: int = 0,
        stop: int | None = None,
        cause: StreamError | None = None,
    ) -> None:
        """`cause` is the failure that this reader makes up for, to be reported as a recovery."""
        super().__init__(replace(state), offset, stop)
        self._partial = partial
        self.proven = False
        """The server has agreed to send these bytes."""
        self.gained = 0
        """The bytes that it was the first to bring."""
        self.not_before = 0.0
        """The `time.monotonic()` until which the server has asked us to stay away."""
        self._writing = threading.Lock()
        self._dismissed = False
        if cause:
            plan = Plan("ByteRange", f"bytes={offset}-") if offset else FROM_THE_START
            self.notices = ((cause, plan),)

    @property
    def has_its_part(self) -> bool:
        """Whether the response goes on with bytes that another has taken over."""
        sent_to = self._span.stop if self._span else self.state.size
        reached = self.stop is not None and self.offset >= self.stop
        return reached and self._at != sent_to

    def give_up(self, start: int) -> None:
        """From any thread: leave the bytes from here on to another."""
        self.stop = start

    def dismiss(self) -> None:
        """From any thread: once this returns, the reader touches the partial file no more."""
        with self._writing:
            self._dismissed = True

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        if not self.proven:
            raise error
        self.not_before = time.monotonic() + (error.retry_after or 0)
        return super().recover(error, transient)

    def _open(self, answer: Answer) -> None:
        # Another length alone is no sign of a change.
        held = self._partial.edition
        changed = answer.same is False and held and held.matches(self._head) is False
        raise self._reject_answer(answer.reason, changed=bool(changed))

    def _go_on(self) -> None:
        assert self.state.edition
        if not self.proven and self._span and self._span.stop < (self.stop or 0):
            # The rest would take more requests, and by then the URL may have expired.
            raise NotResumableError("The server sent only a part of the range.")
        with self._writing:
            if not self._dismissed:
                self._partial.join(self.state.edition)
        self.proven = True

    def _store(self, chunk: bytes) -> None:
        with self._writing:
            new = 0 if self._dismissed else self._partial.write(self.offset, chunk)
        if new is None:
            raise self._reject_held("The file changed on the server, under the same validator.")
        self.gained += new

    def _reject_answer(self, reason: str, *, changed: bool) -> StreamError:
        # A notice that the link is spent has a type, a length and perhaps a validator of its own.
        head, held = self._head, self._partial.edition
        is_the_file = held and head.status != 416 and head.content_type in ("", held.media_type)
        return self._reject_held(reason) if changed and is_the_file else NotResumableError(reason)

    def _reject_held(self, reason: str) -> StreamError:
        return DivergedError(reason)


class LeadWriter(RangeWriter):
    """Fetches the whole file, or fills the first hole that earlier readers have left."""

    def __init__(
        self, state: RangeState, partial: Partial, verifier: Verifier, cause: StreamError | None
    ) -> None:
        super().__init__(state, partial, partial.prefix, cause=cause)
        self.proven = self._alone = True
        self._verifier = verifier
        self._doubted_end: int | None = None
        self.state.edition = partial.edition
        if partial.held and self.state.resumable:
            self._adopt()

    @property
    def can_share(self) -> bool:
        """Whether other connections could fetch other parts of the file."""
        if self.offset <= OVERLAP:
            return False  # A request from byte 0 would start the file over.
        state = self.state
        plain = not self._label and state.first_request.method == "GET"
        return plain and state.resumable and bool(state.size) and not state.ranges_ignored

    def share(self) -> None:
        """From now on, others may write too."""
        self._alone = False

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        if self._alone:
            self._partial.sync()  # The wait may be long.
        return super().recover(error, transient)

    def _adopt(self) -> None:
        """Go on from the bytes held. Their tail is compared, since a crash may have torn it."""
        self._tail = b"".join(self._partial.read(max(0, self.offset - OVERLAP), self.offset))
        self._step_back()
        missing, size = self._partial.missing, self.state.size
        if missing and size and missing[0].stop < size:
            self.stop = min(missing[0].stop + OVERLAP, size)
        if self.state.edition and self.state.edition.coding:
            self._inspector, at = Inspector(self.state.edition.coding, decided=True), 0
            for piece in self._partial.read(0, self.offset):
                self._inspector.feed(at, piece)
                at += len(piece)

    def _open(self, answer: Answer) -> None:
        if not self._alone:
            return super()._open(answer)
        if self._partial.held:
            self._announce_start_over(answer)
        self._is_progress = not self._starts_over
        self._discard()
        self.state.edition = answer.edition
        return self._partial.record(self.state.edition)

    def _reject_answer(self, reason: str, *, changed: bool) -> StreamError:
        rules = FileReader if self._alone else RangeWriter
        return rules._reject_answer(self, reason, changed=changed)

    def _reject_held(self, reason: str) -> StreamError:
        if not self._alone:
            return super()._reject_held(reason)
        self._discard()
        self._count_start_over(reason)
        return worth_another_try(DivergedError(reason))

    def _finish(self) -> None:
        can_ask = self.state.resumable and not self.state.ranges_ignored
        may_be_short = self.goal is None and can_ask and self._doubted_end != self.offset
        if may_be_short and self._verifier.problem():
            # A proxy can end a body tidily although its own upstream was cut.
            self._doubted_end = self.offset
            raise TransportError(_SHORT_OF_DIGEST)
        super()._finish()

    def _end_unproven(self) -> None:
        if not self._partial.digest:
            super()._end_unproven()
        elif self._verifier.problem():
            raise TransportError(_SHORT_OF_DIGEST)
        else:
            self._finish()

    def _discard(self) -> None:
        self._verifier.discard()
        self.state.edition = self._overlapped_at = self.stop = None
        self.offset, self._tail, self._overlap = 0, b"", b""
