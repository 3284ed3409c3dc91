"""What was delivered, in bounded memory: enough to recognize it if a server sends it again.

Every event passes through here, but few are ever looked up. For speed, events are therefore hashed
in batches, and each gets a `Mark` of its own only at a cut or a checkpoint.

Any thread may work out a checkpoint at any time, so nothing here changes once it can be seen.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from itertools import groupby, islice, pairwise
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, field, to_builtins
from msgspec.structs import replace
from zlib_ng.zlib_ng import crc32  # The same values as zlib's, several times as fast.

from resumable.wire.event import SILENT, Event

WINDOW = 1024
SAVED_WINDOW = 64
FOLD_CHARACTERS = 256 * 1024
"""Events are hashed before this much text waits."""

_Count = Annotated[int, Meta(ge=0, le=2**62)]


class Mark(NamedTuple):
    """What is remembered of one event."""

    id: str | None
    """Its own id, not one that it inherited."""
    name: str
    crc: _Count
    """The checksum of its type and data."""


def mark_of(event: Event) -> Mark:
    """The event's mark, which is equal for two events with the same own id, type and data."""
    return Mark(None if event.inherited else event.id, event.event[:64], _checksum(event))


def _checksum(event: Event) -> int:
    return crc32(f"{event.event}\n{event.data}".encode())


class Run(Struct, frozen=True, array_like=True):
    """A running hash of the types and data of any number of events, silent ones aside."""

    count: _Count = 0
    characters: _Count = 0
    names: _Count = 0
    data: _Count = 0

    def plus(self, events: list[Event]) -> Run:
        """The hash with these events added. It does not depend on how they are batched."""
        names = {event.event for event in events}
        if not SILENT.isdisjoint(names):
            return self.plus([event for event in events if event.event not in SILENT])
        if len(names) == 1:  # As in most feeds.
            types = f"{names.pop()}\0" * len(events)
        else:
            types = _join([event.event for event in events])
        data = _join([event.data for event in events])
        return Run(
            self.count + len(events),
            self.characters + len(types) + len(data),
            crc32(types.encode(), self.names),
            crc32(data.encode(), self.data),
        )


class Latest(Struct):
    """The events under the latest id. A server may send any of them again, or none."""

    opener: Mark | None = None
    """The first event that carried the id itself."""
    sharing: _Count = 0
    """How many events carried the id themselves."""
    tail: tuple[tuple[str | None, str, _Count, _Count], ...] = ()
    """The marks of events that only inherited the id, each with a count, since pings repeat."""
    tail_complete: bool = True
    tail_first: Mark | None = None
    tail_run: Run = Run()

    def tail_counts(self) -> Counter[Mark]:
        return Counter({Mark(id_, name, crc): count for id_, name, crc, count in self.tail})

    def plus(self, own: list[Event], inheriting: list[Event]) -> Latest:
        """A copy with more events that carry the id, and that inherit it, each in order."""
        opener = self.opener or _first_mark(own)
        latest = replace(self, opener=opener, sharing=self.sharing + len(own))
        if not inheriting:
            return latest
        latest.tail_first = self.tail_first or _first_mark(inheriting)
        latest.tail_run = self.tail_run.plus(inheriting)
        tail = self.tail_counts()
        for mark in map(mark_of, inheriting):
            if mark in tail or len(tail) < WINDOW:
                tail[mark] += 1
            else:
                latest.tail_complete = False
        latest.tail = tuple((*mark, count) for mark, count in tail.items())
        return latest


