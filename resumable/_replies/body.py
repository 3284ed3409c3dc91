"""The body of one response: its events, and what is wrong with it if it is no stream."""

from __future__ import annotations

from codecs import BOM_UTF8

from resumable._replies.state import ReplyState
from resumable.dialects._json import is_json
from resumable.dialects._malformed import malformed
from resumable.dialects._parser import DONE
from resumable.errors import ContentTypeError, LimitError, NotResumableError, StreamError
from resumable.wire._status import quote, stray_error
from resumable.wire.decoder import MAX_EVENT_BYTES, MAX_STRAY_BYTES
from resumable.wire.event import Event
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Head


class Body:
    """Its first bytes choose the decoder, since servers often get the content type wrong."""

    def __init__(self, state: ReplyState, head: Head | None = None) -> None:
        """There is no `head` until a response is accepted, or while a job is polled."""
        self.head = head
        self._unknown: Event | None = None
        """The first event that the dialect did not know."""
        self._state = state
        self.streams = bool(state.setup.framing)
        """Its decoder is settled, and takes each read."""
        self.answer: bytearray | None = None
        """What has come of a body that has no events: a plain call's answer, or a job's result."""
        route = state.current.route
        # Some servers stream whatever is asked. That is read only if it can be folded.
        whole = head and route.plain and not (head.content_type in FRAMINGS and route.can_fold)
        if whole or state.current.polls:
            self.answer, self.streams = bytearray(), False

    def keeps(self, chunk: bytes) -> bool:
        """Until it `streams`: whether this read is part of an `answer`, and not for the decoder."""
        if self.answer is None:
            self._choose_decoder(chunk)
        if self.answer is None:
            return False
        self.answer += chunk
        if len(self.answer) > MAX_EVENT_BYTES:
            raise LimitError(f"The answer is larger than {MAX_EVENT_BYTES:,} bytes.")
        return True

    def check_stray(self) -> None:
        """A read has completed no event. Raise if its bytes show that this is no stream."""
        stray = self._state.current.feed.decoder.stray()
        if stray and (error := self._in_stray(stray, False)):
            raise error

    def end(self) -> tuple[list[Event], bool]:
        """The events that a tidy end completes, and whether it left half of one."""
        feed = self._state.current.feed
        decoder = feed.decoder
        stray, events = decoder.stray(), decoder.finish(feed.framed)
        if stray or not decoder.unfinished:
            return events, decoder.unfinished
        events = list(filter(self._lacks_only_its_blank_line, decoder.feed(b"\n\n")))
        return events, not events

    def met_unknown(self, event: Event) -> None:
        """The dialect did not know this event."""
        self._unknown = self._unknown or event

    @property
    def is_for_another_client(self) -> bool:
        """Whether it is in a format that we do not know, and the client that we serve may."""
        state = self._state
        known = state.current.parser.understood or state.understood
        return bool(self._unknown) and not known and state.current.passes_through

    def hidden_failure(self) -> StreamError | None:
        """What is really wrong with a response that seems only to have been cut."""
        current = self._state.current
        stray = current.feed.decoder.stray()
        if error := current.parser.failure or self._in_stray(stray, True):
            return error
        if current.parser.understood or current.feed.state.confirmed:
            return None
        if self.is_for_another_client:
            return NotResumableError(
                "The connection broke in the middle of the reply, and a reply in this model's "
                "format cannot be recovered."
            )
        if self._unknown:
            return malformed(current.route.dialect, self._unknown.data)
        is_page = self.head and self.head.content_type in ("text/html", "application/json")
        is_blank = not self.streams and self.answer is None
        return self._not_a_stream("") if is_page and is_blank else None

    def _choose_decoder(self, chunk: bytes) -> None:
        current, start = self._state.current, chunk.lstrip(BOM_UTF8 + b" \t\r\n")
        assert self.head
        if self._state.setup.plain and start.startswith(b"{"):  # The server has ignored `stream`.
            self.answer = bytearray()
        self.streams = bool(start) and self.answer is None
        kind = current.route.dialect.decoder(self.head, start)
        if start:
            self._state.first_bytes_came(kind)
        current.feed.decode_with(kind)

    def _lacks_only_its_blank_line(self, event: Event) -> bool:
        # Whole events with no blank lines between them are no cut either. The parser refuses them.
        if not any(map(_is_whole, (event.data, event.data.partition("\n")[0]))):
            return False
        # Its id may have been cut off, and a resume would then bring it again.
        return event.id is None or self._state.current.peek(event)[2]

    def _in_stray(self, stray: str, over: bool) -> StreamError | None:
        """The error for text that is no part of the stream's format, if it shows one."""
        if error := stray_error(stray, over=over):
            return error
        start = stray.lstrip()[:1]
        if not (start and self.head) or self._state.current.feed.delivered:
            return None
        labelled = self.head.content_type in FRAMINGS
        complete = over or start == "<" or len(stray) >= MAX_STRAY_BYTES // 4
        return self._not_a_stream(stray) if complete and (start in "{[<" or not labelled) else None

    def _not_a_stream(self, text: str) -> StreamError:
        assert self.head
        error = ContentTypeError(
            f"The server answered in one piece, as {quote(self.head.content_type or 'no type')}, "
            "and not with a stream. It may ignore `stream`, or this may be the wrong path. "
            f"The body begins: {quote(text)}"
        )
        # If this URL has served the stream before, a login or proxy page is likely to go away.
        error.transient = self._state.understood
        return error


def _is_whole(data: str) -> bool:
    return data.strip() == DONE or (data.lstrip().startswith("{") and is_json(data, strict=True))
