"""Reading a file whose bytes go to the caller as they arrive, and so can never be taken back.

If the server sends the file again from its start, what the caller has is compared with it by a
hash, and nothing new is handed out until the two have proved the same.
"""

from __future__ import annotations

from resumable._files.byte_range import Answer, Edition, RangeState
from resumable._files.reader import FileReader
from resumable.errors import DivergedError, NotResumableError, StreamError


class Prefix:
    """A hash of the file's first `length` bytes.

    It only has to notice a change, since a server that lies could do so from the start. So it is a
    fast hash: SHA-256 would take most of the time of a read.
    """

    def __init__(self) -> None:
        import xxhash

        self.length = 0
        self.hash = xxhash.xxh3_128()
        self.covers_all = True
        """No byte beyond it was fetched."""
        self.untouched = True
        """The caller knows nothing of the file yet, not even its size."""

    def touch(self) -> None:
        """The caller has learned something of the file, so it must stay this one."""
        self.untouched = False

    def extend(self, at: int, data: bytes) -> None:
        self.touch()
        if at > self.length:
            self.covers_all = False
        elif new := data[self.length - at :]:
            self.hash.update(new)
            self.length += len(new)


class ComparingReader(FileReader):
    """Goes on by a range if it can. Otherwise it reads the file again, and compares the start."""

    def __init__(
        self, state: RangeState, prefix: Prefix, offset: int = 0, stop: int | None = None
    ) -> None:
        super().__init__(state, offset, stop)
        self._prefix = prefix
        self._again: Prefix | None = None
        """The file as it is being read again, until that has reached the end of the prefix."""
        self._offered: Edition | None = None
        self._reopened = False
        """The current response is the file once more, from its first byte."""

    def _open(self, answer: Answer) -> None:
        held, prefix = self.state.edition, self._prefix
        if answer.same is False and not prefix.untouched:
            raise self._reject_held(answer.reason)
        if held:
            self._announce_start_over(answer)
        if not held or prefix.untouched:
            self.state.edition = answer.edition
            return
        if not answer.same:
            if not prefix.covers_all:
                raise NotResumableError("The server no longer says which version it is sending.")
            # A cut during the comparison must not lead to a range.
            self.state.edition = held.unvalidated()
        self._reopened = True
        self._offered = None if answer.same else answer.edition
        self._again = Prefix() if prefix.length else None
        if prefix.length > self.offset:
            self.offset, self._tail, self._overlap = prefix.length, b"", b""

    def _go_on(self) -> None:
        # The validator has matched, so the rest of the prefix needs no comparison.
        self._again, self._reopened = None, False

    def _store(self, chunk: bytes) -> None:
        self._starts_over = 0
        self._prefix.extend(self.offset, chunk)

    def _repeat(self, at: int, old: bytes) -> None:
        super()._repeat(at, old)
        again, prefix = self._again, self._prefix
        if not again:
            return
        again.extend(at, old[: prefix.length - at])
        if again.length == prefix.length:
            if again.hash.digest() != prefix.hash.digest():
                raise self._reject_held("The file changed on the server.")
            self._again = None
            if self._offered and self._offered.validator and self._offered.size is not None:
                self.state.edition = self._offered

    def _reject_held(self, reason: str) -> StreamError:
        return DivergedError(f"{reason} What was read cannot be taken back: ask for it again.")
