"""A model's reply, as callers see it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from resumable._core.checkpoint import Checkpoint
from resumable._core.checkpoint_file import CheckpointFile, Checkpoints
from resumable._core.loop import Settings
from resumable._core.stream import Stream
from resumable._replies import notebook, previous_ids, report, saving
from resumable._replies.cancel import cancel
from resumable._replies.fallbacks import Fallback
from resumable._replies.generation import GenerationRecord
from resumable._replies.reader import ReplyReader
from resumable._replies.route import Route
from resumable._replies.state import ReplyState
from resumable._replies.writer import EventWriter
from resumable.dialects._parser import TextRun
from resumable.dialects.base import ANSWER, REASONING, REFUSAL, Dialect, ToolCall
from resumable.errors import ProviderError, StreamError, UsageError
from resumable.wire.event import Event

log = logging.getLogger("resumable")


class Reply(Stream[Any, int]):
    """A model's reply, as `generate` returns it. It is read once, through one of its views.

    Iterate it for the pieces of the answer, or call `read`, `snapshots`, `events` or `display`.

    Raises:
        StreamError: From any view, if the reply cannot be completed. `partial` is the text so far.

    Example:
        with resumable.generate(url, json=body) as reply:
            for piece in reply:
                print(piece, end="")
        print(reply.finish_reason, reply.tool_calls)
    """

    def __init__(
        self,
        state: ReplyState,
        taken_before: int | None,
        settings: Settings,
        checkpoints: Checkpoints,
        url: str,
    ) -> None:
        """`taken_before` is what an earlier run's caller took of the answer, if there was one."""
        self._reader = reader = ReplyReader(state)
        self._state = state
        self._holdback = state.holdback
        self._restored = taken_before is not None
        self._taken = taken_before or 0
        """The characters taken before the current read."""
        self._writer: EventWriter | None = None
        """Set by the views of events. It counts the characters that those have taken."""
        self._to_tell = [state.setup.on_finish] if state.setup.on_finish else []
        super().__init__(reader, settings, checkpoints, url)
        if rest := self._holdback.text(ANSWER)[self._taken :]:
            # An earlier run had received this, but its caller had not asked for it yet.
            self._offer([rest])

    def __del__(self) -> None:
        if getattr(self, "_to_tell", None) and self._state.records:  # A loop has left it.
            self.close()

    def __iter__(self) -> Iterator[str]:
        self._begin()
        return self._owning(self._pieces())

    def __next__(self) -> str:
        return next(self._pieces())

    @property
    def text(self) -> str:
        """The answer so far, with that of the checkpoint that it resumed from."""
        holdback = self._holdback
        if holdback.drafts_shown:
            return holdback.draft() or holdback.fullest()
        return holdback.text(ANSWER)[: self._characters_taken()]

    @property
    def reasoning(self) -> str:
        """The model's reasoning, in whole blocks unless `live_reasoning=True`."""
        return self._holdback.text(REASONING)

    @property
    def refusal(self) -> str:
        """What the model said in place of an answer."""
        return self._holdback.text(REFUSAL)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls of the caller's tools. It is empty until the reply has finished."""
        return list(self._state.tool_calls)

    @property
    def finish_reason(self) -> str | None:
        """Why the reply ended, in the provider's own word."""
        return self._state.finish_reason

    @property
    def usage(self) -> dict[str, Any] | None:
        """The provider's own counts, added up over the generations that reported them."""
        return self._state.usage

    @property
    def generations(self) -> list[GenerationRecord]:
        """Each run of a model so far, with its `url`, `model`, `id`, `strategy` and `usage`."""
        return self._state.records

    @property
    def spliced(self) -> bool:
        """Whether the text joins two generations."""
        return self._state.spliced

    @property
    def dialect(self) -> Dialect:
        """The format that the reply is being given in."""
        route = self._state.current.route
        return (self._state.routes[0] if route.translated else route).dialect

    def read(self) -> str:
        """Return the whole answer.

        Nothing is shown before the end, so a generation that is cut can simply be replaced.

        Example:
            answer = resumable.generate(url, json=body).read()
        """
        if not self.finished:
            self._begin()
            self._hold()
            with self._closed_if_interrupted():
                for _ in self._batches_taken():
                    pass
        if not self.finished:
            closed = StreamError(f"The reply was closed after {len(self.text)} characters.")
            self._describe(closed)
            raise closed
        return self.text

    def snapshots(self) -> Iterator[str]:
        """Yield the whole answer so far, whenever it changes. After a cut it may start afresh.

        Example:
            for text in reply.snapshots():
                redraw(text)
        """
        self._begin()
        self._hold()
        return self._owning(self._snapshots())

    def events(self) -> Iterator[Event]:
        """Yield the provider's own events, as one valid stream: one opening, one id, one ending.

        Raises:
            UsageError: If the reply was begun in another view or run, or a fallback has another
                dialect.

        Example:
            for event in reply.events():
                print(event.event, event.data)
        """
        return self._owning(self._events(self._event_writer()))

    def display(self) -> None:
        """Stream the reply into a notebook's cell. An interrupt closes it, and keeps `text`."""
        cell = notebook.Cell(self)
        try:
            with self._closed_if_interrupted():
                if not self._over:
                    self._hold()
                    for _ in self._batches_taken():
                        cell.refresh()
        finally:
            cell.draw()

    def close(self) -> None:
        """Release the connection and the checkpoint file, and end the iteration.

        Any thread may call this.
        """
        super().close()
        self._ended()

    def cancel(self) -> None:
        """Close the reply, and stop its background job or its generation at a gateway.

        Closing alone stops neither, since both can be resumed.
        """
        self.close()
        if not self._reader.done:
            cancel(self._state, self.response, self._loop.settings)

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
        loop, stored = self._loop, self._file
        going = self._may_go_on()
        while going:
            for piece in self._pending:
                yield piece
                if (stored or loop.closed) and not self._may_go_on():
                    return
            going = self._refill()

    def _batches_taken(self) -> Iterator[list[Any]]:
        """Take all that each read brings at once."""
        going = self._may_go_on()
        while going:
            yield list(self._pending)
            going = self._refill()

    def _released_texts(self) -> Iterator[tuple[str, str]]:
        """Each track's name and new text, a read at a time, with reasoning before the answer."""
        self._begin()
        holdback, sent = self._holdback, {REASONING: 0, ANSWER: 0, REFUSAL: 0}
        for _ in self._batches_taken():
            released = holdback.released
            for track, start in sent.items():
                if (end := released.get(track, 0)) > start:
                    sent[track] = end
                    yield track, holdback.since(track, start)[: end - start]

    def _snapshots(self) -> Iterator[str]:
        holdback, text, drafts = self._holdback, "", self._holdback.drafts
        shown = 0
        for _ in self._batches_taken():
            if drafts != holdback.drafts:
                text, drafts, shown = "", holdback.drafts, -1
            text += holdback.since(ANSWER, len(text))
            # Between two generations the old text stays up.
            if len(text) != shown and (text or self._reader.done):
                shown = len(text)
                yield text

    def _event_writer(self) -> EventWriter:
        self._begin()
        if self._restored or self._holdback.pieces or self._holdback.drafts_shown:
            raise UsageError("events() needs the reply from its start.")
        routes: list[Route | Fallback] = [*self._state.routes, *self._state.spares.waiting]
        if len({route.dialect.name for route in routes if not route.translated}) > 1:
            raise UsageError("events() gives one stream, so every fallback needs the same dialect.")
        self._holdback.keep_events()
        self._writer = self._writer or EventWriter(self._state)
        return self._writer

    def _events(self, writer: EventWriter) -> Iterator[Event]:
        going = self._may_go_on()
        with self._closed_if_failed():
            while going:
                for whole in self._pending:
                    for frame in whole.frames() if type(whole) is TextRun else (whole,):
                        yield from writer.write(frame)
                        if not self._may_go_on():
                            return
                going = self._refill()
        yield from self._ending(writer)

    def _event_batches(self) -> Iterator[list[Event]]:
        """What `events` yields, a read at a time, for another client.

        It also yields heartbeats while held output grows, while the reply recovers, and in place of
        the provider's own pings, since a framework may wait for as long as those come.
        """
        writer, reader, state = self._event_writer(), self._reader, self._state
        if beats := not state.setup.plain:
            self._loop.yield_while_recovering()
        wrote_at, heard, events = time.monotonic(), 0, list[Event]()
        with self._closed_if_failed():
            try:
                for frames in self._batches_taken():
                    for frame in frames:
                        events += writer.write(frame)
                    if state.finish_reason:
                        previous_ids.remember(state, writer.renamed)
                    signs = reader.alive + reader.pings
                    if not events and beats and (self._loop.recovering or signs != heard):
                        events = writer.heartbeat(wrote_at)
                    if events:
                        wrote_at, heard = time.monotonic(), signs
                        yield events
                        events = []
            except StreamError as error:
                for frame in self._held_before(error):
                    events += writer.write(frame)
                yield from filter(None, [events])
                raise
        if ending := self._ending(writer):
            previous_ids.remember(state, writer.renamed)
            yield ending

    def _held_before(self, error: StreamError) -> list[Any]:
        """Another client gets what came before the provider's error, unless that began a call."""
        current, held = self._state.current, list[Any]()
        stays = current.step or current.parser.calling or self._holdback.everything
        if self._failure and isinstance(error, ProviderError) and not stays:
            self._holdback.release(held)
        return held

    def _ending(self, writer: EventWriter) -> list[Event]:
        with self._closed_if_failed():
            return writer.ending() if self.finished else []

    @contextmanager
    def _closed_if_failed(self) -> Iterator[None]:
        """An error from a splicer ends the reply, as one from the loop does."""
        try:
            yield
        except StreamError as error:
            if error.checkpoint is None:
                self.close()
                self._describe(error)
            raise

    @contextmanager
    def _closed_if_interrupted(self) -> Iterator[None]:
        """A notebook keeps the reply after an interrupt, and the server would go on generating."""
        try:
            yield
        except KeyboardInterrupt:
            self.__exit__()
            raise

    def _ended(self) -> None:
        """Call `on_finish`, once. A fault in it must not cost the caller an answer."""
        self._state.hold_turn(None)
        while self._to_tell:
            try:
                self._to_tell.pop()(self)
            except Exception:
                log.exception("The function in on_finish= has failed.")

    def _hold(self) -> None:
        if self._state.drafts_wanted():
            self._taken = 0
            self._offer([])

    def _characters_taken(self) -> int:
        return self._reached() + (self._writer.answered if self._writer else 0)

    def _after(self, place: int, taken: list[Any]) -> int:
        return place if self._holdback.keeps_events else place + sum(map(len, taken))

    def _commit(self, place: int) -> None:
        self._taken = place

    def _committed(self) -> int:
        return self._taken

    def _note_read(self) -> None:
        held = self._holdback
        self._noted = held.released, held.pieces, held.mid_reasoning, self._state.whole

    def _position(self) -> Checkpoint:
        return saving.checkpoint(self._state, self._noted, self._characters_taken())

    def _store(self, file: CheckpointFile) -> None:
        saving.store(file, self._state, self._noted, self._characters_taken())

    def _describe(self, error: StreamError) -> None:
        super()._describe(error)
        report.complete(error, self._state)
