"""Fetches one range for `open_url`."""

from __future__ import annotations

from resumable._core.reader import Plan
from resumable._files.byte_range import Answer, BodyKind, RangeState
from resumable._files.cache import Cache
from resumable._files.handed_out import ComparingReader, Prefix
from resumable.errors import StreamError
from resumable.wire.messages import Head, Request, content_coding


class Fetch(ComparingReader):
    """Fills the cache from `offset` to `stop`, or with the whole file if the server sends that."""

    def __init__(
        self, state: RangeState, cache: Cache, prefix: Prefix, offset: int, stop: int | None
    ) -> None:
        super().__init__(state, prefix, offset, stop)
        self._cache = cache
        self.opening: Head | None = None
        """The response that settled which version is read, if that was one of ours."""
        self._wants_old = False
        """The caller has gone back into the prefix, which a range from `offset` would omit."""

    @property
    def confirming(self) -> bool:
        """What the response has said or brought may yet prove to be of another file."""
        return self._again is not None or bool(self._inspector and not self._inspector.decided)

    def accept(self, head: Head, out: list[None]) -> None:
        super().accept(head, out)
        if self.stop is not None and self._span:  # The server may send more than was asked for.
            self.stop = max(self.stop, self._span.stop)

    def recover(self, error: StreamError, transient: bool) -> Plan | None:
        self._ask_for_all = self._ask_for_all or (self._wants_old and self.confirming)
        return super().recover(error, transient)

    def _open(self, answer: Answer) -> None:
        wanted = self.offset
        if self._prefix.untouched:
            self.opening = self._head
        super()._open(answer)
        self._cache.clear()
        self._wants_old = self._wants_old or self.offset > wanted

    def _store(self, chunk: bytes) -> None:
        super()._store(chunk)
        self._cache.add(self.offset, chunk)

    def _repeat(self, at: int, old: bytes) -> None:
        super()._repeat(at, old)
        if self._reopened:
            self._cache.add(at, old)


class FirstByte(Fetch):
    """Asks for one byte, to learn of the file. Unless ranges can be trusted, it fetches it all."""

    _probing = True
    _asking_again = False

    @property
    def confirming(self) -> bool:
        return self._asking_again or super().confirming

    def request(self) -> Request:
        request = super().request()
        return request.with_headers({"Range": "bytes=0-0"}) if self._probing else request

    def wants(self, head: Head) -> bool:
        return (self._probing and head.status == 416) or super().wants(head)  # It may be empty.

    def accept(self, head: Head, out: list[None]) -> None:
        probing, self._probing, self._asking_again = self._probing, False, False
        # Some servers send the slice under a 200.
        whole = head.status == 200 and "Content-Range" not in head.headers
        if not probing or (whole and head.headers.get("Content-Length", "1") != "1"):
            return super().accept(head, out)
        answer = self.state.judge(head, None, encoded=bool(content_coding(head.headers)))
        edition = answer.edition
        if (
            answer.kind is BodyKind.FROM_START
            and answer.span
            and edition.validator
            and edition.size
        ):
            self.state.edition, self.opening, self.done = edition, head, True
        else:
            self._asking_again, self.pause = True, 0
        return None