class History(Struct):
    """Remembers the first events, a running hash of all events, and a window of the last ones.

    Its lists are replaced and never changed, so a shallow copy is a separate history.
    """

    head: list[_Count] = field(default_factory=list)
    """The checksums of the first events."""
    first: Mark | None = None
    """The first event with an id of its own."""
    lead: Run = Run()
    """The events before that one."""
    whole: Run = Run()
    window: list[Mark] = field(default_factory=list)
    """The last events. Those in `latest.tail` are left out, so pings cannot push ids out."""
    complete: bool = True
    """Whether the window reaches back to the start of the stream."""
    ids: list[str] = field(default_factory=list)
    """The last three ids."""
    latest: Latest = field(default_factory=Latest)
    _unsummed: list[Event] = field(default_factory=list)
    """The newest events of the head, which have no checksums yet."""
    _unmarked: tuple[list[Event], ...] = ()
    """The newest events of the window, which have no marks yet, in the lists they came in."""

    def plus(self, events: list[Event], *, marked: bool = False) -> History:
        """A copy with these events added. Only a `marked` one has its whole `head` and `window`."""
        history = replace(self)
        if events:
            history._fold(events)
        if marked:
            history._mark()
        return history

    def only_heartbeats(self) -> bool:
        """Whether something was delivered, but nothing that could be missed or repeated."""
        return bool(self.window) and not self.whole.count

    def shares_ids(self) -> bool:
        """Whether events share ids, and the window holds all that have one of the last two."""
        marks = [mark for mark in self.window if mark.id and mark.name not in SILENT]
        shared = any(a[:2] == b[:2] and a.crc != b.crc for a, b in pairwise(marks))
        return shared and len({mark.id for mark in marks}) > (1 if self.complete else 2)

    def last_with_id(self) -> tuple[Mark | None, str | None]:
        """The last event that had an id of its own, and the id before that one."""
        marks = (mark for mark in reversed(self.window) if mark.id)
        last = next((mark for mark in marks if mark.name not in SILENT), None)
        return last, next((mark.id for mark in marks if last and mark.id != last.id), None)

    def save(self) -> dict[str, Any]:
        """A marked history as JSON values, with shorter lists. `msgspec.convert` reads them."""
        latest = replace(self.latest, tail=self.latest.tail[:SAVED_WINDOW])
        latest.tail_complete &= latest.tail == self.latest.tail
        short = replace(self, head=self.head[:SAVED_WINDOW], window=self.window[-SAVED_WINDOW:])
        short.latest, short.complete = latest, self.complete and len(self.window) <= SAVED_WINDOW
        saved: dict[str, Any] = json.loads(json.dumps(to_builtins(short)))  # No tuple is left.
        return {name: value for name, value in saved.items() if not name.startswith("_")}

    def _fold(self, events: list[Event]) -> None:
        if len(self.head) + len(self._unsummed) == self.whole.count < WINDOW:
            heard = [event for event in events if event.event not in SILENT]
            self._unsummed = self._unsummed + heard[: WINDOW - self.whole.count]
        before, self.whole = self.whole, self.whole.plus(events)
        if self.first is None:
            self._find_first(events, before)
        self._follow_ids(events)
        # To bound memory, events stay unmarked only if they are known to be small. The running
        # hash gives their size, unless some are silent, which it skips.
        measured = self.whole.count - before.count == len(events)
        if not measured or self.whole.characters - before.characters >= FOLD_CHARACTERS:
            self._mark()

    def _find_first(self, events: list[Event], before: Run) -> None:
        self.lead = self.whole
        for index, event in enumerate(events):
            if event.id is not None and not event.inherited and event.event not in SILENT:
                self.first, self.lead = mark_of(event), before.plus(events[:index])
                return

    def _follow_ids(self, events: list[Event]) -> None:
        groups = groupby(reversed(events), attrgetter("id"))
        last_id, group = next(groups)
        current = list(group)[::-1] if last_id else []
        if len(current) < len(events) or [last_id] != self.ids[-1:]:
            self._close_latest()
            self._remember(events[: len(events) - len(current)])
            newest = [last_id, *(id_ for id_, _ in islice(groups, 3))]
            self.ids = [id_ for id_, _ in groupby([*self.ids, *newest[::-1]]) if id_][-3:]
        own = [event for event in current if not event.inherited]
        self._remember(own)
        self.latest = self.latest.plus(own, [event for event in current if event.inherited])

    def _close_latest(self) -> None:
        latest, self.latest = self.latest, Latest()
        if latest.tail:
            self._mark()
            tail = latest.tail_counts()
            self._expect(tail.total())
            self.window = [*self.window, *islice(tail.elements(), WINDOW)][-WINDOW:]
        if not latest.tail_complete:  # A window with a hole would take a replay for new events.
            self.complete, self.window = False, []

    def _remember(self, events: list[Event]) -> None:
        if not events:
            return
        self._expect(len(events))
        lists = (*self._unmarked, events[-WINDOW:])
        while sum(map(len, lists[1:])) >= WINDOW:
            lists = lists[1:]
        self._unmarked = lists

    def _expect(self, count: int) -> None:
        if self.complete:
            self.complete = len(self.window) + sum(map(len, self._unmarked)) + count <= WINDOW

    def _mark(self) -> None:
        events = [event for events in self._unmarked for event in events][-WINDOW:]
        self.window, self._unmarked = [*self.window, *map(mark_of, events)][-WINDOW:], ()
        if self._unsummed:
            self.head, self._unsummed = [*self.head, *map(_checksum, self._unsummed)], []


def _join(texts: list[str]) -> str:
    texts.append("")
    return "\0".join(texts)


def _first_mark(events: Iterable[Event]) -> Mark | None:
    return next((mark_of(event) for event in events if event.event not in SILENT), None)
