"""A model's reply, as callers see it."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from resumable._core.checkpoint import Checkpoint, Checkpoints
from resumable._core.loop import Loop, Settings
from resumable._core.stream import Stream
from resumable._replies import notebook
from resumable._replies.jobs import CancelReader
from resumable._replies.reader import ReplyReader
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects.base import ANSWER, REASONING, REFUSAL, Dialect, Frame, Splicer, ToolCall
from resumable.errors import LimitError, StreamError, UsageError
from resumable.wire.event import Event

MAX_KEPT_BYTES = 256 * 1024 * 1024
"""`events` keeps what it has yielded, since a splice has to go on from it."""
_EVENT_COST = 200


class Reply(Stream[Frame]):
    """Iterate it for the pieces of the answer, or call `read`, `snapshots` or `events`."""

    def __init__(
        self, reader: ReplyReader, settings: Settings, checkpoints: Checkpoints, url: str
    ) -> None:
        super().__init__(reader, settings, checkpoints, url)
        self._reader = reader
        self._ledger = reader.ledger
        self._holdback = reader.ledger.holdback
        self._taken = reader.taken_before
        self._half = ""
        if rest := self._holdback.text(ANSWER)[self._taken :]:
            # An earlier run had received this, but its caller had not asked for it yet.
            self._batch = [Frame(Event(""), {ANSWER: rest})]
            self._pending = iter(self._batch)

    def __iter__(self) -> Iterator[str]:
        self._begin()
        return self._pieces()

    def __next__(self) -> str:
        return next(self._pieces())

    @property
    def text(self) -> str:
        """The answer so far, with that of the checkpoint that it resumed from."""
        holdback = self._holdback
        if holdback.drafts_shown:
            return _paired(holdback.draft() or holdback.fullest())
        return _paired(holdback.text(ANSWER)[: self._taken])

    @property
    def reasoning(self) -> str:
        """The model's reasoning, in whole blocks unless `live_reasoning=True`."""
        return _paired(self._holdback.text(REASONING))

    @property
    def refusal(self) -> str:
        """What the model said in place of an answer."""
        return _paired(self._holdback.text(REFUSAL))

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Empty until the reply has finished."""
        return list(self._ledger.tool_calls)

    @property
    def finish_reason(self) -> str | None:
        """The provider's own word."""
        return self._ledger.finish_reason

    @property
    def usage(self) -> dict[str, Any] | None:
        """The provider's own counts, added up over the generations that reported them."""
        return self._ledger.usage

    @property
    def spliced(self) -> bool:
        """The text joins two generations."""
        return self._ledger.spliced

    @property
    def dialect(self) -> Dialect:
        """The format that the reply is read in."""
        return self._ledger.setup.dialect

    def read(self) -> str:
        """The whole answer. Nothing is shown before the end, so any generation can be replaced."""
        if not self.finished:
            self._begin()
            self._hold()
            with self._closed_if_interrupted():
                for _ in self._pieces():
                    pass
        if not self.finished:
            closed = StreamError(f"The reply was closed after {len(self.text)} characters.")
            self._describe(closed)
            raise closed
        return self.text

    def snapshots(self) -> Iterator[str]:
        """The whole answer so far, whenever it changes. After a cut it may start afresh."""
        self._begin()
        self._hold()
        return self._snapshots()

    def events(self) -> Iterator[Event]:
        """The provider's own events, as one valid stream: one opening, one id, one ending."""
        self._begin()
        if self._reader.restored or self._settled or self._taken:
            raise UsageError("events() needs the reply from its start.")
        return self._events()

    def display(self) -> None:
        """Stream the reply into a notebook's cell. An interrupt closes it, and keeps `text`."""
        cell = notebook.Cell(self)
        try:
            with self._closed_if_interrupted():
                for _ in () if self._over else self.snapshots():
                    cell.refresh()
        finally:
            cell.draw()

    def cancel(self) -> None:
        """Close the reply, and stop its background job if it has one. Closing alone does not."""
        self.close()
        if not self._reader.done and (job := self._ledger.job()):
            settings = replace(self._loop.settings, on_recovery=None)
            for _ in Loop(CancelReader(job.cancel()), settings).batches():
                pass

    def _repr_html_(self) -> str:
        """What has been read. Showing a reply never reads it, since that may be billed."""
        if self.finished:
            state = f"Finished ({self.finish_reason})" if self.finish_reason else "Finished"
        elif self._failure and self._failure != KeyboardInterrupt.__name__:
            state = f"Unfinished: failed with {self._failure}"
        elif self._over or self._loop.closed:
            state = "Unfinished: stopped"
        elif self.response or self.text:
            state = "Unfinished"
        else:
            state = "Not read yet: call .display() or .read()"
        return notebook.render(self, state)

    def _pieces(self) -> Iterator[str]:
        loop, stored = self._loop, self._checkpoints.path
        going = self._may_go_on()
        while going:
            for frame in self._pending:
                if text := frame.texts.get(ANSWER):
                    self._taken += len(text)
                    plain = text.isascii() and not self._half
                    if not (plain or (text := self._whole_characters(text))):
                        continue
                    yield text
                    if (stored or loop.closed) and not self._may_go_on():
                        return
            going = self._refill()

    def _whole_characters(self, text: str) -> str:
        """The first half of a surrogate pair waits for the next piece, and is not yet taken."""
        text, self._taken = self._half + text, self._taken + len(self._half)
        self._half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
        self._taken -= len(self._half)
        return _paired(text)

    def _snapshots(self) -> Iterator[str]:
        shown, going = "", self._may_go_on()
        while going:
            self._taken += sum(len(frame.texts.get(ANSWER, "")) for frame in self._pending)
            text = _paired(self._holdback.draft())
            # Between two generations the old text stays up.
            if text != shown and (text or self._reader.done):
                yield (shown := text)
            going = self._refill()

    def _events(self) -> Iterator[Event]:
        written: list[Event] = []
        splicer: Splicer | None = None
        kept = 0
        going = self._may_go_on()
        while going:
            for frame in self._pending:
                kept += len(frame.event.data) + _EVENT_COST
                if kept > MAX_KEPT_BYTES:
                    self._fail(LimitError(f"The reply's events pass {MAX_KEPT_BYTES:,} bytes."))
                self._taken += len(frame.texts.get(ANSWER, ""))
                events = [frame.event]
                if frame.joins or splicer:
                    splicer, events = self._splice(splicer, written, frame)
                written += events
                yield from events
                if not self._may_go_on():
                    return
            going = self._refill()
        ending = self.dialect.ending
        if self.finished and ending and not self._ledger.current.parser.ended:
            yield ending

    def _splice(
        self, splicer: Splicer | None, written: list[Event], frame: Frame
    ) -> tuple[Splicer, list[Event]]:
        try:
            try:
                if frame.joins or not splicer:
                    splicer = self.dialect.splicer(written)
                return splicer, splicer.rewrite(frame)
            except MALFORMED as error:
                raise malformed(self.dialect, frame.event.data) from error
        except StreamError as error:
            self._fail(error)

    def _fail(self, error: StreamError) -> NoReturn:
        self.close()
        self._describe(error)
        raise error

    @contextmanager
    def _closed_if_interrupted(self) -> Iterator[None]:
        """A notebook keeps the reply after an interrupt, and the server would go on generating."""
        try:
            yield
        except KeyboardInterrupt:
            self.__exit__()
            raise

    def _hold(self) -> None:
        self._holdback.drafts_shown = True
        if self._ledger.setup.strategy.may_hold and self._ledger.replaceable:
            self._holdback.everything = True

    def _advance(self, taken: list[Frame]) -> None:
        """Each view counts as it yields."""

    def _position(self) -> Checkpoint:
        return self._ledger.save(self._taken)

    def _describe(self, error: StreamError) -> None:
        super()._describe(error)
        error.partial = _paired(self._holdback.fullest())


def _paired(text: str) -> str:
    """JavaScript servers split a character between two pieces. A last half is left out."""
    units = text.encode("utf-16-le", "surrogatepass")
    return codecs.getincrementaldecoder("utf-16-le")("replace").decode(units)
